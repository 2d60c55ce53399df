"""The times of many plans on one device, and their file."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from torch_convkit import _C
from torch_convkit._trial import Trial

from .problems import Problem

Native = TypeVar("Native", _C.DeviceLimits, _C.PlanOptions)


@dataclass(frozen=True)
class TimedPlan:
    algorithm: str
    variant: str
    choices: dict[str, int]
    seconds: float
    # A transform of a short filter gives up exact sums, so it must be this many times faster.
    handicap: float

    def __str__(self) -> str:
        return f"{self.algorithm}.{self.variant} ({self.seconds * 1e6:.0f} µs)"

    @property
    def score(self) -> float:
        return self.seconds * self.handicap


@dataclass(frozen=True)
class Contest:
    """The first plan is the one that the planner chose."""

    problem: Problem
    plans: list[TimedPlan]

    @property
    def fastest(self) -> TimedPlan:
        return min(self.plans, key=lambda plan: plan.score)

    def ratio(self, chosen: int = 0) -> float:
        return self.plans[chosen].score / self.fastest.score


@dataclass(frozen=True)
class Run:
    limits: _C.DeviceLimits
    options: _C.PlanOptions
    contests: list[Contest]


def summary(ratios: Sequence[float]) -> str:
    return (
        f"{len(ratios)} problems: mean regret {statistics.mean(ratios) - 1:.1%}, median "
        f"{statistics.median(ratios) - 1:.1%}, worst {max(ratios):.2f}x"
    )


def replace_file(path: Path, text: str) -> None:
    """Whole or not at all."""
    pending = path.with_name(f"{path.name}.pending")
    pending.write_text(text)
    pending.replace(path)


def write_run(run: Run, path: Path) -> None:
    contests = [asdict(contest) for contest in run.contests]
    fields = {"limits": _fields(run.limits), "options": _fields(run.options), "contests": contests}
    replace_file(path, json.dumps(fields))


def read_run(path: Path) -> Run:
    try:
        fields = json.loads(path.read_bytes())
        return Run(
            _filled(_C.DeviceLimits(), fields["limits"]),
            _filled(_C.PlanOptions(), fields["options"]),
            [_contest(**contest) for contest in fields["contests"]],
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not what `regret --output` writes: {error!r}") from error


def _contest(problem: dict[str, Any], plans: list[dict[str, Any]]) -> Contest:
    shapes = {name: tuple(problem["trial"][name]) for name in ("input_shape", "weight_shape")}
    trial = Trial(**problem["trial"] | shapes)
    fields: dict[str, Any] = problem | {"trial": trial}
    return Contest(Problem(**fields), [TimedPlan(**plan) for plan in plans])


def _fields(native: Native) -> dict[str, Any]:
    return {name: getattr(native, name) for name in dir(native) if not name.startswith("_")}


def _filled(native: Native, fields: dict[str, Any]) -> Native:
    for name, value in fields.items():
        setattr(native, name, value)
    return native
