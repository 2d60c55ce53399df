"""What a build makes of the machine's compiler, GPUs and PyTorch. Nothing is compiled."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.utils import cpp_extension

from tools import check_rocm, toolchain
from tools.compile import ROOT

NVCC_12_TARGETS = "50 52 53 60 61 62 70 72 75 80 86 87 89 90"
NVCC_13_TARGETS = "75 80 86 87 88 89 90 100 103 110 120 121"
VARIABLES = """CUDA_HOME CUDA_PATH ROCM_HOME ROCM_PATH TORCH_CUDA_ARCH_LIST PYTORCH_ROCM_ARCH
    CONVKIT_CPU_ONLY TORCH TORCH_INDEX PIP_INDEX_URL PIP_EXTRA_INDEX_URL MAKEFLAGS"""
MAKE, TOUCH = shutil.which("make"), shutil.which("touch")
ROCM_FROM_PIP = toolchain.ROCM.pip_package


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


class Machine:
    """Starts with no GPU and no compiler; `folder / "bin"` is its PATH."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.patch = folder, monkeypatch
        for variable in VARIABLES.split():
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setenv("PATH", str(folder / "bin"))
        monkeypatch.setattr(toolchain, "CUDA", replace(toolchain.CUDA, usual_home=folder / "cuda"))
        rocm = replace(toolchain.ROCM, usual_home=folder / "rocm", pip_package="absent_package")
        monkeypatch.setattr(toolchain, "ROCM", rocm)
        self.has_gpus()

    def has_torch(self, cuda=None, hip=None):
        self.patch.setattr(torch.version, "cuda", cuda)
        self.patch.setattr(torch.version, "hip", hip)

    def has_gpus(self, *cards):
        self.patch.setattr(torch.cuda, "is_available", lambda: bool(cards))
        self.patch.setattr(torch.cuda, "device_count", lambda: len(cards))
        self.patch.setattr(torch.cuda, "get_device_capability", lambda i: cards[i])
        self.patch.setattr(
            torch.cuda, "get_device_properties", lambda i: SimpleNamespace(gcnArchName=cards[i])
        )

    def has_nvcc(self, release, targets=NVCC_13_TARGETS, home="cuda"):
        listing = " ".join(f"compute_{number}" for number in targets.split())
        answers = f'[ "$1" = --version ] && echo "release {release}, V" || echo {listing}'
        return write_script(self.folder / home / "bin/nvcc", answers)

    def has_hipcc(self, release, home="rocm"):
        return write_script(self.folder / home / "bin/hipcc", f"echo HIP version: {release}.1-0")

    def cuda_code(self, arch_list, targets=NVCC_13_TARGETS):
        self.has_torch(cuda="13.0")
        self.has_nvcc("13.0", targets)
        self.patch.setenv("TORCH_CUDA_ARCH_LIST", arch_list)
        return code_of(toolchain.gpu_toolchain().compiler)


def code_of(flags):
    return [flag.rpartition("=")[2] for flag in flags if flag.startswith("-gencode")]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.fixture(params=["CUDA", "ROCm"])
def vendor(request, machine):
    """A PyTorch for release 7 of either vendor's kit."""
    if request.param == "CUDA":
        machine.has_torch(cuda="7.1")
        return SimpleNamespace(name="CUDA", card=(9, 0), home="CUDA_HOME", add=machine.has_nvcc)
    machine.has_torch(hip="7.1.25424")
    return SimpleNamespace(name="ROCm", card="gfx942", home="ROCM_HOME", add=machine.has_hipcc)


@pytest.mark.parametrize("fault", ["does not exist", "belongs to", "does not run"])
def test_a_visible_gpu_without_a_usable_compiler_stops_the_build(machine, vendor, fault):
    machine.has_gpus(vendor.card)
    if fault == "belongs to":
        vendor.add("6.4")
    elif fault == "does not run":
        write_script(vendor.add("7.1"), "exit 1")
    advice = f"{fault}.*install {vendor.name} 7 .*{vendor.home}.*CONVKIT_CPU_ONLY=1"
    with pytest.raises(SystemExit, match=advice):
        toolchain.gpu_toolchain()


def test_a_home_without_a_compiler_is_named(machine, vendor, monkeypatch):
    machine.has_gpus(vendor.card)
    vendor.add("7.1")
    monkeypatch.setenv(vendor.home, str(machine.folder / "mistyped"))
    with pytest.raises(SystemExit, match=r"mistyped/bin/\w+ does not exist"):
        toolchain.gpu_toolchain()


def test_without_a_gpu_the_build_goes_on_with_a_note(vendor, capsys):
    assert toolchain.gpu_toolchain() is None
    assert re.search(f"CPU alone.*install {vendor.name} 7", capsys.readouterr().err)


