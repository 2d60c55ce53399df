"""Sums of very many equal terms, whose rounding errors all point the same way."""

from fractions import Fraction

import pytest
import torch
from support import ALL_ENGINES, assert_accurate, each_engine, workspace_limit

from torch_convkit import fft_conv2d
from torch_convkit._accuracy import TOLERANCES
from torch_convkit._trial import WEIGHT_GRADIENT, Trial

MANY_SAMPLES = Trial((30_000, 2, 4, 4), (2, 1, 3, 3), padding=1, groups=2, has_bias=False)
LONG_SUMS = {
    "many_samples": MANY_SAMPLES,
    "filter_bank": Trial((8_000, 1, 4, 4), (3, 1, 3, 3), padding=1, has_bias=False),
    "many_pixels": Trial((1, 1, 1500, 1500), (1, 1, 3, 3), has_bias=False),
    "many_channels": Trial((1, 1_800, 5, 5), (2, 1_800, 3, 3), has_bias=False),
    "many_taps": Trial((1, 2, 1, 40_100), (2, 1, 1, 40_001), groups=2, has_bias=False),
}
# Neither it nor its square is a short binary fraction.
LEVEL = 0.3
# On a GPU, these take no filter of many_taps' length.
SHORT_FILTER_ALGORITHMS = ("implicit_gemm", "fused_tiles", "fused_sum", "staged_tiles")


def flat(trial, dtype):
    return trial.draw(dtype).map(lambda values: torch.full_like(values, LEVEL))


def holds_long_filters(engine):
    if engine.device == "cuda":
        return engine.algorithm not in SHORT_FILTER_ALGORITHMS
    return engine.algorithm == "direct" or engine.variant == "plain"


@each_engine({name: trial for name, trial in LONG_SUMS.items() if name != "many_taps"})
def test_flat_operands(engine, trial, dtype):
    operands = flat(trial, dtype)
    assert_accurate(trial, operands, engine.train(trial, operands))


@each_engine(
    {"many_taps": LONG_SUMS["many_taps"]}, engines=list(filter(holds_long_filters, ALL_ENGINES))
)
def test_a_flat_filter_of_many_taps(engine, trial, dtype):
    operands = flat(trial, dtype)
    assert_accurate(trial, operands, engine.train(trial, operands))


@pytest.mark.parametrize("limit", [2**17, 2**20])
@each_engine({"many_samples": MANY_SAMPLES})
def test_flat_operands_in_many_chunks(engine, trial, dtype, limit):
    operands = flat(trial, dtype)
    with workspace_limit(limit):
        assert_accurate(trial, operands, engine.train(trial, operands))


def assert_exact_weight_gradient(gradient, terms):
    """PyTorch's own float64 sum is no reference here."""
    exact = float(Fraction(LEVEL) ** 2 * terms)
    assert (gradient / exact - 1).abs().max() <= TOLERANCES[torch.float64]


@each_engine({"many_pixels": Trial((8, 2, 402, 402), (2, 1, 3, 3), groups=2)}, [torch.float64])
def test_a_flat_float64_weight_gradient(engine, trial, dtype):
    with workspace_limit(2**18):
        gradient = engine.train(trial, flat(trial, dtype))[WEIGHT_GRADIENT]
    assert_exact_weight_gradient(gradient, 8 * 400 * 400)


def test_the_float64_weight_gradient_of_a_large_flat_batch(device):
    level = torch.tensor(LEVEL, dtype=torch.float64, device=device)
    input = level.repeat(1024, 1024).expand(64, 1, -1, -1)
    weight = level.repeat(1, 1, 3, 3).requires_grad_()
    output = fft_conv2d(input, weight)
    output.backward(input[..., 2:, 2:])
    assert_exact_weight_gradient(weight.grad, 64 * 1022 * 1022)
