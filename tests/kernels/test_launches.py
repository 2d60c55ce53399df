"""`explain` counts the kernels that a call starts. The emulator counts them for AMD and the CPU."""

import pytest
import torch
from support import ALL_ENGINES, LAYERS, each_engine, solved, workspace_limit
from torch.profiler import ProfilerActivity, profile

from torch_convkit import explain
from torch_convkit._plans import choice, forced
from torch_convkit._trial import Trial, channels_last

GPU_ENGINES = [engine for engine in ALL_ENGINES if engine.device == "cuda"]
# Under a low limit it goes in planar pieces, of which the last is short.
MANY_SAMPLES = Trial((23, 32, 30, 30), (32, 4, 9, 9), padding=4, groups=8)
# Of a complex weight's parts, into a matrix for each tap.
WEIGHT_COPIES = 3


def assert_launches_as_explained(trial, operands):
    with profile(activities=[ProfilerActivity.CUDA]) as recording:
        trial.ours(*operands.arguments)
        torch.cuda.synchronize()
    kernels = [event.name for event in recording.events() if event.device_type.name == "CUDA"]
    assert len(kernels) == explain(trial.ours, *operands.arguments).launches, kernels


@each_engine(LAYERS, (torch.bfloat16, torch.complex64), GPU_ENGINES)
def test_every_kernel_of_a_call_is_counted(engine, trial, dtype):
    operands = solved(trial, dtype)[0].to("cuda")
    with engine.running(trial, operands):
        assert_launches_as_explained(trial, operands)


@pytest.mark.gpu
@pytest.mark.parametrize("limit", [2**20, 2**21, 2**22, 2**23])
@pytest.mark.parametrize("algorithm", ["fused_sum", "staged_tiles", "large_tiles"])
def test_chunks_and_planar_pieces_are_counted(algorithm, limit):
    operands = solved(MANY_SAMPLES, torch.float32)[0].map(channels_last).to("cuda")
    with workspace_limit(limit), forced(choice(algorithm)):
        assert_launches_as_explained(MANY_SAMPLES, operands)


def test_a_complex_layer_is_one_real_layer_between_copies(device):
    trial = Trial((2, 3, 9, 9), (3, 3, 3, 3), has_bias=False)
    values = trial.draw(torch.complex64).to(device)
    parts = Trial((2, 6, 9, 9), (6, 6, 3, 3), has_bias=False).draw(torch.float32).to(device)
    real, complex = (explain(trial.ours, *each.arguments) for each in (parts, values))
    assert (complex.algorithm, complex.workspace_bytes) == (real.algorithm, real.workspace_bytes)
    assert complex.launches == real.launches + WEIGHT_COPIES + 2
    assert explain(trial.ours, values.input[:0], values.weight).launches == 0


def test_four_direct_layers_count_their_products_and_their_sums(device):
    trial = Trial((4, 32, 56, 56), (32, 1, 3, 3), padding=1, groups=32, has_bias=False)
    values = trial.draw(torch.complex64).to(device)
    with forced(choice("direct", "stencil")):
        real = explain(trial.ours, values.input.real, values.weight.real)
        assert explain(trial.ours, *values.arguments).launches == 4 * real.launches + 2
