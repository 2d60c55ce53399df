"""channels_last tensors that reach a kernel as planar copies, a piece at a time."""

from dataclasses import replace

import pytest
import torch
from support import REAL_DTYPES, assert_accurate, each_dtype, solved, workspace_limit

from torch_convkit._plans import choice, current_plan, forced, recorded
from torch_convkit._trial import OUTPUT, Trial, channels_last, train

MIB = 2**20


@pytest.mark.parametrize("algorithm", ["fused_tiles", "staged_tiles"])
@each_dtype(REAL_DTYPES)
def test_planar_copies_on_a_cpu(algorithm, dtype):
    """The batch and the groups are both six, so that each primitive takes them as one piece."""
    trial = Trial((6, 18, 9, 150), (12, 3, 5, 11), padding=(2, 5), groups=6)
    operands, references = solved(trial, dtype)
    with forced(choice(algorithm, planar_piece=6)):
        results = train(trial.ours, operands.map(channels_last))
    assert_accurate(trial, operands, results, references)


@pytest.mark.usefixtures("instruction_set")
@each_dtype(REAL_DTYPES)
def test_pixels_shorter_than_a_vector(dtype):
    for channels, width in zip(range(2, 18), range(5, 300, 19), strict=True):
        trial = Trial((1, channels, 3, width), (channels, 1, 2, 5), groups=channels)
        operands = trial.draw(dtype)
        laid_out = operands.with_channels_last()
        with_gaps = channels_last(operands.input.repeat(1, 2, 1, 1))[:, :channels]
        for placed in (laid_out, replace(laid_out, input=with_gaps)):
            with forced(choice("fused_tiles", "plain", planar_piece=1)):
                output = trial.ours(*placed.arguments)
            assert_accurate(trial, operands, {OUTPUT: output})


@pytest.mark.parametrize("transposed", [False, True])
def test_a_cpu_copies_a_large_sample_a_few_groups_at_a_time(transposed):
    trial = Trial.of_layer(2, 96, 144, (50, 60), (5, 5), groups=48, transposed=transposed)
    trial = replace(trial, has_bias=True)
    operands = trial.draw(torch.float32)
    arguments = operands.with_channels_last().arguments
    limit = operands.input[0].nbytes
    with workspace_limit(limit), forced(choice("fused_tiles", "plain", planar_piece=1)):
        assert current_plan(recorded(trial.ours, *arguments)).workspace_bytes <= limit
        output = trial.ours(*arguments)
    assert_accurate(trial, operands, {OUTPUT: output})


def test_a_cpu_copies_a_large_batch_in_pieces():
    trial = Trial((6, 8, 384, 384), (8, 1, 9, 9), padding=4, groups=8)
    operands = trial.draw(torch.float32)
    with forced(choice("fused_tiles", "plain", planar_piece=1)):
        output = trial.ours(*operands.map(channels_last).arguments)
    assert_accurate(trial, operands, {OUTPUT: output})


@pytest.mark.gpu
def test_a_shorter_last_piece_of_a_planar_copy():
    trial = Trial((3, 4, 600, 448), (4, 1, 3, 3), padding=1, groups=4)
    operands = trial.draw(torch.float32)
    operands.input[2, 3, 500, 400] = float("nan")
    with workspace_limit(24 * MIB), forced(choice("large_tiles", tile=(640, 512))):
        output = trial.ours(*operands.map(channels_last).to("cuda").arguments)
    assert output.isnan().sum() == 3 * 3
    assert output[2, 3, 499:502, 399:402].isnan().all()
