"""`python -m benchmarks routing`, on the CPU with few layers and short clips."""

import re

import pytest
import torch

from benchmarks import routing
from benchmarks.__main__ import main
from benchmarks.workloads import LAYOUTS, Workload
from torch_convkit import _C, decisions, enabled
from torch_convkit._trial import Trial

SMALL = Trial.of_layer(2, 4, 4, (12, 10), (5, 5), groups=4)
ROWS = [
    Workload("small", "depthwise", SMALL, ("float32", "bfloat16"), LAYOUTS),
    Workload("huge", "volume", Trial.of_layer(1, 1, 1, (999,) * 3, (99,) * 3)),
]
TIMED_LAYER = re.compile(r"^forward(?: [\d.]+){3}; train(?: [\d.]+){3}; (.*)$", re.MULTILINE)


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setattr(routing, "MOST_PRODUCTS", 1e6)
    monkeypatch.setattr(routing, "CLIP_SECONDS", (0.01, 0.02))
    monkeypatch.setattr(routing, "HOST_ROUNDS", 1)
    monkeypatch.setattr(routing, "read_workloads", lambda: ROWS)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)

    def run(flags):
        assert main(f"routing --device cpu --layers 2 --clips 3 {flags}".split()) == 0
        return capsys.readouterr().out

    return run


def test_layers_rows_and_clips_are_timed(run):
    printed = run("")
    assert TIMED_LAYER.findall(printed)[2:] == [f"small, float32, {each}" for each in LAYOUTS]
    assert "takes too long; huge, float32, contiguous" in printed
    assert len(re.findall(r"^model: gain [\d.]+x.*; .*measure", printed, re.MULTILINE)) == 2
    assert len(re.findall(r"takes the host [+-][\d.]+ µs", printed)) == 2
    assert "Over 3 clips" in printed


@pytest.mark.parametrize(
    ("flags", "layers", "rows"),
    [("--source random", 2, 0), ("--source rows", 0, 2), ("--source rows --families volume", 0, 0)],
)
def test_the_layers_can_be_chosen(run, flags, layers, rows):
    is_row = [name.startswith("small") for name in TIMED_LAYER.findall(run(flags))]
    assert is_row == [False] * layers + [True] * rows


def test_host_time_is_taken_on_a_call_of_each_side(monkeypatch):
    monkeypatch.setattr(routing, "HOST_ROUNDS", 1)
    _C.forget_decisions()
    routing.added_host_microseconds(torch.device("cpu"))
    for choose, is_ours in [("measure", False), ("always", True)]:
        with enabled(choose):
            assert [each.ours for each in decisions()] == [is_ours]


def test_the_share_of_the_gain_counts_from_no_gain():
    assert routing.share_kept(1.8, 2) == "it keeps 80% of measure's gain"
    assert routing.share_kept(1, 1) == "measure has no gain to keep"


def test_a_loss_within_the_noise_of_the_clock_is_none():
    assert routing.summary([(4, 5), (50, 40)]) == "gain 1.00x, at worst 0.0% slower"
    assert routing.summary([(40, 50), (50, 40)]) == "gain 1.00x, at worst 25.0% slower"
