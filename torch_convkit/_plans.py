"""The planner's own records: what a call would run, what else could, and how to force that."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from . import _C

ALL_ROLES = tuple(_C.Role.__members__.values())


def choice(
    algorithm: str | None = None,
    variant: str | None = None,
    tile: tuple[int, int] | None = None,
    **choices: int,
) -> _C.Forced:
    """Narrows the planner's choice. `choices` are named as in a plan's own."""
    if tile is not None:
        choices["tile_height"], choices["tile_width"] = tile
    return _C.Forced(algorithm or "", variant or "", choices)


def exactly(algorithm: str, variant: str, choices: dict[str, int]) -> _C.Forced:
    """The one plan that has these, and not that plan on planar copies."""
    return _C.Forced(algorithm, variant, {"planar_piece": 0} | choices)


def tile_of(plan: _C.Plan) -> tuple[int, int] | None:
    choices = plan.choices
    return (choices["tile_height"], choices["tile_width"]) if "tile_height" in choices else None


def recorded(function: Callable[..., Any], *args: Any, **kwargs: Any) -> _C.RecordedCall:
    """What the convolution would do. Nothing is run."""
    with torch.no_grad():
        call = _C.record_call(lambda: function(*args, **kwargs))
    if call is None:
        raise ValueError(
            "function must be one of torch_convkit's convolutions, with tensors on a CPU or a GPU, "
            f"but got {getattr(function, '__name__', function)}"
        )
    return call


def problem_of(call: _C.RecordedCall) -> _C.Problem:
    if call.problem is None:
        raise ValueError("an empty convolution has no plan")
    return call.problem


def current_plan(call: _C.RecordedCall) -> _C.Plan:
    """The plan that the call gets now, under what is forced."""
    return _C.cached_plan(problem_of(call), call.device_index, call.allows_tf32)


def best_plans(
    call: _C.RecordedCall,
    only: _C.Forced,
    count: int = 1,
    limits: _C.DeviceLimits | None = None,
) -> list[_C.Plan]:
    """Up to `count`, the best first, for the call's own device or one with these `limits`."""
    limits = limits or _C.device_limits(call.device_index)
    options = _C.plan_options(call.device_index)
    options.allow_tf32 &= call.allows_tf32
    return _C.best_plans(problem_of(call), limits, options, only, None, count)


@contextmanager
def forced(only: _C.Forced, roles: Iterable[_C.Role] = ALL_ROLES) -> Iterator[None]:
    """In all threads. A convolution in one of these roles that cannot run so is an error."""
    _C.force_plans(dict.fromkeys(roles, only))
    try:
        yield
    finally:
        _C.force_plans({})
