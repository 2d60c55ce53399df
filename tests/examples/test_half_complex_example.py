"""examples/half_complex_spectra.py."""

import runpy
from pathlib import Path

import pytest

import torch_convkit

EXAMPLE = Path(__file__).parents[2] / "examples/half_complex_spectra.py"


@pytest.fixture
def main():
    return runpy.run_path(str(EXAMPLE))["main"]


def test_the_spectra_come_back(main, device, capsys):
    assert main(["--device", str(device)]) == 0
    output = capsys.readouterr().out
    assert "(512, 514) pack into (512, 1028)" in output
    assert "the same bits" in output
    rows = {name: values for name, *values in map(str.split, output.splitlines()[2:6])}
    assert rows["RIRI"] == rows["first"] + rows["second"]
    assert rows["RRII"] == [rows["RIRI"][place] for place in (0, 2, 1, 3)]


def test_a_wrong_layout_fails_the_example(main, monkeypatch):
    pack, repack = torch_convkit.half_complex_pack, torch_convkit.half_complex_repack
    monkeypatch.setattr(torch_convkit, "half_complex_pack", lambda *parts: repack(pack(*parts)))
    assert main(["--device", "cpu"]) == 1
