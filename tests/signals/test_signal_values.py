"""What convolve and correlate compute, and their gradients."""

import random

import pytest
import torch
from signal_oracle import (
    BOUNDARIES,
    MODES,
    assert_has_gradients,
    assert_is_convolution,
    each_boundary,
    each_mode,
    noise,
    sizes_for,
)
from support import DTYPES, HALF_DTYPES, each_dtype, embedded, same_bits
from torch.autograd import gradcheck, gradgradcheck

from torch_convkit import convolve, correlate
from torch_convkit._plans import choice, forced

# The sizes of input and kernel, and the dimensions that slide.
BROADCASTS = {
    "one_for_all": ((2, 3, 11), (1, 1, 4), (-1,)),
    "each_channel": ((2, 3, 11), (3, 4), (-1,)),
    "each_sample": ((2, 3, 7, 8), (2, 1, 3, 4), (-2, -1)),
    "each_sample_and_channel": ((2, 3, 11), (2, 3, 4), (-1,)),
    "bank": ((11,), (3, 4), (-1,)),
    "bank_for_each": ((2, 1, 7, 8), (3, 2, 3), (-2, -1)),
    "bank_before_groups": ((3, 11), (2, 3, 4), (-1,)),
    "bank_before_batch": ((3, 11), (2, 1, 4), (-1,)),
    "colours_last": ((7, 8, 3), (3, 4, 1), (-3, -2)),
    "each_colour_last": ((2, 7, 8, 3), (3, 4, 3), (-3, -2)),
    "time_before_channels": ((2, 11, 3), (4, 3), (-2,)),
    "bank_last": ((11, 1), (4, 3), (-2,)),
    "apart": ((7, 2, 8), (3, 2, 4), (-3, -1)),
    "volumes": ((2, 4, 5, 6), (2, 2, 3, 2), (-3, -2, -1)),
    "volume_of_colours": ((4, 5, 6, 2), (2, 3, 2, 1), (-4, -3, -2)),
}


def check_with_gradients(shape, taps, mode, boundary, dims, device, dtype=torch.float64):
    input = noise(*shape, dtype=dtype, device=device).requires_grad_()
    kernel = noise(*taps, dtype=dtype, device=device, seed=2).requires_grad_()
    flipped = kernel.flip(dims or tuple(range(kernel.dim()))).conj()
    for function, given in ((convolve, kernel), (correlate, flipped)):
        result = function(input, given, mode, boundary=boundary, dim=dims)
        assert (result.dtype, result.device.type) == (dtype, device.type)
        assert result.is_contiguous()
        assert result._base is None
        assert_is_convolution(result, input, kernel, mode, boundary, dims)
        assert_has_gradients(result, input, kernel, mode, boundary, dims)


@each_mode
@each_boundary
def test_every_mode_boundary_and_rank(mode, boundary, device):
    for shape, taps in sizes_for(mode):
        check_with_gradients(shape, taps, mode, boundary, None, device)


@pytest.mark.parametrize(("shape", "taps", "dims"), BROADCASTS.values(), ids=BROADCASTS)
def test_other_dimensions_broadcast(shape, taps, dims, device):
    for mode, boundary in (("full", "zeros"), ("same", "reflect"), ("valid", "zeros")):
        check_with_gradients(shape, taps, mode, boundary, dims, device)


def test_random_layouts(device):
    draw = random.Random(0)
    for _ in range(150):
        count = draw.randint(1, 5)
        dims = sorted(draw.sample(range(-count, 0), draw.randint(1, min(3, count))))
        mode, boundary = draw.choice(MODES), draw.choice(BOUNDARIES)
        shape, taps = [], []
        for dim in range(-count, 0):
            if dim in dims:
                shape.append(draw.randint(1, 6))
                taps.append(draw.randint(1, shape[-1] if mode == "valid" else 5))
            else:
                size = draw.randint(2, 3)
                shape.append(draw.choice((1, size, size)))
                taps.append(draw.choice((1, size)))
        check_with_gradients(shape, taps, mode, boundary, tuple(dims), device)


