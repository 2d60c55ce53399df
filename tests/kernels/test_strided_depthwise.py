"""Depthwise upsampling on a GPU, and the strided layers that are its gradients."""

from dataclasses import replace

import pytest
import torch
from support import (
    HALF_DTYPES,
    Engine,
    assert_accurate,
    assert_promises_hold,
    each_engine,
    embedded,
    solved,
)

from torch_convkit import _hard_data
from torch_convkit._trial import OUTPUT, WEIGHT_GRADIENT, Trial

UPSAMPLING = Engine("cuda", "direct", "upsampling")
DECIMATION = Engine("cuda", "direct", "decimation")
ENGINES = [UPSAMPLING, DECIMATION, Engine("cuda", "direct", "tap_blocks")]
DTYPES = (*HALF_DTYPES, torch.float32)


def upsampling(image, kernel, stride, padding, output_padding=0):
    return Trial((2, 12, *image), (12, 1, *kernel), stride, padding, 1, 12, True, output_padding)


LAYERS = {
    "bilinear": upsampling((37, 10), (4, 4), 2, 1),
    "thirds": upsampling((9, 8), (5, 5), 3, 1),
    "odd_width": upsampling((9, 7), (6, 6), 3, 0, 1),
    "bicubic": upsampling((21, 10), (8, 8), 2, 3),
    "three_strides": upsampling((7, 9), (9, 8), 3, (3, 1)),
    "gaps": upsampling((6, 5), (2, 3), (3, 4), 0, (2, 1)),
    "head": upsampling((3, 4), (32, 32), 16, 8),
    "halving": Trial((3, 72, 35, 22), (72, 1, 3, 3), 2, 1, groups=72),
    "quartering": Trial((2, 40, 150, 37), (40, 1, 8, 8), 4, 2, groups=40),
    "thinning": Trial((2, 6, 40, 41), (6, 1, 5, 7), (3, 2), (0, 4), groups=6),
    "long_window": Trial((1, 64, 130, 160), (64, 1, 64, 64), 32, 16, groups=64),
    "four_strides": Trial((2, 14, 50, 61), (14, 1, 13, 16), (3, 4), 5, groups=14),
    "wide_window": Trial((2, 8, 70, 100), (8, 1, 48, 48), 24, 12, groups=8),
}
ODD_CHANNELS = Trial((2, 7, 50, 61), (7, 1, 13, 16), (3, 4), 5, groups=7)


@pytest.mark.parametrize("positive", [False, True])
@each_engine(LAYERS, DTYPES, ENGINES)
def test_both_layouts(engine, trial, dtype, positive):
    operands, references = solved(trial, dtype, positive)
    for laid_out in (operands, operands.with_channels_last()):
        assert_accurate(trial, operands, engine.train(trial, laid_out), references)


@each_engine(LAYERS, DTYPES, ENGINES)
def test_channels_that_start_at_an_odd_element(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    placed = operands.with_channels_last().to(engine.device)
    shifted = replace(placed, input=embedded(placed.input, (0, 2, 3, 1)))
    assert_accurate(trial, operands, engine.train(trial, shifted), references)


@each_engine(LAYERS, DTYPES, ENGINES)
def test_nans_and_silence_stay_in_place(engine, trial, dtype):
    for spoil in (_hard_data.with_nans, _hard_data.with_silence):
        operands = spoil(solved(trial, dtype)[0])
        for laid_out in (operands, operands.with_channels_last()):
            assert_promises_hold(trial, operands, engine.train(trial, laid_out))


@each_engine({"odd": ODD_CHANNELS}, DTYPES, [UPSAMPLING, DECIMATION])
def test_an_odd_number_of_channels(engine, trial, dtype):
    for spoil in (lambda clean: clean, _hard_data.with_nans, _hard_data.with_silence):
        operands = spoil(solved(trial, dtype)[0])
        for laid_out in (operands, operands.with_channels_last()):
            assert_promises_hold(trial, operands, engine.train(trial, laid_out))


@each_engine({"window": LAYERS["long_window"]}, engines=[DECIMATION])
def test_a_flat_window_keeps_its_accuracy(engine, trial, dtype):
    flat = replace(trial.draw(dtype).map(lambda values: torch.full_like(values, 0.1)), bias=None)
    for laid_out in (flat, flat.with_channels_last()):
        assert_accurate(trial, flat, engine.train(trial, laid_out, sharers=1))


@each_engine({"flat": Trial((8, 4, 512, 512), (4, 1, 4, 4), 2, 1, groups=4)}, engines=ENGINES)
def test_a_long_flat_sum_keeps_its_accuracy(engine, trial, dtype):
    flat = replace(trial.draw(dtype).map(lambda values: torch.full_like(values, 0.1)), bias=None)
    assert engine.plans(trial, flat).keys() == {OUTPUT, WEIGHT_GRADIENT}
    assert_accurate(trial, flat, engine.train(trial, flat))
