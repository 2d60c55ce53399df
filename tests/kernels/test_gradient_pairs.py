"""On a GPU, a layer's two gradients run side by side or in one pass."""

from functools import partial

import pytest
import torch
from support import (
    assert_accurate,
    assert_promises_hold,
    assert_same_bits,
    each_dtype,
    each_trial,
    solved,
    workspace_limit,
)
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

import torch_convkit
from torch_convkit import _hard_data
from torch_convkit._plans import choice, forced
from torch_convkit._trial import INPUT_GRADIENT, WEIGHT_GRADIENT, Trial, train

pytestmark = pytest.mark.gpu

# Large enough for a second stream to pay.
DEPTHWISE = Trial.of_layer(32, 64, 64, (56, 56), (31, 31), padding=15, groups=64)
LAYERS = {
    "depthwise": DEPTHWISE,
    "volume": Trial.of_layer(2, 24, 24, (40,) * 3, (15,) * 3, padding=7, groups=24),
    "transposed": Trial.of_layer(
        32, 64, 64, (40, 40), (21, 21), padding=10, groups=64, transposed=True
    ),
    "head": Trial.of_layer(8, 21, 21, (64, 64), (16, 16), stride=8, transposed=True),
}
UPSAMPLING = {
    name: Trial((3, 20, *image), (20, 1, taps, taps), stride, padding, 1, 20, True)
    for name, image, taps, stride, padding in [
        ("twice", (70, 23), 4, 2, 1),
        ("odd_taps", (11, 30), 3, 2, 1),
        ("thrice", (19, 9), 5, 3, 1),
        ("bicubic", (14, 14), 8, 2, 3),
        ("eightfold", (21, 5), 16, 8, 4),
    ]
}


def gradients_alone(trial, operands):
    results = {
        name: trial.primitive(operands, name)() for name in (INPUT_GRADIENT, WEIGHT_GRADIENT)
    }
    return {name: next(each for each in all if each is not None) for name, all in results.items()}


def kernels_of(call):
    with profile(activities=[ProfilerActivity.CUDA]) as recording:
        call()
        torch.cuda.synchronize()
    return [event for event in recording.events() if event.device_type.name == "CUDA"]


def count_streams(call):
    return len({kernel.device_resource_id for kernel in kernels_of(call)})


@each_dtype((torch.bfloat16, torch.float32))
@each_trial(LAYERS)
def test_the_bits_are_those_of_each_alone(trial, dtype):
    operands = trial.draw(dtype, device="cuda")
    for laid_out in (operands, operands.with_channels_last()):
        assert_same_bits(train(trial.ours, laid_out), gradients_alone(trial, laid_out))


def count_block_passes(call):
    return sum("walk_tap_blocks" in kernel.name for kernel in kernels_of(call))


@each_dtype((torch.float16, torch.bfloat16, torch.float32))
@each_trial(UPSAMPLING)
def test_one_pass_makes_both_gradients_of_upsampling(trial, dtype):
    clean, references = solved(trial, dtype)
    spoiled = _hard_data.with_nans(clean)
    for lay_out in (lambda operands: operands, lambda operands: operands.with_channels_last()):
        operands = lay_out(clean).to("cuda")
        with trial.forced_where_possible(operands, choice("direct", "tap_blocks")):
            assert count_block_passes(partial(train, trial.ours, operands)) == 1
            results = train(trial.ours, operands)
            assert_same_bits(results, gradients_alone(trial, operands))
            assert_promises_hold(trial, spoiled, train(trial.ours, lay_out(spoiled).to("cuda")))
        assert_accurate(trial, clean, results, references)


@each_dtype((torch.bfloat16, torch.float32))
def test_a_large_upsampling_layer_takes_one_pass_by_itself(dtype):
    trial = Trial((8, 64, 128, 128), (64, 1, 4, 4), 2, 1, 1, 64, True)
    clean, references = solved(trial, dtype)
    for laid_out in (clean, clean.with_channels_last()):
        step = partial(train, trial.ours, laid_out.to("cuda"))
        assert count_block_passes(step) == 1
        assert_accurate(trial, clean, step(), references)


def test_routed_gradients_go_side_by_side_too():
    operands = DEPTHWISE.draw(torch.bfloat16, device="cuda")
    assert count_streams(lambda: train(DEPTHWISE.ours, operands)) == 2
    with torch_convkit.enabled("always"):
        assert count_streams(lambda: train(DEPTHWISE.pytorch, operands)) == 2
        results = train(DEPTHWISE.pytorch, operands)
    assert_same_bits(results, gradients_alone(DEPTHWISE, operands))


def test_one_planar_copy_of_the_outputs_gradient_serves_both():
    square = Trial.of_layer(64, 64, 64, (56, 56), (31, 31), padding=15, groups=64)
    operands = square.draw(torch.float32, device="cuda").with_channels_last()
    with forced(choice(planar_piece=64)):
        kernels = kernels_of(lambda: train(square.ours, operands))
    # Input and output; then the output's gradient, the input's, and the input again.
    assert sum("transpose<" in kernel.name for kernel in kernels) == 5


def test_two_workspaces_that_would_pass_the_limit_go_in_turn():
    trial = Trial.of_layer(8, 1, 1, (512, 512), (255, 255), padding=127)
    operands = trial.draw(torch.float32, device="cuda")
    plans = trial.plans(operands)
    with workspace_limit(max(plan.workspace_bytes for plan in plans.values())):
        assert count_streams(lambda: train(trial.ours, operands)) == 1
    assert count_streams(lambda: train(trial.ours, operands)) == 2


def test_both_wait_for_the_callers_stream_and_it_for_them():
    operands = DEPTHWISE.draw(torch.bfloat16, device="cuda")
    expected = gradients_alone(DEPTHWISE, operands)
    late = operands.map(torch.zeros_like)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**7)
        for name in ("input", "weight", "grad_output"):
            getattr(late, name).copy_(getattr(operands, name))
        copies = {name: result.clone() for name, result in train(DEPTHWISE.ours, late).items()}
        assert_same_bits(copies, expected)


def test_a_captured_step_can_be_replayed_on_other_values():
    operands = DEPTHWISE.draw(torch.bfloat16, device="cuda").with_channels_last()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = train(DEPTHWISE.ours, operands)
    operands.grad_output.normal_()
    graph.replay()
    assert_same_bits(results, gradients_alone(DEPTHWISE, operands))


def test_a_dispatch_mode_still_sees_both():
    operands = DEPTHWISE.draw(torch.bfloat16, device="cuda")
    with FlopCounterMode(display=False) as counter:
        train(DEPTHWISE.ours, operands)
    assert counter.get_total_flops() == 3 * 2 * DEPTHWISE.products