def test_cpu_only_can_be_asked_for(machine, vendor, monkeypatch):
    machine.has_gpus(vendor.card)
    monkeypatch.setenv("CONVKIT_CPU_ONLY", "1")
    assert toolchain.gpu_toolchain() is None
    vendor.add("7.1")
    assert toolchain.gpu_toolchain() is None
    monkeypatch.setenv("CONVKIT_CPU_ONLY", "0")
    assert toolchain.gpu_toolchain().backend == vendor.name.lower()


def test_a_matching_compiler_is_found_behind_another_on_the_path(vendor):
    vendor.add("6.4", home=".")
    matching = vendor.add("7.0")
    assert toolchain.gpu_toolchain().compiler[0] == str(matching)


@pytest.mark.parametrize(
    ("arch_list", "code"),
    [
        ("9.0", "sm_90a compute_90"),
        ("9.0a", "sm_90a"),
        ("9.0a+PTX", "sm_90a compute_90"),
        ("9.0 9.0a 9.0+PTX", "sm_90a compute_90"),
        ("8.0 9.0+PTX", "sm_80 sm_90a compute_90"),
        ("8.0 9.0a", "sm_80 compute_80 sm_90a"),
        ("12.0;8.6; 7.5+PTX;", "sm_75 compute_75 sm_86 sm_120 compute_120"),
        ("10.0f", "sm_100f"),
        ("Ampere", "sm_80 sm_86 compute_86"),
        ("Ampere+Tegra;Hopper", "sm_87 sm_90a compute_90"),
        ("native", "sm_80 compute_80 sm_90a compute_90"),
        (" ", "sm_80 compute_80 sm_90a compute_90"),
        ("7.0 8.0", "sm_80 compute_80"),
    ],
)
def test_arch_lists(machine, arch_list, code):
    assert machine.cuda_code(arch_list) == code.split()


def test_every_target_that_pytorch_takes_is_built(machine):
    """The names come from PyTorch's source, so one that a new release adds fails here."""
    source = inspect.getsource(cpp_extension._get_cuda_arch_flags)
    numbers = set(re.findall(r"'(\d+\.\da?)'", source))
    names = set(re.findall(r"\('([A-Z][\w+]+)', '", source))
    assert "9.0a" in numbers
    assert "Ampere" in names
    known = " ".join(number.replace(".", "") for number in numbers if not number.endswith("a"))
    for entry in sorted({*numbers, *(f"{number}+PTX" for number in numbers), *names}):
        ours = machine.cuda_code(entry, known)
        theirs = code_of(cpp_extension._get_cuda_arch_flags())
        assert {code.rstrip("a") for code in theirs} <= {code.rstrip("a") for code in ours}, entry


@pytest.mark.parametrize("arch_list", ["", "native"])
def test_visible_nvidia_gpus_are_the_default(machine, arch_list):
    machine.has_gpus((9, 0), (8, 6), (9, 0))
    assert machine.cuda_code(arch_list) == ["sm_86", "sm_90a", "compute_90"]
    assert "-DCONVKIT_GPU_TARGETS=8.6/9.0+PTX" in toolchain.gpu_toolchain().compiler


def test_a_card_newer_than_nvcc_gets_ptx(machine, capsys):
    machine.has_gpus((12, 0))
    assert machine.cuda_code("native", NVCC_12_TARGETS) == ["sm_90a", "compute_90"]
    assert "does not know 12.0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arch_list", "message"), [("sm_90", "but got sm_90"), ("Pascal", r"7\.5 and later.*6\.0")]
)
def test_an_arch_list_that_cannot_be_built_stops_the_build(machine, arch_list, message):
    with pytest.raises(SystemExit, match=message):
        machine.cuda_code(arch_list)


@pytest.mark.parametrize(
    ("arch_list", "targets"),
    [
        ("", "gfx90a"),
        ("native gfx1100", "gfx1100 gfx90a"),
        ("gfx950;gfx942", "gfx942 gfx950"),
        ("gfx90a:xnack+ gfx942:xnack+ gfx942", "gfx90a:xnack+ gfx942"),
    ],
)
def test_rocm_arch_lists(machine, monkeypatch, arch_list, targets):
    machine.has_torch(hip="7.1")
    machine.has_hipcc("7.1")
    machine.has_gpus("gfx90a:sramecc+:xnack-")
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", arch_list)
    flags = toolchain.gpu_toolchain().compiler
    assert re.findall(r"--offload-arch=(\S+)", " ".join(flags)) == targets.split()
    assert f"-DCONVKIT_GPU_TARGETS={targets.replace(' ', '/')}" in flags


