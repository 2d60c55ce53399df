"""Keeps routing's decisions in a file, for another process."""

import contextlib
import json
import math
import os
import uuid
import warnings
from pathlib import Path
from typing import Any

import torch

from . import _C
from ._loader import build_facts
from ._planning import device_info

_VERSION = 1
# In the order in which _C.Decision takes them, before its plan.
_FIELDS = (
    "signature",
    "device",
    "call",
    "ours",
    "reason",
    "count",
    "our_seconds",
    "torch_seconds",
)


def _libraries() -> str:
    return f"torch_convkit {build_facts()['version']} with torch {torch.__version__}"


def _local_devices() -> set[str]:
    names = {device_info("cpu").name}
    for index in range(torch.cuda.device_count()):
        with contextlib.suppress(RuntimeError):  # This build has no kernels for it.
            names.add(device_info(f"cuda:{index}").name)
    return names


def _entry(decision: _C.Decision) -> dict[str, Any]:
    plan = decision.plan
    return {name: getattr(decision, name) for name in _FIELDS} | {
        "role": decision.role.name.lower(),
        "plan": None if plan is None else [plan.algorithm, plan.variant, plan.choices],
    }


def _decision(entry: dict[str, Any]) -> _C.Decision:
    plan = None if entry["plan"] is None else _C.Forced(*entry["plan"])
    fields: list[Any] = [*(entry[name] for name in _FIELDS), plan]
    decision = _C.Decision(*fields)
    if not isinstance(entry["ours"], bool) or decision.role.name.lower() != entry["role"]:
        raise ValueError(f"a decision on {decision.call} has a bad 'ours' or 'role'")
    times = [decision.our_seconds, decision.torch_seconds]
    are_times = all(seconds is not None and 0 <= seconds < math.inf for seconds in times)
    if decision.count < 0 or not (are_times or times == [None, None]):
        raise ValueError(f"a decision on {decision.call} has a bad count or time")
    return decision


def save_decisions(path: str | os.PathLike[str]) -> None:
    """Writes :func:`decisions` as JSON, whole or not at all."""
    entries = [_entry(decision) for decision in _C.decisions()]
    text = json.dumps({"version": _VERSION, "libraries": _libraries(), "decisions": entries})
    target = Path(path).resolve()
    # Every process of a distributed run may be writing the same file.
    pending = target.with_name(f"{target.name}.{uuid.uuid4().hex}")
    try:
        pending.write_text(text)
        pending.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        pending.unlink(missing_ok=True)


def load_decisions(path: str | os.PathLike[str]) -> None:
    """Adds the decisions of a file, so that those calls are not timed again.

    Those for another device, or another version of torch_convkit or PyTorch, are skipped with a
    warning.

    Raises:
        ValueError: The file is damaged. Nothing is changed then.
    """
    data = Path(path).read_bytes()
    try:
        stored = json.loads(data)
        if stored["version"] != _VERSION:
            raise ValueError(f"its version is {stored['version']!r}, not {_VERSION}")
        libraries, entries = stored["libraries"], stored["decisions"]
        if not isinstance(libraries, str) or not isinstance(entries, list):
            raise ValueError("its 'libraries' is no string, or its 'decisions' no list")
        # Another version's entries may have another form.
        loaded = list(map(_decision, entries)) if libraries == _libraries() else None
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"{path} is damaged, or not from save_decisions: {type(error).__name__}: {cause}"
        ) from None
    if loaded is None:
        warnings.warn(
            f"skipped all decisions in {path}: they are of {libraries}, not {_libraries()}",
            stacklevel=2,
        )
        return
    local = _local_devices()
    if foreign := [decision.device for decision in loaded if decision.device not in local]:
        warnings.warn(
            f"skipped {len(foreign)} decisions in {path}: they are for another device, "
            + " and ".join(sorted(set(foreign))),
            stacklevel=2,
        )
    _C.load_decisions([decision for decision in loaded if decision.device in local])
