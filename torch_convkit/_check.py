"""A self-test: every kernel family on one device, against PyTorch's float64 results on the CPU."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from . import _C, _hard_data
from ._accuracy import TOLERANCES, tolerance
from ._check_signals import KEPT_SPECTRA, SIGNAL_CASES
from ._functional import half_complex_pack, half_complex_repack, half_complex_unpack
from ._plans import choice
from ._switches import allows_tf32, without_tf32
from ._trial import (
    BIAS_GRADIENT,
    OUTPUT,
    PRIMITIVES,
    Operands,
    Trial,
    channels_last,
    train,
)

_ROW = "{:<20}{:<44}{:<10}{:>9}{:>17}{:>17}{:>9}  {}"

# Odd sizes leave partly filled tiles, vectors and workgroups.
_TRIALS = {
    "transposed": Trial((2, 32, 11, 13), (32, 24, 4, 3), 2, 1, transposed=True, output_padding=1),
    "depthwise": Trial((3, 5, 45, 37), (5, 1, 9, 7), padding=(4, 3), groups=5),
    "dense": Trial((3, 24, 19, 21), (40, 24, 5, 4), padding=2),
    "filter bank": Trial((2, 1, 70, 45), (3, 1, 9, 7), padding=(4, 3)),
    "small kernel": Trial((3, 5, 21, 24), (5, 1, 7, 7), padding=3, groups=5),
    "many groups": Trial((2, 19, 9, 11), (19, 1, 3, 3), padding=1, groups=19),
    "few outputs": Trial((2, 24, 19, 23), (24, 3, 4, 4), 2, 1, transposed=True),
    "abutting": Trial((3, 40, 6, 12), (40, 24, 3, 2), (3, 2), transposed=True),
    "upsampling": Trial((2, 5, 19, 23), (5, 1, 4, 4), 2, 1, groups=5, transposed=True),
    "short filter": Trial((2, 19, 1, 701), (19, 1, 1, 13), padding=(0, 6), groups=19),
    "far taps": Trial((2, 5, 1, 701), (5, 1, 1, 5), 1, (0, 140), (1, 70), groups=5),
    "long line": Trial((2, 2, 1, 3001), (2, 1, 1, 701), padding=(0, 350), groups=2),
    "volume": Trial((2, 3, 6, 9, 12), (3, 1, 4, 5, 5), padding=2, groups=3),
    "3-D groups": Trial((2, 19, 3, 5, 7), (19, 1, 3, 3, 3), padding=1, groups=19),
    "3-D head": Trial((2, 8, 3, 5, 7), (8, 3, 4, 4, 4), 2, 1, transposed=True),
    "3-D abutting": Trial((2, 24, 3, 5, 7), (24, 8, 2, 2, 2), 2, transposed=True),
}
_RANDOM = "random"
_DATA: dict[str, Callable[[Operands], Operands]] = {
    _RANDOM: lambda operands: operands,
    "tiny": _hard_data.tiny,
    "huge": _hard_data.huge,
    "NaNs": _hard_data.with_nans,
    "silence": _hard_data.with_silence,
}


@dataclass(frozen=True)
class _Case:
    algorithm: str
    variant: str
    trial_name: str
    dtype: torch.dtype
    is_channels_last: bool = False
    allows_tf32: bool = False
    tile: tuple[int, int] | None = None
    data: str = _RANDOM

    @property
    def description(self) -> str:
        words = [self.trial_name]
        words += ["{}x{}".format(*self.tile)] if self.tile else []
        words += [self.variant] if self.variant != "plain" else []
        words += [self.data] if self.data != _RANDOM else []
        words += ["channels_last"] if self.is_channels_last else []
        words += ["TF32"] if self.allows_tf32 else []
        return ", ".join(words)


@dataclass(frozen=True)
class _Outcome:
    """`errors` holds only the roles that the kernel under test computed."""

    kernel: str
    description: str
    dtype: torch.dtype
    errors: dict[str, float]
    limit: float
    exception: str = ""

    @property
    def passed(self) -> bool:
        return not self.exception and all(error <= self.limit for error in self.errors.values())

    def __str__(self) -> str:
        errors = [f"{self.errors[role]:.1e}" if role in self.errors else "-" for role in PRIMITIVES]
        verdict = "ok" if self.passed else f"FAILED {self.exception}".strip()
        dtype = str(self.dtype).removeprefix("torch.")
        limit = f"{self.limit:.1e}"
        return _ROW.format(self.kernel, self.description, dtype, *errors, limit, verdict)


def check(device: torch.device) -> bool:
    """Prints a row for each case as it ends, and returns whether all passed."""
    print(_ROW.format("kernel", "case", "dtype", *PRIMITIVES, "limit", "verdict"))
    verdicts = []
    for outcome in _outcomes(device):
        print(outcome, flush=True)
        verdicts.append(outcome.passed)
    print("\nErrors are relative to float64. A dash is work that another kernel does, and inf is a")
    print("NaN in the wrong place, or noise in a silence.")
    print(f"{sum(verdicts)} of {len(verdicts)} cases passed.")
    return all(verdicts)


def _outcomes(device: torch.device) -> Iterator[_Outcome]:
    # Beyond plain data, one layer is enough for each of a kernel's cases: the first that it takes.
    done = set()
    for case in _cases(device):
        kind = (case.algorithm, case.variant, case.dtype, case.data, case.is_channels_last)
        if kind in done and (case.data != _RANDOM or case.is_channels_last):
            continue
        try:
            outcome = _run(case, device)
        except RuntimeError as error:
            outcome = _Outcome(case.algorithm, case.description, case.dtype, {}, 0, _brief(error))
        if outcome.errors or outcome.exception:
            done.add(kind)
            yield outcome
    yield from _signal_outcomes(device)
    yield from _bias_outcomes(device)
    for dtype in (torch.float16, torch.bfloat16):
        yield from _half_complex_outcomes(dtype, device)


def _brief(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def _cases(device: torch.device) -> Iterator[_Case]:
    """Includes cases that the device or the algorithm rules out; those print nothing."""
    is_gpu = device.type == "cuda"
    for traits in _C.algorithms_of(is_gpu):
        case = functools.partial(_Case, traits.algorithm, traits.variant)
        for dtype, name in itertools.product(TOLERANCES, _TRIALS):
            for data in _DATA:
                yield case(name, dtype, data=data)
            yield case(name, dtype, is_channels_last=True)
        if is_gpu and allows_tf32():
            for name in ("dense", "abutting"):
                yield case(name, torch.float32, allows_tf32=True)
        # On the chip, each of these tile sizes is a kernel of its own.
        for side in _C.CHIP_TILE_SIDES if is_gpu and traits.is_spectral else ():
            yield case("filter bank", torch.float32, tile=(side, side))


@functools.cache
def _solved(trial: Trial, dtype: torch.dtype, data: str) -> tuple[Operands, dict[str, Tensor]]:
    operands = _DATA[data](trial.draw(dtype))
    return operands, trial.references(operands)


def _run(case: _Case, device: torch.device) -> _Outcome:
    trial = _TRIALS[case.trial_name]
    operands, references = _solved(trial, case.dtype, case.data)
    placed = (operands.map(channels_last) if case.is_channels_last else operands).to(device)
    only = choice(case.algorithm, case.variant, case.tile)
    with (
        nullcontext() if case.allows_tf32 else without_tf32(),
        trial.forced_where_possible(placed, only) as plans,
    ):
        # Only matrix cores can round to TF32.
        roles = [
            role
            for role, plan in plans.items()
            if not case.allows_tf32 or plan.choices.get("matrix_cores")
        ]
        results = train(trial.ours, placed) if roles else {}
        limit = tolerance(case.dtype, device, trial.mixes_channels)
    own = {role: results[role] for role in roles}
    errors = _hard_data.errors(trial, operands, own, references) if roles else {}
    return _Outcome(case.algorithm, case.description, case.dtype, errors, limit)


def _signal_outcomes(device: torch.device) -> Iterator[_Outcome]:
    for name, case in SIGNAL_CASES.items():
        outcome = functools.partial(_Outcome, KEPT_SPECTRA, name, case.dtype)
        try:
            yield outcome(case.errors(device), tolerance(case.dtype, device, mixes_channels=False))
        except RuntimeError as error:
            yield outcome({}, 0, _brief(error))


def _bias_outcomes(device: torch.device) -> Iterator[_Outcome]:
    trial = _TRIALS["dense"]
    for dtype, is_channels_last in itertools.product(TOLERANCES, (False, True)):
        operands, references = _solved(trial, dtype, _RANDOM)
        placed = (operands.map(channels_last) if is_channels_last else operands).to(device)
        description = BIAS_GRADIENT + ", channels_last" * is_channels_last
        outcome = functools.partial(_Outcome, "channel_sums", description, dtype)
        try:
            result = {BIAS_GRADIENT: train(trial.ours, placed)[BIAS_GRADIENT]}
            own = trial.errors(operands, result, references)[BIAS_GRADIENT]
            yield outcome({OUTPUT: own}, TOLERANCES[dtype])
        except RuntimeError as error:
            yield outcome({}, 0, _brief(error))


def _half_complex_outcomes(dtype: torch.dtype, device: torch.device) -> Iterator[_Outcome]:
    """The error of these operators is the share of values whose bits are wrong."""
    limits = torch.iinfo(torch.int16)
    riri = torch.arange(limits.min, limits.max + 1).to(torch.int16).view(-1, 4)
    rrii = riri[:, [0, 2, 1, 3]]

    def placed(bits: Tensor) -> Tensor:
        return bits.to(device).view(dtype)

    moves = {
        "half_complex_repack": (lambda: half_complex_repack(placed(riri)), rrii),
        "half_complex_pack": (lambda: half_complex_pack(*placed(riri).chunk(2, -1)), rrii),
        "half_complex_unpack": (lambda: torch.cat(half_complex_unpack(placed(rrii)), -1), riri),
    }
    description = "all bit patterns"
    for name, (move, expected) in moves.items():
        try:
            is_wrong = move().view(torch.int16).cpu() != expected
        except RuntimeError as error:
            yield _Outcome(name, description, dtype, {}, 0, _brief(error))
        else:
            yield _Outcome(name, description, dtype, {OUTPUT: float(is_wrong.float().mean())}, 0)
