"""Finds the GPU compiler that goes with the installed PyTorch, and its flags."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils import cpp_extension

from .gpu_targets import cuda_targets, rocm_targets, visible_gpus

COMMON_FLAGS = ["-std=c++17", "-O3"]


class CompilerNotFoundError(Exception):
    """Says what was looked for, what was found, and what to install."""


@dataclass(frozen=True)
class GpuToolchain:
    backend: str
    targets: list[str]
    compiler: list[str]
    libraries: list[str]


@dataclass(frozen=True)
class Sdk:
    """A vendor's development kit, and where it may be installed."""

    name: str
    compiler: str
    variables: tuple[str, ...]
    usual_home: str
    major_version_pattern: str
    pip_package: str | None = None

    def candidates(self) -> list[Path]:
        for variable in self.variables:
            if os.environ.get(variable):
                return [Path(os.environ[variable], "bin", self.compiler)]
        # Before PATH, where pip puts only a launcher, far from the headers and the libraries.
        package = importlib.util.find_spec(self.pip_package) if self.pip_package else None
        homes = (package.submodule_search_locations or []) if package else []
        paths = [Path(home, "bin", self.compiler) for home in homes]
        if on_path := shutil.which(self.compiler):
            paths.append(Path(on_path).resolve())
        paths.append(Path(self.usual_home, "bin", self.compiler).resolve())
        return list(dict.fromkeys(paths))

    def objection_to(self, compiler: Path, major: str | None) -> str | None:
        if not compiler.exists():
            return "does not exist"
        try:
            result = subprocess.run([compiler, "--version"], capture_output=True, text=True)
        except OSError as error:
            return f"does not run ({error.strerror})"
        found = re.search(self.major_version_pattern, result.stdout)
        if found is None:
            # A hipcc that only wraps clang names no version of its own.
            return f"does not run ({result.stderr.strip()})" if result.returncode else None
        return f"belongs to {self.name} {found[1]}" if major and found[1] != major else None

    def find_compiler(self, version: str | None) -> Path:
        """The first of the major version of `version`, or of any if that is None."""
        major = version.partition(".")[0] if version else None
        objections = []
        for compiler in self.candidates():
            objection = self.objection_to(compiler, major)
            if objection is None:
                return compiler
            objections.append(f"{compiler} {objection}")
        wanted = f"{self.name} {major}" if major else self.name
        raise CompilerNotFoundError(
            f"found no {self.compiler} of {wanted}: {'; '.join(objections)}. For GPU kernels, "
            f"install {wanted} with its {self.compiler}, and set {self.variables[0]} to its folder."
        )


CUDA = Sdk("CUDA", "nvcc", ("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda", r"release (\d+)\.")
ROCM = Sdk(
    "ROCm",
    "hipcc",
    ("ROCM_HOME", "ROCM_PATH"),
    "/opt/rocm",
    r"HIP version: (\d+)\.",
    pip_package="_rocm_sdk_core",
)


def _runtime(compiler: Path, name: str) -> list[str]:
    folders = [compiler.parent.parent / folder for folder in ("lib64", "lib")]
    flags = [flag for f in folders if f.is_dir() for flag in (f"-L{f}", f"-Wl,-rpath,{f}")]
    # Wheels hold no links, so an SDK that pip installed has only a name such as libname.so.7.
    files = [path.name for folder in folders for path in folder.glob(f"lib{name}.so*")]
    has_plain_name = not files or f"lib{name}.so" in files
    return [*flags, f"-l{name}" if has_plain_name else f"-l:{min(files, key=len)}"]


def _targets_macro(targets: list[str]) -> str:
    """For csrc/kernels/gpu/device/built_targets.h."""
    return f"-DCONVKIT_GPU_TARGETS={'/'.join(targets)}"


def cuda_toolchain(nvcc: Path) -> GpuToolchain:
    listing = subprocess.check_output([nvcc, "--list-gpu-arch"], text=True)
    known = {(int(a), int(b)) for a, b in re.findall(r"compute_(\d+)(\d)\b", listing)}
    targets = cuda_targets(known)
    names = [str(target) for target in targets]
    compiler = [str(nvcc), "-x", "cu", *COMMON_FLAGS, *cpp_extension.COMMON_NVCC_FLAGS]
    compiler += ["-Xcompiler=-fPIC,-fvisibility=hidden", _targets_macro(names)]
    compiler += dict.fromkeys(flag for target in targets for flag in target.code_flags())
    return GpuToolchain("cuda", names, compiler, ["-ltorch_cuda", *_runtime(nvcc, "cudart")])


def rocm_toolchain(hipcc: Path, targets: list[str]) -> GpuToolchain:
    compiler = [str(hipcc), "-x", "hip", *COMMON_FLAGS, "-fPIC", "-fvisibility=hidden"]
    compiler += [*cpp_extension.COMMON_HIP_FLAGS, *cpp_extension.COMMON_HIPCC_FLAGS]
    # Unroll counts are for nvcc: clang unrolls no open-ended loop of matrix instructions.
    compiler.append("-Wno-pass-failed")
    # Where pip's ROCm keeps them, and where its clang does not always look.
    device_libraries = hipcc.parent.parent / "lib" / "llvm" / "amdgcn" / "bitcode"
    if device_libraries.is_dir():
        compiler.append(f"--rocm-device-lib-path={device_libraries}")
    compiler += [_targets_macro(targets), *(f"--offload-arch={target}" for target in targets)]
    return GpuToolchain("rocm", targets, compiler, ["-ltorch_hip", *_runtime(hipcc, "amdhip64")])


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def gpu_toolchain() -> GpuToolchain | None:
    """None for a build without GPU kernels. It stops one that would leave a visible GPU unused."""
    if is_switched_on("CONVKIT_CPU_ONLY"):
        return None
    try:
        if torch.version.hip:
            return rocm_toolchain(ROCM.find_compiler(torch.version.hip), rocm_targets())
        if torch.version.cuda:
            return cuda_toolchain(CUDA.find_compiler(torch.version.cuda))
    except CompilerNotFoundError as error:
        if visible_gpus():
            raise SystemExit(
                f"torch_convkit: PyTorch sees a GPU, but the build {error} "
                "To build for the CPU alone, set CONVKIT_CPU_ONLY=1."
            ) from None
        print(f"torch_convkit: building for the CPU alone, as it {error}", file=sys.stderr)
    return None
