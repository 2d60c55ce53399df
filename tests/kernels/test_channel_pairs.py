"""16-bit depthwise layers in channels_last, whose products take two channels at once."""

from dataclasses import replace

import pytest
import torch
from support import (
    ALL_ENGINES,
    HALF_DTYPES,
    VOLUME_ENGINES,
    assert_accurate,
    assert_promises_hold,
    embedded,
    same_bits,
    solved,
)

from torch_convkit import _hard_data
from torch_convkit._trial import PRIMITIVES, WEIGHT_GRADIENT, Trial

IMAGES = {
    "convnext": Trial((5, 40, 29, 30), (40, 1, 7, 7), padding=3, groups=40),
    "many_boxes": Trial((70, 8, 33, 17), (8, 1, 3, 3), padding=1, groups=8),
    "even_kernel": Trial((3, 12, 20, 21), (12, 1, 4, 6), padding=(0, 7), groups=12),
    "odd_channels": Trial((2, 19, 14, 14), (19, 1, 9, 9), padding=4, groups=19),
    "kernel_beyond_image": Trial((9, 16, 7, 7), (16, 1, 13, 13), padding=6, groups=16),
    "dilated": Trial((2, 16, 25, 31), (16, 1, 5, 3), padding=4, dilation=(3, 2), groups=16),
    "transposed": Trial((2, 8, 11, 12), (8, 1, 5, 5), padding=1, groups=8, transposed=True),
}
VOLUMES = {
    "cube": Trial((2, 24, 9, 15, 18), (24, 1, 3, 3, 3), padding=1, groups=24),
    "uneven": Trial((1, 12, 11, 9, 20), (12, 1, 4, 5, 3), 1, 3, (2, 1, 1), groups=12),
}
LAYERS = {"pairs": IMAGES, "volume_pairs": VOLUMES}
each_layer = pytest.mark.parametrize(
    ("engine", "trial", "dtype"),
    [
        engine.param(trial, dtype, id=f"{name}-{dtype}")
        for engine in ALL_ENGINES + VOLUME_ENGINES
        for name, trial in LAYERS.get(engine.variant, {}).items()
        for dtype in HALF_DTYPES
    ],
)


@pytest.mark.parametrize("slots", [1, 2])
@each_layer
def test_all_primitives(engine, trial, dtype, slots):
    operands, references = solved(trial, dtype)
    laid_out, choices = operands.with_channels_last(), {"box_slots": slots, "turns": 5}
    assert engine.plans(trial, laid_out, **choices).keys() == set(PRIMITIVES)
    assert_accurate(trial, operands, engine.train(trial, laid_out, **choices), references)


@each_layer
def test_tensors_that_start_at_an_odd_element(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    order = (0, *range(2, trial.axes + 2), 1)
    placed = operands.with_channels_last().to(engine.device)
    shifted = replace(
        placed, input=embedded(placed.input, order), grad_output=embedded(placed.grad_output, order)
    )
    assert_accurate(trial, operands, engine.train(trial, shifted), references)


@each_layer
def test_nans_stay_in_place(engine, trial, dtype):
    operands = _hard_data.with_nans(solved(trial, dtype)[0])
    assert_promises_hold(trial, operands, engine.train(trial, operands.with_channels_last()))


@pytest.mark.parametrize("intruder", ["nan", "inf", "largest"])
@each_layer
def test_a_channel_changes_no_bit_of_its_partner(engine, trial, dtype, intruder):
    operands = solved(trial, dtype)[0].with_channels_last()
    clean = engine.train(trial, operands)
    value = torch.finfo(dtype).max if intruder == "largest" else float(intruder)
    for spoiled in (operands.input, operands.grad_output):
        spoiled[:, ::2, ..., ::3] = value
    results = engine.train(trial, operands)
    for name in PRIMITIVES:
        partners = (
            (slice(1, None, 2),) if name == WEIGHT_GRADIENT else (slice(None), slice(1, None, 2))
        )
        assert same_bits(results[name][partners], clean[name][partners]), name
