"""Makes PyTorch's own convolutions run our kernels where those are faster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from . import _C

_CHOICES = ("measure", "model", "always")


@dataclass(frozen=True)
class Decision:
    """Who computes one result of one distinct call, and why."""

    call: str
    role: str  # "output", or the gradient of the "input" or of the "weight"
    ours: bool
    reason: str
    count: int
    our_seconds: float | None
    torch_seconds: float | None


def enable(choose: str = "measure") -> None:
    """Routes every convolution, in every thread, to torch_convkit where that is faster.

    The first call in a process must not overlap a convolution in another thread.

    Args:
        choose: ``"measure"`` times both sides when it first sees a call. ``"model"`` never times,
            and takes ours where that is predicted to win clearly. ``"always"`` takes ours wherever
            it can run.
    """
    if not isinstance(choose, str):
        raise TypeError(f"choose must be a string, one of {_CHOICES}, but got {choose!r}")
    if choose not in _CHOICES:
        raise ValueError(f"choose must be one of {_CHOICES}, but got {choose!r}")
    torch.ops.convkit.set_routing(choose)


def disable() -> None:
    """Gives all convolutions back to PyTorch. The decisions are kept for a later :func:`enable`."""
    torch.ops.convkit.set_routing("off")


@contextmanager
def enabled(choose: str = "measure") -> Iterator[None]:
    """Is :func:`enable` for a ``with`` block, after which routing is as it was before."""
    before = _C.routing()
    enable(choose)
    try:
        yield
    finally:
        torch.ops.convkit.set_routing(before)


def decisions() -> list[Decision]:
    """Returns those made under the latest ``choose``, and those loaded, the oldest first."""
    return [
        Decision(
            each.call,
            each.role.name.lower(),
            each.ours,
            each.reason,
            each.count,
            each.our_seconds,
            each.torch_seconds,
        )
        for each in _C.decisions()
    ]
