"""An output whose window holds only zeros is exactly its bias."""

import itertools
import math
from dataclasses import replace

import pytest
import torch
from support import (
    ALL_ENGINES,
    LAYERS,
    SPARSE_LAYERS,
    WINDING_ENGINES,
    WOUND_LAYERS,
    WOUND_TILE,
    assert_promises_hold,
    assert_same_bits,
    each_dtype,
    each_engine,
    same_bits,
    solved,
    workspace_limit,
)

from torch_convkit import explain, fft_conv1d, fft_conv2d
from torch_convkit._hard_data import with_nans, with_silence
from torch_convkit._trial import INPUT_GRADIENT, OUTPUT, Trial, channels_last

EXACT_DTYPES = (torch.float32, torch.float64)
# Their windows reach past the image: at its edges they hold few samples, or none.
OVERHANGING_LAYERS = {
    "full": Trial((2, 2, 31, 40), (2, 1, 9, 8), padding=(8, 7), groups=2),
    "only_padding": Trial((2, 2, 20, 24), (2, 1, 7, 6), padding=(10, 9), groups=2),
    "kernel_over_all": Trial((3, 4, 6, 7), (4, 1, 11, 13), padding=(5, 6), groups=4),
}
LARGE_LAYERS = {
    "picture": Trial((2, 1, 400, 700), (1, 1, 41, 71), padding=(20, 35)),
    "long_line": Trial((1, 2, 1, 70_000), (2, 1, 1, 9001), padding=(0, 9000), groups=2),
    "tall_line": Trial((2, 1, 9000, 1), (1, 1, 801, 1), padding=(400, 0)),
    "many_planes": Trial((40, 24, 14, 14), (24, 1, 9, 9), padding=4, groups=24),
}


def with_one_silent_window(trial, operands):
    """Among the last sample's values, which are otherwise not zero."""
    input = operands.input.clone()
    height, width = trial.weight_shape[2:]
    input[-1, :, 3 : 3 + height, 5 : 5 + width] = -0.0
    return replace(operands, input=input)


@each_engine(LAYERS | SPARSE_LAYERS, EXACT_DTYPES)
def test_silence_stays_silent(engine, trial, dtype):
    operands = with_silence(solved(trial, dtype)[0])
    assert_promises_hold(trial, operands, engine.train(trial, operands))


@each_engine(LAYERS | SPARSE_LAYERS)
def test_silence_beside_nans_in_channels_last(engine, trial, dtype):
    operands = with_nans(with_silence(solved(trial, dtype)[0])).map(channels_last)
    assert_promises_hold(trial, operands, engine.train(trial, operands))


@each_engine(OVERHANGING_LAYERS, engines=[e for e in ALL_ENGINES if e.variant != "stencil"])
def test_windows_that_hang_over_the_edge(engine, trial, dtype):
    clean, _ = solved(trial, dtype)
    nothing = replace(clean, input=torch.zeros_like(clean.input))
    for operands in (replace(clean, input=clean.input.relu()), with_silence(clean), nothing):
        assert_promises_hold(trial, operands, engine.train(trial, operands))


