"""`python -m benchmarks routing`, on the CPU with few layers and short clips."""

import re

import torch

from benchmarks import routing
from benchmarks.__main__ import main


def test_layers_and_clips_are_timed(monkeypatch, capsys):
    monkeypatch.setattr(routing, "MOST_PRODUCTS", 1e6)
    monkeypatch.setattr(routing, "CLIP_SECONDS", (0.01, 0.02))
    monkeypatch.setattr(routing, "HOST_ROUNDS", 1)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    assert main(["routing", "--device", "cpu", "--layers", "2", "--clips", "3"]) == 0
    printed = capsys.readouterr().out
    assert len(re.findall(r"^forward( [\d.]+){3}; train( [\d.]+){3}; ", printed, re.MULTILINE)) == 2
    assert re.search(r"^model: gain [\d.]+x", printed, re.MULTILINE)
    assert "Over 3 clips" in printed


def test_a_loss_within_the_noise_of_the_clock_is_none():
    assert routing.summary([(4, 5), (50, 40)]) == "gain 1.00x, at worst 0.0% slower"
    assert routing.summary([(40, 50), (50, 40)]) == "gain 1.00x, at worst 25.0% slower"
