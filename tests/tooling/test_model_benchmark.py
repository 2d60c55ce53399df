"""`python -m benchmarks models`, on the CPU at tiny sizes."""

from dataclasses import replace

import pytest
import skimage.io
import torch
from torch import nn

import torch_convkit
from benchmarks import plot
from benchmarks.__main__ import main
from benchmarks.csv_files import read_rows
from benchmarks.models import steps
from benchmarks.models.zoo import MODELS, Model

CPU = torch.device("cpu")


def test_a_model_is_timed_with_routing_and_charted(monkeypatch, tmp_path):
    monkeypatch.setattr(steps, "TIMED_RUNS", 1)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setitem(MODELS, "tiny", replace(MODELS["mednext_k3"], input_shape=(9, 1, 8, 8, 8)))
    times, picture = str(tmp_path / "times.csv"), str(tmp_path / "models.png")
    flags = ["--models", "tiny", "--batch-size", "1", "--choose", "always", "--csv", times]
    assert main(["models", "--device", "cpu", *flags]) == 0

    (row,) = read_rows(tmp_path / "times.csv")
    assert all(float(row[field]) > 0 for field in steps.StepTimes._fields)
    assert any("[1, 32, 8, 8, 8]" in each.call and each.ours for each in torch_convkit.decisions())
    plot.main(["models", times, picture])
    assert skimage.io.imread(picture).std() > 0


@pytest.mark.parametrize(("taps", "counts"), [(1, False), (3, True)])
def test_the_bound_leaves_out_pointwise_layers(taps, counts):
    step = steps.training_step(Model(lambda: nn.Conv2d(2, 2, taps), (1, 2, 8, 8)), None, CPU)
    assert (steps.convolutions_ms(step, CPU) > 0) == counts


def test_the_bound_is_the_gain_if_convolutions_were_free():
    assert steps.StepTimes(50, 40, 20, 10).bound == 5


def test_a_missing_package_is_named(monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setitem(MODELS, "absent", Model(lambda: __import__("no_such_package"), (1,)))
    with pytest.raises(SystemExit):
        main(["models", "--device", "cpu", "--models", "absent"])
    assert "absent needs no_such_package" in capsys.readouterr().err
