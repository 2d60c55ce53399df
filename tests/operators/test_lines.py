"""What the 1-D operators promise about memory: results of their own, and operands read in place."""

import pytest
import torch
from support import assert_accurate, each_dtype, each_trial, solved

from torch_convkit._trial import INPUT_GRADIENT, OUTPUT, WEIGHT_GRADIENT, Trial, train

LINES = {
    "dense": Trial((3, 6, 40), (10, 3, 5), 2, 3, groups=2),
    "long_depthwise": Trial((2, 8, 700), (8, 1, 300), padding="same", groups=8),
    "unbatched": Trial((6, 40), (4, 6, 5), dilation=2),
    "transposed": Trial((3, 6, 20), (6, 5, 4), 3, 1, transposed=True, output_padding=2),
}
COPIES = {"aten::copy_", "aten::clone", "aten::_to_copy"}


def time_major(values):
    """The same values, laid out as [batch, time, channel]."""
    return values.mT.contiguous().mT if values.dim() > 1 else values


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize("layout", [torch.clone, time_major], ids=["contiguous", "time_major"])
@each_dtype((torch.bfloat16, torch.float32, torch.float64, torch.complex64))
@each_trial(LINES)
def test_results_are_contiguous_and_no_views(device, trial, dtype, layout):
    operands, references = solved(trial, dtype)
    placed = operands.to(device).map(layout)
    results = train(trial.ours, placed)
    assert_accurate(trial, operands, results, references)
    assert all(results[name].is_contiguous() for name in (OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENT))
    assert trial.ours(*placed.arguments)._base is None
    assert trial.ours(*placed.to("meta").arguments).stride() == results[OUTPUT].stride()


@each_trial(LINES)
def test_time_major_operands_are_not_copied(device, trial):
    operands = trial.draw(torch.float32).to(device).map(time_major)
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        trial.ours(*operands.arguments)
    names = {event.name for event in profile.function_events}
    assert names & {"convkit::fft_conv1d", "convkit::conv_transpose1d"}
    assert not names & COPIES
