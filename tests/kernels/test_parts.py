"""Problems that are too large for offsets of 32 bits, and are run part by part."""

import pytest
import torch
from known_devices import H100
from support import assert_accurate, assert_promises_hold, each_dtype, each_trial, solved

from torch_convkit import _hard_data
from torch_convkit._plans import best_plans, choice, forced
from torch_convkit._trial import OUTPUT, PRIMITIVES, WEIGHT_GRADIENT, Trial, train

LAYERS = {
    "line": Trial((3, 6, 200), (6, 1, 7), padding=3, groups=6),
    "sparse_line": Trial((3, 6, 203), (6, 2, 3), 5, 2, 2, groups=3),
    "image": Trial((3, 6, 21, 19), (9, 2, 9, 5), (2, 1), (4, 2), groups=3),
    "transposed": Trial((3, 6, 9, 10), (6, 3, 4, 3), (3, 2), 1, 1, 3, True, output_padding=(2, 1)),
    "volume": Trial((3, 3, 11, 9, 8), (3, 1, 5, 3, 3), padding=(2, 1, 1), groups=3),
    "kernel_as_deep": Trial((3, 3, 7, 6, 8), (3, 1, 13, 3, 3), padding=(6, 1, 1), groups=3),
}
CUTS = {
    "samples": {"part_samples": 2},
    "groups": {"part_groups": 2},
    "cells": {"part_cells": 3},
    "all": {"part_samples": 1, "part_groups": 1, "part_cells": 5},
}


def train_in_parts(trial, operands, cut):
    with trial.forced_where_possible(operands, choice(**cut)) as plans:
        return plans, train(trial.ours, operands)


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
@each_dtype((torch.bfloat16, torch.float32))
@each_trial(LAYERS)
def test_every_cut_in_both_layouts(device, trial, dtype, cut):
    operands, references = solved(trial, dtype)
    for laid_out in (operands, operands.with_channels_last()):
        plans, results = train_in_parts(trial, laid_out.to(device), cut)
        assert plans.keys() == set(PRIMITIVES)
        assert_accurate(trial, operands, results, references)


@each_trial(LAYERS)
def test_nans_and_silence_cross_the_cuts(device, trial):
    for spoil in (_hard_data.with_nans, _hard_data.with_silence):
        operands = spoil(solved(trial, torch.float32)[0])
        _, results = train_in_parts(trial, operands.to(device), CUTS["all"])
        assert_promises_hold(trial, operands, results)


def test_float16_sums_are_not_made_from_parts_that_could_overflow(device):
    trial = LAYERS["line"]
    operands = solved(trial, torch.float16)[0].to(device)
    assert WEIGHT_GRADIENT not in train_in_parts(trial, operands, CUTS["samples"])[0]
    assert WEIGHT_GRADIENT in train_in_parts(trial, operands, CUTS["groups"])[0]


def test_cells_that_read_only_padding_are_not_cut_off():
    trial = Trial((1, 1, 20), (1, 1, 3), padding=9)
    with forced(choice(part_cells=3)), pytest.raises(RuntimeError, match="cannot run"):
        trial.ours(*trial.draw(torch.float32).arguments)


def test_a_line_is_not_cut_into_slivers(calls_of):
    calls = calls_of(Trial((1, 2, 2**29 - 100), (2, 2, 3)), torch.float32, "contiguous")
    for name in PRIMITIVES:
        assert best_plans(calls[name], choice(), 1, H100)[0].launches < 2**14, name


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("taps", [3, 7])
@pytest.mark.parametrize(
    ("batch", "image"), [(10, (128, 256, 256)), (1, (1280, 256, 256)), (1, (275, 552, 552))]
)
def test_ten_times_the_voxels_cost_at_most_twelve_times(calls_of, batch, image, taps, layout):
    def calls(samples, size):
        trial = Trial.of_layer(samples, 16, 16, size, (taps,) * 3, padding=taps // 2, groups=16)
        return calls_of(trial, torch.bfloat16, layout)

    small, large = calls(1, (128, 256, 256)), calls(batch, image)
    assert "part_cells" in best_plans(large[OUTPUT], choice(), 1, H100)[0].choices
    for name in PRIMITIVES:
        seconds = [best_plans(each[name], choice(), 1, H100)[0].seconds for each in (small, large)]
        assert seconds[1] <= 12 * seconds[0], name
