"""The least time that a forward pass could take, from two rates measured on the device."""

import functools
import math

import torch

from torch_convkit._timing import time_call
from torch_convkit._trial import Trial

from .workloads import DTYPES

COPY_BYTES = 512 * 2**20  # far more than any cache holds
MATRIX_SIDES = {"cuda": 4096, "cpu": 1024}  # enough to reach the peak rate


def floor_us(trial: Trial, dtype: str, device: torch.device) -> float:
    # Each is read or written at least once.
    elements = sum(map(math.prod, (trial.input_shape, trial.weight_shape, trial.output_shape)))
    memory_us = traffic_us(elements * DTYPES[dtype].itemsize, device)
    if not trial.transposed:
        return memory_us  # An FFT avoids the direct products, so they set no floor.
    return max(memory_us, trial.products / _products_per_us(dtype, device))


def traffic_us(bytes_read_and_written: int, device: torch.device) -> float:
    return bytes_read_and_written / _bytes_per_us(device)


@functools.cache
def _bytes_per_us(device: torch.device) -> float:
    source = torch.rand(COPY_BYTES // torch.float32.itemsize, device=device)
    target = source.clone()  # So that its pages are not first touched while it is timed.
    # Negation moves the same bytes as a copy, which a graph may hand to a slower copy engine.
    timing = time_call(lambda: torch.neg(source, out=target), device)
    return (source.nbytes + target.nbytes) / timing.microseconds


@functools.cache
def _products_per_us(dtype: str, device: torch.device) -> float:
    side = MATRIX_SIDES[device.type]
    matrix = torch.randn(side, side, dtype=DTYPES[dtype], device=device)
    return side**3 / time_call(lambda: matrix @ matrix.T, device).microseconds
