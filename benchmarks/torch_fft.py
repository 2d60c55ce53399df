"""Convolution through torch.fft: a peer, and in float64 the reference."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from .operands import Convolution
from .workloads import Pair, Workload

# The radices that cuFFT, rocFFT, MKL and pocketfft all have fast code for.
FAST_RADICES = (2, 3, 5, 7)

Rounding = Callable[[int], int]


def next_power_of_two(length: int) -> int:
    return 1 << (length - 1).bit_length()


def next_smooth(length: int) -> int:
    """The next product of fast radices; even, as a real transform halves its length."""
    if length == 1:
        return 1
    return next(filter(_is_smooth, itertools.count(length + length % 2, 2)))


def _is_smooth(length: int) -> bool:
    for radix in FAST_RADICES:
        while length % radix == 0:
            length //= radix
    return length == 1


class _Axis:
    """How one dimension of a padded cross-correlation fits a circular convolution."""

    def __init__(self, side: int, taps: int, padding: int) -> None:
        if padding >= taps:
            raise ValueError(f"padding {padding} must be less than the kernel's side, {taps}")
        idle_taps = max(0, taps - padding - side)  # at each end; they only ever meet padding
        self.live_taps = slice(idle_taps, taps - idle_taps)
        # The zeros after the image wrap around and serve as the zeros before it.
        self.alias_free_length = side + padding - idle_taps
        self.outputs = slice(taps - 1 - padding - idle_taps, self.alias_free_length)


def _axes(workload: Workload) -> list[_Axis]:
    return list(map(_Axis, workload.image, workload.kernel, workload.padding))


def transform_size(workload: Workload, rounding: Rounding) -> Pair:
    height, width = (rounding(axis.alias_free_length) for axis in _axes(workload))
    return height, width


def fft_convolution(workload: Workload, size: Pair) -> Convolution:
    """F.conv2d for this workload, by transforms of `size`."""
    rows, columns = _axes(workload)
    lengths, dims = (size[1:], (-1,)) if size[0] == 1 else (size, (-2, -1))
    groups, stride = workload.groups, workload.stride

    def convolve(input: Tensor, weight: Tensor) -> Tensor:
        # torch.fft has no bfloat16, and float16 only for powers of two.
        precision = torch.promote_types(input.dtype, torch.float32)
        taps = weight[..., rows.live_taps, columns.live_taps].flip(-2, -1)
        images = torch.fft.rfftn(input.to(precision), lengths, dims).unflatten(1, (groups, -1))
        # Scaling the filters, not the inverse, saves a pass over the output.
        filters = torch.fft.rfftn(taps.to(precision), lengths, dims, norm="forward")
        filters = filters.unflatten(0, (groups, -1))
        if workload.in_channels == groups:
            product = images * filters.squeeze(2)
        else:
            product = torch.einsum("ngihw,goihw->ngohw", images, filters)
        circular = torch.fft.irfftn(product.flatten(1, 2), lengths, dims, norm="forward")
        output: Tensor = circular[..., rows.outputs, columns.outputs][..., ::stride, ::stride]
        return output.to(input.dtype).contiguous()

    return convolve
