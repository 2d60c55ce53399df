"""Prints results as they come, and the summary last."""

from collections.abc import Iterable
from pathlib import Path

import torch

from .csv_files import MIB, written_to
from .results import Result
from .summary import summary_lines

LINE = "{:<21}{:<8}{:>6}{:>7} |{:>8}{:>8} {:<5}{:>6} |{:>8}{:>8} {:<5}{:>6} |{:>5}{:>5} {}"
HEADINGS = (
    *("row", "dtype", "error", "floor"),
    *("forward", "peer", "", "gain"),
    *("train", "peer", "", "gain"),
    *("MiB", "/fft", "plan /launches"),
)
ABBREVIATIONS = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "complex64": "c64",
    "channels_last": "nhwc",
    "fftconvolve": "sp-ft",
    "oaconvolve": "sp-oa",
}


def report(results: Iterable[Result], device: torch.device, csv_path: Path | None) -> list[Result]:
    print(f"{_describe(device)}, torch {torch.__version__}. Times in microseconds.")
    print(LINE.format(*HEADINGS))
    finished = []
    for result in written_to(csv_path, results) if csv_path else results:
        print("\n".join(_lines(result)), flush=True)
        finished.append(result)

    print("\nGeometric means of the rows that passed: our time, and our gain over the best peer")
    for line in summary_lines(finished):
        print(line)
    if failures := sum(bool(result.failure) for result in finished):
        print(f"{failures} of {len(finished)} rows FAILED")
    return finished


def _describe(device: torch.device) -> str:
    if device.type == "cpu":
        return f"CPU ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads)"
    return torch.cuda.get_device_name(device)


def _lines(result: Result) -> list[str]:
    dtype = ABBREVIATIONS[result.dtype] + ("" if result.memory_format == "contiguous" else " cl")
    lines = [
        LINE.format(
            result.name,
            dtype,
            _number(result.error, ".0e"),
            _number(result.floor_us, ".0f"),
            *_time_cells(result, "forward"),
            *_time_cells(result, "train"),
            *_memory_cells(result),
            result.plan,
        )
    ]
    for kernel, launches in result.kernel_times.items():
        lines.append(f"  {sum(launches):>8.1f} us {len(launches):>2}x {kernel}")
    if result.failure:
        lines.append(f"  FAILED: {result.failure}")
    return lines


def _time_cells(result: Result, pass_name: str) -> tuple[str, ...]:
    ours, peer = result.ours.get(pass_name), result.best_peer(pass_name)
    return (
        _number(ours.microseconds if ours else None, ".0f"),
        _number(result.peers[peer, pass_name].microseconds if peer else None, ".0f"),
        ABBREVIATIONS.get(peer, peer) if peer else "",
        _number(result.speedup(pass_name), ".2f"),
    )


def _memory_cells(result: Result) -> tuple[str, str]:
    """Our peak in the hungrier pass, and its ratio to torch.fft's."""
    pass_name = "train" if "train" in result.ours else "forward"
    ours, fft = result.ours.get(pass_name), result.peers.get(("fft", pass_name))
    if not (ours and ours.peak_bytes):
        return "-", "-"
    ratio = ours.peak_bytes / fft.peak_bytes if fft and fft.peak_bytes else None
    return f"{ours.peak_bytes / MIB:.0f}", _number(ratio, ".2f")


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
