"""Convolution through torch.fft: a peer, and in float64 the reference."""

import itertools
import math
from collections.abc import Callable, Iterable
from types import EllipsisType

import torch
from torch import Tensor

from torch_convkit._trial import Function, Shape, Trial

# The radices that cuFFT, rocFFT, MKL and pocketfft all have fast code for.
FAST_RADICES = (2, 3, 5, 7)
# Up to this many taps for each input sample, a transform is far behind a direct sum. Under a long
# stride it also computes so many outputs, only to drop them, that it can exhaust memory.
FEW_TAPS = 4

Rounding = Callable[[int], int]


def suits_fft(trial: Trial) -> bool:
    taps_for_each_sample = math.prod(trial.kernel) / math.prod(trial.by_axis("stride"))
    return not trial.transposed and taps_for_each_sample > FEW_TAPS


def sliced(values: Tensor, slices: Iterable[slice]) -> Tensor:
    """A view, with one slice for each of the last dimensions."""
    index: list[EllipsisType | slice] = [..., *slices]
    return values[tuple(index)]


def dilated(weight: Tensor, dilation: Shape) -> Tensor:
    """The same filters with zeros between their taps."""
    if max(dilation) == 1:
        return weight
    spread = weight.new_zeros(*weight.shape[:2], *map(_span, weight.shape[2:], dilation))
    sliced(spread, (slice(None, None, step) for step in dilation)).copy_(weight)
    return spread


def _span(taps: int, dilation: int) -> int:
    return (taps - 1) * dilation + 1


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

    def __init__(self, side: int, taps: int, padding: int, stride: int) -> None:
        if padding >= taps:
            raise ValueError(f"padding {padding} must be less than the kernel's side, {taps}")
        idle_taps = max(0, taps - padding - side)  # at each end; they only ever meet padding
        self.live_taps = slice(idle_taps, taps - idle_taps)
        # The zeros after the image wrap around and serve as the zeros before it.
        self.alias_free_length = side + padding - idle_taps
        self.outputs = slice(taps - 1 - padding - idle_taps, self.alias_free_length, stride)


def _axes(trial: Trial) -> list[_Axis]:
    spans = map(_span, trial.kernel, trial.by_axis("dilation"))
    return list(map(_Axis, trial.image, spans, trial.by_axis("padding"), trial.by_axis("stride")))


def transform_size(trial: Trial, rounding: Rounding) -> Shape:
    return tuple(rounding(axis.alias_free_length) for axis in _axes(trial))


def fft_convolution(trial: Trial, size: Shape) -> Function:
    """The trial's convolution, by transforms of `size`."""
    axes = _axes(trial)
    live_taps = [axis.live_taps for axis in axes]
    outputs = [axis.outputs for axis in axes]
    # A length of one needs no transform, but one dimension must have the real one.
    dims = [dim for dim in range(-trial.axes, 0) if size[dim] > 1 or dim == -1]
    lengths = [size[dim] for dim in dims]
    groups, dilation = trial.groups, trial.by_axis("dilation")
    group_inputs, _ = trial.group_channels

    def convolve(input: Tensor, weight: Tensor) -> Tensor:
        # torch.fft has no bfloat16, and float16 only for powers of two.
        precision = torch.promote_types(input.dtype, torch.float32)
        taps = sliced(dilated(weight, dilation), live_taps).flip(dims)
        images = torch.fft.rfftn(input.to(precision), lengths, dims).unflatten(1, (groups, -1))
        # Scaling the filters, not the inverse, saves a pass over the output.
        filters = torch.fft.rfftn(taps.to(precision), lengths, dims, norm="forward")
        filters = filters.unflatten(0, (groups, -1))
        if group_inputs == 1:
            product = images * filters.squeeze(2)
        else:
            product = torch.einsum("ngi...,goi...->ngo...", images, filters)
        circular = torch.fft.irfftn(product.flatten(1, 2), lengths, dims, norm="forward")
        return sliced(circular, outputs).to(input.dtype).contiguous()

    return convolve
