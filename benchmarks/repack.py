"""The half-complex operators against a plain copy of as many bytes."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

import torch_convkit
from torch_convkit._timing import time_call

from .accuracy import WrongResultError
from .floor import traffic_us
from .kernel_times import kernel_times
from .measure import Settings
from .results import Result

FAMILY = "repack"
ROWS = ("repack", "pack", "unpack")
DTYPE = "float16"  # The operators only move bits, so bfloat16 runs the same code.
TOTAL_BYTES = 512 * 2**20


def measure_repack(name: str, settings: Settings) -> Result:
    result = Result(name, FAMILY, DTYPE)
    with result.recording_failure():
        bits = torch.empty(
            TOTAL_BYTES // torch.int16.itemsize, dtype=torch.int16, device=settings.device
        )
        bits.random_(torch.iinfo(torch.int16).min, None)
        inputs, expected = _case(name, bits)
        operator: Callable[..., Tensor] = getattr(torch_convkit, f"half_complex_{name}")
        call = functools.partial(operator, *(input.view(torch.float16) for input in inputs))

        outputs = call() if name == "unpack" else (call(),)
        for output, expected_bits in zip(outputs, expected, strict=True):
            if not torch.equal(output.view(torch.int16), expected_bits):
                raise WrongResultError("the output's bits differ from the reference's")
        result.error = 0.0

        result.floor_us = traffic_us(2 * bits.nbytes, settings.device)  # read, then written
        result.ours["forward"] = time_call(call, settings.device)
        # A graph may hand a clone to a copy engine, so an elementwise kernel competes too.
        result.peers["copy", "forward"] = min(
            (time_call(copy, settings.device) for copy in (bits.clone, bits.bitwise_not)),
            key=lambda timing: timing.microseconds,
        )
        if settings.profile_kernels:
            result.kernel_times = kernel_times(call)
    return result


def _case(name: str, bits: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """The operator's inputs, and the outputs that it should give."""
    if name == "repack":
        return (bits,), (bits.view(-1, 2, 2).transpose(1, 2).flatten(),)
    if name == "pack":
        halves = bits.chunk(2)
        return halves, (torch.stack(halves, dim=-1).flatten(),)
    return (bits,), (bits[0::2], bits[1::2])
