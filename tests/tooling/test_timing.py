"""The timer's arithmetic, on a clock that only the timed calls move."""

import itertools
import math
import statistics
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from torch_convkit import _timing, convert
from torch_convkit._timing import Timing, device_clock, race, time_call, wall_clock

CPU = torch.device("cpu")
SECOND_US = 1e6
each_clock = pytest.mark.parametrize("clock", [device_clock, wall_clock])


class FakeTime:
    def __init__(self):
        self.now = 0.0
        self.log = []

    def call(self, name, *seconds):
        """A call that takes each of `seconds` in turn, and then the last for ever."""
        durations = itertools.chain(seconds, itertools.repeat(seconds[-1]))

        def run():
            self.log.append(name)
            self.now += next(durations)

        return run


@pytest.fixture
def time(monkeypatch):
    fake = FakeTime()
    monkeypatch.setattr(_timing, "time", SimpleNamespace(perf_counter=lambda: fake.now))
    return fake


def test_time_call_gives_the_median_after_a_warm_up(time):
    timing = time_call(time.call("a", 0.5, 0.25, 4, 0.125), CPU)
    assert timing == Timing(0.25 * SECOND_US)
    assert len(time.log) == 1 + _timing.CPU_BUDGET.least_repeats


def test_time_call_runs_a_slow_call_once(time):
    assert time_call(time.call("a", 2), CPU) == Timing(2 * SECOND_US)
    assert time.log == ["a"]


@each_clock
def test_racers_fill_equal_turns_until_the_budget_is_spent(time, clock):
    calls = [time.call("a", 100, 1), time.call("b", 100, 4)]
    timings = race(calls, CPU, 20, clock=clock, turn_seconds=4)
    assert timings == [Timing(SECOND_US), Timing(4 * SECOND_US)]
    assert "".join(time.log) == "ab" + "ab" + 2 * "aaaab"


@each_clock
def test_every_racer_is_timed_without_any_budget(time, clock):
    timings = race([time.call("a", 9, 1), time.call("b", 9, 2)], CPU, 0, clock=clock)
    assert timings == [Timing(SECOND_US), Timing(2 * SECOND_US)]


@pytest.mark.parametrize(("options", "seconds"), [({}, 2), ({"statistic": statistics.median}, 3)])
def test_a_statistic_sums_up_the_turns(time, options, seconds):
    timings = race([time.call("a", 1, 3, 2, 50, 1)], CPU, math.inf, most_rounds=2, **options)
    assert timings == [Timing(seconds * SECOND_US)]


def test_an_endless_race_is_refused(time):
    with pytest.raises(ValueError, match="budget_seconds"):
        race([time.call("a", 1)], CPU, math.inf)


def test_convert_neither_captures_nor_flushes(device, monkeypatch, capsys):
    monkeypatch.delattr(_timing, "_capture_stream")
    monkeypatch.delattr(_timing, "_flush_buffer")
    image = torch.ones(1, 1, 4, 4, device=device)
    convert(nn.Conv2d(1, 1, 3).to(device), (image,), verbose=True)
    assert "PyTorch's speed" in capsys.readouterr().out
