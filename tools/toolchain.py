"""Finds the GPU compiler that goes with the installed PyTorch, and its flags."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils import cpp_extension

# Built when no GPU is visible and the environment names none.
DEFAULT_CUDA_TARGETS = "8.0+PTX 9.0"
DEFAULT_ROCM_TARGETS = "gfx90a gfx942 gfx1100 gfx1201"

# Hopper's fastest matrix instructions exist only in this variant of its target.
HOPPER, HOPPER_WITH_WGMMA = "90", "90a"

NAMED_CUDA_TARGETS = {
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 12.0+PTX",
}

COMMON_FLAGS = ["-std=c++17", "-O3"]


@dataclass(frozen=True)
class GpuToolchain:
    backend: str
    targets: list[str]
    compiler: list[str]
    libraries: list[str]


def _words(text: str) -> list[str]:
    return [word for word in re.split(r"[;,\s]+", text) if word]


def _find_compiler(name: str, variables: list[str], usual_home: str) -> Path | None:
    for variable in variables:
        if os.environ.get(variable):
            compiler = Path(os.environ[variable], "bin", name)
            return compiler if compiler.exists() else None
    found = shutil.which(name) or shutil.which(name, path=f"{usual_home}/bin")
    return Path(found).resolve() if found else None


def _runtime(compiler: Path, name: str) -> list[str]:
    folders = [compiler.parent.parent / folder for folder in ("lib64", "lib")]
    flags = [flag for f in folders if f.is_dir() for flag in (f"-L{f}", f"-Wl,-rpath,{f}")]
    return [*flags, f"-l{name}"]


def _visible_gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def _cuda_code_flags(target: str) -> list[str]:
    match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", target)
    if match is None:
        raise SystemExit(f"TORCH_CUDA_ARCH_LIST: expected a target such as 9.0, but got {target}")
    number = match[1] + match[2]
    real = HOPPER_WITH_WGMMA if number == HOPPER else number
    flags = [f"-gencode=arch=compute_{real},code=sm_{real}"]
    if match[3]:
        flags.append(f"-gencode=arch=compute_{number},code=compute_{number}")
    return flags


def cuda_toolchain() -> GpuToolchain | None:
    nvcc = _find_compiler("nvcc", ["CUDA_HOME", "CUDA_PATH"], "/usr/local/cuda")
    if nvcc is None:
        return None
    major = str(torch.version.cuda).split(".")[0]
    if f"release {major}." not in subprocess.check_output([nvcc, "--version"], text=True):
        return None
    visible = " ".join(
        "{}.{}".format(*torch.cuda.get_device_capability(i)) for i in _visible_gpus()
    )
    names = _words(os.environ.get("TORCH_CUDA_ARCH_LIST") or visible or DEFAULT_CUDA_TARGETS)
    targets = sorted({t for name in names for t in _words(NAMED_CUDA_TARGETS.get(name, name))})
    compiler = [str(nvcc), "-x", "cu", *COMMON_FLAGS, *cpp_extension.COMMON_NVCC_FLAGS]
    compiler += ["-Xcompiler=-fPIC,-fvisibility=hidden"]
    compiler += [flag for target in targets for flag in _cuda_code_flags(target)]
    return GpuToolchain("cuda", targets, compiler, ["-ltorch_cuda", *_runtime(nvcc, "cudart")])


def rocm_toolchain() -> GpuToolchain | None:
    hipcc = _find_compiler("hipcc", ["ROCM_HOME", "ROCM_PATH"], "/opt/rocm")
    if hipcc is None:
        return None
    named = os.environ.get("PYTORCH_ROCM_ARCH") or " ".join(
        torch.cuda.get_device_properties(i).gcnArchName.split(":")[0] for i in _visible_gpus()
    )
    targets = sorted(set(_words(named or DEFAULT_ROCM_TARGETS)))
    compiler = [str(hipcc), "-x", "hip", *COMMON_FLAGS, "-fPIC", "-fvisibility=hidden"]
    compiler += [*cpp_extension.COMMON_HIP_FLAGS, *cpp_extension.COMMON_HIPCC_FLAGS]
    compiler += [f"--offload-arch={target}" for target in targets]
    return GpuToolchain("rocm", targets, compiler, ["-ltorch_hip", *_runtime(hipcc, "amdhip64")])


def gpu_toolchain() -> GpuToolchain | None:
    """None for a CPU build of PyTorch, and for a GPU build whose compiler is missing."""
    if torch.version.hip:
        toolchain, wanted = rocm_toolchain(), "hipcc (set ROCM_HOME)"
    elif torch.version.cuda:
        toolchain, wanted = cuda_toolchain(), f"nvcc for CUDA {torch.version.cuda} (set CUDA_HOME)"
    else:
        return None
    if toolchain is None:
        print(f"torch_convkit: found no {wanted}; building for the CPU alone", file=sys.stderr)
    return toolchain
