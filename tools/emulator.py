"""Builds the kernels as plain C++ against the emulator, and runs its programs."""

import itertools
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .compile import (
    GPU_ENGINE,
    KERNELS,
    ROOT,
    Step,
    compile_step,
    cpu_kernel_steps,
    gpu_sources,
    link_step,
    own_instruction_sets,
    planner_steps,
    precompile_step,
    run_steps,
)

SOURCES = ROOT / "tests" / "emulator"
FOLDER = ROOT / "build" / "emulator"
CPU = "cpu"

# What HIP's compiler defines for each target.
TARGET_MACROS = {
    "gfx942": ["-D__gfx942__", "-D__GFX9__"],
    "gfx90a": ["-D__gfx90a__", "-D__GFX9__"],
    "gfx1100": ["-D__gfx1100__"],
    "gfx1201": ["-D__gfx1201__"],
}
# The first of each pair differs from the second in its matrix instructions alone.
SIBLINGS = {"gfx90a": "gfx942", "gfx1201": "gfx1100"}
MATRIX_HEADER = KERNELS / "gpu" / "device" / "matrix_amd.h"

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize=vptr,function"]
# Tracking the lifetimes of stack variables would double the time, and kernels keep no pointers.
CHECKED = [
    *SANITIZERS,
    "-fno-sanitize-recover=all",
    "-fno-sanitize-address-use-after-scope",
    "-fsanitize-address-use-after-return=never",
]
UNOPTIMISED = ["-O0", "-DCONVKIT_NO_FORCED_INLINE"]
# The others take longer to optimise than to run. Even the smallest cases of these are large.
OPTIMISED = {"spectral_gemm.hip", "wide_sums.hip", "wide_tiles.hip"}
# A program runs where it is built. This gives it float16 conversions and the matrix models vectors.
NATIVE = ["-march=native", "-ffp-contract=off"]
KERNEL_SECTION = "convkit_kernels"  # named in the stand-in for hip_runtime.h


def _clang() -> list[str]:
    """GCC would not put instances of kernel templates in KERNEL_SECTION."""
    found = shutil.which("clang++-19") or shutil.which("clang++")
    if found is None:
        raise SystemExit(
            "The emulator needs clang and Boost.Context. On Debian: "
            "apt-get install clang-19 libclang-rt-19-dev libboost-context-dev"
        )
    includes = [f"-I{SOURCES}", f"-I{SOURCES / 'include'}"]
    return [found, "-std=c++17", "-gline-tables-only", "-Wno-psabi", *includes]


def _includes(source: Path, header: Path) -> bool:
    names = re.findall(r'^#include "(.+)"', source.read_text(), re.MULTILINE)
    paths = [KERNELS / name for name in names]
    return any(path == header or _includes(path, header) for path in paths)


def _kernel_compiler(target: str, source: Path) -> list[str]:
    speed = [*UNOPTIMISED, "-O1"] if source.name in OPTIMISED else UNOPTIMISED
    return [*_clang(), *CHECKED, *NATIVE, *TARGET_MACROS[target], *speed, "-x", "c++"]


def _gpu_steps(target: str) -> list[Step]:
    def step(source: Path) -> Step:
        owner = target if _includes(source, MATRIX_HEADER) else SIBLINGS.get(target, target)
        compiler = _kernel_compiler(owner, source)
        header = None if source.name in OPTIMISED else precompile_step(compiler, FOLDER / owner)
        return compile_step(compiler, source, FOLDER / owner, header)

    device = [*_clang(), "-O1", *TARGET_MACROS[target], f'-DCONVKIT_TARGET="{target}"']
    backend = compile_step(device, SOURCES / "gpu_backend.cpp", FOLDER / target)
    engine = compile_step([*_clang(), *CHECKED, *UNOPTIMISED], GPU_ENGINE, FOLDER / "planner")
    checks = [
        compile_step([*_clang(), "-O1"], SOURCES / name, FOLDER / "driver")
        for name in ("gpu_channel_sums.cpp", "gpu_kept_spectra.cpp", "gpu_one_pass.cpp")
    ]
    sources = sorted(gpu_sources(), key=lambda path: path.name not in OPTIMISED)
    return [*map(step, sources), engine, backend, *checks]


