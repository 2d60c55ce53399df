"""Layers that a CPU runs as one matrix product."""

import pytest
import torch
from known_devices import H100
from support import REAL_DTYPES, Engine, assert_accurate, cpu_threads, each_engine, solved

from torch_convkit import explain
from torch_convkit._plans import best_plans, choice, recorded
from torch_convkit._trial import PRIMITIVES, Trial

PATCHES = [Engine("cpu", "implicit_gemm", "patches")]
# Each has several blocks along one side of the product, or several parts to its sums.
LAYERS = {
    "stft": Trial((2, 1, 9000), (300, 1, 330), 21, 40),
    "resampler": Trial((1, 1, 4000), (160, 1, 175), 161),
    "head": Trial((2, 5, 23, 21), (5, 3, 19, 16), 8, (4, 11), 1, 1, True, output_padding=(5, 0)),
    "patch_embedding": Trial((2, 6, 50, 45), (18, 3, 7, 7), 7, groups=2),
    "gaps": Trial((1, 9, 30, 31), (9, 2, 2, 3), (5, 4), transposed=True),
    "folded_sums": Trial((1, 70, 70, 70), (2, 70, 8, 8), 1, 3),
}


@each_engine(LAYERS, REAL_DTYPES[1:], PATCHES)
def test_all_primitives_in_both_layouts(engine, trial, dtype):
    operands, references = solved(trial, dtype, positive=True)
    for threads, laid_out in ((1, operands), (3, operands.with_channels_last())):
        with cpu_threads(threads):
            assert engine.plans(trial, laid_out).keys() == set(PRIMITIVES)
            assert_accurate(trial, operands, engine.train(trial, laid_out), references)


@pytest.mark.parametrize(
    "trial",
    [
        Trial((1, 1026, 400), (1026, 1, 1024), 256, transposed=True),
        Trial((1, 1, 32000), (1600, 1, 1615), 1601),
        Trial((1, 21, 16, 16), (21, 21, 64, 64), 32, transposed=True),
        Trial((1, 21, 4, 16, 16), (21, 3, 16, 16, 16), 8, transposed=True),
    ],
    ids=["inverse_stft", "resampler", "segmentation_head", "volume"],
)
def test_it_is_chosen_where_the_stride_is_a_large_part_of_the_kernel(trial):
    operands = torch.empty(trial.input_shape), torch.empty(trial.weight_shape)
    on_gpu = best_plans(recorded(trial.ours, *operands), choice(), 1, H100)[0]
    assert explain(trial.ours, *operands).algorithm == on_gpu.algorithm == "implicit_gemm"
