"""Layers as one product over cells: large strides, few channels, and any rank."""

from dataclasses import replace

import pytest
import torch
from support import (
    ALL_ENGINES,
    HALF_DTYPES,
    VOLUME_ENGINES,
    assert_accurate,
    assert_promises_hold,
    each_engine,
    solved,
)

from torch_convkit import _hard_data
from torch_convkit._trial import Trial

ENGINES = [engine for engine in ALL_ENGINES + VOLUME_ENGINES if engine.variant.endswith("cells")]
DTYPES = (*HALF_DTYPES, torch.float32)


def upsampling(inputs, outputs, image, taps, stride, padding=0, **settings):
    kernel = (taps,) * len(image)
    return Trial.of_layer(
        2,
        inputs,
        outputs,
        image,
        kernel,
        transposed=True,
        stride=stride,
        padding=padding,
        **settings,
    )


LAYERS = {
    "head": upsampling(21, 21, (12, 16), 16, 8, 4),
    "very_long_sums": upsampling(18, 18, (3, 4), 64, 32, 16),
    "one_output": upsampling(56, 1, (30, 28), 9, 4, 4, output_padding=3),
    "colours": upsampling(64, 3, (33, 40), 4, 2, 1),
    "depthwise": upsampling(5, 5, (9, 20), 16, 8, 4, groups=5),
    "gaps": upsampling(9, 7, (10, 13), 2, 3),
    "volume": upsampling(24, 16, (5, 9, 8), 2, 2),
    "volume_head": upsampling(32, 2, (7, 8, 12), 3, 2, 1, output_padding=1),
    "inverse_stft": Trial((2, 130, 1, 37), (130, 1, 1, 128), (1, 32), transposed=True),
    "stem": Trial((2, 1, 1, 3000), (200, 1, 1, 10), (1, 5)),
    "grouped": Trial((2, 32, 1, 700), (48, 8, 1, 41), (1, 4), (0, 20), groups=4),
    "dilated": Trial((2, 24, 20, 28), (40, 24, 3, 5), padding=(2, 7), dilation=3),
}


@pytest.mark.parametrize("positive", [False, True])
@each_engine(LAYERS, DTYPES, ENGINES)
def test_both_layouts(engine, trial, dtype, positive):
    operands, references = solved(trial, dtype, positive)
    for laid_out in (operands, operands.with_channels_last()):
        assert_accurate(trial, operands, engine.train(trial, laid_out), references)


@pytest.mark.parametrize("spoil", [_hard_data.with_nans, _hard_data.with_silence])
@each_engine(
    {name: LAYERS[name] for name in ("one_output", "gaps", "volume_head")}, DTYPES, ENGINES
)
def test_the_zeros_that_fill_up_a_filter_spread_nothing(engine, trial, dtype, spoil):
    operands = spoil(trial.draw(dtype))
    assert_promises_hold(trial, operands, engine.train(trial, operands))


@each_engine({"pairs": Trial((2, 4, 1, 512), (32, 2, 1, 8), (1, 4), groups=2)}, DTYPES, ENGINES)
def test_groups_whose_pixels_overlap_in_memory(engine, trial, dtype):
    operands = trial.draw(dtype).to(engine.device)
    frames = operands.input.as_strided(trial.input_shape, (2048, 1, 0, 2))
    operands = replace(operands, input=frames)
    assert_accurate(trial, operands, engine.train(trial, operands))


@each_engine({name: LAYERS[name] for name in ("head", "colours")}, DTYPES, ENGINES)
def test_operands_at_odd_addresses(engine, trial, dtype):
    def shifted(tensor):
        return tensor.new_empty(tensor.numel() + 1)[1:].view_as(tensor).copy_(tensor)

    operands, references = solved(trial, dtype)
    results = engine.train(trial, operands.to(engine.device).map(shifted))
    assert_accurate(trial, operands, results, references)
