"""Runs compiler commands in parallel, skipping those whose outputs are up to date."""

import os
import platform
import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KERNELS = ROOT / "csrc" / "kernels"

X86_FLAGS = {
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"],
}


@dataclass(frozen=True)
class Step:
    """One command that makes `output`; its compiler lists the headers that it read."""

    command: Sequence[str]
    inputs: Sequence[Path]
    output: Path

    def beside(self, suffix: str) -> Path:
        return self.output.with_name(self.output.name + suffix)

    def is_current(self) -> bool:
        stamp = self.beside(".command")
        if not (self.output.exists() and stamp.exists()):
            return False
        if stamp.read_text() != shlex.join(self.command):
            return False
        inputs = list(self.inputs)
        if self.beside(".d").exists():
            _, _, listed = self.beside(".d").read_text().partition(": ")
            names = re.findall(r"(?:\\ |[^\s\\])+", listed)
            inputs += [Path(n.replace("\\ ", " ")) for n in names]
        started = stamp.stat().st_mtime
        return all(path.exists() and path.stat().st_mtime <= started for path in inputs)

    def run(self) -> None:
        if self.is_current():
            return
        print(f"building {self.output.name}", flush=True)
        self.output.parent.mkdir(parents=True, exist_ok=True)
        self.beside(".command").unlink(missing_ok=True)
        # The stamp dates from before the command, so that an edit made meanwhile counts.
        pending = self.beside(".pending")
        pending.write_text(shlex.join(self.command))
        result = subprocess.run(
            self.command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        if result.returncode != 0:
            raise SystemExit(f"{shlex.join(self.command)}\n{result.stdout}")
        print(result.stdout, end="", flush=True)
        pending.rename(self.beside(".command"))


def compile_step(compiler: Sequence[str], source: Path, folder: Path) -> Step:
    output = folder / f"{source.name}.o"
    arguments = [f"-I{KERNELS}", "-MD", "-MF", f"{output}.d", "-c", str(source), "-o", str(output)]
    return Step([*compiler, *arguments], [source], output)


def link_step(
    linker: Sequence[str], objects: Iterable[Step], libraries: Sequence[str], output: Path
) -> Step:
    inputs = [step.output for step in objects]
    return Step([*linker, *map(str, inputs), *libraries, "-o", str(output)], inputs, output)


def job_count() -> int:
    return int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))


def run_steps(steps: Iterable[Step]) -> None:
    """Runs independent steps on MAX_JOBS processors, or on all."""
    with ThreadPoolExecutor(job_count()) as pool:
        for _ in pool.map(Step.run, steps):
            pass


def gpu_sources() -> list[Path]:
    """The slowest to compile come first, so that the processors finish together."""
    return sorted(
        (KERNELS / "gpu").glob("*.hip"),
        key=lambda path: (not path.name.startswith(("fused", "staged")), path),
    )


def planner_sources() -> list[Path]:
    return sorted((KERNELS / "common").glob("*.cpp"))


def cpu_kernel_steps(compiler: Sequence[str], folder: Path) -> list[Step]:
    """The dispatcher, then the vector kernels once for each instruction set.

    Of several copies of an inline function the linker keeps the first, so the portable objects
    must stay in front.
    """
    dispatcher = KERNELS / "cpu" / "engine.cpp"
    instruction_sets: dict[str, list[str]] = {"portable": []}
    if platform.machine() == "x86_64":
        instruction_sets |= X86_FLAGS
    return [compile_step(compiler, dispatcher, folder)] + [
        compile_step(
            [*compiler, *flags, "-ffp-contract=fast", f"-DCONVKIT_ISA={name}"], path, folder / name
        )
        for name, flags in instruction_sets.items()
        for path in sorted(dispatcher.parent.glob("*.cpp"))
        if path != dispatcher
    ]
