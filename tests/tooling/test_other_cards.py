"""A build for one card, run on another. Each test compiles one tiny kernel with the real flags."""

import ctypes
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from tools.compile import compile_step, link_step, run_steps
from tools.toolchain import gpu_toolchain

pytestmark = pytest.mark.gpu
on_nvidia = pytest.mark.skipif(bool(torch.version.hip), reason="PyTorch sees no NVIDIA GPU")

SOURCE = Path(__file__).with_name("other_card_probe.hip")
VARIABLE = "PYTORCH_ROCM_ARCH" if torch.version.hip else "TORCH_CUDA_ARCH_LIST"
TARGETS_MACRO = "-DCONVKIT_GPU_TARGETS"
TURING = (7, 5)  # the oldest that CUDA 13 compiles for
REPORT_BYTES = 1024
# The value of __CUDA_ARCH__ from which the kernels use each.
FIRST_ARCHITECTURE = {"matrix_cores": 800, "async_copies": 800, "early_launches": 900}


class Outcome(NamedTuple):
    architecture: int | None  # of the code that ran
    report: str


@pytest.fixture
def run_built_for(tmp_path, monkeypatch):
    def run(targets, edit_flags=list):
        monkeypatch.setenv(VARIABLE, targets)
        monkeypatch.delenv("CONVKIT_CPU_ONLY", raising=False)
        gpu = gpu_toolchain()
        compiled = compile_step(edit_flags(gpu.compiler), SOURCE, tmp_path)
        # As in setup.py: where PyTorch brings a runtime of its own, that is the one to share.
        libraries = [f"-L{Path(torch.__file__).parent / 'lib'}", *gpu.libraries]
        linked = link_step(["c++", "-shared"], [compiled], libraries, tmp_path / "probe.so")
        run_steps([compiled, linked])

        architecture = torch.zeros(1, dtype=torch.int32, device="cuda")
        report = ctypes.create_string_buffer(REPORT_BYTES)
        probe = ctypes.CDLL(str(linked.output)).probe
        probe.restype = ctypes.c_bool
        address = ctypes.c_void_p(architecture.data_ptr())
        ran = probe(architecture.device.index, address, report, ctypes.c_size_t(REPORT_BYTES))
        # An error that was left behind would be raised by this launch.
        assert torch.ones(2, device="cuda").sum().item() == 2
        return Outcome(architecture.item() if ran else None, report.value.decode())

    return run


def own_target():
    card = torch.cuda.get_device_properties()
    return card.gcnArchName.partition(":")[0] if torch.version.hip else f"{card.major}.{card.minor}"


def foreign_target():
    """One whose machine code this card cannot run, and that every supported compiler knows."""
    if torch.version.hip:
        return "gfx1100" if own_target() == "gfx942" else "gfx942"
    return "8.0" if own_target() == "9.0" else "9.0a"


def without_ptx(flags, claimed_targets):
    kept = [flag for flag in flags if "code=compute_" not in flag and TARGETS_MACRO not in flag]
    return [*kept, f"{TARGETS_MACRO}={claimed_targets}"]


def assert_refused(outcome, built):
    assert outcome.architecture is None
    assert f"built for {built}," in outcome.report
    assert f"{torch.cuda.get_device_name()} ({own_target()})" in outcome.report
    assert f'{VARIABLE}="{built} {own_target()}" pip install' in outcome.report


def test_a_build_for_the_visible_card_runs(run_built_for):
    outcome = run_built_for("native")
    assert outcome.architecture, outcome.report


def test_a_build_without_code_for_the_card_says_how_to_mend_it(run_built_for):
    foreign = foreign_target()
    assert_refused(run_built_for(foreign, lambda flags: without_ptx(flags, foreign)), foreign)


@on_nvidia
def test_code_that_the_driver_rejects_gives_the_same_error(run_built_for):
    """The target's name promises PTX, but the launch finds none that it can use."""
    outcome = run_built_for(foreign_target(), lambda flags: without_ptx(flags, "5.0+PTX"))
    assert_refused(outcome, "5.0+PTX")


@on_nvidia
@pytest.mark.parametrize("newer_targets", ["", "8.0+PTX", "9.0a", "12.0"])
def test_the_planner_is_told_of_the_code_that_runs(run_built_for, newer_targets):
    major, minor = min(torch.cuda.get_device_capability(), TURING)
    outcome = run_built_for(f"{major}.{minor}+PTX {newer_targets}")
    assert outcome.architecture, outcome.report
    used = {fact for fact, first in FIRST_ARCHITECTURE.items() if outcome.architecture >= first}
    assert set(outcome.report.split()) == used
