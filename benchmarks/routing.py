"""Time layers before and after torch_convkit.enable(), and what deciding costs."""

import argparse
import contextlib
import functools
import itertools
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F

import torch_convkit
from torch_convkit import _C
from torch_convkit._timing import Call, Clock, Stopwatch, Timing, device_clock, race, wall_clock
from torch_convkit._trial import PASSES, Operands, Trial

from .models.zoo import SPEECH_RATE
from .options import add_device_options, chosen_device, positive_integer
from .peers import PYTORCH_PEERS, Peer
from .planner.problems import random_problems
from .slow_peers import is_too_slow
from .workloads import Workload, read_workloads

CHOICES = ("measure", "model")
# Beyond this, PyTorch's autotuning of one layer takes seconds.
MOST_PRODUCTS = 5e9
# Beyond this, one call of PyTorch's takes a GPU seconds.
MOST_ROW_PRODUCTS = 1e12
ROUNDS = 2
# A race that has taken this long gets no further round, as long replays are steady. A CPU is not.
GPU_BUDGET_SECONDS = 0.25
TURN_SECONDS = 1e-3
# A loss smaller than this is within the clock's own noise.
NEGLIGIBLE_US = 2
HOST_ROUNDS = 20
CLIP_SECONDS = (1, 20)


@dataclass(frozen=True)
class Routed:
    """A call under one choice, or under none."""

    call: Call
    choose: str | None

    def __call__(self) -> object:
        return self.call()

    def routing(self) -> contextlib.AbstractContextManager[None]:
        return torch_convkit.enabled(self.choose) if self.choose else contextlib.nullcontext()


class Layer(NamedTuple):
    name: str
    trial: Trial
    operands: Operands


def main(arguments: Sequence[str]) -> int:
    rows = read_workloads()
    parser = _parser(sorted({row.family for row in rows}))
    options = parser.parse_args(arguments)
    device = chosen_device(parser, options)
    torch.backends.cudnn.benchmark = True

    if options.source != "rows":
        layers = random_layers(device, options.seed)
        report("Random layers", itertools.islice(layers, options.layers), device)
    if options.source != "random":
        chosen = (row for row in rows if row.family in options.families)
        report("Rows", row_layers(chosen, device), device)
    left, taken = added_host_microseconds(device)
    print(f"A call left to PyTorch takes the host {left:+.1f} µs against no routing.")
    print(f"A call routed to our kernels takes the host {taken:+.1f} µs against our operator.")
    share = share_of_deciding(options.clips, Random(options.seed), device)
    print(f"Over {options.clips} clips of new lengths, deciding adds {share:.1%}.")
    return 0


