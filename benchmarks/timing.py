"""The median time of one call: graph replays with a cold cache on a GPU, the clock on a CPU."""

import functools
import statistics
import time
from collections.abc import Callable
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
# Twice the largest last-level cache (MI300's). Writing it also keeps the device busy while the
# host queues the replay, so that launch latency stays out of the timed span.
FLUSH_BYTES = 512 * 2**20
SETTLING_SECONDS = 0.1

Call = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    microseconds: float
    peak_bytes: int | None = None  # results and scratch, not operands; known on a GPU only


def time_call(call: Call, device: torch.device) -> Timing:
    if device.type == "cpu":
        return Timing(_median(functools.partial(_time_on_host, call), CPU_BUDGET))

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
        return Timing(_median(functools.partial(_time_replays, graph), GPU_BUDGET), peak_bytes)


def settle(device: torch.device) -> None:
    """Whatever is timed straight after a float64 reference runs up to 14% slower on a GPU."""
    if device.type == "cuda":
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        time.sleep(SETTLING_SECONDS)


def flush_gpu_cache() -> None:
    _flush_buffer().zero_()


def _median(time_repeats: Callable[[int], list[float]], budget: Budget) -> float:
    """The first run warms up and sizes the rest, unless it is too slow to repeat."""
    (first_us,) = time_repeats(1)
    least = budget.least_repeats if first_us < LONGEST_REPEATED_US else 0
    repeats = max(least, min(budget.most_repeats, int(budget.microseconds / first_us)))
    return statistics.median(time_repeats(repeats)) if repeats else first_us


def _time_on_host(call: Call, repeats: int) -> list[float]:
    microseconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        microseconds.append((time.perf_counter() - start) * 1e6)
    return microseconds


def _time_replays(graph: torch.cuda.CUDAGraph, repeats: int) -> list[float]:
    spans = [
        (torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True))
        for _ in range(repeats)
    ]
    for start, end in spans:
        flush_gpu_cache()
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) * 1e3 for start, end in spans]


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    """One for the whole run, because the BLAS library keeps a workspace for each stream."""
    return torch.cuda.Stream()


@functools.cache
def _flush_buffer() -> Tensor:
    return torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
