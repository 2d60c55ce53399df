"""16-bit depthwise layers on dense lines, as banded products."""

from dataclasses import replace

import pytest
import torch
from support import (
    ALL_ENGINES,
    HALF_DTYPES,
    assert_accurate,
    assert_promises_hold,
    each_engine,
    embedded,
    same_bits,
    solved,
)

from torch_convkit import _hard_data
from torch_convkit._trial import OUTPUT, PRIMITIVES, Trial

BANDS = [engine for engine in ALL_ENGINES if engine.variant == "line_bands"]
CAUSAL = Trial((3, 24, 2049), (24, 1, 4), padding=3, groups=24)
LAYERS = {
    "causal": CAUSAL,
    "shorter_than_a_packet": Trial((5, 8, 3), (8, 1, 5), padding=2, groups=8),
    "every_start": Trial((9, 16, 499), (16, 1, 31), padding=15, groups=16),
    "long_filter": Trial((1, 3, 5001), (3, 1, 128), padding=127, groups=3),
    "dilated": Trial((2, 8, 1001), (8, 1, 7), padding=27, dilation=9, groups=8),
    "halving_bank": Trial((2, 8, 1203), (16, 1, 13), 2, 4, groups=8),
    "doubling": Trial((2, 8, 701), (8, 1, 12), 2, 5, 1, 8, True, output_padding=1),
}


@pytest.mark.parametrize("tasks", [1, 3])
@each_engine(LAYERS, HALF_DTYPES, BANDS)
def test_segments_of_any_length(engine, trial, dtype, tasks):
    operands, references = solved(trial, dtype)
    results = engine.train(trial, operands, segment_tasks=tasks, turns=5)
    assert_accurate(trial, operands, results, references)


@pytest.mark.parametrize("offset", [1, 6])
@each_engine({"causal": CAUSAL}, HALF_DTYPES, BANDS)
def test_nothing_beside_a_shifted_tensor_is_read(engine, trial, dtype, offset):
    operands, references = solved(trial, dtype)
    shifted = operands.to(engine.device).map(lambda values: embedded(values, offset=offset))
    assert engine.plans(trial, shifted).keys() == set(PRIMITIVES)
    assert_accurate(trial, operands, engine.train(trial, shifted), references)


@each_engine(LAYERS, HALF_DTYPES, BANDS)
def test_nans_stay_in_place(engine, trial, dtype):
    operands = _hard_data.with_nans(solved(trial, dtype)[0])
    assert_promises_hold(trial, operands, engine.train(trial, operands))


@pytest.mark.parametrize("future", [torch.nan, 6e4])
@each_engine({"causal": CAUSAL}, HALF_DTYPES, BANDS)
def test_a_causal_filter_is_causal_to_the_bit(engine, trial, dtype, future):
    operands = solved(trial, dtype)[0]
    now = 1001
    changed = replace(operands, input=operands.input.index_fill(-1, torch.tensor(now), future))
    first, second = (engine.train(trial, each)[OUTPUT] for each in (operands, changed))
    assert same_bits(first[..., :now], second[..., :now])
