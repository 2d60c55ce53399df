"""Builds the operator library, which needs LibTorch but no Python, and the module beside it."""

import json
import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from torch.utils import cpp_extension

sys.path.insert(0, str(Path(__file__).resolve().parent))

from tools.compile import (
    GPU_ENGINE,
    ROOT,
    Step,
    all_instruction_sets,
    compile_step,
    cpu_kernel_steps,
    gpu_sources,
    link_step,
    own_instruction_sets,
    planner_steps,
    precompile_step,
    run_steps,
)
from tools.toolchain import GpuToolchain, gpu_toolchain, is_switched_on

PACKAGE = "torch_convkit"
LIBRARY = "libconvkit.so"
GLUE = ROOT / "csrc" / "torch"
BUILD_FACTS = "_build.json"
TORCH_FOLDER = Path(torch.__file__).parent
CXX = [*shlex.split(os.environ.get("CXX", "c++")), "-fPIC", "-fvisibility=hidden"]
PLAIN_CXX = [*CXX, "-std=c++17", "-O2"]
TORCH_INCLUDES = [f"-isystem{path}" for path in cpp_extension.include_paths()]
FIRST_TORCH_WITH_CXX20 = "2.12"
TORCH_AND_PYTHON = f"torch{torch.__version__}-{sys.implementation.cache_tag}"
# Objects that are the same for every GPU back end are compiled once.
TORCH_FREE_OBJECTS = ROOT / "build" / "host"
GLUE_OBJECTS = TORCH_FREE_OBJECTS / TORCH_AND_PYTHON


def glue_steps(gpu: GpuToolchain | None, folder: Path) -> list[Step]:
    standard = "c++20" if torch.__version__ >= FIRST_TORCH_WITH_CXX20 else "c++17"
    compiler = [*CXX, f"-std={standard}", "-O2", "-fopenmp", *TORCH_INCLUDES]
    compiler += ["-iquote", str(GLUE.relative_to(ROOT)), "-idirafter", str(GLUE / "stand_ins")]
    runtime = GLUE / "runtime.cpp"
    backend = gpu.backend if gpu else "cpu"
    left_out = {runtime.name, "bindings.cpp", "gpu_missing.cpp" if gpu else "gpu_glue.cpp"}
    sources = [path for path in sorted(GLUE.rglob("*.cpp")) if path.name not in left_out]
    header = precompile_step(compiler, GLUE_OBJECTS, GLUE / "precompiled.h")
    steps = [compile_step(compiler, path, GLUE_OBJECTS, header) for path in sources]
    return [*steps, compile_step([*compiler, f'-DCONVKIT_BACKEND="{backend}"'], runtime, folder)]


def build_binaries(gpu: GpuToolchain | None, folder: Path, module_name: str) -> list[Path]:
    """Returns the operator library and the Python module, both linked under `folder`."""
    objects = []
    if gpu:
        objects += [compile_step(gpu.compiler, path, folder / "gpu") for path in gpu_sources()]
        objects.append(compile_step(PLAIN_CXX, GPU_ENGINE, TORCH_FREE_OBJECTS))
    objects += glue_steps(gpu, folder)
    objects += planner_steps(PLAIN_CXX, TORCH_FREE_OBJECTS / "planner")
    is_native = is_switched_on("CONVKIT_CPU_NATIVE")
    instruction_sets = own_instruction_sets()[-1:] if is_native else all_instruction_sets()
    objects += cpu_kernel_steps([*PLAIN_CXX, "-O3"], TORCH_FREE_OBJECTS / "cpu", instruction_sets)
    python_flags = [*TORCH_INCLUDES, f"-isystem{sysconfig.get_path('include')}"]
    bindings = compile_step([*PLAIN_CXX, *python_flags], GLUE / "bindings.cpp", GLUE_OBJECTS)

    libraries = [
        f"-L{TORCH_FOLDER / 'lib'}",
        "-Wl,-rpath,$ORIGIN/../torch/lib",
        "-lc10",
        "-ltorch_cpu",
    ]
    library = link_step(
        [*CXX, "-shared", "-fopenmp", f"-Wl,-soname,{LIBRARY}"],
        objects,
        [*libraries, *(gpu.libraries if gpu else [])],
        folder / LIBRARY,
    )
    module = link_step(
        [*CXX, "-shared"], [bindings, library], ["-Wl,-rpath,$ORIGIN"], folder / module_name
    )
    # The bindings take long, and would else be left to one processor at the end.
    run_steps([bindings, *objects, library, module])
    return [library.output, module.output]


class BuildBinaries(build_ext):  # type: ignore[misc]
    """Compiles without PyTorch's BuildExtension, which for ROCm tracks no headers."""

    def package_folder(self) -> Path:
        return (ROOT if self.inplace else Path(self.build_lib)) / PACKAGE

    def module_name(self) -> str:
        return Path(self.get_ext_filename(f"{PACKAGE}._C")).name

    def get_outputs(self) -> list[str]:
        names = [LIBRARY, self.module_name(), BUILD_FACTS]
        return [str(Path(self.build_lib, PACKAGE, name)) for name in names]

    def run(self) -> None:
        gpu = gpu_toolchain()
        backend = gpu.backend if gpu else "cpu"
        flavour = f"{backend}-{TORCH_AND_PYTHON}"
        binaries = build_binaries(gpu, ROOT / "build" / flavour, self.module_name())
        package = self.package_folder()
        package.mkdir(parents=True, exist_ok=True)
        for binary in binaries:
            # A process that has the old file loaded keeps it.
            (package / binary.name).unlink(missing_ok=True)
            shutil.copy(binary, package)
        facts = {
            "version": self.distribution.get_version(),
            "torch": torch.__version__,
            "backend": backend,
            "targets": gpu.targets if gpu else [],
        }
        (package / BUILD_FACTS).write_text(json.dumps(facts))


if __name__ == "__main__":
    setup(ext_modules=[Extension(f"{PACKAGE}._C", [])], cmdclass={"build_ext": BuildBinaries})
