"""The two ways to take Richardson-Lucy steps: by filters, or inside a GPU's transforms."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

# A pixel that sends less of its light than this to pixels with data keeps its value.
LEAST_COVERAGE = 0.01
# The fused steps mend no overflow, so their values stay within this factor of one.
_FUSED_RANGE = 2.0**50
# Kept spectra can spread the rounding error of a large ratio over the whole image, where a layer
# keeps it within a small tile. So no pixel's model may be so many times fainter than its data.
_MOST_IMBALANCE = 2.0**10

# Takes so many steps from an estimate, into a new tensor.
Steps = Callable[[Tensor, int], Tensor]


@dataclass(frozen=True)
class Observed:
    counts: Tensor  # finite, and not negative
    is_known: Tensor | None  # None if all are
    dims: list[int]  # from the end
    floors: Tensor  # of each image's denominator
    background: Tensor | None
    least_peak: float  # among the images that are not black
    greatest_peak: float


def steps_for(
    observed: Observed, taps: Tensor, boundary: str, start: Tensor, is_flat: bool
) -> Steps:
    """`is_flat` says that the first estimate is each image's mean."""
    blur = _Blur(taps, observed.counts.shape, boundary, observed.dims)
    # Under zeros, a CPU's kept spectra gain about what the test costs.
    if taps.is_cpu and boundary != "zeros" and _suits_kept_spectra(observed, blur, start, is_flat):
        blur = replace(blur, by_layer=False)
    return _fused_steps(observed, blur, start, is_flat) or _filter_steps(observed, blur)


@dataclass(frozen=True)
class _Blur:
    """A Filter that need not keep a spectrum."""

    taps: Tensor
    shape: torch.Size
    boundary: str
    dims: list[int]
    by_layer: bool = True

    def __call__(self, images: Tensor, adjoint: bool = False) -> Tensor:
        result: Tensor = torch.ops.convkit._apply_filter(
            images, self.taps, self.shape, "same", self.boundary, self.dims, adjoint, self.by_layer
        )
        return result

    def adjoint(self, images: Tensor) -> Tensor:
        return self(images, adjoint=True)


def _expected(observed: Observed, blur: _Blur, estimate: Tensor) -> Tensor:
    expected = blur(estimate)
    if observed.background is not None:
        expected += observed.background
    return expected.clamp_min_(observed.floors)


def _filter_steps(observed: Observed, blur: _Blur) -> Steps:
    counts = observed.counts
    is_known = observed.is_known
    coverage = blur.adjoint(torch.ones_like(counts) if is_known is None else is_known.to(counts))
    is_unseen = coverage < LEAST_COVERAGE
    has_unseen = bool(is_unseen.any())

    def steps(estimate: Tensor, count: int) -> Tensor:
        for _ in range(count):
            expected = _expected(observed, blur, estimate)
            gain = blur.adjoint(torch.div(counts, expected, out=expected))
            del expected
            gain /= coverage
            if has_unseen:
                gain.masked_fill_(is_unseen, 1)
            estimate = gain.mul_(estimate).clamp_(0, torch.finfo(counts.dtype).max)
        return estimate

    return steps


def _suits_kept_spectra(observed: Observed, blur: _Blur, start: Tensor, is_flat: bool) -> bool:
    if not 1 / _FUSED_RANGE < observed.least_peak <= observed.greatest_peak < _FUSED_RANGE:
        return False
    if is_flat and observed.background is None and blur.boundary != "zeros":
        return True
    given = (None if is_flat else start, observed.background)
    if any(each is not None and each.abs().amax() >= _FUSED_RANGE for each in given):
        return False
    expected = _expected(observed, blur, start)
    brightest = expected.amax(observed.dims, keepdim=True)
    ratios = torch.div(observed.counts, expected, out=expected).amax(observed.dims, keepdim=True)
    peaks = observed.floors / torch.finfo(start.dtype).eps
    return bool((ratios * brightest <= _MOST_IMBALANCE * peaks).all())


def _fused_steps(observed: Observed, blur: _Blur, start: Tensor, is_flat: bool) -> Steps | None:
    """None where they cannot run, or would be the slower."""
    dims, background, taps, boundary = observed.dims, observed.background, blur.taps, blur.boundary
    last = list(range(-len(dims), 0))
    if not observed.counts.is_cuda or observed.counts.dtype != torch.float32:
        return None
    if taps.dim() > len(dims):
        sides = [taps.size(dim) for dim in dims]
        if taps.numel() != torch.Size(sides).numel():
            return None
        taps = taps.movedim(dims, last).reshape(sides)

    def moved(images: Tensor) -> Tensor:
        return (images if dims == last else images.movedim(dims, last)).contiguous()

    counts, floors, taps = moved(observed.counts), moved(observed.floors), taps.contiguous()
    known = None if observed.is_known is None else moved(observed.is_known).to(counts)
    started = torch.ops.convkit._start_solver(counts, known, taps, boundary)
    if not started or not _suits_kept_spectra(observed, blur, start, is_flat):
        return None
    if background is not None:
        background = moved(background.expand_as(observed.counts))

    def steps(estimate: Tensor, count: int) -> Tensor:
        result: Tensor = torch.ops.convkit._run_solver(
            moved(estimate),
            counts,
            taps,
            boundary,
            *started,
            LEAST_COVERAGE,
            floors,
            background,
            count,
        )
        return result.movedim(last, dims)

    return steps
