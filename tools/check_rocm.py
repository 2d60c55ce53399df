"""Compiles and links the kernels for AMD GPUs, and checks their resources. It needs no GPU.

See docs/gpu-checks.md.
"""

import argparse
import contextlib
import dataclasses
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

import setup

from .code_objects import Kernel, read_kernels
from .compile import (
    GPU_ENGINE,
    ROOT,
    Step,
    compile_step,
    gpu_sources,
    link_step,
    planner_steps,
    run_steps,
)
from .gpu_targets import DEFAULT_ROCM_TARGETS
from .kernel_names import natural_order, short_name
from .toolchain import ROCM, CompilerNotFoundError, GpuToolchain, rocm_toolchain

# A default build leaves gfx950 out, as earlier releases of ROCm do not know it.
TARGETS = [*DEFAULT_ROCM_TARGETS.split(), "gfx950"]
# The folder of each toolchain that can be installed, and its LLVM version. The emulator needs the
# first one's clang anyway, so the second is fetched only for targets that the first does not know.
INSTALLABLE = {"rocm": "19", "rocm-llvm22": "22"}

MOST_LDS_BYTES = 64 << 10
MOST_THREADS = 1024

EMULATOR = ROOT / "tests" / "emulator"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torch_convkit"
NO_UNDEFINED_SYMBOLS = "-Wl,--no-undefined"
UNBUILT_TARGET = "gfx000"


class Requests(NamedTuple):
    """The most that any plan of the sweep asks of one kernel."""

    launches: int = 0
    threads: int = 0
    lds_bytes: int = 0


def hip_compilers() -> Iterator[Path]:
    """The machine's own, then those that are installed when their turn comes."""
    with contextlib.suppress(CompilerNotFoundError):
        yield ROCM.find_compiler(torch.version.hip)
    installer = ROOT / "tools" / "install_rocm_toolchain.sh"
    for folder, llvm_version in INSTALLABLE.items():
        if subprocess.call([installer, CACHE / folder, llvm_version]) != 0:
            return
        yield CACHE / folder / "bin" / "hipcc"


def knows(hipcc: Path, target: str) -> bool:
    preprocess = [str(hipcc), "-x", "hip", f"--offload-arch={target}", "--cuda-device-only", "-E"]
    return subprocess.run([*preprocess, os.devnull], capture_output=True).returncode == 0


def find_toolchains(targets: list[str]) -> list[GpuToolchain]:
    """Gives each target to the first compiler that knows it."""
    toolchains = []
    left = set(targets)
    for hipcc in hip_compilers():
        if known := sorted(target for target in left if knows(hipcc, target)):
            toolchains.append(rocm_toolchain(hipcc, known))
            left -= set(known)
        if not left:
            return toolchains
    raise SystemExit(
        f"Found no hipcc for {' '.join(sorted(left))} and could not install one. "
        "Set ROCM_HOME, or name other --targets."
    )


def build_kernels(toolchain: GpuToolchain, folder: Path) -> tuple[list[Step], Path]:
    """Returns the kernels' objects and the sweep program."""
    # The same steps as in setup.py, so that --library finds them done.
    kernels = [compile_step(toolchain.compiler, path, folder / "gpu") for path in gpu_sources()]
    planner = planner_steps(setup.PLAIN_CXX, setup.TORCH_FREE_OBJECTS / "planner")
    planner.append(compile_step(setup.PLAIN_CXX, GPU_ENGINE, setup.TORCH_FREE_OBJECTS))
    host = [*setup.CXX, "-std=c++17", "-O1", f"-I{EMULATOR}"]
    sources = [EMULATOR / name for name in ("rocm/sweep.cpp", "recipe.cpp", "convolution_case.cpp")]
    sweep = [compile_step(host, path, folder / "sweep") for path in sources]
    with_hip_header = [toolchain.compiler[0], "-x", "c++", "-fPIC", "-D__HIP_PLATFORM_AMD__"]
    recorder = EMULATOR / "rocm" / "launch_recorder.cpp"
    sweep.append(compile_step(with_hip_header, recorder, folder / "sweep"))

    runtime = [flag for flag in toolchain.libraries if flag != "-ltorch_hip"]
    linker = [*setup.CXX, "-shared", NO_UNDEFINED_SYMBOLS]
    library = link_step(linker, [*kernels, *planner], runtime, folder / "libkernels.so")
    program = link_step(setup.CXX, [*kernels, *planner, *sweep], [], folder / "run_sweep")
    run_steps([*kernels, *planner, *sweep, library, program])
    print("The kernels link against the HIP runtime.")
    return kernels, program.output


