"""Volumes: the kernels that take them whole, and every other one on their unfolded slabs."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support import (
    ALL_ENGINES,
    DTYPES,
    ENGINES,
    REAL_DTYPES,
    TRAITS,
    VOLUME_ENGINES,
    assert_accurate,
    assert_engine_matches_pytorch,
    assert_matches_pytorch,
    assert_promises_hold,
    assert_same_bits,
    each_dtype,
    each_engine,
    each_trial,
    embedded,
    same_bits,
    solved,
    workspace_limit,
)

import torch_convkit
from torch_convkit import _hard_data
from torch_convkit._trial import (
    OUTPUT,
    WEIGHT_GRADIENT,
    Operands,
    Trial,
    channels_last,
    train,
)

DEPTHWISE = Trial((2, 3, 7, 9, 12), (3, 1, 3, 5, 5), padding=(1, 2, 2), groups=3)
STACK = Trial((1, 1, 13, 37, 30), (1, 1, 8, 9, 11), padding=(4, 4, 5))
FEW_CHANNELS = Trial((2, 4, 8, 11, 12), (6, 2, 4, 5, 6), padding=(2, 2, 3), groups=2)
WHOLE = {
    "depthwise": DEPTHWISE,
    "multiplier": Trial((2, 2, 5, 10, 7), (4, 1, 4, 3, 3), padding=(3, 0, 1), groups=2),
    "deeper_than_stack": Trial((2, 1, 4, 9, 11), (1, 1, 11, 7, 7), padding=(5, 3, 3)),
    "transposed": Trial((2, 3, 5, 6, 8), (3, 1, 2, 3, 3), 1, 1, groups=3, transposed=True),
    "stack": STACK,
    "few_channels": FEW_CHANNELS,
    "several_passes": Trial((1, 4, 5, 9, 8), (20, 2, 3, 4, 5), padding=1, groups=2),
}
UNFOLDED = {
    "dense": Trial((2, 8, 5, 9, 10), (16, 8, 3, 3, 3), padding=1),
    "strided": Trial((3, 4, 9, 8, 7), (6, 2, 3, 4, 5), (2, 1, 2), (2, 1, 2), (2, 1, 1), 2),
    "upsampling": Trial((2, 8, 3, 5, 4), (8, 8, 2, 2, 2), 2, transposed=True),
    "with_gaps": Trial(
        (2, 4, 3, 4, 5), (4, 1, 2, 3, 3), (3, 2, 2), 1, 1, 2, True, output_padding=(2, 1, 0)
    ),
}
STACK_ENGINES = [engine for engine in VOLUME_ENGINES if TRAITS[engine].is_spectral]
DIRECT_ENGINES = [engine for engine in ENGINES if engine.algorithm == "direct"]
HARD_DATA = [_hard_data.tiny, _hard_data.huge, _hard_data.with_nans, _hard_data.with_silence]
each_stack_engine = pytest.mark.parametrize("engine", [each.param() for each in STACK_ENGINES])


@each_dtype(DTYPES)
@each_trial(WHOLE | UNFOLDED)
def test_the_planners_choice(device, trial, dtype):
    assert_matches_pytorch(trial, device, dtype)


@each_engine(WHOLE, REAL_DTYPES, VOLUME_ENGINES)
def test_kernels_for_volumes(engine, trial, dtype):
    for positive in (False, True):
        assert_engine_matches_pytorch(engine, trial, dtype, positive)


@each_engine(UNFOLDED, (torch.float16, torch.float32), ALL_ENGINES)
def test_kernels_for_images_on_slabs(engine, trial, dtype):
    assert_engine_matches_pytorch(engine, trial, dtype)
    assert_engine_matches_pytorch(engine, trial, dtype, slab_cells=2)


@pytest.mark.parametrize("change", HARD_DATA, ids=lambda change: change.__name__)
@each_engine(
    {
        "depthwise": DEPTHWISE,
        "stack": STACK,
        "few_channels": FEW_CHANNELS,
        "with_gaps": UNFOLDED["with_gaps"],
    },
    (torch.bfloat16, torch.float32),
    VOLUME_ENGINES + DIRECT_ENGINES,
)
def test_hard_data(engine, trial, dtype, change):
    operands = change(solved(trial, dtype)[0])
    assert_promises_hold(trial, operands, engine.train(trial, operands))


@each_engine({"depthwise": DEPTHWISE, "dense": UNFOLDED["dense"]}, engines=VOLUME_ENGINES + ENGINES)
def test_layouts(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    placed = operands.to(engine.device)
    results = engine.train(trial, placed.map(channels_last))
    assert results[OUTPUT].is_contiguous(memory_format=torch.channels_last_3d)
    assert_accurate(trial, operands, results, references)
    scattered = placed.map(
        lambda values: embedded(values, list(reversed(range(values.dim()))), [2] * values.dim())
    )
    assert_accurate(trial, operands, engine.train(trial, scattered), references)


@each_engine({"depthwise": DEPTHWISE}, engines=VOLUME_ENGINES + DIRECT_ENGINES)
def test_bits_repeat_and_depend_on_no_other_sample_or_group(engine, trial, dtype):
    operands = solved(trial, dtype)[0]
    results = engine.train(trial, operands)
    assert_same_bits(engine.train(trial, operands), results)
    changed = operands.map(torch.clone)
    changed.input[1], changed.input[:, 2] = math.nan, 1e30
    assert same_bits(engine.train(trial, changed)[OUTPUT][0, :2], results[OUTPUT][0, :2])


@each_stack_engine
def test_silent_slices_and_no_data_values(engine):
    operands = solved(STACK, torch.float32)[0].map(torch.clone)
    operands.input[:, :, :9] = 0
    operands.input[0, 0, 12, 20, 3] = -3.4e38
    operands.weight.mul_(0.1)
    results = engine.train(STACK, operands)
    assert (results[OUTPUT][0, 0, :5] == operands.bias.item()).all()
    assert_promises_hold(STACK, operands, {OUTPUT: results[OUTPUT]})


@each_stack_engine
def test_one_silent_window_is_found_at_each_depth(engine):
    depth, taps = 13, 7
    trial = Trial((depth, 1, depth, 20, 24), (1, 1, taps, 5, 6), padding=(taps // 2, 0, 0))
    operands = trial.draw(torch.float32)
    for index, sample in enumerate(operands.input):
        sample[0, max(index - taps // 2, 0) : index + taps // 2 + 1, 8:13, 9:15] = 0
    results = engine.train(trial, operands)
    assert (results[OUTPUT][:, 0, :, 8, 9].diagonal() == operands.bias.item()).all()
    assert_promises_hold(trial, operands, results)


@pytest.mark.parametrize(("taps", "inputs"), [(4, 1), (9, 1), (5, 3)])
@each_stack_engine
def test_scattered_sounds_and_nans_in_many_slices(engine, taps, inputs):
    """So many that they are mended several at a time."""
    trial = Trial(
        (3, 12, 29, 20, 37), (12, inputs, taps, 5, 6), padding=(taps, 2, 3), groups=12 // inputs
    )
    operands = trial.draw(torch.float32)
    chance = torch.rand(trial.input_shape, generator=torch.Generator().manual_seed(1))
    input = operands.input * (chance < 1 / (inputs * math.prod(trial.kernel)))
    input[chance > 1 - 1e-4] = math.nan
    operands = replace(operands, input=input, grad_output=operands.grad_output.relu())
    assert_promises_hold(trial, operands, engine.train(trial, operands))


@each_stack_engine
def test_a_non_finite_tap_reaches_only_the_slices_that_use_it(engine):
    operands = solved(STACK, torch.float32)[0].map(torch.clone)
    operands.weight[0, 0, 0, 4, 5] = math.inf
    is_lost = ~engine.train(STACK, operands)[OUTPUT][0, 0].isfinite()
    assert is_lost[4:].all()
    assert not is_lost[:4].any()


@each_stack_engine
def test_a_non_finite_tap_reaches_only_its_own_output_channel(engine):
    operands = solved(FEW_CHANNELS, torch.float32)[0].map(torch.clone)
    operands.weight[4, 1, 0, 2, 3] = math.inf
    is_lost = ~engine.train(FEW_CHANNELS, operands)[OUTPUT].isfinite()
    assert is_lost[:, 4, 2:].all()
    is_lost[:, 4, 2:] = False
    assert not is_lost.any()


@each_engine({"depthwise": DEPTHWISE, "few_channels": FEW_CHANNELS}, engines=STACK_ENGINES)
def test_a_weight_gradient_whose_spectrum_overflows(engine, trial, dtype):
    operands = _hard_data.scaled(solved(trial, dtype, True)[0], 110, 0, 5)
    results = engine.train(trial, operands)
    assert_accurate(trial, operands, {WEIGHT_GRADIENT: results[WEIGHT_GRADIENT]})


@each_engine(
    {
        "deep": Trial((1, 1, 700, 4, 4), (1, 1, 600, 3, 3), padding=1),
        "channels": Trial((1, 32, 130, 4, 4), (2, 32, 120, 3, 3), padding=1),
    },
    engines=STACK_ENGINES,
)
def test_long_flat_sums_along_the_depth(engine, trial, dtype):
    operands = trial.draw(dtype).map(lambda values: torch.full_like(values, 0.1))
    assert_accurate(trial, operands, engine.train(trial, operands))


@pytest.mark.parametrize("engine", [each.param() for each in DIRECT_ENGINES])
def test_parts_of_a_float16_gradient_may_leave_its_range(engine):
    trial = Trial((1, 1, 4, 8, 8), (1, 1, 2, 2, 2), (2, 1, 1), has_bias=False)
    signs = torch.tensor([1.0, -1.0]).view(1, 1, 2, 1, 1).expand(1, 1, 2, 7, 7)
    operands = Operands(
        torch.full(trial.input_shape, 64.0), torch.ones(trial.weight_shape), None, 64 * signs
    )
    results = engine.train(trial, operands.map(torch.Tensor.half), slab_cells=1)
    assert (results[WEIGHT_GRADIENT] == 0).all()


@pytest.mark.parametrize(
    "trial",
    [
        Trial((1, 1, 60, 64, 64), (1, 1, 7, 15, 15), padding=(3, 7, 7)),
        Trial((2, 4, 40, 32, 32), (4, 4, 3, 3, 3), padding=1),
    ],
    ids=["stack", "dense"],
)
def test_slabs_keep_to_the_workspace_limit(device, trial):
    limit = 2**20
    operands, references = solved(trial, torch.float32)
    placed = operands.to(device)
    with workspace_limit(limit):
        assert max(plan.workspace_bytes for plan in trial.plans(placed).values()) <= limit
        assert_accurate(trial, operands, train(trial.ours, placed), references)


@pytest.mark.parametrize(
    ("volume", "image"),
    [
        (((3, 8, 1, 40, 50), (8, 1, 1, 9, 9), (0, 4, 4)), ((3, 8, 40, 50), (8, 1, 9, 9), 4)),
        (((3, 8, 1, 40, 50), (8, 1, 9, 9, 9), 4), ((3, 8, 40, 50), (8, 1, 9, 9), 4)),
        (((3, 8, 40, 1, 50), (8, 1, 9, 1, 9), (4, 0, 4)), ((3, 8, 40, 50), (8, 1, 9, 9), 4)),
        (((3, 8, 40, 50, 1), (8, 1, 9, 9, 1), (4, 4, 0)), ((3, 8, 40, 50), (8, 1, 9, 9), 4)),
        (((3, 8, 40, 5, 10), (8, 1, 9, 1, 1), (4, 0, 0)), ((3, 8, 40, 50), (8, 1, 9, 1), (4, 0))),
    ],
    ids=["depth", "one_slice_meets", "height", "width", "kernel_in_depth_alone"],
)
def test_an_image_in_disguise_gets_the_images_plan(device, volume, image):
    plans = []
    for input_shape, weight_shape, padding in (volume, image):
        trial = Trial(input_shape, weight_shape, padding=padding, groups=8)
        operands = solved(trial, torch.float32)[0].to(device)
        plans.append(torch_convkit.explain(trial.ours, *operands.arguments))
        assert_matches_pytorch(trial, device, torch.float32)
    assert plans[0] == plans[1]


def test_a_large_kernel_takes_a_transform_and_explain_tells_its_depth(device):
    trial = replace(STACK, input_shape=(1, 1, 64, 200, 200), weight_shape=(1, 1, 31, 41, 41))
    plan = torch_convkit.explain(trial.ours, *trial.draw(torch.float32).to(device).arguments)
    assert plan.tile.depth == trial.output_shape[2]
    assert torch_convkit.fft_tile(7, 7).depth == 1


def test_small_integers_stay_exact(device):
    generator = torch.Generator().manual_seed(0)
    input = torch.randint(-9, 9, (2, 4, 12, 20, 20), generator=generator).float()
    weight = torch.randint(-3, 3, (4, 1, 3, 3, 3), generator=generator).float()
    output = torch_convkit.fft_conv3d(input.to(device), weight.to(device), padding=1, groups=4)
    assert torch.equal(output.cpu(), F.conv3d(input, weight, padding=1, groups=4))


def test_second_derivatives_and_vmap(device):
    trial = Trial((2, 2, 3, 4, 3), (2, 1, 2, 3, 2), (2, 1, 1), 1, groups=2)
    arguments = [each.requires_grad_() for each in trial.draw(torch.float64).to(device).arguments]
    assert torch.autograd.gradgradcheck(
        trial.ours, arguments, check_fwd_over_rev=True, fast_mode=True
    )
    input, weight, bias = (each.detach() for each in arguments)
    weights = torch.stack([weight, 2 * weight.flip(2)])
    torch.testing.assert_close(
        torch.vmap(trial.ours, (None, 0, None))(input, weights, bias),
        torch.stack([trial.pytorch(input, each, bias) for each in weights]),
    )


def test_errors_speak_of_three_axes(device):
    input, weight = (
        torch.ones(1, 1, 4, 4, 4, device=device),
        torch.ones(1, 1, 2, 2, 2, device=device),
    )
    with pytest.raises(
        RuntimeError, match="fft_conv3d: stride must be an int or a list of one or three"
    ):
        torch_convkit.fft_conv3d(input, weight, stride=(1, 1))
    with pytest.raises(RuntimeError, match="the output's depth would be"):
        torch_convkit.conv_transpose3d(input, weight, padding=(3, 0, 0))
