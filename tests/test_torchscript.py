"""TorchScript: script and trace, then load in a new process and in the C++ example."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from layer_cases import (
    ROOT,
    assert_close,
    assert_trains_alike,
    every_layer,
    every_layer_inputs,
    run_python,
)

import torch_convkit

# TorchScript's executor profiles the first calls, and optimises the graph after them.
CALLS_UNTIL_OPTIMISED = 3
LOAD_AND_RUN = """
import torch, torch_convkit
inputs = torch.load("inputs.pt")
torch.save([torch.jit.load(name)(*inputs) for name in ("scripted.pt", "traced.pt")], "outputs.pt")
"""


@pytest.fixture
def saved_outputs(device, tmp_path, monkeypatch):
    """Saves scripted.pt, traced.pt and inputs.pt, whose sizes are not those of the trace."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)  # as in a new process
    model, inputs = every_layer(device), every_layer_inputs(device, 2, 20, 11)
    torch.jit.script(model).save(tmp_path / "scripted.pt")
    torch.jit.trace(model, every_layer_inputs(device)).save(tmp_path / "traced.pt")
    torch.save(inputs, tmp_path / "inputs.pt")
    return model(*inputs)


@pytest.fixture(scope="module")
def cpp_program(tmp_path_factory):
    if shutil.which("cmake") is None:
        pytest.skip("CMake is not installed")
    build = tmp_path_factory.mktemp("libtorch")
    prefix = f"-DCMAKE_PREFIX_PATH={Path(torch.__file__).parent}"
    subprocess.run(["cmake", "-S", ROOT / "examples/libtorch", "-B", build, prefix], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    return build / "run_model"


@pytest.mark.parametrize("method", ["script", "trace"])
def test_trains_as_the_eager_model_does(method, device):
    model, inputs = every_layer(device), every_layer_inputs(device)
    compiled = torch.jit.script(model) if method == "script" else torch.jit.trace(model, inputs)
    for _ in range(CALLS_UNTIL_OPTIMISED):
        assert_trains_alike(compiled, model, *inputs)


def test_a_frozen_model_runs(device):
    model, inputs = every_layer(device).eval(), every_layer_inputs(device)
    assert_close(torch.jit.freeze(torch.jit.script(model))(*inputs), model(*inputs))


def test_functions_script_with_every_form_of_argument(device):
    def forms(image, kernel):
        row, taps = image[:, :, 0], kernel[:, :, 0]
        return [
            torch_convkit.fft_conv2d(image, kernel),
            torch_convkit.fft_conv2d(image, kernel, None, (2, 1), [1, 2], (2,)),
            torch_convkit.fft_conv2d(image, kernel, padding="same", dilation=[2]),
            torch_convkit.conv_transpose2d(image, kernel, stride=2, output_padding=(1, 0)),
            torch_convkit.fft_conv1d(row, taps, stride=(2,), padding=[1]),
            torch_convkit.fft_conv1d(row, taps, padding="same"),
            torch_convkit.conv_transpose1d(row, taps, stride=2, padding=(1,), output_padding=[1]),
        ]

    inputs = torch.randn(2, 4, 9, 8, device=device), torch.randn(4, 4, 3, 2, device=device)
    assert_close(torch.jit.script(forms)(*inputs), forms(*inputs))


def test_loads_in_a_new_process(saved_outputs, tmp_path):
    run_python("-c", LOAD_AND_RUN, folder=tmp_path)
    assert_close(torch.load(tmp_path / "outputs.pt"), [saved_outputs] * 2)


@pytest.mark.parametrize("model", ["scripted.pt", "traced.pt"])
def test_runs_in_the_cpp_program(model, cpp_program, saved_outputs, tmp_path):
    command = [cpp_program, torch_convkit.library_path(), model, "inputs.pt", "outputs.pt"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_close(torch.load(tmp_path / "outputs.pt"), saved_outputs)


def test_the_cpp_program_needs_no_python(cpp_program):
    linked = subprocess.check_output(["ldd", cpp_program, torch_convkit.library_path()], text=True)
    names = [line.split()[0] for line in linked.splitlines() if "=>" in line]
    assert "libtorch_cpu.so" in names
    assert [name for name in names if "python" in name] == []


def test_the_cpp_program_names_a_missing_file(cpp_program, tmp_path):
    command = [cpp_program, torch_convkit.library_path(), "absent.pt", "inputs.pt", "outputs.pt"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "absent.pt" in result.stderr
