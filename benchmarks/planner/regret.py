"""Time every algorithm's best plans on random problems, beside the plan that the planner chose."""

import argparse
import ctypes
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from torch_convkit import _C, get_workspace_limit
from torch_convkit._plans import best_plans, choice, current_plan, exactly, forced, problem_of
from torch_convkit._timing import Call, Stopwatch, Timing, device_clock, race

from ..options import add_device_options, chosen_device, positive_integer, require_writable
from .problems import Problem, random_problems
from .runs import Contest, Run, TimedPlan, summary, write_run

# Neighbours in an algorithm's ranking are much alike, so the ranks that are timed spread out.
RANKS = (0, 1, 3, 9, 27)
# Left out are plans estimated at more than this many times the chosen one: an algorithm's best,
# and its others.
FURTHEST_BEST = 6
FURTHEST_OTHER = 2
RACE_SECONDS = {"cpu": 0.15, "cuda": 0.05}
TURN_SECONDS = 1e-3
WORST_SHOWN = 10
# Of mallopt(): no block of up to its most is mapped afresh, and the heap never shrinks.
KEPT_HEAP = {-3: 32 << 20, -1: 2**31 - 1}


@dataclass(frozen=True)
class Entrant:
    """One primitive under one plan."""

    compute: Call
    call: _C.RecordedCall
    plan: _C.Plan

    def __call__(self) -> object:
        return self.compute()


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks regret", description=__doc__)
    add_device_options(parser)
    parser.add_argument("--problems", type=positive_integer, default=300, help="(default: 300)")
    parser.add_argument("--seed", type=int, default=0, help="of the problems (default: 0)")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write all times, for `fit`")
    options = parser.parse_args(arguments)
    require_writable(parser, "--output", options.output)
    device = chosen_device(parser, options)

    if device.type == "cpu":
        _keep_heap()
    contests = []
    timed = (time_plans(problem, device) for problem in random_problems(device.type, options.seed))
    for contest in itertools.islice(filter(None, timed), options.problems):
        contests.append(contest)
        print(f"{len(contests):4} {_line(contest)}", flush=True)
    if options.output:
        index = _C.CPU_INDEX if device.type == "cpu" else torch.cuda.current_device()
        write_run(Run(_C.device_limits(index), _C.plan_options(index), contests), options.output)
    worst = sorted(contests, key=Contest.ratio, reverse=True)[:WORST_SHOWN]
    print("\nThe worst:", *map(_line, worst), "", sep="\n")
    print(summary([contest.ratio() for contest in contests]))
    return 0


def _keep_heap() -> None:
    """Or whichever plan runs while the heap grows would pay for faulting in its result's pages."""
    for parameter, value in KEPT_HEAP.items():
        ctypes.CDLL(None).mallopt(parameter, value)


def time_plans(problem: Problem, device: torch.device) -> Contest | None:
    """None if the chosen plan passes the workspace limit, as such a plan cannot be forced."""
    compute = problem.trial.primitive(problem.draw(device), problem.primitive)
    call = _C.record_call(compute)
    assert call is not None
    if current_plan(call).workspace_bytes > get_workspace_limit():
        return None
    handicaps = {
        (traits.algorithm, traits.variant): _C.handicap(problem_of(call), traits)
        for traits in _C.algorithms_of(device.type == "cuda")
    }
    plans = {repr(plan): plan for plan in _candidates(call, handicaps)}.values()
    entrants = [Entrant(compute, call, plan) for plan in plans]
    timings = race(
        entrants, device, RACE_SECONDS[device.type], clock=_forcing_clock, turn_seconds=TURN_SECONDS
    )
    return Contest(
        problem,
        [
            TimedPlan(
                plan.algorithm,
                plan.variant,
                plan.choices,
                timing.microseconds / 1e6,
                handicaps[plan.algorithm, plan.variant],
            )
            for plan, timing in zip(plans, timings, strict=True)
        ],
    )


def _candidates(
    call: _C.RecordedCall, handicaps: dict[tuple[str, str], float]
) -> Iterator[_C.Plan]:
    chosen = current_plan(call)
    yield chosen
    limit = get_workspace_limit()
    for names in filter(lambda names: math.isfinite(handicaps[names]), handicaps):
        ranking = best_plans(call, choice(*names), max(RANKS) + 1)
        for rank in filter(lambda rank: rank < len(ranking), RANKS):
            furthest = FURTHEST_OTHER if rank else FURTHEST_BEST
            plan = ranking[rank]
            # One that passes the workspace limit for want of any other cannot always be forced.
            if plan.seconds <= furthest * chosen.seconds and plan.workspace_bytes <= limit:
                yield plan


def _forcing_clock(entrant: Callable[[], object], device: torch.device) -> Stopwatch:
    assert isinstance(entrant, Entrant)
    plan = entrant.plan
    only = exactly(plan.algorithm, plan.variant, plan.choices)
    with forced(only):
        stopwatch = device_clock(entrant.compute, device)

    def time_forced(repeats: int) -> Timing:
        with forced(only):
            current_plan(entrant.call)  # so that planning is not timed
            return stopwatch(repeats)

    return time_forced


def _line(contest: Contest) -> str:
    return (
        f"{contest.ratio():.2f}x {contest.problem}: chose {contest.plans[0]}, "
        f"fastest of {len(contest.plans)} is {contest.fastest}"
    )
