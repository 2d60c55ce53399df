"""The Richardson-Lucy iteration, on planes of shape (count, height, width) that share one PSF."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_convkit

# A pixel that sends less of its light than this to pixels with data keeps its value.
LEAST_COVERAGE = 1e-2

Filter = Callable[[Tensor], Tensor]
# The first filter blurs a scene into an image, which is smaller by the PSF's size less one.
# The second, its adjoint, spreads an image back over the scene.
Optics = tuple[Filter, Filter]
MakeOptics = Callable[[Tensor, Sequence[int]], Optics]


def convkit_optics(psf: Tensor, image_size: Sequence[int]) -> Optics:
    weight = psf[None, None]
    flipped = weight.flip(-2, -1)  # Like F.conv2d, fft_conv2d correlates.
    margins = [side - 1 for side in psf.shape]
    return (
        lambda scene: torch_convkit.fft_conv2d(scene[:, None], flipped)[:, 0],
        lambda image: torch_convkit.fft_conv2d(image[:, None], weight, padding=margins)[:, 0],
    )


def with_odd_sides(psf: Tensor) -> Tensor:
    """Makes the pixel (rows // 2, columns // 2), the centre after an fftshift, the middle one."""
    rows, columns = psf.shape
    return F.pad(psf, (0, 1 - columns % 2, 0, 1 - rows % 2))


def mirrored_indices(length: int, taps: int, device: torch.device) -> Tensor:
    """As numpy.pad's "symmetric", which unlike F.pad reaches further than the image is long."""
    period = 2 * length
    positions = torch.arange(-(taps // 2), length + (taps - 1) // 2, device=device) % period
    return torch.minimum(positions, period - 1 - positions)


def with_mirrored_borders(make_optics: MakeOptics, psf: Tensor, image: Tensor) -> Optics:
    """Both filters keep the image's size: light that would leave it comes back in."""
    count, height, width = image.shape
    blur, spread = make_optics(psf, (height, width))
    rows = mirrored_indices(height, psf.size(0), image.device)
    columns = mirrored_indices(width, psf.size(1), image.device)
    sources = (rows[:, None] * width + columns).flatten()

    def mirror(planes: Tensor) -> Tensor:
        return planes.flatten(1).gather(1, sources.expand(count, -1)).view(count, len(rows), -1)

    def fold(scene: Tensor) -> Tensor:
        sums = scene.new_zeros(count, height * width)
        return sums.scatter_add_(1, sources.expand(count, -1), scene.flatten(1)).view(image.shape)

    return lambda planes: blur(mirror(planes)), lambda planes: fold(spread(planes))


def richardson_lucy(
    image: Tensor,
    psf: Tensor,
    iterations: int,
    *,
    callback: Callable[[int, Tensor], None] | None = None,
    make_optics: MakeOptics = convkit_optics,
) -> Tensor:
    """Negative pixels and taps count as zero, and non-finite pixels as missing."""
    psf = psf.clamp_min(0)
    blur, spread = with_mirrored_borders(make_optics, psf / psf.sum(), image)
    known = image.isfinite()
    observed = image.where(known, 0).clamp_min(0)
    coverage = spread(known.to(image.dtype))
    is_seen = coverage >= LEAST_COVERAGE
    each_plane, limits = (-2, -1), torch.finfo(image.dtype)
    # Below this, a blurred value is FFT round-off, which can be negative.
    floor = (limits.eps * observed.amax(each_plane, keepdim=True)).clamp_min(limits.tiny)
    known_count = known.sum(each_plane, keepdim=True).clamp_min(1)
    estimate = (observed / known_count).sum(each_plane, keepdim=True).expand_as(image)
    for step in range(1, iterations + 1):
        gain = spread(observed / blur(estimate).maximum(floor)).div_(coverage).clamp_min_(0)
        estimate = estimate * gain.where(is_seen, 1)
        if callback:
            callback(step, estimate)
    return estimate
