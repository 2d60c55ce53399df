"""Convolution as a plain sum in float64, from NumPy and PyTorch alone, and checks against it."""

import math

import numpy as np
import pytest
import torch

from torch_convkit._accuracy import TOLERANCES, relative_error, widened

MODES = ("full", "same", "causal", "valid")
NUMPY_PADDING = {
    "zeros": "constant",
    "circular": "wrap",
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
}
BOUNDARIES = tuple(NUMPY_PADDING)

each_mode = pytest.mark.parametrize("mode", MODES)
each_boundary = pytest.mark.parametrize("boundary", BOUNDARIES)

# Input and kernel: odd, even, of one sample, and wider than several periods of the input.
SIZES = [
    ((9,), (3,)),
    ((9,), (4,)),
    ((5,), (5,)),
    ((6,), (1,)),
    ((1,), (4,)),
    ((2,), (13,)),
    ((4,), (30,)),
    ((300,), (70,)),
    ((7, 8), (3, 4)),
    ((3, 9), (14, 2)),
    ((1, 5), (2, 1)),
    ((21, 26), (10, 9)),
    ((4, 5, 6), (2, 3, 4)),
    ((2, 3, 4), (7, 1, 10)),
]


def sizes_for(mode):
    def fits(shape, taps):
        return all(k <= n for n, k in zip(shape, taps, strict=True))

    return [pair for pair in SIZES if mode != "valid" or fits(*pair)]


def noise(*shape, dtype=torch.float64, device="cpu", seed=0):
    """The same on every device, and different for each shape."""
    generator = torch.Generator().manual_seed(hash((seed, *shape)) % 2**32)
    wide = torch.promote_types(dtype, torch.float64)
    return torch.randn(shape, dtype=wide, generator=generator).to(device, dtype)


def kept_of_full(mode, samples, taps):
    """The first index and the count of the results of "full" that `mode` keeps."""
    return {
        "full": (0, samples + taps - 1),
        "same": ((taps - 1) // 2, samples),
        "causal": (0, samples),
        "valid": (taps - 1, samples - taps + 1),
    }[mode]


def padded(values, dim, width, boundary):
    # Position 0, which NumPy fills in for "zeros", holds a zero.
    positions = np.pad(np.arange(1, values.size(dim) + 1), width, NUMPY_PADDING[boundary])
    with_zero = torch.cat([torch.zeros_like(values.narrow(dim, 0, 1)), values], dim)
    return with_zero.index_select(dim, torch.from_numpy(positions))


def direct_sum(input, kernel, mode="full", boundary="zeros", dims=None):
    """Both operands line up from the right, and `dims` count from there. It has gradients."""
    input, kernel = widened(input.cpu()), widened(kernel.cpu())
    dims = dims or range(-kernel.dim(), 0)
    for dim in dims:
        taps = kernel.size(dim)
        first, count = kept_of_full(mode, input.size(dim), taps)
        input = padded(input, dim, taps - 1, boundary).narrow(dim, first, count + taps - 1)
    kernel = kernel.flip(tuple(dims))
    for done, dim in enumerate(dims):
        taps = kernel.size(dim - done)
        input, kernel = (each.unfold(dim - done, taps, 1) for each in (input, kernel))
    return (input * kernel).sum(tuple(range(-len(dims), 0)))


def assert_within_bound(result, reference, left, right, terms):
    """The promised accuracy, for sums of `terms` products of `left` and `right` each."""
    error = relative_error(result, reference, left, right, terms * reference.numel())
    assert error <= TOLERANCES[result.dtype.to_real()], (left.shape, right.shape)


def assert_is_convolution(result, input, kernel, mode="full", boundary="zeros", dims=None):
    terms = math.prod(kernel.size(dim) for dim in dims) if dims else kernel.numel()
    reference = direct_sum(input, kernel, mode, boundary, dims)
    assert_within_bound(result, reference, input, kernel, terms)


def assert_has_gradients(result, input, kernel, mode="full", boundary="zeros", dims=None):
    gradient = noise(*result.shape, dtype=result.dtype, seed=1)
    ours = torch.autograd.grad(result, (input, kernel), gradient.to(result.device))
    twins = [widened(each.detach().cpu()).requires_grad_() for each in (input, kernel)]
    reference = direct_sum(*twins, mode, boundary, dims)
    expected = torch.autograd.grad(reference, twins, widened(gradient))
    taps = math.prod(kernel.size(dim) for dim in dims) if dims else kernel.numel()
    for own, right, other in zip(ours, expected, (kernel, input), strict=True):
        assert_within_bound(own, right, gradient, other, taps * result.numel() / own.numel())
