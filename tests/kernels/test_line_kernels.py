"""Short filters along the lines of a signal, or the rows or columns of an image, on a GPU."""

from dataclasses import replace

import pytest
import torch
from known_devices import H100, KNOWN_DEVICES
from support import (
    HALF_DTYPES,
    Engine,
    assert_accurate,
    assert_promises_hold,
    each_dtype,
    each_engine,
    each_trial,
    solved,
)

from torch_convkit import _hard_data
from torch_convkit._planning import device_limits
from torch_convkit._plans import best_plans
from torch_convkit._trial import INPUT_GRADIENT, OUTPUT, PRIMITIVES, WEIGHT_GRADIENT, Trial, train

LINES = [Engine("cuda", "direct", "lines")]
LAYERS = {
    "causal": Trial((3, 21, 700), (21, 1, 4), padding=3, groups=21),
    "every_remainder": Trial((2, 40, 499), (40, 1, 31), padding=15, groups=40),
    "longest": Trial((2, 3, 5000), (3, 1, 128), padding=127, groups=3),
    "dilated": Trial((2, 5, 1001), (5, 1, 7), padding=27, dilation=9, groups=5),
    "downsampling": Trial((2, 6, 1203), (6, 1, 13), 3, 4, groups=6),
    "upsampling": Trial((2, 6, 401), (6, 1, 11), 4, 7, 1, 6, True, output_padding=3),
    "halving": Trial((2, 6, 1203), (6, 1, 13), 2, 4, groups=6),
    "doubling": Trial((2, 6, 401), (6, 1, 11), 2, 7, 1, 6, True, output_padding=1),
    "gaps": Trial((2, 6, 90), (6, 1, 2), 5, groups=6, transposed=True),
    "rows": Trial((2, 5, 9, 150), (5, 1, 1, 21), padding=(0, 10), groups=5),
    "columns": Trial((2, 5, 150, 37), (5, 1, 21, 1), padding=(10, 0), groups=5),
}
FAR_TAPS = [Engine("cuda", "direct", "far_taps")]
FAR_LAYERS = {
    "dilated": LAYERS["dilated"],
    "tasnet": Trial((2, 9, 3199), (9, 1, 3), padding=128, dilation=128, groups=9),
    "causal": Trial((3, 5, 2000), (5, 1, 2), padding=1024, dilation=1024, groups=5),
    "downsampling": Trial((2, 6, 1203), (6, 1, 13), 3, 40, 7, groups=6),
    "upsampling": Trial((2, 6, 401), (6, 1, 6), 4, 7, 6, 6, True, output_padding=3),
    "columns": Trial((2, 5, 350, 3), (5, 1, 5, 1), 1, (140, 0), (70, 1), groups=5),
}
DTYPES = (*HALF_DTYPES, torch.float32)
# A workgroup's 256 threads have 17 results each, in float32 (csrc/kernels/gpu/lines/layout.h).
SEGMENT_BYTES = 256 * 17 * 4


def primitives_that_fit(trial, limits):
    """A strided correlation keeps `stride` segments in shared memory, and its weight gradient one
    more. So in 64 KiB all three fit up to a stride of 2."""
    stride = max(trial.by_axis("stride"))
    strided = INPUT_GRADIENT if trial.transposed else OUTPUT
    segments = dict.fromkeys(PRIMITIVES, 1) | {strided: stride, WEIGHT_GRADIENT: stride + 1}
    return {name for name, count in segments.items() if count * SEGMENT_BYTES < limits.shared_bytes}


@each_engine(LAYERS, DTYPES, LINES)
def test_all_primitives_in_both_layouts(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    expected = primitives_that_fit(trial, device_limits(engine.device))
    for laid_out in (operands, operands.with_channels_last()):
        assert engine.plans(trial, laid_out).keys() >= expected
        assert_accurate(trial, operands, engine.train(trial, laid_out), references)


@each_dtype(DTYPES)
@each_trial(LAYERS)
def test_known_gpus_have_plans_for_the_primitives_that_fit(trial, dtype):
    assert primitives_that_fit(trial, H100) == set(PRIMITIVES)
    operands, only = trial.draw(dtype), LINES[0].choice()
    for laid_out in (operands, operands.with_channels_last()):
        calls = trial.calls(laid_out)
        for limits in filter(lambda each: each.is_gpu, KNOWN_DEVICES.values()):
            planned = {
                name for name, call in calls.items() if best_plans(call, only, limits=limits)
            }
            assert planned == primitives_that_fit(trial, limits), limits.name


@pytest.mark.parametrize("team", [4, 16, 32, 256])
@each_engine({"bank": Trial((2, 3, 4500), (6, 1, 9), 2, 5, groups=3)}, engines=LINES)
def test_every_size_of_team(engine, trial, dtype, team):
    operands, references = solved(trial, dtype)
    assert_accurate(trial, operands, engine.train(trial, operands, team=team), references)


@each_engine(FAR_LAYERS, DTYPES, FAR_TAPS)
def test_taps_that_lie_far_apart(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    for laid_out in (operands, operands.with_channels_last()):
        assert engine.plans(trial, laid_out).keys() == set(PRIMITIVES)
        assert_accurate(trial, operands, engine.train(trial, laid_out), references)


@each_engine(
    LAYERS | {f"far_{name}": trial for name, trial in FAR_LAYERS.items()}, engines=LINES + FAR_TAPS
)
def test_nans_and_silence_stay_in_place(engine, trial, dtype):
    for spoil in (_hard_data.with_nans, _hard_data.with_silence):
        operands = spoil(solved(trial, dtype)[0])
        assert_promises_hold(trial, operands, engine.train(trial, operands))


@each_engine({"flat": Trial((64, 1, 2**15), (1, 1, 5))}, engines=LINES)
def test_a_long_flat_sum_keeps_its_accuracy(engine, trial, dtype):
    operands = trial.draw(dtype)
    flat = replace(operands.map(lambda values: torch.full_like(values, 0.1)), bias=None)
    placed = flat.to(engine.device)
    with trial.forced_where_possible(placed, engine.choice(splits=1)) as plans:
        assert WEIGHT_GRADIENT in plans
        results = train(trial.ours, placed)
    assert_accurate(trial, flat, results)
