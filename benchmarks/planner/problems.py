"""Seeded random layers of all kinds, sized for a device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import torch

from torch_convkit._trial import PRIMITIVES, Operands, Trial

from ..workloads import DTYPES, LAYOUTS


class Scale(NamedTuple):
    """Large enough to be timed, and small enough to be timed under dozens of plans."""

    fewest_values: int
    most_values: int
    most_products: float
    dtypes: dict[str, int]  # how often each is drawn


SCALES = {
    "cpu": Scale(2**16, 2**22, 3e8, {"float32": 8, "bfloat16": 1, "float64": 1}),
    "cuda": Scale(2**17, 2**27, 2e11, {"float32": 8, "bfloat16": 8, "float16": 3, "float64": 1}),
}
# A transform's work for one result and pair of channels, in products of direct convolution.
PRODUCTS_OF_A_TRANSFORM = 60
KINDS = {"depthwise": 6, "dense": 4, "grouped": 2, "image": 3, "transposed": 4}
LINE_SHARE, VOLUME_SHARE = 0.2, 0.15


@dataclass(frozen=True)
class Problem:
    trial: Trial
    dtype: str
    layout: str
    primitive: str

    def __str__(self) -> str:
        return f"{self.primitive} of {self.layer()}"

    def layer(self) -> str:
        trial = self.trial
        kind = "transposed" if trial.transposed else "convolution"
        return (
            f"{kind} {trial.input_shape} by {trial.weight_shape}, stride {trial.stride}, "
            f"dilation {trial.dilation}, {self.dtype}, {self.layout}"
        )

    def draw(self, device: torch.device) -> Operands:
        return self._laid_out(self.trial.draw(DTYPES[self.dtype], device=device))

    def without_values(self) -> Operands:
        """Enough to plan: untouched memory on the CPU."""
        trial, dtype = self.trial, DTYPES[self.dtype]
        shapes = (trial.input_shape, trial.weight_shape, trial.output_shape)
        input, weight, output = (torch.empty(shape, dtype=dtype, device="meta") for shape in shapes)
        meta = self._laid_out(Operands(input, weight, None, output))
        return meta.map(lambda like: torch.empty_strided(like.shape, like.stride(), dtype=dtype))

    def _laid_out(self, operands: Operands) -> Operands:
        return operands.with_channels_last() if self.layout == "channels_last" else operands


def random_problems(device_type: str, seed: int) -> Iterator[Problem]:
    random, scale = Random(seed), SCALES[device_type]
    while True:
        kind = _weighted(random, KINDS)
        trial = _random_layer(random, kind)
        while trial is None or not _fits(trial, scale):
            trial = _random_layer(random, kind)
        layout = random.choices(LAYOUTS, weights=(2, 1))[0]
        yield Problem(trial, _weighted(random, scale.dtypes), layout, random.choice(PRIMITIVES))


def _weighted(random: Random, weights: dict[str, int]) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


def _size(random: Random, least: int, most: int) -> int:
    """Each order of magnitude is as likely."""
    return round(math.exp(random.uniform(math.log(least), math.log(most))))


def _channels(random: Random, most: int) -> int:
    """Models mostly have multiples of 8."""
    count = _size(random, 2, most)
    return 8 * math.ceil(count / 8) if random.random() < 0.7 else count


def _random_layer(random: Random, kind: str) -> Trial | None:
    groups, inputs, outputs = 1, _channels(random, 512), _channels(random, 512)
    if kind == "depthwise" or (kind == "transposed" and random.random() < 0.3):
        groups, inputs, outputs = _channels(random, 1024), 1, random.choice([1, 1, 1, 1, 2])
    elif kind == "grouped":
        groups, inputs, outputs = _size(random, 2, 32), _size(random, 2, 32), _size(random, 2, 32)
    elif kind == "image":
        groups, inputs, outputs = random.choice([1, 1, 3]), 1, random.choice([1, 1, 4, 24])
    elif kind == "transposed" and random.random() < 0.4:
        outputs = _size(random, 1, 21)

    share = random.random()
    is_line, is_volume = share < LINE_SHARE, share > 1 - VOLUME_SHARE
    side = _size(random, 200, 2**19) if is_line else _size(random, 6, 512 if is_volume else 4096)
    other = side if random.random() < 0.6 else _size(random, side // 2, 2 * side)
    image: tuple[int, ...] = (side,) if is_line else (side, other)
    if is_volume:
        image = (_size(random, 4, side), *image)
    if kind == "transposed":
        stride, dilation = random.choice([2, 2, 2, 3, 4, 4, 8, 16]), 1
        taps = random.choice([stride, stride + 1, 2 * stride, 2 * stride, 2 * stride + 1])
        padding = (taps - stride) // 2
    else:
        stride, dilation = random.choice([(1, 1)] * 8 + [(2, 1), (2, 1), (4, 1), (1, 2), (1, 3)])
        longest = side if is_line else 255 if kind == "image" else 63 if kind == "depthwise" else 21
        taps = _size(random, 3, longest) | 1
        padding = dilation * (taps // 2) if random.random() < 0.8 else 0
        if dilation * (taps - 1) >= min(image) + 2 * padding:
            return None
    return Trial.of_layer(
        _size(random, 1, 8 if is_volume else 128),
        groups * inputs,
        groups * outputs,
        image,
        (taps,) * len(image),
        groups=groups,
        transposed=kind == "transposed",
        stride=stride,
        padding=padding,
        dilation=dilation,
    )


def _fits(trial: Trial, scale: Scale) -> bool:
    if max(math.prod(trial.input_shape), math.prod(trial.weight_shape)) > scale.most_values:
        return False
    shapes = (trial.input_shape, trial.weight_shape, trial.output_shape)
    values = sum(map(math.prod, shapes))
    spacing = math.prod(trial.by_axis("stride"))
    share = min(1, PRODUCTS_OF_A_TRANSFORM * spacing / math.prod(trial.kernel))
    return (
        scale.fewest_values <= values <= scale.most_values
        and trial.products * share <= scale.most_products
    )
