"""The library's accuracy promise, checked on every element of the output and both gradients."""

import torch

from torch_convkit._accuracy import relative_error, tolerance
from torch_convkit._switches import cudnn_switch

from .operands import Convolution, Operands, train
from .peers import pytorch_convolution
from .torch_fft import fft_convolution, next_power_of_two, next_smooth, transform_size
from .workloads import Workload


class WrongResultError(Exception):
    """A result that breaks the promise."""


def check(convolve: Convolution, workload: Workload, operands: Operands) -> float:
    """The largest of the three errors, if all are within the tolerance."""
    results = train(convolve, operands)
    input, weight, grad_output = (
        operand.to(torch.float64, memory_format=torch.contiguous_format)
        for operand in (operands.input, operands.weight, operands.grad_output)
    )
    # cuDNN would autotune a reference that runs only once.
    with cudnn_switch("enabled", False):
        references = train(_reference(workload, input.device), Operands(input, weight, grad_output))
    factors = {
        "output": (input, weight),
        "input gradient": (grad_output, weight),
        "weight gradient": (grad_output, input),
    }
    errors = {}
    for (name, (left, right)), result, reference in zip(
        factors.items(), results, references, strict=True
    ):
        if (result.shape, result.dtype) != (reference.shape, operands.input.dtype):
            raise WrongResultError(f"{name} is {result.dtype} of shape {tuple(result.shape)}")
        errors[name] = relative_error(result, reference, left, right, workload.products)

    limit = tolerance(operands.input.dtype, input.device, workload.mixes_channels)
    # Written with "not", so that a NaN fails.
    wrong = [f"{name} {error:.1e}" for name, error in errors.items() if not error <= limit]
    if wrong:
        raise WrongResultError(f"error over {limit:.1e}: {', '.join(wrong)}")
    return max(errors.values())


def _reference(workload: Workload, device: torch.device) -> Convolution:
    if workload.transposed:
        return pytorch_convolution(workload)
    # A GPU is slow to plan each new length and quick to run it; a CPU is the reverse.
    rounding = next_smooth if device.type == "cpu" else next_power_of_two
    return fft_convolution(workload, transform_size(workload, rounding))
