"""The table of shapes that are measured."""

import csv
import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from torch_convkit._trial import Operands, Shape, Trial

from .signal_peers import BOUNDARIES

DEFAULT_TABLE = Path(__file__).with_name("workloads.csv")
DTYPES = {
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float32": torch.float32,
    "float64": torch.float64,
    "complex64": torch.complex64,
}
REAL_DTYPES = [name for name, dtype in DTYPES.items() if not dtype.is_complex]
LAYER_OPS = ("conv", "transpose")
SIGNAL_OPS = ("causal", "filter", "richardson_lucy")
LAYOUTS = ("contiguous", "channels_last")
MOST_AXES = 3
CPU_BATCH_DIVISOR = 16  # The table's batches are sized for a GPU.

Row = dict[str, str]

# No draw repeats, so a stale buffer never holds the right answer.
_seeds = itertools.count()


@dataclass(frozen=True)
class Workload:
    """One convolution or transposed convolution, and the forms in which it is measured."""

    name: str
    family: str
    trial: Trial
    dtypes: tuple[str, ...] = ("float32",)
    layouts: tuple[str, ...] = ("contiguous",)

    def sized_for(self, device: torch.device) -> "Workload":
        if device.type != "cpu":
            return self
        batch, *sample = self.trial.input_shape
        trial = replace(self.trial, input_shape=(max(1, batch // CPU_BATCH_DIVISOR), *sample))
        return replace(self, trial=trial, dtypes=("float32",))

    def draw(self, dtype: str, device: torch.device, layout: str = "contiguous") -> Operands:
        operands = self.trial.draw(DTYPES[dtype], seed=next(_seeds), device=device)
        return operands.with_channels_last() if layout == "channels_last" else operands


@dataclass(frozen=True)
class SignalWorkload:
    """One call of a signal function. Only a causal one has a kernel for each channel."""

    name: str
    family: str
    op: str
    batch: int
    channels: int
    size: Shape
    kernel: Shape
    boundary: str
    dtypes: tuple[str, ...]

    def sized_for(self, device: torch.device) -> "SignalWorkload":
        if device.type != "cpu":
            return self
        batch = max(1, self.batch // CPU_BATCH_DIVISOR)
        # What the batch cannot give, the channels do.
        channels = min(self.channels, max(1, self.channels * self.batch // CPU_BATCH_DIVISOR))
        dtypes = {"complex64" if dtype == "complex64" else "float32" for dtype in self.dtypes}
        return replace(self, batch=batch, channels=channels, dtypes=tuple(sorted(dtypes)))


def read_table(path: Path = DEFAULT_TABLE) -> list[Workload | SignalWorkload]:
    workloads = []
    with path.open(newline="", encoding="utf-8-sig") as table:
        for row in csv.DictReader(table, restval=""):
            try:
                workloads.append(_parse(_from_first_release(row) if "kh" in row else row))
            except ValueError as error:
                raise ValueError(f"{path}, row {row['name']}: {error}") from error
    return workloads


def read_workloads(path: Path = DEFAULT_TABLE) -> list[Workload]:
    """The table's layers."""
    return [row for row in read_table(path) if isinstance(row, Workload)]


def _from_first_release(row: Row) -> Row:
    """Tables for 0.1.0 are 2-D, with a column for each side and none for the layouts."""
    return row | {
        "size": f"{row['h']}x{row['w']}",
        "kernel": f"{row['kh']}x{row['kw']}",
        "padding": f"{row['pad_h']}x{row['pad_w']}",
        "dilation": "1",
        "boundary": "zeros",
        "layouts": " ".join(LAYOUTS) if row["family"] == "wide" else "contiguous",
    }


def _parse(row: Row) -> Workload | SignalWorkload:
    _require_choice("op", row["op"], LAYER_OPS + SIGNAL_OPS)
    axes = len(row["size"].split("x"))
    if axes > MOST_AXES:
        raise ValueError(f"size {row['size']} is {axes}-D, but the operators end at {MOST_AXES}-D")
    return _parse_layer(row, axes) if row["op"] in LAYER_OPS else _parse_signal(row, axes)


def _parse_signal(row: Row, axes: int) -> SignalWorkload:
    is_causal = row["op"] == "causal"
    if is_causal and axes > 1:
        raise ValueError(f"a causal row must be 1-D, but its size is {row['size']}")
    _require_choice("boundary", row["boundary"], ("zeros",) if is_causal else BOUNDARIES)
    return SignalWorkload(
        row["name"],
        row["family"],
        row["op"],
        _number("n", row["n"]),
        _number("c_in", row["c_in"]),
        _sides(row, "size", axes),
        _sides(row, "kernel", axes),
        row["boundary"],
        _choices(row, "dtypes", DTYPES if row["op"] == "filter" else REAL_DTYPES),
    )


def _parse_layer(row: Row, axes: int) -> Workload:
    _require_choice("boundary", row["boundary"], ("zeros",))
    trial = Trial.of_layer(
        _number("n", row["n"]),
        _number("c_in", row["c_in"]),
        _number("c_out", row["c_out"]),
        _sides(row, "size", axes),
        _sides(row, "kernel", axes),
        groups=_number("groups", row["groups"]),
        transposed=row["op"] == "transpose",
        stride=_sides(row, "stride", axes),
        padding=_sides(row, "padding", axes, least=0),
        output_padding=_sides(row, "output_padding", axes, least=0),
        dilation=_sides(row, "dilation", axes),
    )
    dtypes, layouts = _choices(row, "dtypes", REAL_DTYPES), _choices(row, "layouts", LAYOUTS)
    return Workload(row["name"], row["family"], trial, dtypes, layouts)


def _number(column: str, text: str, least: int = 1) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise ValueError(f"{column} needs whole numbers of at least {least}, but got {text!r}")
    return int(text)


def _sides(row: Row, column: str, axes: int, least: int = 1) -> Shape:
    """Such as 51x5. A single number stands for every axis."""
    sides = tuple(_number(column, side, least) for side in row[column].split("x"))
    if len(sides) not in (1, axes):
        raise ValueError(f"{column} {row[column]} does not fit the {axes}-D size {row['size']}")
    return sides * axes if len(sides) == 1 else sides


def _choices(row: Row, column: str, known: Collection[str]) -> tuple[str, ...]:
    words = tuple(row[column].split())
    for word in words or ("",):
        _require_choice(column, word, known)
    return words


def _require_choice(column: str, word: str, known: Collection[str]) -> None:
    if word not in known:
        raise ValueError(f"{column} must be {' or '.join(known)}, but got {word!r}")