@pytest.mark.parametrize("dim", [(0, 1), [-3, 1], (1, 0), (2, 0)], ids=str)
def test_a_kernel_with_no_other_dimensions_lines_up_with_dim_in_order(dim, device):
    picture, kernel = noise(7, 8, 3, device=device), noise(2, 5, device=device)
    moved = convolve(picture, kernel, dim=dim).movedim(dim, (1, 2))
    assert_is_convolution(moved, picture.movedim(dim, (1, 2)), kernel)


def test_the_defaults_are_full_zeros_and_the_last_dimensions(device):
    rows, kernel = torch.tensor([[1.0, 2, 3], [0, 1, 0]]), torch.tensor([1.0, 10])
    rows, kernel = rows.to(device), kernel.to(device)
    assert convolve(rows, kernel).tolist() == [[1, 12, 23, 30], [0, 1, 10, 0]]
    assert correlate(rows, kernel).tolist() == [[10, 21, 32, 3], [0, 10, 1, 0]]


@pytest.mark.parametrize("boundary", ["zeros", "symmetric"])
def test_any_strides_and_offset(boundary, device):
    input = embedded(noise(2, 9, 12, device=device), order=(2, 0, 1), steps=(1, 2, 3))
    kernel = embedded(noise(1, 4, 3, device=device), order=(2, 1, 0), offset=3).expand(2, -1, -1)
    result = convolve(input, kernel, "same", boundary=boundary, dim=(1, 2))
    assert_is_convolution(result, input, kernel, "same", boundary, (-2, -1))


def test_an_empty_batch_gives_an_empty_result_and_no_gradient(device):
    kernel = noise(3, device=device).requires_grad_()
    result = convolve(noise(0, 8, device=device), kernel, boundary="reflect")
    assert result.shape == (0, 10)
    assert torch.autograd.grad(result.sum(), kernel)[0].tolist() == [0, 0, 0]


@each_dtype(DTYPES)
@pytest.mark.parametrize("boundary", ["zeros", "replicate"])
def test_each_dtype_is_accurate(dtype, boundary, device):
    check_with_gradients((2, 3, 400), (3, 130), "causal", boundary, (-1,), device, dtype)
    check_with_gradients((20, 22, 3), (9, 8, 1), "same", boundary, (-3, -2), device, dtype)


@pytest.mark.parametrize(
    ("input_type", "kernel_type", "expected"),
    [
        (torch.float16, torch.float32, torch.float16),
        (torch.bfloat16, torch.float32, torch.bfloat16),
        (torch.float32, torch.float16, torch.float32),
        (torch.float16, torch.bfloat16, torch.float32),
        (torch.float16, torch.float64, torch.float64),
        (torch.float32, torch.float64, torch.float64),
        (torch.float32, torch.complex64, torch.complex64),
        (torch.complex64, torch.float32, torch.complex64),
        (torch.float64, torch.complex64, torch.complex128),
        (torch.bfloat16, torch.complex64, torch.complex64),
    ],
    ids=str,
)
@pytest.mark.parametrize("boundary", ["zeros", "circular"])
def test_dtypes_mix(input_type, kernel_type, expected, boundary, device):
    input = noise(2, 3, 200, dtype=input_type, device=device).requires_grad_()
    kernel = noise(3, 60, dtype=kernel_type, device=device).requires_grad_()
    result = convolve(input, kernel, "causal", boundary=boundary, dim=-1)
    assert result.dtype == expected
    assert_is_convolution(result, input, kernel, "causal", boundary, (-1,))
    assert_has_gradients(result, input, kernel, "causal", boundary, (-1,))


@each_dtype(HALF_DTYPES)
@pytest.mark.parametrize(("length", "taps"), [(700, 4), (900, 900), (50, 300)])
@pytest.mark.parametrize("mode", ["causal", "full"])
def test_16_bit_lines_under_a_float32_kernel(mode, length, taps, dtype, device):
    input = noise(2, 3, length, dtype=dtype, device=device).requires_grad_()
    kernel = noise(3, taps, dtype=torch.float32, device=device).requires_grad_()
    result = convolve(input, kernel, mode, dim=-1)
    assert_is_convolution(result, input, kernel, mode, "zeros", (-1,))
    assert_has_gradients(result, input, kernel, mode, "zeros", (-1,))


