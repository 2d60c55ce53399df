"""TorchScript files and AOTInductor packages run in a new process, and in the C++ example."""

import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from layer_cases import ROOT, assert_close, every_layer, every_layer_inputs, run_python

import torch_convkit

LOAD_AND_RUN = """
import torch, torch_convkit
inputs = torch.load("inputs.pt")
torch.save([torch.jit.load(name)(*inputs) for name in ("scripted.pt", "traced.pt")], "outputs.pt")
"""
# Inductor would spend most of its time on probing vector instructions, and on the glue's speed.
IMPORT_INDUCTOR = """
import sys, torch, torch._inductor.config, torch_convkit
torch._inductor.config.cpp.vec_isa_ok = False
torch._inductor.config.aot_inductor.precompile_headers = False
torch._inductor.config.aot_inductor.compile_wrapper_opt_level = "O0"
"""
COMPILE_PACKAGE = f"""{IMPORT_INDUCTOR}
program = torch.export.load("exported.pt2")
torch._inductor.aoti_compile_and_package(program, package_path="model.pt2")
"""
LOAD_AND_RUN_PACKAGE = f"""{IMPORT_INDUCTOR}
model = torch._inductor.aoti_load_package(sys.argv[1])
torch.save(model(*torch.load(sys.argv[2])), "outputs.pt")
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


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def package(request, tmp_path_factory):
    """An AOTInductor package, inputs of other sizes than it was compiled with, and outputs."""
    folder = tmp_path_factory.mktemp("package")
    model, inputs = every_layer(request.param), every_layer_inputs(request.param, 2, 20, 11)
    free = torch.export.Dim.DYNAMIC
    sizes = ({0: free, 2: free, 3: free}, {0: free, 1: free})
    program = torch.export.export(model, every_layer_inputs(request.param), dynamic_shapes=sizes)
    torch.export.save(program, folder / "exported.pt2")
    run_python("-c", COMPILE_PACKAGE, folder=folder)
    torch.save(inputs, folder / "inputs.pt")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):  # as in a new process
        outputs = model(*inputs)
    return SimpleNamespace(path=folder / "model.pt2", inputs=folder / "inputs.pt", outputs=outputs)


@pytest.fixture(scope="module")
def cpp_program(tmp_path_factory):
    if shutil.which("cmake") is None:
        pytest.skip("CMake is not installed")
    build = tmp_path_factory.mktemp("libtorch")
    prefix = f"-DCMAKE_PREFIX_PATH={Path(torch.__file__).parent}"
    subprocess.run(["cmake", "-S", ROOT / "examples/libtorch", "-B", build, prefix], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    return build / "run_model"


def test_torchscript_loads_in_a_new_process(saved_outputs, tmp_path):
    run_python("-c", LOAD_AND_RUN, folder=tmp_path)
    assert_close(torch.load(tmp_path / "outputs.pt"), [saved_outputs] * 2)


@pytest.mark.parametrize("model", ["scripted.pt", "traced.pt"])
def test_torchscript_runs_in_the_cpp_program(model, cpp_program, saved_outputs, tmp_path):
    command = [cpp_program, torch_convkit.library_path(), model, "inputs.pt", "outputs.pt"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_close(torch.load(tmp_path / "outputs.pt"), saved_outputs)


def test_a_package_loads_in_a_new_process(package, tmp_path):
    run_python("-c", LOAD_AND_RUN_PACKAGE, package.path, package.inputs, folder=tmp_path)
    assert_close(torch.load(tmp_path / "outputs.pt"), package.outputs)


def test_a_package_runs_in_the_cpp_program(package, cpp_program, tmp_path):
    library = torch_convkit.library_path()
    command = [cpp_program, library, package.path, package.inputs, "outputs.pt"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_close(torch.load(tmp_path / "outputs.pt"), package.outputs)


def test_the_cpp_program_routes_a_plain_model(cpp_program, device, tmp_path):
    def run(*choose):
        command = [cpp_program, torch_convkit.library_path(), "plain.pt", "inputs.pt", "outputs.pt"]
        # The plan, and so the last bits, may follow the count of threads.
        environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        subprocess.run([*command, *choose], cwd=tmp_path, env=environment, check=True)
        return torch.load(tmp_path / "outputs.pt")

    layer = torch.nn.Conv2d(4, 4, 13, groups=4, device=device)
    images = torch.randn(2, 4, 24, 20, device=device)
    torch.jit.script(layer).save(tmp_path / "plain.pt")
    torch.save((images,), tmp_path / "inputs.pt")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):  # as in a new process
        ours = torch_convkit.fft_conv2d(images, layer.weight, layer.bias, groups=4)
    assert torch.equal(run("always"), ours)
    assert not torch.equal(run(), ours)


def test_the_cpp_program_needs_no_python(cpp_program):
    linked = subprocess.check_output(["ldd", cpp_program, torch_convkit.library_path()], text=True)
    names = [line.split()[0] for line in linked.splitlines() if "=>" in line]
    assert "libtorch_cpu.so" in names
    assert [name for name in names if "python" in name] == []


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ("absent.pt", (), "absent.pt"),
        ("absent.pt2", (), "absent.pt2"),
        ("model.pt2", (1,), "INPUTS of a package must all be tensors"),
    ],
)
def test_the_cpp_program_names_what_is_wrong(model, inputs, message, cpp_program, tmp_path):
    torch.save(inputs, tmp_path / "inputs.pt")
    command = [cpp_program, torch_convkit.library_path(), model, "inputs.pt", "outputs.pt"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert message in result.stderr
