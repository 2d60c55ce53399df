"""Complex layers, whose parts are channels of one real layer: as views or as copies."""

import pytest
import torch
from support import (
    COMPLEX_DTYPES,
    DIRECT_ALGORITHMS,
    assert_accurate,
    each_dtype,
    each_trial,
    embedded,
    solved,
)

from torch_convkit._plans import choice, current_plan, forced
from torch_convkit._trial import OUTPUT, Trial, channels_last, train

LAYERS = {
    "plane": Trial((2, 1, 40, 37), (1, 1, 11, 9), padding=4),
    "depthwise": Trial((2, 5, 30, 27), (5, 1, 9, 9), padding=4, groups=5),
    "depthwise_line": Trial((2, 3, 2000), (3, 1, 257), padding=100, groups=3),
    "bank": Trial((2, 1, 30, 27), (4, 1, 9, 9), 2),
    "to_one": Trial((2, 3, 30, 27), (1, 3, 9, 9), dilation=2),
    "line": Trial((3, 4, 300), (6, 2, 65), padding=9, groups=2),
    "line_to_one": Trial((3, 4, 50), (4, 1, 8), 4, transposed=True),
    "volume": Trial((2, 2, 9, 12, 10), (1, 2, 5, 3, 5), padding=1),
    "depthwise_volume": Trial((1, 2, 9, 12, 10), (2, 1, 5, 3, 5), padding=1, groups=2),
}


@pytest.mark.parametrize("layout", [torch.clone, channels_last, embedded])
@each_dtype(COMPLEX_DTYPES)
@each_trial(LAYERS)
def test_every_layout(device, trial, dtype, layout):
    operands, references = solved(trial, dtype)
    results = train(trial.ours, operands.to(device).map(layout))
    assert_accurate(trial, operands, results, references)


@pytest.mark.parametrize(
    ("size", "taps"),
    [((16384,), (1023,)), ((512, 512), (65, 65)), ((40, 64, 64), (15, 15, 15))],
    ids=str,
)
def test_a_large_depthwise_kernel_transforms_each_part_once(size, taps):
    trial = Trial((4, 3, *size), (3, 1, *taps), groups=3)
    calls = trial.calls(trial.draw(torch.complex64))
    assert [call.runs for call in calls.values()] == [1, 1, 1]


@pytest.mark.parametrize("taps", [5, 9, 17, 27])
@pytest.mark.parametrize("shape", [(2, 118, 35, 35), (4, 15, 34, 34), (2, 4, 30, 30, 30)], ids=str)
def test_only_direct_sums_run_as_four_layers(device, shape, taps):
    kernel = [taps] * (len(shape) - 2)
    trial = Trial(shape, (shape[1], 1, *kernel), padding=taps // 2, groups=shape[1])
    for call in trial.calls(trial.draw(torch.complex64).to(device)).values():
        assert call.runs == 1 or current_plan(call).algorithm in DIRECT_ALGORITHMS


@pytest.mark.parametrize("taps", [(3, 5), (15,)], ids=str)
def test_short_filters_keep_small_integers_exact(device, taps):
    shape = (4, 32, 56, 56) if len(taps) == 2 else (2, 8, 9000)
    trial = Trial(shape, (shape[1], 1, *taps), groups=shape[1])
    operands = trial.draw(torch.complex64).map(
        lambda values: torch.complex((8 * values.real).round(), (8 * values.imag).round())
    )
    output = trial.ours(*operands.to(device).arguments)
    assert torch.equal(output.cpu().cdouble(), trial.references(operands)[OUTPUT])


@pytest.mark.parametrize("side", [5, 7])
@pytest.mark.parametrize("shape", [(4, 32, 56, 56), (16, 64, 14, 14), (1, 3, 300, 300)], ids=str)
def test_up_to_49_taps_a_transform_must_gain_a_half(device, shape, side):
    trial = Trial(shape, (shape[1], 1, side, side), groups=shape[1])
    operands = trial.draw(torch.complex64).to(device)

    def estimate():
        call = trial.calls(operands)[OUTPUT]
        plan = current_plan(call)
        return plan.algorithm, call.runs * plan.seconds

    algorithm, seconds = estimate()
    with forced(choice("direct")):
        _, direct_seconds = estimate()
    assert seconds * (1 if algorithm in DIRECT_ALGORITHMS else 1.5) <= direct_seconds


LINES = {
    "long": Trial((3, 4, 20000), (4, 1, 1500), padding=700, groups=4),
    "many": Trial((300, 1, 3000), (1, 1, 300), padding=299),
    "transposed": Trial((5, 3, 6000), (3, 1, 900), padding=7, groups=3, transposed=True),
    "rows": Trial((2, 3, 4, 5000), (3, 1, 1, 401), groups=3),
}


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [torch.clone, embedded])
@each_trial(LINES)
def test_a_gpu_transforms_long_lines_where_they_lie(trial, layout):
    operands, references = solved(trial, torch.complex64)
    placed = operands.to("cuda").map(layout)
    assert [plan.algorithm for plan in trial.plans(placed).values()] == ["fused_lines"] * 3
    assert [call.runs for call in trial.calls(placed).values()] == [1, 1, 1]
    assert_accurate(trial, operands, train(trial.ours, placed), references)


@each_trial(LAYERS | LINES)
def test_a_nan_in_one_part_stays_local(device, trial):
    operands = trial.draw(torch.complex64)
    operands.input.imag.flatten(2)[0, 0, 17] = float("nan")
    expected = trial.pytorch(operands.input.imag, torch.ones_like(operands.weight.real)).isnan()
    output = trial.ours(*operands.to(device).arguments).cpu()
    assert torch.equal(output.real.isnan(), expected)
    assert torch.equal(output.imag.isnan(), expected)
