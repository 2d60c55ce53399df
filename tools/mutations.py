"""Plants bugs in copies of kernel sources, to show that the emulator catches them."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import emulator
from .compile import KERNELS

TARGET = "gfx942"


@dataclass(frozen=True)
class Mutation:
    name: str
    edited: str  # under csrc/kernels
    before: str
    after: str
    rebuilt: str  # the one kernel file that gets to see the edit
    cases: str


MUTATIONS = [
    Mutation(
        "removed_barrier",
        "gpu/chip/tile_fft.h",
        "if (kSide <= kLargestDriftingTile) __syncthreads();",
        "",
        "gpu/fused_tiles/fused_tiles.hip",
        "fused_tiles/*/slots_*",
    ),
    Mutation(
        "lds_overrun",
        "gpu/chip/fused.h",
        "views() + 2 * job.items)",
        "views() + 2 * job.items) + 1",
        "gpu/fused_sum/fused_sum.hip",
        "fused_sum/*/plain",
    ),
    Mutation(
        "literal_wavefront",
        "gpu/device/platform.h",
        "threadIdx.x % kWavefrontSize",
        "threadIdx.x % 32",
        "gpu/shared/mend_results.hip",
        "large_tiles/*/wide_non_finite",
    ),
]


def _failures(program: Path, cases: str) -> list[emulator.Outcome]:
    return [case for case in emulator.run(program, cases, 0, 1, {}) if case.verdict == "failed"]


def _try(mutation: Mutation, sound_program: Path) -> tuple[bool, str]:
    """Whether the mutation was caught, and how or why not."""
    if _failures(sound_program, mutation.cases):
        return False, "its cases fail without it"
    text = (KERNELS / mutation.edited).read_text()
    if text.count(mutation.before) != 1:
        return False, f"{mutation.edited} must hold `{mutation.before}` once"
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(KERNELS, Path(folder, "kernels")))
        (copy / mutation.edited).write_text(text.replace(mutation.before, mutation.after))
        failures = _failures(emulator.build_variant(TARGET, copy, mutation.rebuilt), mutation.cases)
    if not failures:
        return False, "no case noticed it"
    summary = failures[0].reason.rpartition("SUMMARY: ")[2].splitlines()[0]
    return True, f"{failures[0].name}: {summary}"


def check_mutations() -> Iterator[emulator.Outcome]:
    """A mutation passes if it makes a case fail."""
    sound_program = emulator.build([TARGET])[TARGET]
    for number, mutation in enumerate(MUTATIONS):
        is_caught, reason = _try(mutation, sound_program)
        if is_caught:
            print(f"{mutation.name} is caught by {reason}", flush=True)
        yield emulator.Outcome(number, mutation.name, "passed" if is_caught else "failed", reason)
