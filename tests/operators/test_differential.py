"""Random calls, valid and invalid: we match PyTorch's values, or both refuse.

CONVKIT_TEST_CASES sets how many are drawn for each device, of images and again of volumes.
A case depends only on its number.
"""

import os
from dataclasses import replace
from random import Random

import pytest
import torch
from random_trials import random_trial
from support import DTYPES, assert_accurate, embedded, workspace_limit

import torch_convkit
from torch_convkit import _C
from torch_convkit._plans import choice
from torch_convkit._trial import Operands, channels_last, train

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")

CASES = int(os.environ.get("CONVKIT_TEST_CASES", "400"))
CASES_PER_TEST = 20
SPOILED_SHARE = 0.25


def spoiled(random, trial):
    """The trial with one size or setting changed at random, which often makes it invalid."""
    names = ["input_shape", "weight_shape", "groups", "stride", "padding", "dilation"]
    name = random.choice(names + ["output_padding"] * trial.transposed)
    value = getattr(trial, name)
    if name == "groups":
        return replace(trial, groups=random.randint(-1, 4))
    if isinstance(value, str):
        return replace(trial, padding=random.choice(["valid", "full", ""]))
    values, index = list(value), random.randrange(len(value))
    least = 0 if name.endswith("shape") else -1
    change = random.choice(["small", "small", "larger", "larger", "longer", "shorter"])
    if change == "small":
        values[index] = random.randint(least, 2)
    elif change == "larger":
        values[index] += random.randint(1, 6)
    elif name != "weight_shape":
        values[index : index + 1] = [values[index]] * (2 if change == "longer" else 0)
    return replace(trial, **{name: tuple(values)})


def random_view(random, values):
    kind = random.choice(["plain", "plain", "channels_last", "offset", "scattered"])
    if kind == "plain":
        return values
    if kind == "channels_last":
        return channels_last(values)
    dims = range(values.dim())
    order = random.sample(dims, len(dims)) if kind == "scattered" else None
    steps = [random.choice([1, 1, 2]) for _ in dims] if kind == "scattered" else None
    return embedded(values, order, steps, random.randint(1, 9))


def random_choices(random, device):
    """Arguments of `choice`. A problem may rule them out."""
    traits = random.choice([None, *_C.algorithms_of(device.type == "cuda")])
    if traits is None:
        return {}
    choices = {"algorithm": traits.algorithm, "variant": traits.variant}
    if random.random() < 0.5:
        return choices
    if (traits.algorithm, traits.variant) == ("implicit_gemm", "plain"):
        return choices | random.choice([{"gemm_columns": 64}, {"folds": random.randint(0, 2)}])
    if not traits.is_spectral:
        return choices
    if traits.algorithm == "large_tiles":
        return choices | {"tile": (32 * random.randint(1, 4), 16 * random.randint(1, 6))}
    height, width = random.choices(_C.CHIP_TILE_SIDES, k=2)
    choices["tile"] = (height, width if device.type == "cpu" else height)
    may_split = device.type == "cuda" and traits.algorithm != "staged_tiles"
    return choices | ({"splits": 2} if may_split and random.random() < 0.5 else {})


def is_refused_on_purpose(trial, arguments, output):
    """Zero channels or taps, no output pixels, and bad settings that an empty batch would hide."""
    input, weight = arguments[:2]
    if weight.numel() == 0 or 0 in output.shape[-trial.axes :]:
        return True
    if input.numel() > 0 or 0 in input.shape[1:]:
        return False
    one_sample = torch.zeros(1, *input.shape[1:])
    return output_or_none(trial, [one_sample, *arguments[1:]]) is None


def output_or_none(trial, arguments):
    try:
        return trial.pytorch(*(values.real.double() for values in arguments))
    except (RuntimeError, IndexError):
        return None


def compare(number, device, ranks):
    random, generator = Random(number), torch.Generator().manual_seed(number)
    valid = random_trial(random, ranks=ranks)
    trial = spoiled(random, valid) if random.random() < SPOILED_SHARE else valid
    dtype = random.choice([*DTYPES, torch.float32, torch.bfloat16])
    choices = random_choices(random, device)
    limit = random.choice([torch_convkit.get_workspace_limit()] * 3 + [2**20, 2**17])
    print(f"case {number}: {trial}, {dtype}, {choices}, workspace limit {limit}")

    shapes = [trial.input_shape, trial.weight_shape]
    if trial.has_bias:
        shapes.append((valid.group_channels[1] * valid.groups,))
    arguments = [torch.randn(shape, dtype=dtype, generator=generator) for shape in shapes]
    output = output_or_none(trial, arguments)
    if output is None or is_refused_on_purpose(trial, arguments, output):
        with pytest.raises(RuntimeError):
            trial.ours(*(values.to(device) for values in arguments))
        return

    input, weight, bias = (*arguments, None)[:3]
    grad_output = torch.randn(output.shape, dtype=dtype, generator=generator)
    operands = Operands(input, weight, bias, grad_output)
    views = operands.to(device).map(lambda values: random_view(random, values))
    with workspace_limit(limit), trial.forced_where_possible(views, choice(**choices)):
        results = train(trial.ours, views)
    assert_accurate(trial, operands, results)


@pytest.mark.parametrize("first", range(0, CASES, CASES_PER_TEST))
@pytest.mark.parametrize("ranks", [(2, 2, 2, 1), (3,)], ids=["images", "volumes"])
def test_we_match_pytorch_or_both_refuse(device, ranks, first):
    for number in range(first, min(first + CASES_PER_TEST, CASES)):
        compare(number, device, ranks)
