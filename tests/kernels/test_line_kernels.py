"""Short filters along the lines of a signal, or the rows or columns of an image, on a GPU."""

from dataclasses import replace

import pytest
import torch
from support import (
    HALF_DTYPES,
    Engine,
    assert_accurate,
    assert_promises_hold,
    each_engine,
    solved,
)

from torch_convkit import _hard_data
from torch_convkit._trial import PRIMITIVES, WEIGHT_GRADIENT, Trial, train

LINES = [Engine("cuda", "direct", "lines")]
LAYERS = {
    "causal": Trial((3, 21, 700), (21, 1, 4), padding=3, groups=21),
    "every_remainder": Trial((2, 40, 499), (40, 1, 31), padding=15, groups=40),
    "longest": Trial((2, 3, 5000), (3, 1, 128), padding=127, groups=3),
    "dilated": Trial((2, 5, 1001), (5, 1, 7), padding=27, dilation=9, groups=5),
    "downsampling": Trial((2, 6, 1203), (6, 1, 13), 3, 4, groups=6),
    "upsampling": Trial((2, 6, 401), (6, 1, 11), 4, 7, 1, 6, True, output_padding=3),
    "gaps": Trial((2, 6, 90), (6, 1, 2), 5, groups=6, transposed=True),
    "rows": Trial((2, 5, 9, 150), (5, 1, 1, 21), padding=(0, 10), groups=5),
    "columns": Trial((2, 5, 150, 37), (5, 1, 21, 1), padding=(10, 0), groups=5),
}


@each_engine(LAYERS, (*HALF_DTYPES, torch.float32), LINES)
def test_all_primitives_in_both_layouts(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    for laid_out in (operands, operands.with_channels_last()):
        assert engine.plans(trial, laid_out).keys() == set(PRIMITIVES)
        assert_accurate(trial, operands, engine.train(trial, laid_out), references)


@pytest.mark.parametrize("team", [4, 16, 32, 256])
@each_engine({"bank": Trial((2, 3, 4500), (6, 1, 9), 2, 5, groups=3)}, engines=LINES)
def test_every_size_of_team(engine, trial, dtype, team):
    operands, references = solved(trial, dtype)
    assert_accurate(trial, operands, engine.train(trial, operands, team=team), references)


@each_engine(LAYERS, engines=LINES)
def test_nans_and_silence_stay_in_place(engine, trial, dtype):
    for spoil in (_hard_data.with_nans, _hard_data.with_silence):
        operands = spoil(solved(trial, dtype)[0])
        assert_promises_hold(trial, operands, engine.train(trial, operands))


@each_engine({"flat": Trial((64, 1, 2**15), (1, 1, 5))}, engines=LINES)
def test_a_long_flat_sum_keeps_its_accuracy(engine, trial, dtype):
    operands = trial.draw(dtype)
    flat = replace(operands.map(lambda values: torch.full_like(values, 0.1)), bias=None)
    placed = flat.to(engine.device)
    with trial.forced_where_possible(placed, engine.choice(splits=1)) as plans:
        assert WEIGHT_GRADIENT in plans
        results = train(trial.ours, placed)
    assert_accurate(trial, flat, results)
