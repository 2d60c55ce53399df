"""With one tap along a row, a matrix product may take a plane's pixels as they lie."""

from dataclasses import replace

import pytest
import torch
from support import (
    HALF_DTYPES,
    Engine,
    assert_accurate,
    assert_promises_hold,
    each_engine,
    embedded,
    solved,
)

from torch_convkit import _hard_data
from torch_convkit._trial import Trial

ENGINES = [Engine("cuda", "implicit_gemm")]
LAYERS = {
    "doubling": Trial((3, 136, 5, 24), (136, 70, 2, 2), 2, transposed=True),
    "tall_taps": Trial((2, 21, 7, 16), (21, 40, 5, 2), 2, (1, 0), transposed=True),
    "grouped_column": Trial((2, 144, 9, 8), (260, 72, 3, 1), padding=(1, 0), groups=2),
    "padded_pointwise": Trial((2, 70, 6, 16), (80, 70, 1, 1), padding=8),
}


@pytest.mark.parametrize("columns", [64, 128])
@each_engine(LAYERS, HALF_DTYPES, ENGINES)
def test_values_and_nans(engine, trial, dtype, columns):
    operands, references = solved(trial, dtype)
    results = engine.train(trial, operands, gemm_columns=columns)
    assert_accurate(trial, operands, results, references)
    spoiled = _hard_data.with_nans(operands)
    assert_promises_hold(trial, spoiled, engine.train(trial, spoiled, gemm_columns=columns))


@each_engine(LAYERS, (torch.bfloat16,), ENGINES)
def test_planes_that_start_at_an_odd_element(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    placed = operands.to(engine.device)
    shifted = replace(placed, input=embedded(placed.input, (0, 1, 2, 3)))
    assert_accurate(trial, operands, engine.train(trial, shifted), references)
