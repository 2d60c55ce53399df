"""Loads the compiled code, once it is known to fit the PyTorch that is present."""

import json
from pathlib import Path
from typing import Any

import torch

_FOLDER = Path(__file__).resolve().parent
_REBUILD = "pip install --no-build-isolation --no-deps --force-reinstall ."


def build_facts() -> dict[str, Any]:
    """The version, PyTorch version, GPU back end and GPU targets of this build."""
    facts = _FOLDER / "_build.json"
    if not facts.exists():
        raise ImportError(
            f"{_FOLDER} is torch_convkit's source, which is not built. Run Python from another "
            "folder to use an installed copy, or build it here: "
            "pip install --no-build-isolation -e ."
        )
    return dict(json.loads(facts.read_text()))


def library_path() -> str:
    """Returns the path of the operator library, for C++ programs to load or link."""
    return str(_FOLDER / "libconvkit.so")


def _load() -> None:
    built_for = build_facts()["torch"]
    if built_for != str(torch.__version__):
        raise ImportError(
            f"torch_convkit was built against torch {built_for}, but torch {torch.__version__} is "
            f"installed. To build it again, run this in its source folder: {_REBUILD}"
        )
    torch.ops.load_library(library_path())


_load()
