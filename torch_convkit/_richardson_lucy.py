"""Richardson-Lucy deconvolution."""

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _C
from ._arguments import check_tensor, sequence_of_ints
from ._signals import convolve
from ._solver_steps import Observed, steps_for

# Python sees Ctrl-C between so many.
_STEPS_AT_ONCE = 20


def richardson_lucy(
    image: Tensor,
    psf: Tensor,
    iterations: int = 50,
    *,
    boundary: str = "symmetric",
    dim: int | Sequence[int] | None = None,
    start: Tensor | float | None = None,
    background: Tensor | float = 0.0,
    callback: Callable[[int, Tensor], object] | None = None,
) -> Tensor:
    """Estimates the scene that ``psf`` has blurred into ``image``. It has no gradient.

    Args:
        image: Counts of light. Negative pixels count as zero, and non-finite ones as missing.
        psf: Of any scale, and centred on tap (k - 1) // 2. Negative taps count as zero.
        iterations: More give a sharper and noisier result.
        boundary: What lies outside the scene, as for :func:`convolve`; likewise ``dim``.
        dim: Along the other dimensions lie separate images.
        start: The first estimate, which is not written. By default, and where it is not finite,
            the mean of each image's finite pixels.
        background: Light that is added after the blur. Like ``start``, it broadcasts to ``image``.
        callback: Gets the count of steps and the estimate after each. A true result stops the run.
    """
    _check_run(iterations, callback)
    like = _result_without_data(image, psf, boundary, dim)
    dims = _dims_from_end(image, psf, dim)
    # In 16 bits, the small changes of late steps would be lost.
    dtype = torch.promote_types(like.dtype, torch.float32)
    image = image.detach().to(dtype).expand(like.shape)
    taps = _normalised(psf.detach().to(dtype), dims, like.dim())
    observed = _observed(image, dims, background)
    estimate = _first_estimate(start, observed)
    steps = steps_for(observed, taps, boundary, estimate, is_flat=start is None)

    done = 0
    while done < iterations:
        count = 1 if callback is not None else min(iterations - done, _STEPS_AT_ONCE)
        estimate = steps(estimate, count)
        done += count
        if callback is not None and callback(done, _narrowed(estimate, like.dtype)):
            break
    del steps, taps
    _C.drop_orphaned_spectra()
    return _narrowed(estimate, like.dtype).contiguous()


def _check_run(iterations: Any, callback: Any) -> None:
    if not hasattr(iterations, "__index__"):
        raise TypeError(f"richardson_lucy: iterations must be an int, but got {iterations!r}")
    if iterations < 0:
        raise ValueError(f"richardson_lucy: iterations must be at least 0, but got {iterations}")
    if callback is not None and not callable(callback):
        raise TypeError(f"richardson_lucy: callback must be a function, but got {callback!r}")


def _check_real(name: str, tensor: Any) -> None:
    check_tensor(name, tensor)
    torch.ops.convkit._check_storage(tensor, "richardson_lucy", name)
    if tensor.is_complex():
        raise TypeError(f"richardson_lucy: {name} must be real, but got {tensor.dtype}")


def _check_device(name: str, tensor: Tensor, image: Tensor) -> None:
    if tensor.device != image.device:
        raise RuntimeError(
            f"richardson_lucy: image (on {image.device}) and {name} (on {tensor.device}) should be "
            "on the same device"
        )


def _result_without_data(image: Tensor, psf: Tensor, boundary: str, dim: Any) -> Tensor:
    _check_real("image", image)
    _check_real("psf", psf)
    _check_device("psf", psf, image)
    input, kernel = (
        torch.empty(each.shape, dtype=each.dtype, device="meta") for each in (image, psf)
    )
    try:
        return convolve(input, kernel, "same", boundary=boundary, dim=dim)
    except (ValueError, NotImplementedError) as error:
        raise type(error)(
            f"richardson_lucy, with image as input and psf as kernel: {error}"
        ) from None


def _dims_from_end(image: Tensor, psf: Tensor, dim: Any) -> list[int]:
    """So that they also hold for a result that broadcasting has given more dimensions."""
    if dim is None:
        return list(range(-psf.dim(), 0))
    dims = [
        operator.index(each) % image.dim() - image.dim() for each in sequence_of_ints("dim", dim)
    ]
    # Their order counts only for a PSF that lines up with them.
    return dims if psf.dim() == len(dims) else sorted(dims)


