"""Operands and results anywhere in their dtype's range, whatever the size of their spectra."""

import math
from dataclasses import replace

import pytest
import torch
from support import (
    ALL_ENGINES,
    LAYERS,
    REAL_DTYPES,
    WINDING_ENGINES,
    WOUND_LAYERS,
    WOUND_TILE,
    assert_accurate,
    assert_promises_hold,
    each_engine,
    same_bits,
    solved,
    workspace_limit,
)

from torch_convkit import _hard_data, explain, fft_conv2d
from torch_convkit._hard_data import scaled, top_exponent
from torch_convkit._trial import INPUT_GRADIENT, OUTPUT, WEIGHT_GRADIENT, Trial, train

NO_DATA = -3.4e38
WIDE_DTYPES = (torch.bfloat16, torch.float32, torch.float64)
SOME_LAYERS = {name: LAYERS[name] for name in ("depthwise", "dense", "filter_bank", "upsampling")}
# The exponents of input, weight and output gradient, from the dtype's largest.
SCALES = {
    "huge_input": lambda top: (top - 3, -top // 2, -16),
    "huge_weight": lambda top: (-16, top - 1, -16),
    "huge_results": lambda top: (top // 2 - 4, top // 2 + 1, top // 2 - 6),
    "tiny_input": lambda top: (4 - top, top // 2, top // 2 - 8),
    "tiny_weight": lambda top: (top // 2 - 8, 6 - top, top // 2 - 8),
    "tiny_results": lambda top: (3 - top // 2, 1 - top // 2, 3 - top // 2),
}
ROLES = (OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENT)


def of_roles(results):
    return {name: results[name] for name in ROLES}


@each_engine(SOME_LAYERS, WIDE_DTYPES)
def test_accuracy_holds_at_any_scale(engine, trial, dtype):
    for exponents in SCALES.values():
        operands = scaled(solved(trial, dtype)[0], *exponents(top_exponent(dtype)))
        assert_accurate(trial, operands, of_roles(engine.train(trial, operands)))


@each_engine(LAYERS, REAL_DTYPES)
def test_the_scales_of_the_self_test(engine, trial, dtype):
    for change in (_hard_data.tiny, _hard_data.huge):
        operands = change(solved(trial, dtype)[0])
        assert_accurate(trial, operands, of_roles(engine.train(trial, operands)))


@each_engine(WOUND_LAYERS, [torch.float32], WINDING_ENGINES)
def test_huge_results_in_wound_tiles_and_in_chunks(engine, trial, dtype):
    operands = scaled(solved(trial, dtype)[0], *SCALES["huge_results"](top_exponent(dtype) - 2))
    with workspace_limit(2**16):
        assert_accurate(trial, operands, of_roles(engine.train(trial, operands, tile=WOUND_TILE)))


@each_engine(SOME_LAYERS, WIDE_DTYPES)
def test_a_huge_sample_changes_no_bit_of_another(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    before = engine.train(trial, operands)[OUTPUT]
    for exponent in (top_exponent(dtype) - 3, top_exponent(dtype) - 12):
        input = operands.input.clone()
        input[0] *= 2.0**exponent
        after = engine.train(trial, replace(operands, input=input))[OUTPUT]
        assert after.isfinite().all()
        assert same_bits(after[1:], before[1:])


@each_engine({"depthwise": LAYERS["depthwise"]})
def test_an_overflow_is_mended_beside_a_group_of_nans(engine, trial, dtype):
    operands = scaled(solved(trial, dtype)[0], *SCALES["huge_results"](top_exponent(dtype)))
    before = engine.train(trial, operands)
    operands.weight[0] = operands.grad_output[:, 0] = math.nan
    after = engine.train(trial, operands)
    assert after[OUTPUT][:, 0].isnan().all()
    assert same_bits(after[OUTPUT][:, 1:], before[OUTPUT][:, 1:])
    assert same_bits(after[WEIGHT_GRADIENT][1:], before[WEIGHT_GRADIENT][1:])


@each_engine({"filter_bank": LAYERS["filter_bank"]})
def test_no_data_is_mended_beside_a_filter_of_nans(engine, trial, dtype):
    operands = solved(trial, dtype)[0].map(torch.clone)
    operands.weight[1] = math.nan
    operands.input[1:, :, 9, 9] = NO_DATA / 2
    is_finite = engine.train(trial, operands)[OUTPUT].isfinite().cpu()
    assert is_finite[:, [0, 2, 3, 4, 5]].all()
    assert not is_finite[:, 1, 2:-2, 3:-3].any()


@each_engine({"picture": Trial((2, 2, 64, 64), (2, 1, 15, 15), padding=7, groups=2)})
def test_no_data_reaches_only_its_box(engine, trial, dtype):
    clean = trial.draw(dtype, positive=True)
    clean = replace(clean, weight=torch.full_like(clean.weight, 1 / 15**2))
    operands = replace(clean, input=clean.input.clone())
    operands.input[0, 0, 30, 31] = operands.input[1, :, :, :20] = NO_DATA
    output = engine.train(trial, operands)[OUTPUT].cpu()
    torch.testing.assert_close(
        output.double(), trial.references(operands)[OUTPUT], rtol=1e-5, atol=1e-5
    )


def test_no_data_beside_nans_and_silence_in_a_large_picture(device):
    trial = Trial((1, 1, 300, 400), (1, 1, 15, 15), padding=7)
    operands = _hard_data.with_nans(_hard_data.with_silence(trial.draw(torch.float32)))
    operands.input[0, 0, 150, 300] = operands.input[0, 0, 3, 3] = NO_DATA
    placed = operands.to(device)
    assert explain(fft_conv2d, *placed.arguments, padding=7).tile is not None
    assert_promises_hold(trial, operands, {OUTPUT: train(trial.ours, placed)[OUTPUT]})


@each_engine(SOME_LAYERS, WIDE_DTYPES[1:], [e for e in ALL_ENGINES if e.device == "cpu"])
def test_subnormal_weights_are_not_lost(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    top = top_exponent(dtype)
    all_subnormal = scaled(operands, top // 2, -top - 5, top // 2 - 8)
    assert_accurate(trial, all_subnormal, of_roles(engine.train(trial, all_subnormal)))
    tails = replace(operands, weight=operands.weight.where(operands.weight > 0, 2.0 ** (-top - 5)))
    assert_accurate(trial, tails, of_roles(engine.train(trial, tails)))


@pytest.mark.parametrize("groups", [1, 16])
def test_subnormal_results_are_rounded_as_they_should_be(groups):
    trial = Trial((2, 16, 40, 40), (16, 16 // groups, 15, 15), groups=groups, has_bias=False)
    operands = scaled(trial.draw(torch.float32), 0, -133, 0)
    assert explain(trial.ours, *operands.arguments).tile is not None
    error = trial.ours(*operands.arguments).double() - trial.references(operands)[OUTPUT]
    least_number = 2.0**-149
    assert error.abs().max() <= least_number
