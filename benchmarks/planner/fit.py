"""Fit a device's costs to the times of `regret --output`, and write them into the sources."""

import argparse
import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from torch_convkit import _C
from torch_convkit._plans import exactly, problem_of

from .runs import Contest, Run, read_run, replace_file, summary

TABLE = Path(__file__).parents[2] / "csrc/kernels/plan/fitted_costs.inc"
ROUNDS = 8
# In the logarithm of a cost: the step of a difference quotient, and the longest step of a round.
PROBE = 0.05
LONGEST_STEP = 0.7
# Moving a cost from its value by hand by a factor of e counts like that error in this many
# problems. So a cost about which the times say little stays where it was.
STIFFNESS = 0.15
# Only the ratios within a problem decide. An error that all its plans share counts this much.
SHARED_ERROR_WEIGHT = 0.2
# Beyond this error in the logarithm, a time counts less and less: it may have been disturbed.
ORDINARY_ERROR = 0.4
# A problem that the last rounds planned badly counts more, by this times its regret.
REGRET_WEIGHT = 10


class Sample(NamedTuple):
    """One timed plan, as the planner can estimate it again."""

    run: Run
    problem: _C.Problem
    only: _C.Forced

    def estimate(self, costs: _C.CostTable) -> float:
        plans = _C.best_plans(self.problem, self.run.limits, self.run.options, self.only, costs, 1)
        if not plans:
            raise ValueError("a plan of the run cannot be made; time this build with `regret`")
        return plans[0].seconds


class Evidence:
    """The runs' plans in one row, contest after contest."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.contests = [contest for run in runs for contest in run.contests]
        self.samples = [sample for run in runs for c in run.contests for sample in _samples(run, c)]
        self.counts = [len(contest.plans) for contest in self.contests]
        self.owners = torch.repeat_interleave(torch.tensor(self.counts))
        plans = [plan for contest in self.contests for plan in contest.plans]
        self.log_times = torch.tensor([plan.seconds for plan in plans], dtype=torch.float64).log()
        self.handicaps = torch.tensor([plan.handicap for plan in plans])
        # A plan far behind the fastest need not be estimated well. Each problem weighs the same.
        ratios = [c.ratio(i) for c in self.contests for i in range(len(c.plans))]
        nearness = 1 / torch.tensor(ratios, dtype=torch.float64)
        self.weights = nearness / self._sums(nearness)

    def log_estimates(self, costs: dict[str, float], places: Tensor | None = None) -> Tensor:
        """Of the samples at these places, or of all."""
        table = _C.CostTable(costs)
        chosen = self.samples if places is None else map(self.samples.__getitem__, places.tolist())
        estimates = [sample.estimate(table) for sample in chosen]
        return torch.tensor(estimates, dtype=torch.float64).log()

    def ratios(self, costs: dict[str, float]) -> list[float]:
        """The regret of each problem, had the planner chosen among its timed plans."""
        return self.ratios_by(self.log_estimates(costs))

    def ratios_by(self, log_estimates: Tensor) -> list[float]:
        scores = (log_estimates + self.handicaps.log()).split(self.counts)
        return [c.ratio(int(s.argmin())) for c, s in zip(self.contests, scores, strict=True)]

    def relative(self, values: Tensor) -> Tensor:
        """With most of each problem's mean taken out."""
        return values - (1 - SHARED_ERROR_WEIGHT) * self._sums(values * self.weights)

    def _sums(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(len(self.contests)).index_add_(0, self.owners, values)
        return sums[self.owners]


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks fit", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="FILE", help="all of one device")
    parser.add_argument("--table", type=Path, default=TABLE, help="(default: that of the sources)")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="PREFIX",
        help="such as gpu.toeplitz; the other costs stay as built",
    )
    options = parser.parse_args(arguments)
    try:
        table = options.table.read_text()
        runs = [read_run(path) for path in options.runs]
        device, *others = sorted({run.limits.name for run in runs})
        if others:
            raise ValueError(f"the runs must be of one device, but are of {device} and {others[0]}")
        evidence = Evidence(runs)
        built = _C.CostTable.of_device(device).by_name()
        print("As built:", summary(evidence.ratios(built)), flush=True)
        by_hand = _C.CostTable({}).by_name()
        held = {
            name: value for name, value in built.items() if not name.startswith(tuple(options.only))
        }
        costs = fitted_costs(evidence, held)
        costs |= {name: value for name, value in held.items() if value != by_hand[name]}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print("As fitted:", summary(evidence.ratios(costs)))
    replace_file(options.table, with_rows(table, device, costs))
    print(f"Wrote {len(costs)} costs of {device} to {options.table}. Build again to use them.")
    return 0


