"""Takes all planes of a picture through the iteration, and shows how far it has come."""

import functools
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
    def __init__(self, plane_count: int, iterations: int) -> None:
        self.plane_count, self.iterations = plane_count, iterations
        self.next_report = time.monotonic()

    def show(self, planes_done: int, step: int, estimate: Tensor) -> None:
        if estimate.is_cuda:
            torch.cuda.synchronize()  # Or Ctrl-C would wait for all the steps in the queue.
        last_plane = planes_done + len(estimate)
        is_finished = (last_plane, step) == (self.plane_count, self.iterations)
        if time.monotonic() < self.next_report and not is_finished:
            return
        redraws = sys.stderr.isatty()
        pause = SECONDS_BETWEEN_REDRAWS if redraws else SECONDS_BETWEEN_LOG_LINES
        self.next_report = time.monotonic() + pause
        share = (planes_done + len(estimate) * step / self.iterations) / self.plane_count
        print(
            f"{share:4.0%}: planes {planes_done + 1}-{last_plane} of {self.plane_count}, "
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
    height, width = planes.shape[-2:]
    stack = torch.from_numpy(planes.reshape(-1, height, width))
    taps = torch.from_numpy(psf).to(device, stack.dtype)
    batch_size = max(1, PIXELS_PER_BATCH // ((height + len(taps)) * (width + taps.size(1))))
    progress = Progress(len(stack), iterations)
    result = np.empty(stack.shape, planes.dtype)
    for first in range(0, len(stack), batch_size):
        batch = slice(first, first + batch_size)
        callback = None if quiet else functools.partial(progress.show, first)
        scene = sharpen(solver, stack[batch].to(device), taps, iterations, border, callback)
        result[batch] = scene.cpu().numpy()
    return result.reshape(planes.shape)
