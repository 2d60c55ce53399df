"""How long a call takes: on the device alone, or by the clock on the wall."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Budget(NamedTuple):
    microseconds: float
    least_repeats: int
    most_repeats: int


GPU_BUDGET = Budget(30_000, 0, 15)
# A CPU's first several calls are slow, while the allocator settles and the clock rises.
CPU_BUDGET = Budget(400_000, 3, 400)
# A call this slow is timed only once.
LONGEST_REPEATED_US = 1_000_000
# Long enough that waiting for a GPU is a small part of a call's turn in a race.
TURN_SECONDS = 5e-3
# Twice the largest last-level cache (MI300's). Writing it also keeps the device busy while the
# host queues the replay, so that launch latency stays out of the timed span.
FLUSH_BYTES = 512 * 2**20
SETTLING_SECONDS = 0.1

Call = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    microseconds: float
    peak_bytes: int | None = None  # results and scratch, not operands; known for a graph only


# Runs its call a given number of times, and tells how long one took.
Stopwatch = Callable[[int], Timing]
Clock = Callable[[Call, torch.device], Stopwatch]


def device_clock(call: Call, device: torch.device) -> Stopwatch:
    """The median of graph replays with a cold cache on a GPU, and of plain calls on a CPU."""
    if device.type == "cpu":
        return functools.partial(_time_on_host, call)

    # The operands were written on another stream, and may be freed there afterwards.
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_stream()):
        call()  # Autotuning and FFT planning cannot be captured.
        graph = torch.cuda.CUDAGraph()
        torch.cuda.reset_peak_memory_stats()
        resident_bytes = torch.cuda.memory_allocated()
        with torch.cuda.graph(graph, stream=_capture_stream()):
            call()
        peak_bytes = torch.cuda.max_memory_allocated() - resident_bytes
    return functools.partial(_time_replays, graph, peak_bytes)


def wall_clock(call: Call, device: torch.device) -> Stopwatch:
    """The mean of calls made back to back, so that one whose host work is the limit shows it.

    That is what a model feels. Nothing is captured or allocated.
    """
    return functools.partial(_time_back_to_back, call, device)


def time_call(call: Call, device: torch.device) -> Timing:
    """By the device's clock. The first run warms up and sizes the rest, unless it is too slow."""
    budget = CPU_BUDGET if device.type == "cpu" else GPU_BUDGET
    stopwatch = device_clock(call, device)
    first = stopwatch(1)
    least = budget.least_repeats if first.microseconds < LONGEST_REPEATED_US else 0
    repeats = max(least, min(budget.most_repeats, int(budget.microseconds / first.microseconds)))
    return stopwatch(repeats) if repeats else first


def race(
    calls: Sequence[Call],
    device: torch.device,
    budget_seconds: float,
    *,
    clock: Clock = device_clock,
    turn_seconds: float = TURN_SECONDS,
    most_rounds: int | None = None,
    statistic: Callable[[list[float]], float] = min,
) -> list[Timing]:
    """Each call's time: the `statistic` of its turns, by default the least, as noise only adds.

    The calls take turns, so that a passing load on the machine meets them all. Each runs once to
    warm up, outside the budget, and has a first turn of one run whatever the budget. Rounds follow,
    in which a call repeats to fill `turn_seconds`. None starts once the budget is spent.
    """
    if most_rounds is None and not math.isfinite(budget_seconds):
        raise ValueError(f"budget_seconds must be finite without most_rounds: {budget_seconds}")
    runners = [_Runner(clock(call, device)) for call in calls]
    warm_ups = [runner.stopwatch(1) for runner in runners]  # Loads kernels, and lets PyTorch tune.
    deadline = time.perf_counter() + budget_seconds
    for runner in runners:
        runner.take_turn(1)
    for _ in itertools.islice(itertools.count(), most_rounds):
        if time.perf_counter() > deadline:
            break
        for runner in runners:
            runner.take_turn(math.ceil(turn_seconds / runner.seconds_per_repeat))
    return [
        Timing(statistic(runner.microseconds), warm_up.peak_bytes)
        for runner, warm_up in zip(runners, warm_ups, strict=True)
    ]


def settle(device: torch.device) -> None:
    """Whatever is timed straight after a float64 reference runs up to 14% slower on a GPU."""
    if device.type == "cuda":
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        time.sleep(SETTLING_SECONDS)


def flush_gpu_cache() -> None:
    _flush_buffer().zero_()


class _Runner:
    """One call's turns in a race."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.stopwatch = stopwatch
        self.microseconds: list[float] = []
        # By the wall, since a flush of the cache may take far longer than the call that it serves.
        self.seconds_per_repeat = math.inf

    def take_turn(self, repeats: int) -> None:
        start = time.perf_counter()
        self.microseconds.append(self.stopwatch(repeats).microseconds)
        seconds = (time.perf_counter() - start) / repeats
        self.seconds_per_repeat = min(self.seconds_per_repeat, seconds)


def _time_back_to_back(call: Call, device: torch.device, repeats: int) -> Timing:
    backend = torch.get_device_module(device)
    # Handing a backward pass to the GPU's thread and back can take longer than a layer does. A
    # model pays for that once a step, so it is no part of any layer's time.
    with torch.autograd.set_multithreading_enabled(False):
        backend.synchronize(device)
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        backend.synchronize(device)
        return Timing((time.perf_counter() - start) / repeats * 1e6)


def _time_on_host(call: Call, repeats: int) -> Timing:
    microseconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        microseconds.append((time.perf_counter() - start) * 1e6)
    return Timing(statistics.median(microseconds))


def _time_replays(graph: torch.cuda.CUDAGraph, peak_bytes: int, repeats: int) -> Timing:
    spans = [
        (torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True))
        for _ in range(repeats)
    ]
    with torch.cuda.stream(_capture_stream()):
        for start, end in spans:
            flush_gpu_cache()
            start.record()
            graph.replay()
            end.record()
    torch.cuda.synchronize()
    microseconds = [start.elapsed_time(end) * 1e3 for start, end in spans]
    return Timing(statistics.median(microseconds), peak_bytes)


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    """One for the whole run, because the BLAS library keeps a workspace for each stream."""
    return torch.cuda.Stream()


@functools.cache
def _flush_buffer() -> Tensor:
    return torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
