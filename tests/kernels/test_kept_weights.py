"""Upsampling whose kernel is its stride, by weights that stay on the chip."""

import pytest
import torch
from support import (
    ALL_ENGINES,
    HALF_DTYPES,
    VOLUME_ENGINES,
    assert_accurate,
    assert_promises_hold,
    dtype_name,
    each_engine,
    solved,
)

from torch_convkit import _hard_data
from torch_convkit._trial import Trial

ENGINES = [e for e in ALL_ENGINES + VOLUME_ENGINES if e.variant.endswith("kept_weights")]


@pytest.fixture(params=[*HALF_DTYPES, torch.float32], ids=dtype_name)
def element(request, monkeypatch):
    """Stands in for `dtype`, as each_engine() asks for plans without TF32."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    return request.param


def each_layer(*names):
    return each_engine({name: LAYERS[name] for name in names or LAYERS}, [torch.bfloat16], ENGINES)


def upsampling(batch, inputs, outputs, image, kernel, has_bias=True):
    shapes = (batch, inputs, *image), (inputs, outputs, *kernel)
    return Trial(*shapes, kernel, transposed=True, has_bias=has_bias)


LAYERS = {
    "whole_tiles": upsampling(2, 64, 64, (16, 24), (2, 2)),
    "cut_short": upsampling(3, 72, 40, (10, 12), (2, 2)),
    "ragged": upsampling(3, 37, 8, (7, 9), (3, 2)),
    "many_tiles": upsampling(4, 96, 16, (20, 24), (4, 4), has_bias=False),
    "line": upsampling(2, 24, 24, (1, 520), (1, 6)),
    "volume": upsampling(2, 48, 24, (3, 6, 8), (2, 3, 2)),
}


@pytest.mark.parametrize("choices", [{}, {"splits": 1, "stages": 3}, {"splits": 2, "stages": 2}])
@each_layer()
def test_both_layouts_under_each_ring(engine, trial, dtype, element, choices):
    operands, references = solved(trial, element)
    for laid_out in (operands, operands.with_channels_last()):
        assert_accurate(trial, operands, engine.train(trial, laid_out, **choices), references)


@pytest.mark.parametrize("spoil", [_hard_data.with_nans, _hard_data.with_silence])
@each_layer("cut_short", "ragged")
def test_pixels_that_share_a_tile_stay_apart(engine, trial, dtype, element, spoil):
    operands = spoil(trial.draw(element))
    for laid_out in (operands, operands.with_channels_last()):
        assert_promises_hold(trial, operands, engine.train(trial, laid_out, splits=1))


@each_layer("whole_tiles")
def test_operands_at_odd_addresses(engine, trial, dtype, element):
    def shifted(tensor):
        room = tensor.new_empty(tensor.numel() + 1)
        return room.as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor)

    operands, references = solved(trial, element)
    for laid_out in (operands, operands.with_channels_last()):
        results = engine.train(trial, laid_out.to(engine.device).map(shifted))
        assert_accurate(trial, operands, results, references)
