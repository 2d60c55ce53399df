"""Random data for a workload, and the two passes that are run on it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .workloads import DTYPES, Shape, Workload

MEMORY_FORMATS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}

Convolution = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Operands:
    input: Tensor
    weight: Tensor
    grad_output: Tensor


@functools.cache
def generator(device: torch.device) -> torch.Generator:
    """Seeded once, so no draw repeats and a stale buffer never holds the right answer."""
    return torch.Generator(device).manual_seed(0)


def draw_operands(
    workload: Workload, dtype: str, device: torch.device, memory_format: str = "contiguous"
) -> Operands:
    def draw(shape: Shape, deviation: float = 1.0) -> Tensor:
        values = torch.empty(
            shape, dtype=DTYPES[dtype], device=device, memory_format=MEMORY_FORMATS[memory_format]
        )
        return values.normal_(std=deviation, generator=generator(device))

    fan_in = math.prod(workload.weight_shape[1:])
    return Operands(
        draw(workload.input_shape),
        draw(workload.weight_shape, 1 / math.sqrt(fan_in)),
        draw(workload.output_shape),
    )


def forward(convolve: Convolution, operands: Operands) -> tuple[Tensor, ...]:
    return (convolve(operands.input, operands.weight),)


def train(convolve: Convolution, operands: Operands) -> tuple[Tensor, ...]:
    """The output, the input gradient and the weight gradient."""
    # Autograd ties a leaf to the stream of its first use, which would break a later capture.
    leaves = [operands.input.detach().requires_grad_(), operands.weight.detach().requires_grad_()]
    output = convolve(*leaves)
    return (output.detach(), *torch.autograd.grad(output, leaves, operands.grad_output))


PASSES = {"forward": forward, "train": train}