def fitted_costs(evidence: Evidence, held: dict[str, float]) -> dict[str, float]:
    """Gauss-Newton steps on the logarithms. Costs that are held, or never read, are left out."""
    by_hand = _C.CostTable({}).by_name()
    readers = _readers(evidence, by_hand | held, [name for name in by_hand if name not in held])
    names = list(readers)

    def costs_at(moves: Tensor) -> dict[str, float]:
        factors = zip(names, moves.exp().tolist(), strict=True)
        return {name: by_hand[name] * factor for name, factor in factors}

    def slopes_along(name: str, costs: dict[str, float], estimates: Tensor) -> Tensor:
        places, changes = readers[name], torch.zeros_like(estimates)
        changes[places] = evidence.log_estimates(_probed(costs, [name]), places) - estimates[places]
        return evidence.relative(changes) / PROBE

    moves = torch.zeros(len(names), dtype=torch.float64)
    identity = torch.eye(len(names), dtype=torch.float64)
    regrets = torch.zeros(len(evidence.contests), dtype=torch.float64)
    for _ in range(ROUNDS):
        costs = held | costs_at(moves)
        estimates = evidence.log_estimates(costs)
        errors = evidence.relative(estimates - evidence.log_times)
        slopes = torch.stack([slopes_along(name, costs, estimates) for name in names])
        regrets = (regrets + torch.tensor(evidence.ratios_by(estimates)) - 1) / 2
        weights = evidence.weights * (1 + REGRET_WEIGHT * regrets.clamp(max=1))[evidence.owners]
        weighted = slopes * weights / (errors.abs() / ORDINARY_ERROR).clamp(min=1)
        step = torch.linalg.solve(
            weighted @ slopes.T + STIFFNESS * identity, -weighted @ errors - STIFFNESS * moves
        )
        moves += step.clamp(-LONGEST_STEP, LONGEST_STEP)
    return costs_at(moves)


def _probed(costs: dict[str, float], names: Sequence[str]) -> dict[str, float]:
    return costs | {name: costs[name] * math.exp(PROBE) for name in names}


def _readers(evidence: Evidence, costs: dict[str, float], names: list[str]) -> dict[str, Tensor]:
    """For each cost that is read, the samples that may read it. Most belong to one algorithm."""
    unmoved = evidence.log_estimates(costs)
    readers = {}
    for _, each in itertools.groupby(sorted(names), lambda name: name.rpartition(".")[0]):
        family = list(each)
        places = (evidence.log_estimates(_probed(costs, family)) != unmoved).nonzero().flatten()
        for name in family:
            if (evidence.log_estimates(_probed(costs, [name]), places) != unmoved[places]).any():
                readers[name] = places
    return readers


def with_rows(table: str, device: str, costs: dict[str, float]) -> str:
    """The table's text, with these rows in place of the device's own."""
    start = f"{{{json.dumps(device)}, "
    kept = [line for line in table.splitlines() if not line.startswith(start)]
    rows = [f'{start}"{name}", {value:.3g}}},' for name, value in sorted(costs.items())]
    return "\n".join([*kept, *rows, ""])


def _samples(run: Run, contest: Contest) -> list[Sample]:
    problem = contest.problem
    call = problem.trial.calls(problem.without_values())[problem.primitive]
    return [
        Sample(run, problem_of(call), exactly(plan.algorithm, plan.variant, plan.choices))
        for plan in contest.plans
    ]
