"""The signal functions as a careful user would write them on torch.fft."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_convkit._trial import Shape

from .torch_fft import next_smooth, sliced

# Those that F.pad can fill.
BOUNDARIES = ("zeros", "circular", "reflect", "replicate")


def causal_convolution(input: Tensor, kernel: Tensor) -> Tensor:
    length = input.size(-1)
    period = next_smooth(length + min(length, kernel.size(-1)) - 1)
    # torch.fft has no bfloat16, and float16 only for powers of two.
    precision = torch.promote_types(input.dtype, torch.float32)
    # Scaling the kernel, not the inverse, saves a pass over the result.
    spectrum = torch.fft.rfft(kernel[..., :length].to(precision), period, norm="forward")
    product = torch.fft.rfft(input.to(precision), period) * spectrum
    circular: Tensor = torch.fft.irfft(product, period, norm="forward")
    return circular[..., :length].to(input.dtype)


class KeptSpectrum:
    """The "same" convolution of [batch, channel, *sides], at the least period that serves."""

    def __init__(self, kernel: Tensor, sides: Shape, boundary: str) -> None:
        self.boundary = boundary
        self.dims = tuple(range(-kernel.dim(), 0))
        is_padded = boundary not in ("zeros", "circular")
        self.margins = [taps // 2 if is_padded else 0 for taps in kernel.shape]
        self.sides = sides
        self.padded = [side + 2 * margin for side, margin in zip(sides, self.margins, strict=True)]
        self.period = []
        for dim, side, padded in zip(self.dims, sides, self.padded, strict=True):
            offsets = torch.arange(kernel.size(dim), device=kernel.device)
            offsets -= (kernel.size(dim) - 1) // 2
            period = next_smooth(padded) if is_padded else side
            if boundary == "zeros":
                live = (offsets.abs() < side).nonzero().flatten()
                kernel, offsets = kernel.index_select(dim, live), offsets[live]
                period = next_smooth(side + int(offsets.abs().max()))
            wrapped = kernel.new_zeros(*kernel.shape[:dim], period, *kernel.shape[dim:][1:])
            kernel = wrapped.index_add_(dim, offsets % period, kernel)
            self.period.append(period)
        real, complex = (torch.fft.rfftn, torch.fft.irfftn), (torch.fft.fftn, torch.fft.ifftn)
        self.transform, self.inverse = complex if kernel.is_complex() else real
        self.spectrum = self.transform(kernel, norm="forward")
        self.conjugate = self.spectrum.conj().resolve_conj()

    def __call__(self, input: Tensor) -> Tensor:
        circular = self._circular(self._extended(input), self.spectrum)
        starts = zip(self.margins, self.sides, strict=True)
        return sliced(circular, (slice(start, start + side) for start, side in starts))

    def adjoint(self, input: Tensor) -> Tensor:
        if not any(self.margins):
            return sliced(self._circular(input, self.conjugate), map(slice, self.sides))
        spread = self._circular(F.pad(input, self._pads()), self.conjugate)
        _, fold, *_ = torch.func.vjp(self._extended, input)
        folded: Tensor = fold(sliced(spread, map(slice, self.padded)))[0]
        return folded

    def _pads(self) -> list[int]:
        return [margin for margin in reversed(self.margins) for _ in ("before", "after")]

    def _extended(self, input: Tensor) -> Tensor:
        return F.pad(input, self._pads(), self.boundary) if any(self.margins) else input

    def _circular(self, input: Tensor, spectrum: Tensor) -> Tensor:
        product = self.transform(input, self.period, self.dims).mul_(spectrum)
        result: Tensor = self.inverse(product, self.period, self.dims, norm="forward")
        return result


def richardson_lucy(image: Tensor, psf: Tensor, iterations: int, *, boundary: str) -> Tensor:
    """For positive images without missing pixels."""
    blur = KeptSpectrum(psf / psf.sum(), tuple(image.shape[2:]), boundary)
    coverage = blur.adjoint(torch.ones_like(image))
    floor = torch.finfo(image.dtype).eps * image.amax(blur.dims, keepdim=True)
    estimate = image.mean(blur.dims, keepdim=True).expand_as(image)
    for _ in range(iterations):
        estimate = estimate * blur.adjoint(image / blur(estimate).clamp_min_(floor)).div_(coverage)
    return estimate
