"""The self-test's cases for the kept spectra, which no layer reaches."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ._accuracy import relative_error, widened
from ._plans import choice, forced
from ._richardson_lucy import richardson_lucy
from ._signals import Filter
from ._trial import INPUT_GRADIENT, OUTPUT

KEPT_SPECTRA = "kept_spectra"


class SignalCase(NamedTuple):
    """Kernels have odd sides, and the boundary is one that F.pad has."""

    shape: tuple[int, ...]
    taps: tuple[int, ...]
    boundary: str
    dtype: torch.dtype = torch.float32
    is_solver: bool = False

    def errors(self, device: torch.device) -> dict[str, float]:
        generator = torch.Generator().manual_seed(0)
        image, kernel = (
            torch.rand(size, dtype=self.dtype, generator=generator)
            for size in (self.shape, self.taps)
        )
        kernel /= kernel.sum()
        results = self._ours(image.to(device), kernel.to(device))
        references = self._references(widened(image), widened(kernel))
        return {
            role: relative_error(result, references[role], image, kernel, products=0)
            for role, result in results.items()
        }

    def _ours(self, image: Tensor, kernel: Tensor) -> dict[str, Tensor]:
        with forced(choice(KEPT_SPECTRA)):
            if self.is_solver:
                step = richardson_lucy(image, kernel, 1, boundary=self.boundary, start=image)
                return {OUTPUT: step}
            blur = Filter(kernel, self.shape, boundary=self.boundary)
            return {OUTPUT: blur(image), INPUT_GRADIENT: blur.adjoint(image)}

    def _references(self, image: Tensor, kernel: Tensor) -> dict[str, Tensor]:
        margins = [side // 2 for side in reversed(self.taps) for _ in ("before", "after")]
        flipped = kernel.flip(list(range(kernel.dim())))[None, None]
        correlate = getattr(F, f"conv{kernel.dim()}d")
        blurred, adjoint, *_ = torch.func.vjp(
            lambda scene: correlate(F.pad(scene, margins, self.boundary), flipped), image
        )
        if self.is_solver:
            gain = adjoint(image / blurred)[0] / adjoint(torch.ones_like(image))[0]
            return {OUTPUT: image * gain}
        return {OUTPUT: blurred, INPUT_GRADIENT: adjoint(image)[0]}


SIGNAL_CASES = {
    "Filter": SignalCase((3, 1, 45, 150), (9, 13), "reflect"),
    "Filter, complex": SignalCase((2, 1, 48, 37), (7, 9), "circular", torch.complex64),
    "Filter, volume": SignalCase((2, 1, 11, 21, 26), (5, 7, 3), "circular"),
    "richardson_lucy": SignalCase((2, 1, 45, 70), (9, 7), "replicate", is_solver=True),
}