def build_library(toolchain: GpuToolchain, folder: Path) -> None:
    """Takes setup.py's ROCm branch, whichever build of PyTorch is installed.

    The real libtorch_hip.so, where there is one, comes first on the linker's path.
    """
    source = EMULATOR / "rocm" / "torch_hip_stand_in.cpp"
    stand_in = compile_step(setup.CXX, source, folder / "stand_in")
    link = link_step([*setup.CXX, "-shared"], [stand_in], [], folder / "stand_in/libtorch_hip.so")
    run_steps([stand_in, link])
    libraries = [f"-L{folder / 'stand_in'}", *toolchain.libraries, NO_UNDEFINED_SYMBOLS]
    setup.build_binaries(dataclasses.replace(toolchain, libraries=libraries), folder, "_C.so")
    print("The operator library links, with no undefined symbol.")


def run_sweep(program: Path, target: str) -> dict[str, Requests]:
    result = subprocess.run([program, target], stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"The sweep of plans for {target} failed.")
    rows = (line.split() for line in result.stdout.splitlines())
    return {symbol: Requests(*map(int, numbers)) for symbol, *numbers in rows}


def check_refusal(program: Path, targets: list[str]) -> None:
    """On a card without code, the launchers must name it and the targets that were built."""
    result = subprocess.run([program, UNBUILT_TARGET], capture_output=True, text=True, check=False)
    built = " ".join(targets)
    mentions = (f"built for {built},", f'PYTORCH_ROCM_ARCH="{built} {UNBUILT_TARGET}"')
    if result.returncode == 0 or not all(mention in result.stderr for mention in mentions):
        raise SystemExit(f"{UNBUILT_TARGET} was not refused as it should be:\n{result.stderr}")
    print("A card without code is refused, with the command that builds it.")


def faults_of(name: str, kernel: Kernel, requests: Requests) -> list[str]:
    faults = []
    if (kernel.scratch_bytes > 0 or kernel.has_dynamic_stack) and "double" not in name:
        faults.append("spills")
    if kernel.static_lds_bytes + requests.lds_bytes > MOST_LDS_BYTES:
        faults.append(f"asks for more than {MOST_LDS_BYTES} bytes of LDS")
    if requests.threads > min(kernel.thread_bound, MOST_THREADS):
        faults.append(f"asks for more than {min(kernel.thread_bound, MOST_THREADS)} threads")
    return faults


def report(target: str, kernels: list[Kernel], requests: dict[str, Requests]) -> Counter[str]:
    """Prints a table, and counts the kernels that pass and fail."""
    symbols = [kernel.symbol for kernel in kernels]
    if unread := requests.keys() - {*symbols}:
        raise SystemExit(f"Found no code for {target} of {', '.join(sorted(unread))}")
    names = map(short_name, subprocess.check_output(["c++filt", *symbols], text=True).splitlines())
    rows = sorted(zip(names, kernels, strict=True), key=lambda row: natural_order(row[0]))
    width = max(len(name) for name, _ in rows)
    line = f"{{:{width}}} {{:>5}} {{:>5}} {{:>7}} {{:>7}} {{:>6}} {{:>8}}  {{}}".format
    print("\n" + line(target, "VGPRs", "SGPRs", "scratch", "threads", "LDS", "launches", ""))
    counts: Counter[str] = Counter()
    for name, kernel in rows:
        most = requests.get(kernel.symbol, Requests())
        faults = faults_of(name, kernel, most)
        counts["failed" if faults else "passed"] += 1
        compiled = (kernel.vector_registers, kernel.scalar_registers, kernel.scratch_bytes)
        asked = (most.threads, kernel.static_lds_bytes + most.lds_bytes, most.launches)
        verdict = f"FAILED: {', '.join(faults)}" if faults else ""
        print(line(name, *compiled, *asked, verdict).rstrip())
    return counts


def check(toolchain: GpuToolchain, with_library: bool) -> Counter[str]:
    folder = ROOT / "build" / "-".join(["rocm", *toolchain.targets])
    objects, sweep = build_kernels(toolchain, folder)
    check_refusal(sweep, toolchain.targets)
    if with_library:
        build_library(toolchain, folder)
    query = [toolchain.compiler[0], "-print-prog-name=llvm-readelf"]
    readelf = subprocess.check_output(query, text=True).strip()
    counts: Counter[str] = Counter()
    for target in toolchain.targets:
        kernels = [k for step in objects for k in read_kernels(step.output, target, readelf)]
        counts += report(target, kernels, run_sweep(sweep, target))
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.check_rocm", description=__doc__)
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument(
        "--library", action="store_true", help="also build and link the whole operator library"
    )
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    for toolchain in find_toolchains(arguments.targets):
        counts += check(toolchain, arguments.library)
    print(f"\n{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
