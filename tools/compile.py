"""The steps of a build. `make` runs them in parallel, and skips those that are up to date."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KERNELS = ROOT / "csrc" / "kernels"
# Plain C++, but it links only beside the GPU kernels.
GPU_ENGINE = KERNELS / "gpu" / "engine.cpp"
CPU_ENGINE = KERNELS / "cpu" / "engine.cpp"
STANDARD_HEADERS = KERNELS / "core" / "precompiled.h"

# The instruction sets of the CPU kernels, the best last. Whatever has AVX2 and FMA has F16C too.
ISA_FLAGS = {
    "portable": [],
    "avx2": ["-mavx2", "-mfma", "-mf16c"],
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"],
}


def _short(path: Path) -> str:
    """From the root, whose own path may hold characters that no makefile can."""
    return str(path.relative_to(ROOT) if path.is_relative_to(ROOT) else path)


def _in_rule(path: Path) -> str:
    return _short(path).replace(" ", r"\ ")


@dataclass(frozen=True)
class Step:
    """One command, run from the root, that makes `output`. A compiler adds a list of headers."""

    command: Sequence[str]
    inputs: Sequence[Path]
    output: Path
    precompiled: "Step | None" = None

    def rule(self) -> str:
        """Also keeps the command in a file, so that a changed one counts as a changed input."""
        command = shlex.join(self.command)
        stamp = self.output.with_name(f"{self.output.name}.command")
        if not stamp.exists() or stamp.read_text() != command:
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.write_text(command)
        target = _in_rule(self.output)
        return (
            f"{target}: {' '.join(map(_in_rule, [*self.inputs, stamp]))}\n"
            f"\t$(info building {self.output.parent.name}/{self.output.name})\n"
            f"\t{command.replace('$', '$$')}\n"
            f"-include {target}.d\n"
        )


def compile_step(
    compiler: Sequence[str], source: Path, folder: Path, precompiled: Step | None = None
) -> Step:
    """With `precompiled`, as if the source began by including that header."""
    output = (
        folder / source.parent.name / f"{source.name}.{'gch' if source.suffix == '.h' else 'o'}"
    )
    headers = ["-MD", "-MP", "-MF", f"{_short(output)}.d", "-MT", _in_rule(output)]
    files = [f"-I{_short(KERNELS)}", "-c", _short(source), "-o", _short(output)]
    inputs = [source]
    if precompiled:
        headers += ["-include", _short(precompiled.output.with_suffix(""))]
        inputs.append(precompiled.output)
    return Step([*compiler, *headers, *files], inputs, output, precompiled)


def precompile_step(compiler: Sequence[str], folder: Path, header: Path = STANDARD_HEADERS) -> Step:
    return compile_step([*compiler, "-x", "c++-header"], header, folder)


def link_step(
    linker: Sequence[str], objects: Iterable[Step], libraries: Sequence[str], output: Path
) -> Step:
    inputs = [step.output for step in objects]
    return Step([*linker, *map(_short, inputs), *libraries, "-o", _short(output)], inputs, output)


def job_count() -> int:
    return int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))


def run_steps(steps: Iterable[Step]) -> None:
    """Starts them in this order, on MAX_JOBS processors or on all."""
    if shutil.which("make") is None:
        raise SystemExit("torch_convkit: the build needs GNU make, which is not on the PATH.")
    by_output = {each.output: each for step in steps for each in (step.precompiled, step) if each}
    goal = f".DELETE_ON_ERROR:\nall: {' '.join(map(_in_rule, by_output))}\n"
    # An outer make would pass on its own options.
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    with tempfile.NamedTemporaryFile("w") as makefile:
        print(
            goal, *(step.rule() for step in by_output.values()), file=makefile, sep="", flush=True
        )
        options = ["--silent", "--no-builtin-rules", f"--jobs={job_count()}"]
        status = subprocess.call(["make", *options, "-f", makefile.name], cwd=ROOT, env=environment)
    if status != 0:
        raise SystemExit("torch_convkit: the build failed; the messages above say why.")


def gpu_sources() -> list[Path]:
    """The slowest to compile come first, so that the processors finish together."""
    return sorted(
        (KERNELS / "gpu").rglob("*.hip"),
        key=lambda path: (not path.name.startswith(("fused", "staged")), path),
    )


def cpu_kernel_sources() -> list[Path]:
    return [path for path in sorted(KERNELS.glob("cpu/*/*.cpp")) if not path.match("*plan.cpp")]


def planner_sources() -> list[Path]:
    """All that links without any kernel."""
    return sorted({*KERNELS.rglob("*.cpp")} - {GPU_ENGINE, CPU_ENGINE, *cpu_kernel_sources()})


def planner_steps(compiler: Sequence[str], folder: Path) -> list[Step]:
    """A GPU's algorithm and a CPU's may have folders of the same name."""
    header = precompile_step(compiler, folder)
    return [
        compile_step(compiler, path, folder / path.parent.parent.name, header)
        for path in planner_sources()
    ]


def all_instruction_sets() -> list[str]:
    return [*ISA_FLAGS] if platform.machine() == "x86_64" else ["portable"]


def own_instruction_sets() -> list[str]:
    """Those that this processor runs."""
    features = Path("/proc/cpuinfo").read_text().split()
    return [
        name
        for name, flags in ISA_FLAGS.items()
        if all(flag.removeprefix("-m") in features for flag in flags)
    ]


def built_sets_macro(instruction_sets: Sequence[str]) -> str:
    """For CPU_ENGINE."""
    return f"-DCONVKIT_BUILT_ISAS={','.join(f'Isa::{name}' for name in instruction_sets)}"


def cpu_kernel_steps(
    compiler: Sequence[str], folder: Path, instruction_sets: Sequence[str]
) -> list[Step]:
    """The dispatcher, then the vector kernels once for each instruction set.

    Of several copies of an inline function the linker keeps the first, so the least of the sets
    must stay in front.
    """
    steps = [compile_step([*compiler, built_sets_macro(instruction_sets)], CPU_ENGINE, folder)]
    for name in instruction_sets:
        own = [*compiler, *ISA_FLAGS[name], "-ffp-contract=fast", f"-DCONVKIT_ISA={name}"]
        header = precompile_step(own, folder / name)
        steps += [compile_step(own, path, folder / name, header) for path in cpu_kernel_sources()]
    return steps
