"""Transforms that read and write channels_last tensors as they lie."""

import pytest
import torch
from support import HALF_DTYPES, Engine, assert_accurate, assert_promises_hold, each_dtype, solved

from torch_convkit import _C, _hard_data
from torch_convkit._trial import INPUT_GRADIENT, OUTPUT, Trial

FUSED, STAGED = Engine("cuda", "fused_tiles", "channels"), Engine("cuda", "staged_tiles")
LAYERS = {
    "depthwise": (FUSED, Trial((7, 24, 28, 28), (24, 1, 15, 15), padding=7, groups=24)),
    "odd_channels": (FUSED, Trial((3, 19, 50, 33), (19, 1, 9, 7), padding=(4, 2), groups=19)),
    "gaps": (FUSED, Trial((2, 12, 31, 40), (12, 1, 5, 6), 2, 3, 2, groups=12)),
    "transposed": (FUSED, Trial((2, 9, 11, 9), (9, 1, 8, 8), 2, 1, groups=9, transposed=True)),
    "dense": (STAGED, Trial((3, 38, 19, 22), (42, 19, 7, 8), padding=(2, 1), groups=2)),
}
each_layer = pytest.mark.parametrize(
    ("engine", "trial"), [engine.param(trial, id=name) for name, (engine, trial) in LAYERS.items()]
)


@pytest.mark.parametrize("slots", [4, 8])
@each_dtype((*HALF_DTYPES, torch.float32))
@each_layer
def test_without_planar_copies(engine, trial, dtype, slots):
    operands, references = solved(trial, dtype)
    laid_out, choices = operands.with_channels_last(), {"planar_piece": 0, "slots": slots}
    assert engine.plans(trial, laid_out, **choices).keys() >= {OUTPUT, INPUT_GRADIENT}
    assert_accurate(trial, operands, engine.train(trial, laid_out, **choices), references)


@pytest.mark.parametrize("spoil", [_hard_data.huge, _hard_data.with_nans, _hard_data.with_silence])
@each_layer
def test_hard_values(engine, trial, spoil):
    operands = spoil(solved(trial, torch.float32)[0])
    results = engine.train(trial, operands.with_channels_last(), planar_piece=0)
    assert_promises_hold(trial, operands, results)


@pytest.mark.gpu
def test_every_side_with_a_channel_multiplier():
    trial = Trial((3, 5, 70, 45), (15, 1, 9, 7), padding=(4, 3), groups=5)
    operands, references = solved(trial, torch.float32)
    laid_out = operands.with_channels_last()
    tiles = [(side, side) for side in _C.CHIP_TILE_SIDES]
    usable = [tile for tile in tiles if OUTPUT in FUSED.plans(trial, laid_out, tile=tile)]
    assert len(usable) > 1
    for tile in usable:
        assert_accurate(trial, operands, FUSED.train(trial, laid_out, tile=tile), references)
