"""The shapes that are measured, and the counts that follow from a shape."""

import csv
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

DEFAULT_TABLE = Path(__file__).with_name("workloads.csv")
DTYPES = {
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "float32": torch.float32,
    "float64": torch.float64,
}
CPU_BATCH_DIVISOR = 16  # The table's batches are sized for a GPU.

Pair = tuple[int, int]
Shape = tuple[int, int, int, int]


@dataclass(frozen=True)
class Workload:
    """One convolution or transposed convolution, without bias."""

    name: str
    family: str
    batch: int
    in_channels: int
    out_channels: int
    groups: int
    image: Pair
    kernel: Pair
    padding: Pair
    transposed: bool = False
    stride: int = 1
    output_padding: int = 0
    dtypes: tuple[str, ...] = ("float32",)

    def sized_for(self, device: torch.device) -> "Workload":
        if device.type != "cpu":
            return self
        return replace(self, batch=max(1, self.batch // CPU_BATCH_DIVISOR), dtypes=("float32",))

    @property
    def arguments(self) -> dict[str, Any]:
        """Keyword arguments that suit both our function and PyTorch's."""
        shared = {"stride": self.stride, "padding": self.padding, "groups": self.groups}
        return {**shared, "output_padding": self.output_padding} if self.transposed else shared

    @property
    def input_shape(self) -> Shape:
        return (self.batch, self.in_channels, *self.image)

    @property
    def weight_shape(self) -> Shape:
        if self.transposed:
            return (self.in_channels, self.out_channels // self.groups, *self.kernel)
        return (self.out_channels, self.in_channels // self.groups, *self.kernel)

    @property
    def output_shape(self) -> Shape:
        height, width = map(self._output_side, self.image, self.kernel, self.padding)
        return (self.batch, self.out_channels, height, width)

    @property
    def elements(self) -> int:
        """What the forward pass must read or write at least once."""
        return sum(map(math.prod, (self.input_shape, self.weight_shape, self.output_shape)))

    @property
    def products(self) -> int:
        """Multiplications of direct convolution; each gradient has as many."""
        positions = self.image if self.transposed else self.output_shape[2:]
        return self.batch * math.prod(positions) * math.prod(self.weight_shape)

    @property
    def mixes_channels(self) -> bool:
        return max(self.in_channels, self.out_channels) > self.groups

    def _output_side(self, side: int, taps: int, padding: int) -> int:
        if self.transposed:
            return (side - 1) * self.stride - 2 * padding + taps + self.output_padding
        return (side + 2 * padding - taps) // self.stride + 1


def read_workloads(path: Path = DEFAULT_TABLE) -> list[Workload]:
    with path.open(newline="") as table:
        return [_parse(row) for row in csv.DictReader(table)]


def _parse(row: dict[str, str]) -> Workload:
    return Workload(
        name=row["name"],
        family=row["family"],
        batch=int(row["n"]),
        in_channels=int(row["c_in"]),
        out_channels=int(row["c_out"]),
        groups=int(row["groups"]),
        image=(int(row["h"]), int(row["w"])),
        kernel=(int(row["kh"]), int(row["kw"])),
        padding=(int(row["pad_h"]), int(row["pad_w"])),
        transposed=row["op"] == "transpose",
        stride=int(row["stride"]),
        output_padding=int(row["output_padding"]),
        dtypes=tuple(row["dtypes"].split()),
    )
