"""The promises of docs/numerics.md, for signals."""

import math

import pytest
import torch
from signal_oracle import (
    assert_is_convolution,
    assert_within_bound,
    direct_sum,
    each_boundary,
    noise,
)
from support import REAL_DTYPES, each_dtype, same_bits

from torch_convkit import convolve, correlate

each_size = pytest.mark.parametrize(
    ("shape", "taps"),
    [((60,), (4,)), ((1500,), (200,)), ((40, 45), (12, 11)), ((10, 12, 14), (4, 5, 4))],
    ids=["short", "long", "picture", "volume"],
)


@each_dtype(REAL_DTYPES)
@pytest.mark.parametrize("function", [convolve, correlate])
def test_up_to_16_taps_are_causal_to_the_bit(function, dtype, device):
    now = 613
    input = noise(2, 4, 1000, dtype=dtype, device=device)
    other_future = input.clone()
    other_future[..., now:] *= -1000
    for taps in range(1, 17):
        for kernel_type in {dtype, torch.float32}:
            kernel = noise(4, taps, dtype=kernel_type, device=device)
            one, other = (function(x, kernel, "causal", dim=-1) for x in (input, other_future))
            assert same_bits(one[..., :now], other[..., :now]), taps
            assert not same_bits(one[..., now], other[..., now])


def test_a_later_nan_never_reaches_back_through_a_long_filter(device):
    input, kernel = (noise(2, 3000, dtype=torch.float32, device=device, seed=s) for s in (0, 1))
    input[0, 1700] = math.nan
    result = convolve(input, kernel, "causal", dim=-1)
    assert result.isfinite().sum(-1).tolist() == [1700, 3000]
    assert result[0, 1700:].isnan().all()


@each_boundary
def test_small_integers_stay_exact(boundary, device):
    input, kernel = (noise(*shape, device=device).mul(9).int() for shape in ((30, 33), (4, 4)))
    result = convolve(input, kernel, boundary=boundary)
    assert torch.equal(result.cpu().double(), direct_sum(input, kernel, "full", boundary))


@each_size
@each_boundary
def test_nan_and_inf_stay_local(shape, taps, boundary, device):
    input, kernel = (noise(*each, dtype=torch.float32, device=device) for each in (shape, taps))
    input.view(-1)[1], input.view(-1)[-1] = math.nan, math.inf
    result = convolve(input, kernel, "same", boundary=boundary).cpu()
    expected = direct_sum(input, kernel, "same", boundary)
    finite = expected.isfinite()
    assert torch.equal(result.isfinite(), finite)
    data = input.nan_to_num(0, 0, 0)
    assert_within_bound(result[finite], expected[finite], data, kernel, kernel.numel())


@each_size
@pytest.mark.parametrize("boundary", ["zeros", "circular", "symmetric"])
def test_a_nan_in_the_output_gradient_stays_local(shape, taps, boundary, device):
    input, kernel = noise(*shape, device=device).requires_grad_(), noise(*taps, device=device)
    gradient = noise(*shape, seed=1)
    gradient.view(-1)[0] = math.nan
    result = convolve(input, kernel, "same", boundary=boundary)
    (ours,) = torch.autograd.grad(result, input, gradient.to(device))
    (expected,) = torch.autograd.grad(direct_sum(input, kernel, "same", boundary), input, gradient)
    assert torch.equal(ours.isfinite(), expected.isfinite())


@each_size
@each_boundary
def test_silence_stays_silent(shape, taps, boundary, device):
    input, kernel = (noise(*each, dtype=torch.float32, device=device) for each in (shape, taps))
    input[..., : shape[-1] * 2 // 3] = 0
    is_silent = direct_sum(input, kernel, "same", boundary) == 0
    assert is_silent.any()
    assert not convolve(input, kernel, "same", boundary=boundary).cpu()[is_silent].any()


@pytest.mark.parametrize("taps", [(9, 10), (2, 9, 10)], ids=["shared", "own"])
def test_one_sample_never_changes_another(taps, device):
    def run(input):
        return convolve(input, kernel, "same", boundary="reflect", dim=(1, 2))

    input, kernel = (noise(*s, dtype=torch.float32, device=device) for s in ((2, 30, 33), taps))
    first = run(input)
    assert same_bits(run(input), first)
    input[1] *= 1e20
    assert same_bits(run(input)[0], first[0])


def test_a_no_data_value_leaves_the_result_finite(device):
    picture = noise(40, 45, dtype=torch.float32, device=device)
    picture[1, 2] = torch.finfo(torch.float32).min
    mean = torch.full((15, 15), 1 / 225, device=device)
    result = convolve(picture, mean, "same", boundary="symmetric")
    assert_is_convolution(result, picture, mean, "same", "symmetric")
