"""Properties that hold for any shape. Hypothesis shrinks a failing shape to a small one."""

from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings, strategies
from random_trials import random_trial
from support import ENGINES, REAL_DTYPES, assert_accurate

from torch_convkit._plans import choice
from torch_convkit._trial import INPUT_GRADIENT, OUTPUT, train

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")

seeded = settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
randoms = strategies.randoms(use_true_random=False)


@pytest.mark.parametrize("engine", [engine.param() for engine in ENGINES])
@seeded
@given(random=randoms, dtype=strategies.sampled_from(REAL_DTYPES), positive=strategies.booleans())
def test_any_shape_matches_pytorch(engine, random, dtype, positive):
    trial = random_trial(random, engine.algorithm == "fused_tiles", may_be_empty=False)
    assume(engine.takes(trial, dtype))
    operands = trial.draw(dtype, positive)
    placed = operands.to(engine.device)
    with trial.forced_where_possible(placed, choice(engine.algorithm)):
        results = train(trial.ours, placed)
    assert_accurate(trial, operands, results)


@seeded
@given(random=randoms)
def test_transposed_convolution_is_the_input_gradient(device, random):
    trial = replace(random_trial(random), has_bias=False)
    assume(not trial.transposed and trial.padding != "same")
    operands = trial.draw(torch.float64)
    sides, taps = trial.input_shape[-trial.axes :], trial.weight_shape[2:]
    unread = tuple(
        (side + 2 * padding - dilation * (count - 1) - 1) % stride
        for side, count, stride, padding, dilation in zip(
            sides, taps, trial.stride, trial.padding, trial.dilation, strict=True
        )
    )
    adjoint = replace(trial, transposed=True, output_padding=unread)
    placed = operands.to(device)
    results = {
        OUTPUT: trial.ours(*placed.arguments),
        INPUT_GRADIENT: adjoint.ours(placed.grad_output, placed.weight),
    }
    assert_accurate(trial, operands, results)
