"""The promises about range, independence, non-finite values and repeatability."""

import math
from dataclasses import replace

import pytest
import torch
from support import (
    ALL_ENGINES,
    COMPLEX_DTYPES,
    ENGINES,
    HALF_DTYPES,
    LAYERS,
    SPARSE_LAYERS,
    SPECTRAL_ENGINES,
    WINDING_ENGINES,
    WOUND_LAYERS,
    WOUND_TILE,
    assert_accurate,
    assert_engine_matches_pytorch,
    assert_same_bits,
    each_dtype,
    each_engine,
    same_bits,
    solved,
)

from torch_convkit._accuracy import TOLERANCES
from torch_convkit._trial import (
    INPUT_GRADIENT,
    OUTPUT,
    WEIGHT_GRADIENT,
    Operands,
    Trial,
    channels_last,
    train,
)

NON_FINITE = (math.nan, math.inf, -math.inf)
# One of each way to hold a spectrum.
PRECISIONS = (torch.bfloat16, torch.float32, torch.float64)


def changed(values, index, value):
    values = values.clone()
    values[index] = value
    return values


def sprinkled(values):
    """Non-finite values at two corners, the middle and one more place."""
    values = values.clone(memory_format=torch.contiguous_format)
    height, width = values.shape[-2:]
    values[0, 0, 0, 0], values[-1, -1, -1, -1], values[0, -1, height // 2, width // 2] = NON_FINITE
    values[-1, 0, height // 3, 1] = math.nan
    return values


def box_filter(image, taps, padding):
    trial = Trial(image.shape, (1, 1, taps, taps), padding=padding, has_bias=False)
    weight = torch.full(trial.weight_shape, 1 / taps**2, dtype=image.dtype)
    return trial, replace(trial.draw(image.dtype), input=image, weight=weight)


def assert_non_finite_values_stay_local(trial, operands, results):
    """`results` are those of operands with non-finite values in the input and output gradient."""
    zeroed = operands.map(lambda values: values.nan_to_num(0, 0, 0))
    references = trial.references(zeroed)
    marks = operands.map(lambda values: (~values.isfinite()).double())
    reached = trial.references(replace(marks, weight=torch.ones(trial.weight_shape)))
    for name in (OUTPUT, INPUT_GRADIENT):
        is_reached = reached[name] > 0
        assert torch.equal(~results[name].isfinite().cpu(), is_reached), name
        rest = results[name].masked_fill(is_reached.to(results[name].device), 0)
        assert_accurate(
            trial, zeroed, {name: rest}, {name: references[name].masked_fill(is_reached, 0)}
        )


def each_algorithm(dtype):
    """The others take only several planes or smaller ones; LAYERS holds them to the promises."""
    plane = Trial((1, 1, 64, 64), (1, 1, 15, 15))
    engines = [each for each in ALL_ENGINES if each in ENGINES or each.takes(plane, dtype)]
    return pytest.mark.parametrize("engine", [engine.param() for engine in engines])


@each_algorithm(torch.float16)
def test_float16_result_survives_a_spectrum_that_float16_cannot_hold(engine):
    trial, operands = box_filter(torch.ones(1, 1, 256, 256, dtype=torch.float16), 16, 0)
    output = engine.train(trial, operands)[OUTPUT]
    assert torch.equal(output, torch.ones_like(output))


@each_engine(LAYERS, [torch.float16])
def test_float16_operands_at_both_ends_of_the_range(engine, trial, dtype):
    operands = trial.draw(dtype, positive=True)
    largest = torch.finfo(dtype).max
    operands = Operands(
        operands.input * largest, operands.weight / 16, None, operands.grad_output / 2048
    )
    results = engine.train(trial, operands)
    references = trial.references(operands)
    assert all(reference.abs().max() < largest for reference in references.values())
    assert_accurate(trial, operands, results, references)


@each_engine(LAYERS, [torch.float32])
def test_values_whose_squares_overflow_do_not_count_as_non_finite(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    operands = replace(operands, input=operands.input * 1e24)
    assert_accurate(trial, operands, engine.train(trial, operands), trial.references(operands))


@each_dtype(HALF_DTYPES)
@each_algorithm(torch.float16)
def test_half_precision_needs_no_power_of_two(engine, dtype):
    assert_engine_matches_pytorch(engine, Trial((1, 1, 48, 48), (2, 1, 7, 7), padding=3), dtype)


@pytest.mark.parametrize("factor", [1e9, math.nan])
@each_engine(LAYERS, PRECISIONS)
def test_samples_are_independent(engine, trial, dtype, factor):
    operands, _ = solved(trial, dtype)
    disturbed = replace(
        operands,
        input=changed(operands.input, 0, operands.input[0] * factor),
        grad_output=changed(operands.grad_output, 0, operands.grad_output[0] * factor),
    )
    before, after = engine.train(trial, operands), engine.train(trial, disturbed)
    for name in (OUTPUT, INPUT_GRADIENT):
        assert same_bits(after[name][1:], before[name][1:]), name


@pytest.mark.parametrize("factor", [1e9, math.nan])
@each_engine(LAYERS, PRECISIONS)
def test_groups_are_independent(engine, trial, dtype, factor):
    def disturb(values, dim):
        values = values.clone()
        values.chunk(trial.groups, dim)[0].mul_(factor)
        return values

    def other_groups(values, dim):
        return torch.cat(values.chunk(trial.groups, dim)[1:], dim)

    operands, _ = solved(trial, dtype)
    disturbed = Operands(
        disturb(operands.input, 1),
        disturb(operands.weight, 0),
        disturb(operands.bias, 0),
        disturb(operands.grad_output, 1),
    )
    before, after = engine.train(trial, operands), engine.train(trial, disturbed)
    for name, dim in {OUTPUT: 1, INPUT_GRADIENT: 1, WEIGHT_GRADIENT: 0}.items():
        assert same_bits(other_groups(after[name], dim), other_groups(before[name], dim)), name


@pytest.mark.parametrize("value", [math.nan, math.inf])
@each_algorithm(torch.float32)
def test_one_non_finite_pixel_reaches_only_its_box(engine, value):
    trial, operands = box_filter(changed(torch.ones(1, 1, 64, 64), (0, 0, 32, 32), value), 15, 7)
    is_lost = ~engine.train(trial, operands)[OUTPUT].isfinite()[0, 0]
    assert is_lost.sum() == 225
    assert is_lost[25:40, 25:40].all()


@each_engine(LAYERS | SPARSE_LAYERS, (torch.float16, *PRECISIONS))
def test_non_finite_values_stay_local(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    operands = replace(
        operands, input=sprinkled(operands.input), grad_output=sprinkled(operands.grad_output)
    )
    assert_non_finite_values_stay_local(trial, operands, engine.train(trial, operands))


@each_engine(WOUND_LAYERS, PRECISIONS, WINDING_ENGINES)
def test_wound_tiles_keep_non_finite_values_local_and_samples_apart(engine, trial, dtype):
    clean, _ = solved(trial, dtype)
    with engine.running(trial, clean.to(engine.device), tile=WOUND_TILE) as plan:
        assert plan.choices["wound_height"] > 0
    operands = replace(
        clean, input=sprinkled(clean.input), grad_output=sprinkled(clean.grad_output)
    )
    results = engine.train(trial, operands, tile=WOUND_TILE)
    assert_non_finite_values_stay_local(trial, operands, results)
    disturbed = replace(clean, input=changed(clean.input, 0, math.nan))
    before, after = (engine.train(trial, each, tile=WOUND_TILE) for each in (clean, disturbed))
    assert same_bits(after[OUTPUT][1], before[OUTPUT][1])
    assert same_bits(after[INPUT_GRADIENT], before[INPUT_GRADIENT])


@each_engine({"depthwise": LAYERS["depthwise"]}, COMPLEX_DTYPES)
def test_a_complex_nan_stays_local(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    operands = replace(operands, input=changed(operands.input, (1, 2, 9, 9), complex(1, math.nan)))
    output = engine.train(trial, operands)[OUTPUT].cpu()
    assert torch.equal(output.isnan(), trial.references(operands)[OUTPUT].isnan())
    assert output.isnan().sum() == math.prod(trial.weight_shape[2:])


@each_engine(LAYERS | SPARSE_LAYERS, [torch.bfloat16])
def test_non_finite_values_stay_local_in_channels_last(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    operands = replace(
        operands, input=sprinkled(operands.input), grad_output=sprinkled(operands.grad_output)
    ).map(channels_last)
    assert_non_finite_values_stay_local(trial, operands, engine.train(trial, operands))


@each_engine(LAYERS | SPARSE_LAYERS, (torch.bfloat16, torch.float32))
def test_a_batch_of_nothing_but_nan(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    operands = replace(
        operands, input=operands.input * math.nan, grad_output=operands.grad_output * math.nan
    )
    results = engine.train(trial, operands)
    assert_non_finite_values_stay_local(trial, operands, results)
    assert not results[WEIGHT_GRADIENT].isfinite().all()


@each_engine(LAYERS, (torch.float16, torch.float32))
def test_non_finite_operand_shows_in_the_weight_gradient(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    for name in ("input", "grad_output"):
        for value in (math.nan, math.inf):
            poisoned = changed(getattr(operands, name), (1, -1, 4, 5), value)
            gradient = engine.train(trial, replace(operands, **{name: poisoned}))[WEIGHT_GRADIENT]
            assert not gradient.chunk(trial.groups)[-1].isfinite().all(), (name, value)


@each_engine(LAYERS, (torch.float16, torch.float32))
def test_non_finite_weight_shows_in_the_output(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    weight_row = min(1, trial.kernel[0] - 1)
    for value in (math.nan, math.inf):
        weight = changed(operands.weight, (0, 0, weight_row, 2), value)
        output = engine.train(trial, replace(operands, weight=weight))[OUTPUT]
        assert not output[:, 0].isfinite().all(), value


@each_engine(LAYERS, (torch.bfloat16, torch.float32))
def test_a_nan_leaves_nothing_behind_for_the_next_call(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    before = engine.train(trial, operands)
    engine.train(trial, operands.map(lambda values: values * math.nan))
    assert_same_bits(engine.train(trial, operands), before)


@each_engine(LAYERS, PRECISIONS)
def test_the_same_call_gives_the_same_bits(engine, trial, dtype):
    operands, _ = solved(trial, dtype)
    assert_same_bits(engine.train(trial, operands), engine.train(trial, operands))


def test_a_wide_transposed_layer_repeats_its_bits(device):
    trial = Trial((1, 1024, 32, 32), (1024, 96, 4, 4), 2, 1, transposed=True)
    operands = trial.draw(torch.float32).to(device)
    first = train(trial.ours, operands)
    for _ in range(19):
        again = train(trial.ours, operands)
        assert all(torch.equal(again[name], first[name]) for name in first)


@pytest.mark.parametrize("engine", [engine.param() for engine in SPECTRAL_ENGINES])
def test_a_spike_leaves_no_more_than_the_stated_rounding_error(engine):
    spike, stated_share = 1e6, 2e-8
    trial = Trial((1, 1, 64, 64), (1, 1, 9, 9), padding=4, has_bias=False)
    image = changed(torch.zeros(trial.input_shape), (0, 0, 20, 30), spike)
    operands = replace(trial.draw(torch.float32), input=image)
    output = engine.train(trial, operands)[OUTPUT].cpu()
    exact = trial.references(operands)[OUTPUT]
    assert (output - exact).norm() <= TOLERANCES[torch.float32] * exact.norm()
    assert (
        output[exact == 0].square().mean().sqrt() <= stated_share * spike * operands.weight.norm()
    )
