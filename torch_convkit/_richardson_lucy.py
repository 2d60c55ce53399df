"""Richardson-Lucy deconvolution."""

import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._arguments import check_tensor, sequence_of_ints
from ._signals import Filter, convolve

# A pixel that sends less of its light than this to pixels with data keeps its value.
LEAST_COVERAGE = 0.01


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
    limits = torch.finfo(dtype)
    image = image.detach().to(dtype).expand(like.shape)
    taps = _normalised(psf.detach().to(dtype), dims, like.dim())
    blur = Filter(taps, like.shape, boundary=boundary, dim=dims)
    offset = _per_pixel("background", background, image)
    if not offset.isfinite().all():
        raise ValueError("richardson_lucy: background must be finite")
    has_background = bool(offset.any())

    is_known = image.isfinite()
    observed = image.nan_to_num(0, 0, 0).clamp_min_(0).contiguous()
    # Below this, a blurred value is a transform's round-off, which can be negative.
    floor = (limits.eps * observed.amax(dims, keepdim=True)).clamp_min_(limits.tiny)
    estimate = _first_estimate(start, observed, is_known, dims)
    coverage = blur.adjoint(is_known.to(dtype))
    is_unseen = coverage < LEAST_COVERAGE
    has_unseen = bool(is_unseen.any())

    for step in range(1, iterations + 1):
        expected = blur(estimate)
        if has_background:
            expected += offset
        gain = blur.adjoint(torch.div(observed, expected.clamp_min_(floor), out=expected))
        del expected
        gain /= coverage
        if has_unseen:
            gain.masked_fill_(is_unseen, 1)
        # Into the new tensor, so that a callback may keep each estimate.
        estimate = gain.mul_(estimate).clamp_(0, limits.max)
        if callback is not None and callback(step, _narrowed(estimate, like.dtype)):
            break
    return _narrowed(estimate, like.dtype)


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
    input, kernel = (torch.empty_like(each, device="meta") for each in (image, psf))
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
    return [
        operator.index(each) % image.dim() - image.dim() for each in sequence_of_ints("dim", dim)
    ]


def _normalised(psf: Tensor, dims: list[int], dim_count: int) -> Tensor:
    """Without negative taps, and with each of its PSFs summing to 1."""
    if not psf.isfinite().all():
        raise ValueError("richardson_lucy: psf holds NaN or infinite taps; set them to zero")
    if psf.dim() == len(dims):
        dims = list(range(psf.dim()))
    else:
        psf = psf.reshape((1,) * (dim_count - psf.dim()) + psf.shape)
    peak = psf.amax(dims, keepdim=True)
    psf = psf / peak  # So that no sum overflows.
    taps = psf.clamp_min(0)
    total = taps.sum(dims, keepdim=True)
    cancels = psf.sum(dims, keepdim=True).abs() <= torch.finfo(psf.dtype).eps * total
    if ((peak <= 0) | cancels).any():
        raise ValueError(
            "richardson_lucy: psf sums to zero, or has no positive tap. "
            "Pass the picture of one point of light, at any scale"
        )
    return taps / total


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


def _first_estimate(start: Any, observed: Tensor, is_known: Tensor, dims: list[int]) -> Tensor:
    count = is_known.sum(dims, keepdim=True).clamp_min_(1)
    estimate = (observed / count).sum(dims, keepdim=True)  # The plain sum could overflow.
    if start is not None:
        given = _per_pixel("start", start, observed)
        estimate = given.where(given.isfinite(), estimate)
    estimate = estimate.clamp(0, torch.finfo(observed.dtype).max)
    return estimate.expand_as(observed).contiguous()


def _narrowed(estimate: Tensor, dtype: torch.dtype) -> Tensor:
    if estimate.dtype == dtype:
        return estimate
    return estimate.clamp_max(torch.finfo(dtype).max).to(dtype)
