"""Outputs and gradients against float64 PyTorch, through every algorithm."""

import pytest
import torch
from support import (
    DTYPES,
    LAYERS,
    assert_engine_matches_pytorch,
    assert_matches_pytorch,
    each_dtype,
    each_engine,
    each_trial,
)

import torch_convkit
from torch_convkit._trial import Trial

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")

# Where an algorithm has one input channel to a group, all of them can run it.
GEOMETRIES = {
    "odd_sizes": Trial((2, 3, 13, 9), (4, 3, 3, 3), padding=1),
    "prime_sizes": Trial((1, 2, 67, 53), (2, 1, 11, 13), padding=(5, 3), groups=2),
    "one_pixel": Trial((3, 2, 1, 1), (2, 1, 3, 3), padding=1, groups=2),
    "one_tap": Trial((2, 3, 9, 8), (5, 3, 1, 1)),
    "one_row_kernel": Trial((2, 2, 7, 41), (2, 1, 1, 9), padding=(1, 4), groups=2),
    "one_column_kernel": Trial((2, 2, 41, 7), (2, 1, 9, 1), groups=2),
    "one_output": Trial((2, 1, 15, 17), (3, 1, 15, 17)),
    "kernel_over_image": Trial((2, 3, 7, 6), (3, 1, 27, 23), padding=(13, 11), groups=3),
    "padding_over_kernel": Trial((2, 2, 6, 5), (2, 1, 2, 3), padding=(7, 9), groups=2),
    "same_even": Trial((2, 2, 12, 15), (2, 1, 4, 6), padding="same", dilation=(1, 3), groups=2),
    "valid": Trial((2, 2, 12, 15), (2, 1, 4, 5), padding="valid", groups=2, has_bias=False),
    "strided": Trial((2, 2, 30, 35), (2, 1, 5, 4), (2, 3), (2, 1), groups=2),
    "stride_over_kernel": Trial((2, 3, 23, 21), (4, 3, 2, 3), (5, 4), 1),
    "strided_and_dilated": Trial((2, 2, 31, 33), (2, 1, 3, 4), (2, 4), (3, 2), (3, 2), groups=2),
    "channel_multiplier": Trial((2, 3, 17, 16), (12, 1, 5, 5), padding=2, groups=3),
    "many_channels": Trial((2, 67, 7, 7), (35, 67, 3, 3), padding=1),
    "many_samples": Trial((131, 2, 7, 7), (2, 1, 5, 5), padding=2, groups=2),
    "many_tiles": Trial((1, 1, 211, 307), (1, 1, 5, 7), padding=3),
    "unbatched": Trial((2, 13, 14), (2, 1, 5, 3), padding=1, groups=2),
    "line": Trial((2, 2, 1501), (2, 1, 33), 2, 16, groups=2),
    "unbatched_line": Trial((3, 50), (4, 3, 6), padding="same", dilation=2),
    "transposed_no_overlap": Trial((2, 16, 6, 7), (16, 8, 2, 2), 2, transposed=True),
    "transposed_with_gaps": Trial((2, 2, 6, 7), (2, 1, 2, 1), (4, 3), groups=2, transposed=True),
    "transposed_dilated": Trial(
        (2, 2, 7, 8), (2, 2, 3, 4), (2, 4), (1, 3), (3, 2), 2, True, output_padding=(2, 3)
    ),
    "transposed_cropped": Trial((2, 3, 12, 11), (3, 2, 3, 2), 2, (7, 5), transposed=True),
    "transposed_large_kernel": Trial((1, 1, 20, 24), (1, 1, 21, 19), padding=4, transposed=True),
    "transposed_one_output_channel": Trial(
        (2, 7, 8, 9), (7, 1, 9, 9), 4, 4, transposed=True, output_padding=3
    ),
    "transposed_unbatched": Trial((3, 5, 6), (3, 2, 3, 3), 2, transposed=True, has_bias=False),
    "transposed_line": Trial((2, 2, 301), (2, 3, 9), 3, 2, 2, 2, True, output_padding=1),
}

# Rounding errors add up in long sums, most of all where all terms are positive.
LONG_SUMS = {
    "large_kernel": Trial((2, 2, 56, 56), (2, 1, 31, 31), padding=15, groups=2),
    "deep": Trial((1, 512, 6, 6), (8, 512, 5, 5), padding=2),
    "large_batch": Trial((40, 1, 64, 64), (1, 1, 3, 3), padding=1),
    "long_kernel": Trial((1, 1, 5000), (1, 1, 4097)),
}

each_distribution = pytest.mark.parametrize(
    "positive", [False, True], ids=["zero_mean", "positive"]
)


@each_distribution
@each_engine(LAYERS, DTYPES)
def test_every_dtype(engine, trial, dtype, positive):
    assert_engine_matches_pytorch(engine, trial, dtype, positive)


@each_engine(GEOMETRIES, (torch.float32, torch.bfloat16))
def test_every_geometry(engine, trial, dtype):
    assert_engine_matches_pytorch(engine, trial, dtype)


@each_dtype((torch.float16, torch.float64))
@each_trial(GEOMETRIES)
def test_the_planners_own_choice(device, trial, dtype):
    assert_matches_pytorch(trial, device, dtype)


@each_engine({name: trial for name, trial in LONG_SUMS.items() if name != "long_kernel"})
def test_long_positive_sums(engine, trial, dtype):
    assert_engine_matches_pytorch(engine, trial, dtype, positive=True)


@each_distribution
@each_dtype((torch.bfloat16, torch.float32, torch.float64))
@each_trial(LONG_SUMS)
def test_long_sums_by_the_planners_own_choice(device, trial, dtype, positive):
    assert_matches_pytorch(trial, device, dtype, positive)


@each_dtype((torch.float32, torch.float64))
@each_trial(
    {
        "between_taps": Trial((2, 2, 1, 1), (3, 2, 2, 2), padding=2, dilation=4),
        "between_strides": Trial((2, 2, 2, 2), (3, 2, 1, 1), stride=9, padding=3),
    }
)
def test_a_kernel_that_never_meets_the_image(device, trial, dtype):
    assert_matches_pytorch(trial, device, dtype)


def test_same_padding_puts_the_odd_zero_last(device):
    row = torch.tensor([[[[1.0, 2, 3, 4]]]], device=device)
    kernel = torch.tensor([[[[1.0, 10]]]], device=device)
    result = torch_convkit.fft_conv2d(row, kernel, padding="same")
    torch.testing.assert_close(result.flatten().cpu(), torch.tensor([21.0, 32, 43, 4]))
