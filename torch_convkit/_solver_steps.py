"""The two ways to take Richardson-Lucy steps: with a Filter, or inside a GPU's transforms."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ._signals import Filter

# A pixel that sends less of its light than this to pixels with data keeps its value.
LEAST_COVERAGE = 0.01
# The fused steps mend no overflow, so their values stay within this factor of one.
_FUSED_RANGE = 2.0**50

# Takes so many steps from an estimate, into a new tensor.
Steps = Callable[[Tensor, int], Tensor]


@dataclass(frozen=True)
class Observed:
    counts: Tensor  # finite, and not negative
    is_known: Tensor | None  # None if all are
    dims: list[int]  # from the end
    floors: Tensor  # of each image's denominator
    background: Tensor | None
    least_peak: float  # among the images
    greatest_peak: float


def steps_for(observed: Observed, taps: Tensor, boundary: str, start: Tensor | None) -> Steps:
    """`start` is the first estimate, if the caller has given one."""
    return _fused_steps(observed, taps, boundary, start) or _filter_steps(observed, taps, boundary)


def _filter_steps(observed: Observed, taps: Tensor, boundary: str) -> Steps:
    counts = observed.counts
    blur = Filter(taps, counts.shape, boundary=boundary, dim=observed.dims)
    is_known = observed.is_known
    coverage = blur.adjoint(torch.ones_like(counts) if is_known is None else is_known.to(counts))
    is_unseen = coverage < LEAST_COVERAGE
    has_unseen = bool(is_unseen.any())

    def steps(estimate: Tensor, count: int) -> Tensor:
        for _ in range(count):
            expected = blur(estimate)
            if observed.background is not None:
                expected += observed.background
            gain = blur.adjoint(
                torch.div(counts, expected.clamp_min_(observed.floors), out=expected)
            )
            del expected
            gain /= coverage
            if has_unseen:
                gain.masked_fill_(is_unseen, 1)
            estimate = gain.mul_(estimate).clamp_(0, torch.finfo(counts.dtype).max)
        return estimate

    return steps


def _fused_steps(
    observed: Observed, taps: Tensor, boundary: str, start: Tensor | None
) -> Steps | None:
    """None where they cannot run, or would be the slower."""
    dims, background = observed.dims, observed.background
    last = list(range(-len(dims), 0))
    if not observed.counts.is_cuda or observed.counts.dtype != torch.float32:
        return None
    if not 1 / _FUSED_RANGE < observed.least_peak <= observed.greatest_peak < _FUSED_RANGE:
        return None
    if any(each is not None and each.abs().amax() >= _FUSED_RANGE for each in (start, background)):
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
    if not started:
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
