"""The facts about the build, the machine and the settings that a bug report needs."""

import os
import platform
from importlib import metadata

import torch

from ._loader import build_facts, library_path
from ._planning import device_info, device_limits, get_workspace_limit

_KIB, _MIB = 2**10, 2**20
_ENVIRONMENT = ("CONVKIT_CPU_ISA", "CONVKIT_MATRIX_CORES")


def print_info() -> None:
    build = build_facts()
    facts = {
        "torch_convkit": _version(),
        "library": library_path(),
        "built for": ", ".join([f"torch {build['torch']}", build["backend"], *build["targets"]]),
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "cpu": f"{device_info('cpu').name}, {torch.get_num_threads()} threads",
        **_gpu_facts(),
        "workspace limit": f"{get_workspace_limit() / _MIB:g} MiB",
        **{name: os.environ.get(name, "not set") for name in _ENVIRONMENT},
    }
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:<{width}}  {value}")


def _version() -> str:
    try:
        return metadata.version("torch_convkit")
    except metadata.PackageNotFoundError:
        return "not installed; run from its source folder"


def _gpu_facts() -> dict[str, str]:
    if not torch.cuda.is_available():
        return {"GPU": "PyTorch sees none"}
    return {f"cuda:{index}": _describe_gpu(index) for index in range(torch.cuda.device_count())}


def _describe_gpu(index: int) -> str:
    try:
        limits = device_limits(index)
    except RuntimeError as error:
        return f"{torch.cuda.get_device_name(index)}: {error}"
    return (
        f"{limits.name}, {limits.processors} processors, wavefronts of {limits.wavefront_size}, "
        f"workgroups of {limits.max_workgroup_size}, {limits.shared_bytes // _KIB} KiB shared, "
        f"{'with' if limits.matrix_cores_16bit else 'no'} matrix cores"
    )
