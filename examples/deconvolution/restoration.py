"""Takes all planes or stacks of a picture through the iteration, and shows its progress."""

import functools
import math
import sys
import time

import numpy as np
import torch
from torch import Tensor

import torch_convkit
from deconvolution.iteration import Solver, sharpen
from deconvolution.picture import Pixels

# Enough to fill a GPU, and few enough that a stack of any length fits in its memory.
PIXELS_PER_BATCH = 2**22
SECONDS_BETWEEN_REDRAWS = 0.1
SECONDS_BETWEEN_LOG_LINES = 5.0


class Progress:
    def __init__(self, count: int, unit: str, iterations: int) -> None:
        self.count, self.unit, self.iterations = count, unit, iterations
        self.next_report = time.monotonic()

    def show(self, done: int, step: int, estimate: Tensor) -> None:
        if estimate.is_cuda:
            torch.cuda.synchronize()  # Or Ctrl-C would wait for all the steps in the queue.
        last = done + len(estimate)
        is_finished = (last, step) == (self.count, self.iterations)
        if time.monotonic() < self.next_report and not is_finished:
            return
        redraws = sys.stderr.isatty()
        pause = SECONDS_BETWEEN_REDRAWS if redraws else SECONDS_BETWEEN_LOG_LINES
        self.next_report = time.monotonic() + pause
        share = (done + len(estimate) * step / self.iterations) / self.count
        print(
            f"{share:4.0%}: {self.unit} {done + 1}-{last} of {self.count}, "
            f"iteration {step:{len(str(self.iterations))}}/{self.iterations}",
            end="\r" if redraws and not is_finished else "\n",
            file=sys.stderr,
            flush=True,
        )


def restore(
    planes: Pixels,
    psf: Pixels,
    iterations: int,
    device: str,
    border: str,
    *,
    solver: Solver = torch_convkit.richardson_lucy,
    quiet: bool = False,
) -> Pixels:
    """The PSF slides along the last dimensions of `planes`, as many as it has."""
    size = planes.shape[-psf.ndim :]
    images = torch.from_numpy(planes.reshape(-1, *size))
    taps = torch.from_numpy(psf).to(device, images.dtype)
    batch_size = max(1, PIXELS_PER_BATCH // math.prod(np.add(size, psf.shape)))
    progress = Progress(len(images), "planes" if psf.ndim == 2 else "stacks", iterations)
    result = np.empty(images.shape, planes.dtype)
    for first in range(0, len(images), batch_size):
        batch = slice(first, first + batch_size)
        callback = None if quiet else functools.partial(progress.show, first)
        scene = sharpen(solver, images[batch].to(device), taps, iterations, border, callback)
        result[batch] = scene.cpu().numpy()
    return result.reshape(planes.shape)
