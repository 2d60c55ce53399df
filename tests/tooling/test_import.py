"""Importing the package: what it offers, what it loads, and how it fails."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from layer_cases import run_python

import torch_convkit

PACKAGE = Path(torch_convkit.__file__).parent
IMPORT_AND_REPORT = """
try:
    import torch_convkit
except ImportError as error:
    print(error)
"""


def test_all_that_is_public_is_listed():
    public = {name for name in vars(torch_convkit) if not name.startswith("_")}
    assert public == set(torch_convkit.__all__)


def test_importing_loads_no_compiler_and_starts_no_gpu(tmp_path):
    report = (
        "import sys, torch, torch_convkit\n"
        "slow = {'sympy', 'torch._dynamo', 'torch._inductor', 'torch.distributed.tensor'}\n"
        "print(sorted(slow & sys.modules.keys()), torch.cuda.is_initialized())"
    )
    assert run_python("-c", report, folder=tmp_path) == "[] False\n"


@pytest.mark.parametrize(
    "imports",
    ["torch_convkit, torch.distributed.tensor", "torch.distributed.tensor, torch_convkit"],
)
def test_sharding_rules_are_there_in_either_order_of_import(imports, tmp_path):
    report = (
        f"import {imports}\n"
        "propagator = torch.distributed.tensor.DTensor._op_dispatcher.sharding_propagator\n"
        "print(torch.ops.convkit.fft_conv1d.default in propagator.op_strategy_funcs,\n"
        "      type(torch.distributed.tensor.__loader__) is type(torch.__loader__))"
    )
    assert run_python("-c", report, folder=tmp_path) == "True True\n"


def test_another_torch_gets_the_command_that_mends_it(tmp_path):
    # Without the binaries, loading one before the check would raise another error.
    package = shutil.copytree(
        PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("*.so", "__pycache__")
    )
    (package / "_build.json").write_text(json.dumps({"torch": "2.0.1"}))
    message = run_python("-c", IMPORT_AND_REPORT, folder=tmp_path)
    assert f"built against torch 2.0.1, but torch {torch.__version__} is installed" in message
    assert "pip install --no-build-isolation" in message


def test_an_unbuilt_source_tree_says_so(tmp_path):
    with pytest.raises(ImportError, match=r"not built.*pip install"):
        runpy.run_path(shutil.copy(PACKAGE / "_loader.py", tmp_path))