@pytest.mark.gpu
@each_dtype(HALF_DTYPES)
@pytest.mark.parametrize(
    "kernels", ["direct.lines", "fused_lines.plain", "large_tiles.plain", "large_tiles.row_pairs"]
)
def test_these_kernels_read_16_bit_lines_under_a_float32_kernel(kernels, dtype):
    input = noise(2, 3, 1500, dtype=dtype, device="cuda").requires_grad_()
    kernel = noise(3, 100, dtype=torch.float32, device="cuda").requires_grad_()
    with forced(choice(*kernels.split("."))):
        result = convolve(input, kernel, "causal", dim=-1)
        assert_has_gradients(result, input, kernel, "causal", "zeros", (-1,))
    assert_is_convolution(result, input, kernel, "causal", "zeros", (-1,))


@each_dtype(HALF_DTYPES)
def test_a_float32_kernel_is_not_rounded_to_its_input(dtype, device):
    input = torch.full((8,), 2.0**-12, dtype=dtype, device=device)
    kernel = torch.tensor([2.0**20 + 2**8, -(2.0**20)], device=device)
    assert convolve(input, kernel, "valid").tolist() == [2**-4] * 7


@each_dtype((torch.bool, torch.uint8, torch.uint16, torch.int16, torch.int32, torch.int64))
def test_integers_count_as_the_default_float(dtype, device):
    counts = torch.tensor([1, 0, 1, 1]).to(device, dtype)
    result = convolve(counts, counts[:3])
    assert (result.dtype, result.tolist()) == (torch.float32, [1, 0, 2, 1, 1, 1])
    assert convolve(counts, noise(2, device=device)).dtype == torch.float64
    torch.set_default_dtype(torch.float64)
    try:
        assert convolve(counts, counts).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_conjugate_and_negative_views_count_by_their_values(device):
    input, kernel = (noise(n, dtype=torch.complex128, device=device).conj() for n in (9, 4))
    assert_is_convolution(convolve(input, kernel), input, kernel)
    assert_is_convolution(convolve(input.imag, kernel.imag), input.imag, kernel.imag)
    with torch.inference_mode():
        assert_is_convolution(correlate(input, kernel), input, kernel.flip(0).conj())


@pytest.mark.parametrize(
    ("function", "mode", "boundary", "input_type", "kernel_type"),
    [
        (convolve, "causal", "zeros", torch.float64, torch.float64),
        (correlate, "same", "reflect", torch.float64, torch.float64),
        (convolve, "full", "replicate", torch.complex128, torch.float64),
        (convolve, "valid", "zeros", torch.float64, torch.complex128),
        (correlate, "same", "circular", torch.complex128, torch.complex128),
    ],
)
def test_derivatives_with_a_kernel_for_each_sample(
    function, mode, boundary, input_type, kernel_type, device
):
    def run(input, kernel):
        return function(input, kernel, mode, boundary=boundary, dim=(-2, -1))

    torch.manual_seed(0)
    operands = (
        noise(2, 2, 3, 4, dtype=input_type, device=device).requires_grad_(),
        noise(2, 1, 2, 3, dtype=kernel_type, device=device).requires_grad_(),
    )
    assert gradcheck(run, operands, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(run, operands, check_fwd_over_rev=True, fast_mode=True)


def test_the_result_may_be_changed_in_place_before_backward(device):
    input, kernel = noise(9, device=device).requires_grad_(), noise(4, device=device)
    (plain,) = torch.autograd.grad(convolve(input, kernel).relu().sum(), input)
    (in_place,) = torch.autograd.grad(convolve(input, kernel).relu_().sum(), input)
    assert same_bits(in_place, plain)
