"""Puts the tool's borders and PSF centre into the terms of torch_convkit.richardson_lucy."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

# torch_convkit.richardson_lucy, or a peer that is called alike.
Solver = Callable[..., Tensor]


def with_odd_sides(psf: Tensor) -> Tensor:
    """Makes tap side // 2 of each axis, the centre after an fftshift, the middle one."""
    return F.pad(psf, [width for side in psf.shape[::-1] for width in (0, 1 - side % 2)])


def sharpen(
    solver: Solver,
    images: Tensor,
    psf: Tensor,
    iterations: int,
    border: str,
    callback: Callable[[int, Tensor], None] | None,
) -> Tensor:
    """The planes or stacks along the first dimension share the one PSF."""
    taps = with_odd_sides(psf)
    if border == "mirror":
        return solver(images, taps, iterations, boundary="symmetric", callback=callback)
    # A margin of missing pixels makes the solver estimate the scene there. No pixel with data sees
    # past it, so the cheapest boundary will do.
    margins = [side // 2 for side in taps.shape]
    framed = F.pad(images, [side for side in margins[::-1] for _ in range(2)], value=torch.nan)
    scene = solver(framed, taps, iterations, boundary="zeros", callback=callback)
    for dim, margin in enumerate(margins, start=1):
        scene = scene.narrow(dim, margin, images.size(dim))
    return scene
