"""Puts the tool's borders and PSF centre into the terms of torch_convkit.richardson_lucy."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

# torch_convkit.richardson_lucy, or a peer that is called alike.
Solver = Callable[..., Tensor]


def with_odd_sides(psf: Tensor) -> Tensor:
    """Makes the pixel (rows // 2, columns // 2), the centre after an fftshift, the middle one."""
    rows, columns = psf.shape
    return F.pad(psf, (0, 1 - columns % 2, 0, 1 - rows % 2))


def sharpen(
    solver: Solver,
    planes: Tensor,
    psf: Tensor,
    iterations: int,
    border: str,
    callback: Callable[[int, Tensor], None] | None,
) -> Tensor:
    """Planes of shape (count, height, width) share the one PSF."""
    taps = with_odd_sides(psf)
    if border == "mirror":
        return solver(planes, taps, iterations, boundary="symmetric", callback=callback)
    # A margin of missing pixels makes the solver estimate the scene there. No pixel with data sees
    # past it, so the cheapest boundary will do.
    top, left = (side // 2 for side in taps.shape)
    framed = F.pad(planes, (left, left, top, top), value=torch.nan)
    scene = solver(framed, taps, iterations, boundary="zeros", callback=callback)
    return scene[:, top : top + planes.size(1), left : left + planes.size(2)]
