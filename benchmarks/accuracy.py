"""The library's accuracy promise, checked on every element of the output and both gradients."""

import math

import torch

from torch_convkit._accuracy import tolerance, widened
from torch_convkit._switches import cudnn_switch
from torch_convkit._trial import Function, Operands, Trial, train

from .torch_fft import fft_convolution, next_power_of_two, next_smooth, suits_fft, transform_size

# Beyond this, padding to powers of two could exhaust a GPU's memory.
LARGEST_ROUND_TRANSFORM = 2**28


class WrongResultError(Exception):
    """A result that breaks the promise."""


def check(convolve: Function, trial: Trial, operands: Operands) -> float:
    """The largest of the three errors, if all are within the tolerance."""
    dtype, device = operands.input.dtype, operands.input.device
    results = train(convolve, operands)
    precise = operands.map(lambda values: widened(values).contiguous())
    # cuDNN would autotune a reference that runs only once.
    with cudnn_switch("enabled", False):
        references = train(_reference(trial, device), precise)
    for name, result in results.items():
        if (result.shape, result.dtype) != (references[name].shape, dtype):
            raise WrongResultError(f"{name} is {result.dtype} of shape {tuple(result.shape)}")

    errors = trial.errors(precise, results, references)
    limit = tolerance(dtype, device, trial.mixes_channels)
    # Written with "not", so that a NaN fails.
    wrong = [f"{name} {error:.1e}" for name, error in errors.items() if not error <= limit]
    if wrong:
        raise WrongResultError(f"error over {limit:.1e}: {', '.join(wrong)}")
    return max(errors.values())


def _reference(trial: Trial, device: torch.device) -> Function:
    """Direct convolution in float64 would take hours on the largest kernels."""
    if not suits_fft(trial):
        return trial.pytorch
    # A GPU is slow to plan each new length and quick to run it; a CPU is the reverse.
    size = transform_size(trial, next_power_of_two)
    if device.type == "cpu" or math.prod(size) > LARGEST_ROUND_TRANSFORM:
        size = transform_size(trial, next_smooth)
    return fft_convolution(trial, size)