def test_rocm_from_pip_is_found_and_linked_by_its_versioned_name(machine, monkeypatch):
    machine.has_torch(hip="7.1")
    machine.has_hipcc("7.1", home=".")
    hipcc = machine.has_hipcc("7.1", home="site/_rocm_sdk_core")
    home = hipcc.parent.parent
    (home / "lib/llvm/amdgcn/bitcode").mkdir(parents=True)
    (home / "lib/libamdhip64.so.7").touch()
    (home / "__init__.py").touch()
    monkeypatch.syspath_prepend(home.parent)
    monkeypatch.delitem(sys.modules, home.name, raising=False)
    monkeypatch.setattr(toolchain, "ROCM", replace(toolchain.ROCM, pip_package=ROCM_FROM_PIP))
    found = toolchain.gpu_toolchain()
    assert found.compiler[0] == str(hipcc)
    assert f"--rocm-device-lib-path={home}/lib/llvm/amdgcn/bitcode" in found.compiler
    assert found.libraries[1:] == [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-l:libamdhip64.so.7"]
    (home / "lib/libamdhip64.so").touch()
    assert toolchain.gpu_toolchain().libraries[-1] == "-lamdhip64"


def test_check_rocm_asks_for_a_newer_compiler_only_where_it_needs_one(tmp_path, monkeypatch):
    old = write_script(tmp_path / "old/bin/hipcc", 'case "$*" in *gfx950*) exit 1;; esac')
    new = write_script(tmp_path / "new/bin/hipcc", "exit 0")
    compilers = iter([old, new])
    monkeypatch.setattr(check_rocm, "hip_compilers", lambda: compilers)
    assert [found.targets for found in check_rocm.find_toolchains(["gfx942"])] == [["gfx942"]]
    assert list(compilers) == [new]

    compilers = iter([old, new])
    first, second = check_rocm.find_toolchains(check_rocm.TARGETS)
    assert "gfx90a" in first.targets
    assert (second.compiler[0], second.targets) == (str(new), ["gfx950"])


def test_the_planner_and_the_kernels_list_the_same_amd_targets():
    kernels = (ROOT / "csrc/kernels/gpu/device/matrix_amd.h").read_text()
    lists, _, _ = kernels.partition("namespace convkit")
    mfma, _, wmma = lists.partition("#define CONVKIT_MFMA")
    planner = (ROOT / "csrc/kernels/gpu/device/runtime.h").read_text()
    for field, source in (("float32", mfma), ("16bit", wmma)):
        statement = re.search(rf"matrix_cores_{field} =[^;]*among\(([^;]*);", planner)[1]
        assert set(re.findall(r"gfx\w+", statement)) == set(re.findall(r"__(gfx\w+?)__", source))
    assert {"gfx1152", "gfx1153"} <= set(re.findall(r"__(gfx\w+?)__", wmma))


def make_environment(machine, *settings, has_rocm_torch=False):
    """Runs the rule that installs PyTorch, with a pip that only prints its arguments."""
    write_script(machine.folder / ".venv/bin/pip", 'echo pip "$@"')
    write_script(machine.folder / ".venv/bin/python", f"exit {int(not has_rocm_torch)}")
    (machine.folder / "bin").mkdir()
    os.symlink(TOUCH, machine.folder / "bin/touch")
    command = [MAKE, "--silent", "--file", ROOT / "Makefile", ".venv/with-torch", "PYTHON=:"]
    return subprocess.run([*command, *settings], cwd=machine.folder, capture_output=True, text=True)


def test_make_asks_an_amd_machine_for_the_rocm_pytorch(machine):
    result = make_environment(machine, "AMD_DRIVER=present")
    assert result.returncode != 0
    assert "pip" not in result.stdout
    assert "TORCH_INDEX=" in result.stderr
    assert "CONVKIT_CPU_ONLY=1" in result.stderr


def test_make_takes_pytorch_from_the_given_index_first(machine):
    result = make_environment(machine, "AMD_DRIVER=present", "TORCH_INDEX=file:///wheels")
    assert "--index-url file:///wheels torch" in result.stdout.splitlines()[0]


@pytest.mark.parametrize(
    "setting",
    [
        "AMD_DRIVER=",
        "NVIDIA_DRIVER=present",
        "CONVKIT_CPU_ONLY=1",
        "TORCH=torch==2.9.1+rocm6.4",
        "PIP_INDEX_URL=file:///rocm6.4",
    ],
)
def test_make_does_not_ask_where_the_choice_is_clear(machine, setting):
    assert "pip install" in make_environment(machine, "AMD_DRIVER=present", setting).stdout


def test_make_keeps_a_rocm_pytorch_that_is_already_there(machine):
    assert make_environment(machine, "AMD_DRIVER=present", has_rocm_torch=True).returncode == 0