def _parser(families: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks routing", description=__doc__)
    add_device_options(parser)
    parser.add_argument(
        "--source",
        choices=("random", "rows", "both"),
        default="both",
        help="seeded random layers, or those of benchmarks/workloads.csv (default: %(default)s)",
    )
    parser.add_argument(
        "--layers", type=positive_integer, default=150, help="how many random ones (default: 150)"
    )
    parser.add_argument(
        "--families",
        nargs="+",
        choices=families,
        default=families,
        metavar="FAMILY",
        help="of the rows: %(choices)s (default: all)",
    )
    parser.add_argument("--clips", type=positive_integer, default=1000, help="(default: 1000)")
    parser.add_argument("--seed", type=int, default=0, help="of the layers and clips (default: 0)")
    return parser


def random_layers(device: torch.device, seed: int) -> Iterator[Layer]:
    for problem in random_problems(device.type, seed):
        if problem.trial.products <= MOST_PRODUCTS:
            yield Layer(problem.layer(), problem.trial, problem.draw(device))


def row_layers(rows: Iterable[Workload], device: torch.device) -> Iterator[Layer]:
    for row in (row.sized_for(device) for row in rows):
        for dtype, layout in itertools.product(row.dtypes, row.layouts):
            name = f"{row.name}, {dtype}, {layout}"
            if _is_beyond_pytorch(row, dtype, layout, device):
                print(f"skipped, as PyTorch takes too long; {name}", flush=True)
            else:
                yield Layer(name, row.trial, row.draw(dtype, device, layout))


def _is_beyond_pytorch(row: Workload, dtype: str, layout: str, device: torch.device) -> bool:
    if row.trial.products > MOST_ROW_PRODUCTS:
        return True
    peer = Peer(PYTORCH_PEERS[layout], [row.trial.pytorch], layout)
    return device.type == "cpu" and is_too_slow(peer, row, dtype, "train")


def report(title: str, layers: Iterable[Layer], device: torch.device) -> None:
    print(f"{title}: microseconds for PyTorch, and then under", " and ".join(CHOICES))
    races: list[list[float]] = []
    for layer in layers:
        times = time_layer(layer, device)
        races += times.values()
        cells = (f"{name} {' '.join(f'{us:.1f}' for us in each)}" for name, each in times.items())
        print(*cells, layer.name, sep="; ", flush=True)
    if not races:
        return
    pairs = {
        choose: [(each[0], each[place]) for each in races]
        for place, choose in enumerate(CHOICES, start=1)
    }
    print(f"measure: {summary(pairs['measure'])}")
    kept = share_kept(gain(pairs["model"]), gain(pairs["measure"]))
    print(f"model: {summary(pairs['model'])}; {kept}", flush=True)


def time_layer(layer: Layer, device: torch.device) -> dict[str, list[float]]:
    times = {}
    for name, run in PASSES.items():
        call = functools.partial(run, layer.trial.pytorch, layer.operands)
        calls = [Routed(call, choose) for choose in (None, *CHOICES)]
        times[name] = _race(calls, device, device_clock, ROUNDS)
    return times


def gain(times: Sequence[tuple[float, float]]) -> float:
    return statistics.geometric_mean(before / after for before, after in times)


def summary(times: Sequence[tuple[float, float]]) -> str:
    losses = [after / before for before, after in times if after > before + NEGLIGIBLE_US]
    return f"gain {gain(times):.2f}x, at worst {max(losses, default=1) - 1:.1%} slower"


def share_kept(by_model: float, by_measure: float) -> str:
    if by_measure <= 1:
        return "measure has no gain to keep"
    return f"it keeps {(by_model - 1) / (by_measure - 1):.0%} of measure's gain"


def added_host_microseconds(device: torch.device) -> tuple[float, float]:
    """What routing adds to a call that it leaves to PyTorch, and to one that it gives to us.

    The layer is so small that the host is its limit. "measure" leaves it, as it is 1x1.
    """
    input, weight = torch.ones(1, 2, 4, 4, device=device), torch.ones(2, 2, 1, 1, device=device)
    plain = functools.partial(F.conv2d, input, weight)
    ours = functools.partial(torch.ops.convkit.fft_conv2d.default, input, weight)
    calls = [
        Routed(plain, None),
        Routed(plain, "measure"),
        Routed(ours, None),
        Routed(plain, "always"),
    ]
    unrouted, left, direct, taken = _race(calls, device, wall_clock, HOST_ROUNDS)
    return left - unrouted, taken - direct


def share_of_deciding(clips: int, random: Random, device: torch.device) -> float:
    """What the first pass over clips of random lengths takes longer than a second one.

    PyTorch has seen them all before, without autotuning, so that its own set-up is in neither.
    """
    model = torch.nn.Sequential(
        torch.nn.Conv1d(1, 256, 10, stride=5),
        torch.nn.Conv1d(256, 256, 31, padding=15, groups=256),
        torch.nn.Conv1d(256, 256, 3, stride=2),
    ).to(device)
    lengths = [round(random.uniform(*CLIP_SECONDS) * SPEECH_RATE) for _ in range(clips)]
    sound = torch.randn(8, 1, max(lengths), device=device)

    def train_on_all() -> None:
        for length in lengths:
            model(sound[..., :length].contiguous()).sum().backward()

    stopwatch = wall_clock(train_on_all, device)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        stopwatch(1)
        _C.forget_decisions()
        with torch_convkit.enabled():
            return stopwatch(1).microseconds / stopwatch(1).microseconds - 1


def _race(calls: Sequence[Routed], device: torch.device, clock: Clock, rounds: int) -> list[float]:
    def routed_clock(routed: Call, device: torch.device) -> Stopwatch:
        assert isinstance(routed, Routed)
        with routed.routing():
            stopwatch = clock(routed.call, device)

        def time_routed(repeats: int) -> Timing:
            with routed.routing():
                return stopwatch(repeats)

        return time_routed

    timings = race(
        calls,
        device,
        math.inf if device.type == "cpu" else GPU_BUDGET_SECONDS,
        clock=routed_clock,
        turn_seconds=TURN_SECONDS,
        most_rounds=rounds,
    )
    return [timing.microseconds for timing in timings]