def _cpu_steps() -> list[Step]:
    own = [
        compile_step([*_clang(), "-O1"], path, FOLDER / CPU)
        for path in sorted(SOURCES.glob("cpu_*.cpp"))
    ]
    checked = [*_clang(), *CHECKED, *UNOPTIMISED]
    return [*cpu_kernel_steps(checked, FOLDER / CPU, own_instruction_sets()), *own]


def _shared_steps() -> list[Step]:
    """The planner is checked too. The driver and the reference need only be fast."""
    planner = [*_clang(), *CHECKED, *UNOPTIMISED]
    driver = [
        path for path in sorted(SOURCES.glob("*.cpp")) if path.name[:4] not in ("cpu_", "gpu_")
    ]
    fast = [*_clang(), *NATIVE, "-O2"]
    header = precompile_step(fast, FOLDER / "driver")
    return planner_steps(planner, FOLDER / "planner") + [
        compile_step(fast, path, FOLDER / "driver", header) for path in driver
    ]


def _link(objects: list[Step], program: Path) -> Step:
    """Of several copies of an inline function it keeps the first."""
    # Without PIE, a running kernel's address is the one in the symbol table.
    return link_step([_clang()[0], *SANITIZERS, "-no-pie"], objects, ["-lboost_context"], program)


def build(targets: Sequence[str]) -> dict[str, Path]:
    """One program for each target."""
    shared = _shared_steps()
    own = {target: _cpu_steps() if target == CPU else _gpu_steps(target) for target in targets}
    links = {target: _link([*shared, *own[target]], FOLDER / f"run_{target}") for target in own}
    run_steps([*itertools.chain(*own.values()), *shared, *links.values()])
    return {target: link.output for target, link in links.items()}


def build_variant(target: str, kernels: Path, file_name: str) -> Path:
    """After build(): the program with one file, and its headers, from a copy of csrc/kernels."""
    source = kernels / file_name
    variant = compile_step([*_kernel_compiler(target, source), f"-I{kernels}"], source, kernels)
    others = [step for step in _gpu_steps(target) if step.output.name != variant.output.name]
    link = _link([variant, *_shared_steps(), *others], kernels / "run")
    run_steps([variant, link])
    return link.output


def kernels_in(program: Path) -> dict[int, str]:
    """The names of all kernels, by address."""
    command = ["objdump", "--syms", "--demangle", f"--section={KERNEL_SECTION}", str(program)]
    table = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    symbols = re.findall(rf"^(\w+) .* F {KERNEL_SECTION}\s+\w+\s+(.+)$", table, re.MULTILINE)
    return {int(address, 16): name for address, name in symbols}


@dataclass
class Outcome:
    number: int
    name: str
    verdict: str = "failed"
    reason: str = ""
    about: str = ""
    seconds: float = 0
    new_kernels: list[int] = field(default_factory=list)


def run(
    program: Path, pattern: str, first: int, step: int, environment: dict[str, str]
) -> Iterator[Outcome]:
    """Runs every `step`-th case from `first`. After one that ends the program, starts it again."""
    # The emulator keeps its fibers to the end.
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"} | environment
    while True:
        command = [str(program), pattern, str(first), str(step)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
        ) as process:
            assert process.stdout is not None
            running: Outcome | None = None
            messages = ""
            for line in process.stdout:
                word, _, rest = line.rstrip("\n").partition(" ")
                if word == "case":
                    number, name = rest.split()
                    running, started = Outcome(int(number), name), time.monotonic()
                elif running and word == "about":
                    running.about = rest
                elif running and word == "kernel":
                    running.new_kernels.append(int(rest, 16))
                elif running and word in ("passed", "skipped", "failed"):
                    running.verdict, running.reason = word, rest
                    running.seconds = time.monotonic() - started
                    yield running
                    running = None
                else:
                    messages += line
        if running is None:
            if process.returncode != 0:
                raise SystemExit(f"{program} failed outside any case:\n{messages}")
            return
        # ASan's map of its shadow memory tells nothing about a kernel.
        report = messages.partition("Shadow bytes around")[0].strip()
        running.reason = report or f"the program ended with status {process.returncode}"
        yield running
        first = running.number + step
