"""Time seeded random layers before and after torch_convkit.enable(), and what deciding costs."""

import argparse
import contextlib
import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import torch
import torch.nn.functional as F

import torch_convkit
from torch_convkit import _C
from torch_convkit._timing import Call, Clock, Stopwatch, Timing, device_clock, race, wall_clock
from torch_convkit._trial import PASSES

from .models.zoo import SPEECH_RATE
from .options import add_device_options, chosen_device, positive_integer
from .planner.problems import Problem, random_problems

CHOICES = ("measure", "model")
# Beyond this, PyTorch's autotuning of one layer takes seconds.
MOST_PRODUCTS = 5e9
ROUNDS = 2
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


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks routing", description=__doc__)
    add_device_options(parser)
    parser.add_argument("--layers", type=positive_integer, default=150, help="(default: 150)")
    parser.add_argument("--clips", type=positive_integer, default=1000, help="(default: 1000)")
    parser.add_argument("--seed", type=int, default=0, help="of the layers and clips (default: 0)")
    options = parser.parse_args(arguments)
    device = chosen_device(parser, options)
    torch.backends.cudnn.benchmark = True

    print("Microseconds for PyTorch, and then under", " and ".join(CHOICES))
    races: list[list[float]] = []
    for layer in itertools.islice(random_layers(device.type, options.seed), options.layers):
        times = time_layer(layer, device)
        races += times.values()
        cells = (f"{name} {' '.join(f'{us:.1f}' for us in each)}" for name, each in times.items())
        print(*cells, layer.layer(), sep="; ", flush=True)
    for place, choose in enumerate(CHOICES, start=1):
        print(f"{choose}: {summary([(each[0], each[place]) for each in races])}")
    print(f"A decided call takes the host {added_host_microseconds(device):.1f} µs longer.")
    share = share_of_deciding(options.clips, Random(options.seed), device)
    print(f"Over {options.clips} clips of new lengths, deciding adds {share:.1%}.")
    return 0


def random_layers(device_type: str, seed: int) -> Iterator[Problem]:
    problems = random_problems(device_type, seed)
    return (problem for problem in problems if problem.trial.products <= MOST_PRODUCTS)


def time_layer(layer: Problem, device: torch.device) -> dict[str, list[float]]:
    operands = layer.draw(device)
    return {
        name: _race(functools.partial(run, layer.trial.pytorch, operands), device, device_clock)
        for name, run in PASSES.items()
    }


def summary(times: Sequence[tuple[float, float]]) -> str:
    gain = statistics.geometric_mean(before / after for before, after in times)
    losses = [after / before for before, after in times if after > before + NEGLIGIBLE_US]
    return f"gain {gain:.2f}x, at worst {max(losses, default=1) - 1:.1%} slower"


def added_host_microseconds(device: torch.device) -> float:
    """On a layer that stays PyTorch's, and is so small that the host is its limit."""
    input, weight = torch.ones(1, 2, 4, 4, device=device), torch.ones(2, 2, 1, 1, device=device)
    call = functools.partial(F.conv2d, input, weight)
    before, after, _ = _race(call, device, wall_clock, HOST_ROUNDS)
    return after - before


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


def _race(call: Call, device: torch.device, clock: Clock, rounds: int = ROUNDS) -> list[float]:
    def routed_clock(routed: Call, device: torch.device) -> Stopwatch:
        assert isinstance(routed, Routed)
        with routed.routing():
            stopwatch = clock(routed.call, device)

        def time_routed(repeats: int) -> Timing:
            with routed.routing():
                return stopwatch(repeats)

        return time_routed

    calls = [Routed(call, choose) for choose in (None, *CHOICES)]
    timings = race(
        calls,
        device,
        float("inf"),
        clock=routed_clock,
        turn_seconds=TURN_SECONDS,
        most_rounds=rounds,
    )
    return [timing.microseconds for timing in timings]