@each_engine({"only_padding": OVERHANGING_LAYERS["only_padding"]})
def test_padding_alone_is_silence(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    top_rows = engine.train(trial, operands)[OUTPUT].cpu()[:, :, :4]
    assert torch.equal(top_rows, operands.bias[:, None, None].expand_as(top_rows))


@each_engine({name: LAYERS[name] for name in ("depthwise", "dense", "filter_bank")})
def test_one_silent_window_is_found(engine, trial, dtype):
    operands = with_one_silent_window(trial, solved(trial, dtype)[0])
    output = engine.train(trial, operands)[OUTPUT].cpu()
    assert torch.equal(output[-1, :, 3 + trial.padding[0], 5 + trial.padding[1]], operands.bias)


@each_engine(LAYERS | SPARSE_LAYERS | {"full": OVERHANGING_LAYERS["full"]})
def test_the_smallest_silence_is_found_in_each_corner(engine, trial, dtype):
    """Only the few samples that one result reads are zero."""
    clean, _ = solved(trial, dtype)
    for row, column in itertools.product((0, -1), repeat=2):
        marks = clean.map(torch.zeros_like)
        marks.weight.fill_(1)
        marks.input[-1, 0, row, column] = marks.grad_output[-1, 0, row, column] = 1
        reach = trial.references(replace(marks, bias=None))
        operands = replace(
            clean,
            input=clean.input * (reach[INPUT_GRADIENT] == 0),
            grad_output=clean.grad_output * (reach[OUTPUT] == 0),
        )
        assert_promises_hold(trial, operands, engine.train(trial, operands))


@each_engine(WOUND_LAYERS, EXACT_DTYPES, WINDING_ENGINES)
def test_silence_in_wound_tiles_and_in_chunks(engine, trial, dtype):
    operands = with_silence(solved(trial, dtype)[0])
    with workspace_limit(2**16):
        assert_promises_hold(trial, operands, engine.train(trial, operands, tile=WOUND_TILE))


@pytest.mark.parametrize("trial", LARGE_LAYERS.values(), ids=LARGE_LAYERS)
def test_scattered_sounds_in_a_large_silence(device, trial):
    operands = trial.draw(torch.float32)
    generator = torch.Generator().manual_seed(1)
    taps = math.prod(trial.weight_shape[2:])
    is_sound = torch.rand(trial.input_shape, generator=generator) < 1 / taps
    placed = replace(operands, input=operands.input * is_sound).to(device)
    output = trial.ours(*placed.arguments).cpu()
    # Sums of a few ones are whole numbers to within far less than a half.
    ones = torch.ones(trial.weight_shape, dtype=torch.float64)
    is_silent = trial.ours(is_sound.double(), ones) < 0.5
    assert 0.1 < is_silent.float().mean() < 0.9
    is_bias = output == operands.bias[:, None, None]
    assert is_bias[is_silent].all()
    assert is_bias[~is_silent].float().mean() < 1e-3


@each_engine(LAYERS)
def test_silence_changes_no_bit_of_another_sample(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    muted = with_silence(operands)
    mixed = replace(
        operands,
        input=torch.cat([muted.input[:1], operands.input[1:]]),
        grad_output=torch.cat([muted.grad_output[:1], operands.grad_output[1:]]),
    )
    before, after = engine.train(trial, operands), engine.train(trial, mixed)
    assert all(same_bits(after[name][1:], before[name][1:]) for name in (OUTPUT, INPUT_GRADIENT))
    assert_same_bits(engine.train(trial, mixed), after)


@each_engine({"depthwise": LAYERS["depthwise"]})
def test_a_non_finite_weight_shows_through_silence(engine, trial, dtype):
    operands = with_silence(solved(trial, dtype)[0])
    weight = operands.weight.clone()
    weight[0, 0, 3, 2] = math.nan
    output = engine.train(trial, replace(operands, weight=weight))[OUTPUT].cpu()
    assert output[:, 0].isnan().all()
    assert torch.equal(output[:, 1, :, :9], operands.bias[1].expand(3, 29, 9))


@each_dtype(EXACT_DTYPES)
def test_a_clip_that_starts_in_silence(device, dtype):
    generator = torch.Generator().manual_seed(0)
    clip = torch.randn(1, 1, 64_000, dtype=dtype, generator=generator).to(device)
    clip[..., :24_000] = 0
    taps = torch.randn(4, 1, 8192, dtype=dtype, generator=generator).to(device)
    assert explain(fft_conv1d, clip, taps).tile is not None
    output = fft_conv1d(clip, taps)
    assert not output[..., : 24_000 - 8191].any()
    assert output[..., 24_000 - 8191 :].all()


def test_faint_values_are_not_taken_for_silence(device):
    picture = torch.zeros(1, 1, 200, 200, device=device)
    picture[0, 0, 20, 20], picture[0, 0, 150, 150] = 1e-3, 1e-7
    output = fft_conv2d(picture, torch.ones(1, 1, 31, 31, device=device), padding=15)
    assert output.count_nonzero() == 2 * 31 * 31
    torch.testing.assert_close(output[0, 0, 150, 150].item(), 1e-7, rtol=0.05, atol=0)
