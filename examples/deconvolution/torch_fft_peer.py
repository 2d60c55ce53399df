"""Richardson-Lucy on torch.fft, for the race: at the smallest fast size, with its spectra kept."""

from collections.abc import Callable, Sequence

import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_COVERAGE = 0.01

LinearMap = Callable[[Tensor], Tensor]


def mirrored_indices(length: int, margin: int, device: torch.device) -> Tensor:
    """As numpy.pad's "symmetric", which unlike F.pad reaches further than the image is long."""
    positions = torch.arange(-margin, length + margin, device=device) % (2 * length)
    return torch.minimum(positions, 2 * length - 1 - positions)


def convolution(psf: Tensor, period: Sequence[int], kept: Sequence[slice]) -> LinearMap:
    """Part of a circular convolution, of at least this period."""
    size = [scipy.fft.next_fast_len(side, real=True) for side in period]
    # Scaling this, not each inverse, saves a pass over the image.
    spectrum = torch.fft.rfft2(psf, size, norm="forward")

    def convolve(planes: Tensor) -> Tensor:
        product = torch.fft.rfft2(planes, size).mul_(spectrum)
        circular: Tensor = torch.fft.irfft2(product, size, norm="forward")
        return circular[:, kept[0], kept[1]]

    return convolve


def with_open_borders(psf: Tensor, image: Tensor) -> tuple[LinearMap, LinearMap]:
    """The blur and its adjoint, for an image whose margin of half the PSF is missing."""
    size = image.shape[1:]
    # What wraps around meets only that margin, so the image's own size is period enough.
    period = [scipy.fft.next_fast_len(side, real=True) for side in size]
    centred = F.pad(psf, (0, period[1] - psf.size(1), 0, period[0] - psf.size(0)))
    centred = centred.roll([-(side // 2) for side in psf.shape], (0, 1))
    flipped = centred.flip(0, 1).roll((1, 1), (0, 1))
    whole = [slice(side) for side in size]
    return convolution(centred, period, whole), convolution(flipped, period, whole)


def with_mirrored_borders(psf: Tensor, image: Tensor) -> tuple[LinearMap, LinearMap]:
    """The blur and its adjoint, where light that would leave the image comes back in."""
    count, height, width = image.shape
    rows = mirrored_indices(height, psf.size(0) // 2, image.device)
    columns = mirrored_indices(width, psf.size(1) // 2, image.device)
    sources = (rows[:, None] * width + columns).flatten().expand(count, -1)
    size = len(rows), len(columns)
    blur = convolution(psf, size, [slice(k - 1, n) for k, n in zip(psf.shape, size, strict=True)])
    spread = convolution(psf.flip(0, 1), size, [slice(side) for side in size])

    def mirror(planes: Tensor) -> Tensor:
        return planes.flatten(1).gather(1, sources).view(count, *size)

    def fold(scene: Tensor) -> Tensor:
        sums = scene.new_zeros(count, height * width)
        return sums.scatter_add_(1, sources, scene.flatten(1)).view(image.shape)

    return lambda planes: blur(mirror(planes)), lambda planes: fold(spread(planes))


def richardson_lucy(
    image: Tensor,
    psf: Tensor,
    iterations: int,
    *,
    boundary: str,
    callback: Callable[[int, Tensor], None] | None,
) -> Tensor:
    """Only for what iteration.sharpen passes it of the sample photograph."""
    make_optics = with_mirrored_borders if boundary == "symmetric" else with_open_borders
    blur, spread = make_optics(psf / psf.sum(), image)
    observed = image.nan_to_num(0)
    coverage = spread(image.isfinite().to(image.dtype))
    is_unseen = coverage < LEAST_COVERAGE
    floor = torch.finfo(image.dtype).eps * observed.amax((1, 2), keepdim=True)
    estimate = image.nanmean((1, 2), keepdim=True).expand_as(image)
    for step in range(1, iterations + 1):
        gain = spread(observed / blur(estimate).clamp_min_(floor)).div_(coverage)
        estimate = (estimate * gain.masked_fill_(is_unseen, 1)).clamp_min_(0)
        if callback:
            callback(step, estimate)
    return estimate
