"""Time training steps under bfloat16 autocast, before and after torch_convkit.enable()."""

import argparse
import csv
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch.profiler import profile

import torch_convkit
from torch_convkit._timing import Call, wall_clock
from torch_convkit._trial import channels_last

from ..options import add_device_options, chosen_device, positive_integer, require_writable
from .zoo import MODELS, Model

# The first tunes or decides; the second lets the allocator settle.
WARM_UP_STEPS = 2
TIMED_RUNS = 3
# Back to back, as in training, where the host runs ahead of the device.
STEPS_IN_A_RUN = 4
# For each of ATen's operators, which argument is the weight.
WEIGHT_POSITIONS = {"aten::convolution": 1, "aten::convolution_backward": 2}
LINE = "{:<18}{:>12}{:>12}{:>7}{:>7}{:>14}"

Measure = Callable[[Call, torch.device], float]


class StepTimes(NamedTuple):
    """In milliseconds. The convolutions are those other than 1x1, by PyTorch's profiler."""

    torch_ms: float
    torch_convolutions_ms: float
    ours_ms: float
    ours_convolutions_ms: float

    @property
    def bound(self) -> float:
        """The gain if the convolutions were free."""
        rest = self.torch_ms - self.torch_convolutions_ms
        return self.torch_ms / rest if rest > 0 else math.inf


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks models", description=__doc__)
    add_device_options(parser)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--batch-size", type=positive_integer, help="(default: each model's own)")
    parser.add_argument("--choose", choices=("measure", "model", "always"), default="measure")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write the times, for `plot`")
    options = parser.parse_args(arguments)
    require_writable(parser, "--csv", options.csv)
    device = chosen_device(parser, options)
    torch.backends.cudnn.benchmark = True

    def before_and_after(measure: Measure, name: str) -> tuple[float, float]:
        try:
            step = training_step(MODELS[name], options.batch_size, device)
        except ModuleNotFoundError as error:
            parser.error(f"--models: {name} needs {error.name}, of the `models` extra")
        before = measure(step, device)
        with torch_convkit.enabled(options.choose):
            return before, measure(step, device)

    print(LINE.format("model", "PyTorch ms", "enabled ms", "gain", "bound", "convolutions"))
    # Once the profiler has run, every launch of the process is slower. So it comes last.
    step_times = {name: before_and_after(_step_ms, name) for name in options.models}
    measured = {}
    for name, (before, after) in step_times.items():
        convolutions = before_and_after(convolutions_ms, name)
        times = measured[name] = StepTimes(before, convolutions[0], after, convolutions[1])
        cells = (times.torch_ms, times.ours_ms, times.torch_ms / times.ours_ms, times.bound)
        share = times.ours_convolutions_ms / times.ours_ms
        print(LINE.format(name, *(f"{cell:.2f}" for cell in cells), f"{share:.0%}"), flush=True)
        if options.csv:
            _write(options.csv, measured)
    return 0


def training_step(model: Model, batch_size: int | None, device: torch.device) -> Call:
    batch, *sample = model.input_shape
    with device:
        module, input = model.build(), torch.randn(batch_size or batch, *sample)
    module.to(device)  # Some constructors name the CPU.
    if model.is_channels_last:
        for weight in module.parameters():
            weight.data = channels_last(weight.data)
        input = channels_last(input)
    optimizer = torch.optim.AdamW(module.parameters())

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16):
            loss = model.run(module, input).float().square().mean()
        loss.backward()
        optimizer.step()

    return step


def _step_ms(step: Call, device: torch.device) -> float:
    stopwatch = wall_clock(step, device)
    stopwatch(WARM_UP_STEPS)
    runs = [stopwatch(STEPS_IN_A_RUN).microseconds for _ in range(TIMED_RUNS)]
    return statistics.median(runs) / 1e3


def convolutions_ms(step: Call, device: torch.device) -> float:
    # A first step allocates, and may tune or decide: keep that out of the profile.
    wall_clock(step, device)(1)
    with profile(record_shapes=True) as recording:
        wall_clock(step, device)(1)
    microseconds = [
        event.cpu_time_total if device.type == "cpu" else event.device_time_total
        for event in recording.events()
        if event.name in WEIGHT_POSITIONS
        # Under autocast, a convolution with padding="same" is recorded within itself.
        and getattr(event.cpu_parent, "name", None) != event.name
        and math.prod(event.input_shapes[WEIGHT_POSITIONS[event.name]][2:]) > 1
    ]
    return math.fsum(microseconds) / 1e3


def _write(path: Path, measured: dict[str, StepTimes]) -> None:
    with path.open("w", newline="") as table:
        writer = csv.writer(table, lineterminator="\n")
        writer.writerow(["name", *StepTimes._fields])
        writer.writerows([name, *(f"{ms:.5g}" for ms in times)] for name, times in measured.items())
