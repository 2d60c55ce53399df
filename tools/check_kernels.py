"""Runs the kernels on the CPU under sanitizers, and compares them with a float64 reference.

See docs/gpu-checks.md.
"""

import argparse
import sys
import textwrap
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import emulator
from .compile import job_count, own_instruction_sets
from .kernel_names import family, natural_order, short_name
from .mutations import check_mutations

TARGETS = [*emulator.TARGET_MACROS, emulator.CPU]
ALL_CASES = "*"
# All that a target does differently from its sibling.
MATRIX_CASES = "@(implicit_gemm*/*|matrix_*/*|staged_tiles/*/bfloat16/*)"


class Tally:
    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.counts: Counter[str] = Counter()

    def add(self, label: str, outcome: emulator.Outcome) -> None:
        self.counts[outcome.verdict] += 1
        if outcome.verdict == "failed":
            details = textwrap.indent(f"{outcome.about}\n{outcome.reason}".strip(), "    ")
            print(f"FAILED {label} {outcome.name}\n{details}", flush=True)
        elif self.verbose:
            print(f"{outcome.verdict} {label} {outcome.name} {outcome.seconds:.2f} s", flush=True)

    def require_launches(self, label: str, missing: set[str]) -> None:
        names = ", ".join(sorted(missing, key=natural_order))
        verdict = "failed" if missing else "passed"
        self.add(label, emulator.Outcome(0, "coverage", verdict, f"never launched: {names}"))


def run_cases(
    label: str, program: Path, pattern: str, environment: dict[str, str], tally: Tally
) -> set[int]:
    """Returns the addresses of the kernels that ran."""
    jobs = job_count()
    started = time.monotonic()

    def run_share(first: int) -> list[emulator.Outcome]:
        return list(emulator.run(program, pattern, first, jobs, environment))

    with ThreadPoolExecutor(jobs) as pool:
        outcomes = [outcome for share in pool.map(run_share, range(jobs)) for outcome in share]
    for outcome in sorted(outcomes, key=lambda outcome: outcome.number):
        tally.add(label, outcome)
    ran = sum(outcome.verdict != "skipped" for outcome in outcomes)
    print(f"{label}: {ran} cases in {time.monotonic() - started:.0f} s", flush=True)
    return {address for outcome in outcomes for address in outcome.new_kernels}


def check_targets(targets: list[str], pattern: str, tally: Tally) -> None:
    started = time.monotonic()
    programs = emulator.build(targets)
    print(f"built in {time.monotonic() - started:.0f} s", flush=True)
    compiled: set[str] = set()
    launched: set[str] = set()
    for target, program in programs.items():
        if target == emulator.CPU:
            for cap in own_instruction_sets():
                run_cases(f"cpu {cap}", program, pattern, {"CONVKIT_CPU_ISA": cap}, tally)
            continue
        repeats_sibling = pattern == ALL_CASES and emulator.SIBLINGS.get(target) in targets
        chosen = MATRIX_CASES if repeats_sibling else pattern
        addresses = run_cases(target, program, chosen, {}, tally)
        names = {at: short_name(symbol) for at, symbol in emulator.kernels_in(program).items()}
        ran = {names[address] for address in addresses}
        if chosen == ALL_CASES:
            tally.require_launches(target, {*map(family, names.values())} - {*map(family, ran)})
        compiled |= {*names.values()}
        launched |= ran
    if pattern == ALL_CASES and {*targets} >= {*emulator.TARGET_MACROS}:
        print(f"{len(launched)} of {len(compiled)} kernels were launched")
        tally.require_launches("all targets", compiled - launched)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.check_kernels", description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--cases", default=ALL_CASES, help="a pattern such as 'fused_sum/weight/*'")
    parser.add_argument("--verbose", action="store_true", help="print every case and its time")
    parser.add_argument(
        "--mutations", action="store_true", help="instead, show that planted bugs are caught"
    )
    arguments = parser.parse_args()
    tally = Tally(arguments.verbose)
    if arguments.mutations:
        for outcome in check_mutations():
            tally.add("mutation", outcome)
    else:
        check_targets(arguments.targets, arguments.cases, tally)
    print(f"{tally.counts['passed']} passed, {tally.counts['failed']} failed")
    return 0 if tally.counts["passed"] and not tally.counts["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())
