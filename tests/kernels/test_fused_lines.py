"""Long filters on lines whose tiles stay on the chip."""

import pytest
import torch
from support import HALF_DTYPES, Engine, assert_accurate, each_engine, solved

from torch_convkit._planning import device_limits
from torch_convkit._trial import OUTPUT, Trial

FUSED_LINES = [Engine("cuda", "fused_lines")]
LAYERS = {
    "causal": Trial((5, 3, 1000), (3, 1, 1000), padding=999, groups=3),
    "pieces": Trial((3, 2, 20_001), (4, 1, 301), padding=150, groups=2),
    "gaps": Trial((2, 2, 5000), (2, 1, 70), 3, 20, 2, groups=2),
    "transposed": Trial((2, 2, 1500), (2, 1, 200), 2, 7, groups=2, transposed=True),
}
# Three spectra of a tile lie in shared memory.
BYTES_OF_A_SAMPLE = 13


@pytest.mark.parametrize("positive", [False, True])
@each_engine(LAYERS, (*HALF_DTYPES, torch.float32), FUSED_LINES)
def test_every_kind_of_line(engine, trial, dtype, positive):
    operands, references = solved(trial, dtype, positive)
    assert_accurate(trial, operands, engine.train(trial, operands), references)


@pytest.mark.parametrize("width", [2048, 4096, 6144, 8192, 12_288, 16_384])
@each_engine({"pieces": LAYERS["pieces"]}, engines=FUSED_LINES)
def test_every_width(engine, trial, dtype, width):
    operands, references = solved(trial, dtype)
    if OUTPUT not in engine.plans(trial, operands, tile=(1, width)):
        assert BYTES_OF_A_SAMPLE * width > device_limits("cuda").shared_bytes
        return
    for share in (1, 4, 5):
        results = engine.train(trial, operands, tile=(1, width), share=share)
        assert_accurate(trial, operands, results, references)
