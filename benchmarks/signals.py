"""Checks and times one row of convolve, Filter or richardson_lucy, beside torch.fft."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

import torch_convkit
from torch_convkit._accuracy import relative_error, tolerance, widened
from torch_convkit._timing import Timing, race, settle, time_call, wall_clock
from torch_convkit._trial import PASSES, Function, Operands

from . import signal_peers
from .accuracy import WrongResultError
from .floor import traffic_us
from .kernel_times import kernel_times
from .measure import Settings
from .results import Result
from .workloads import DTYPES, SignalWorkload

SOLVER_STEPS = 20
SOLVER_RUNS = 3
# Two convolutions, each of which reads and writes an image.
SOLVER_STEP_IMAGES = 4


def measure_signal(workload: SignalWorkload, dtype: str, settings: Settings) -> Result:
    result = Result(
        workload.name, workload.family, dtype, image=workload.size, kernel=workload.kernel
    )
    with result.recording_failure():
        operands = _draw(workload, DTYPES[dtype], settings.device)
        ours, peer = _contenders(workload, operands.weight)
        images = SOLVER_STEP_IMAGES if workload.op == "richardson_lucy" else 2
        result.floor_us = traffic_us(images * operands.input.nbytes, settings.device)
        with result.recording_failure():
            result.error = _check(workload, ours, operands)
        settle(settings.device)

        time = _time_step if workload.op == "richardson_lucy" else time_call
        recorded = settings.recorded_for(workload.name, dtype)
        for name in settings.passes:
            if name == "train" and workload.op != "causal":
                continue  # Their kernels are constants.
            calls = [functools.partial(PASSES[name], way, operands) for way in (ours, peer)]
            result.ours[name] = time(calls[0], settings.device)
            if recorded is None and "fft" in settings.peers:
                result.peers["fft", name] = time(calls[1], settings.device)
            elif recorded and ("fft", name) in recorded:
                result.peers["fft", name] = recorded["fft", name]
        if settings.profile_kernels:
            result.kernel_times = kernel_times(functools.partial(ours, *operands.arguments))
    return result


def _draw(workload: SignalWorkload, dtype: torch.dtype, device: torch.device) -> Operands:
    draw = torch.rand if workload.op == "richardson_lucy" else torch.randn
    shape = (workload.batch, workload.channels, *workload.size)
    taps = (workload.channels, *workload.kernel) if workload.op == "causal" else workload.kernel
    input, kernel, gradient = (
        draw(each, dtype=dtype, device=device) for each in (shape, taps, shape)
    )
    return Operands(input, kernel, None, gradient)


def _contenders(workload: SignalWorkload, kernel: Tensor) -> tuple[Function, Function]:
    """Ours and the peer, as functions of the input and this kernel."""
    if workload.op == "causal":
        convolve = functools.partial(torch_convkit.convolve, mode="causal", dim=-1)
        return convolve, signal_peers.causal_convolution
    if workload.op == "filter":
        shape = (workload.batch, workload.channels, *workload.size)
        ours = torch_convkit.Filter(kernel, shape, boundary=workload.boundary)
        peer = signal_peers.KeptSpectrum(kernel, workload.size, workload.boundary)
        return lambda input, _: ours(input), lambda input, _: peer(input)
    return (
        functools.partial(
            torch_convkit.richardson_lucy, iterations=SOLVER_STEPS, boundary=workload.boundary
        ),
        functools.partial(
            signal_peers.richardson_lucy, iterations=SOLVER_STEPS, boundary=workload.boundary
        ),
    )


def _check(workload: SignalWorkload, ours: Function, operands: Operands) -> float:
    """Of the result alone, against the peer in float64."""
    input, kernel = operands.arguments
    _, peer = _contenders(workload, widened(kernel))
    reference = peer(widened(input), widened(kernel))
    error = relative_error(ours(input, kernel), reference, input, kernel, products=0)
    steps = SOLVER_STEPS if workload.op == "richardson_lucy" else 1
    limit = steps * tolerance(input.dtype, input.device, mixes_channels=False)
    if not error <= limit:
        raise WrongResultError(f"error over {limit:.1e}: output {error:.1e}")
    return error


def _time_step(solve: Callable[[], object], device: torch.device) -> Timing:
    """By the wall, set-up included: a solver looks at its data, so no graph can capture it."""
    (whole,) = race([solve], device, float("inf"), clock=wall_clock, most_rounds=SOLVER_RUNS - 1)
    return Timing(whole.microseconds / SOLVER_STEPS)