def _normalised(psf: Tensor, dims: list[int], dim_count: int) -> Tensor:
    """Without negative taps, and with each of its PSFs summing to 1."""
    if psf.dim() == len(dims):
        dims = list(range(-psf.dim(), 0))
    else:
        psf = psf.reshape((1,) * (dim_count - psf.dim()) + psf.shape)
    # So that no sum overflows.
    wide = psf / psf.abs().amax(dims, keepdim=True) if psf.dtype == torch.float64 else psf
    taps = wide.clamp_min(0)
    # In few launches: beside a GPU's steps, each of these counts.
    both = torch.stack([taps, wide])
    sums = both.sum(dims, keepdim=True, dtype=torch.float64)
    least_share = torch.finfo(psf.dtype).eps
    pairs = zip(*sums.flatten(1).tolist(), strict=True)
    if not all(0 < least_share * positive < abs(total) < math.inf for positive, total in pairs):
        if not psf.isfinite().all():
            raise ValueError("richardson_lucy: psf holds NaN or infinite taps; set them to zero")
        raise ValueError(
            "richardson_lucy: psf sums to zero, or has no positive tap. "
            "Pass the picture of one point of light, at any scale"
        )
    return torch.div(taps, sums[0], out=taps)


def _per_pixel(name: str, value: Any, image: Tensor) -> Tensor:
    """A number or a tensor, as a tensor that broadcasts to `image`."""
    if isinstance(value, numbers.Real):
        return torch.tensor(float(value), dtype=image.dtype, device=image.device)
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a number or a tensor, but got {type(value).__name__}")
    _check_real(name, value)
    if value.dim() > 0:
        _check_device(name, value, image)
    sizes = zip(reversed(value.shape), reversed(image.shape), strict=False)
    if value.dim() > image.dim() or any(own not in (1, whole) for own, whole in sizes):
        raise ValueError(
            f"richardson_lucy: {name} of size {list(value.shape)} does not broadcast to the "
            f"image's {list(image.shape)}"
        )
    return value.detach().to(image)


def _observed(image: Tensor, dims: list[int], background: Any) -> Observed:
    offset = None
    if not (isinstance(background, numbers.Real) and float(background) == 0):
        offset = _per_pixel("background", background, image)
        if not offset.isfinite().all():
            raise ValueError("richardson_lucy: background must be finite")
    peaks = image.amax(dims, keepdim=True)
    lowest = image.amin() if image.numel() else image.new_zeros(())
    least, *heights = torch.cat([lowest.view(1), peaks.flatten()]).tolist()
    is_known = None
    if not (least >= 0 and max(heights, default=0) < math.inf):
        if not all(map(math.isfinite, (least, *heights))):
            is_known = image.isfinite()
        image = image.nan_to_num(0, 0, 0).clamp_min_(0)
        peaks = image.amax(dims, keepdim=True)
        heights = peaks.flatten().tolist()
    limits = torch.finfo(image.dtype)
    # Below this, a blurred value is a transform's round-off, which can be negative.
    floors = peaks.mul_(limits.eps).clamp_min_(limits.tiny)
    span = min(filter(None, heights), default=0), max(heights, default=0)
    return Observed(image.contiguous(), is_known, dims, floors, offset, *span)


def _first_estimate(start: Any, observed: Observed) -> Tensor:
    counts, dims = observed.counts, observed.dims
    largest = torch.finfo(counts.dtype).max
    pixels = math.prod(counts.size(dim) for dim in dims)
    known = (
        pixels
        if observed.is_known is None
        else observed.is_known.sum(dims, keepdim=True).clamp_min_(1)
    )
    if observed.greatest_peak * pixels < largest / 2:
        estimate = counts.sum(dims, keepdim=True).div_(known)
    else:
        estimate = (counts / known).sum(dims, keepdim=True).clamp_max_(largest)
    if start is not None:
        given = _per_pixel("start", start, counts)
        estimate = given.where(given.isfinite(), estimate).clamp_min(0)
    return estimate.expand_as(counts).contiguous()


def _narrowed(estimate: Tensor, dtype: torch.dtype) -> Tensor:
    if estimate.dtype == dtype:
        return estimate
    return estimate.clamp_max(torch.finfo(dtype).max).to(dtype)
