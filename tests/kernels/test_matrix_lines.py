"""Long bfloat16 filters on lines that are transformed on matrix cores."""

from dataclasses import replace

import pytest
import torch
from support import (
    ALL_ENGINES,
    assert_accurate,
    assert_promises_hold,
    each_engine,
    embedded,
    same_bits,
    solved,
)

import torch_convkit
from torch_convkit import _hard_data
from torch_convkit._accuracy import TOLERANCES
from torch_convkit._planning import device_limits
from torch_convkit._plans import forced
from torch_convkit._trial import OUTPUT, PRIMITIVES, WEIGHT_GRADIENT, Trial

ENGINES = [engine for engine in ALL_ENGINES if engine.algorithm == "matrix_lines"]
LAYERS = {
    "causal": Trial((5, 11, 1000), (11, 1, 1000), padding=999, groups=11),
    "same": Trial((9, 3, 3001), (3, 1, 1501), padding=750, groups=3),
    "pieces": Trial((3, 2, 20_001), (4, 1, 301), padding=150, groups=2),
    "gaps": Trial((2, 2, 5000), (2, 1, 70), 3, 20, 2, groups=2),
    "transposed": Trial((2, 2, 1500), (2, 1, 200), 2, 7, groups=2, transposed=True),
}
# Several of these lines share each product of the outer pass.
SHORT = {"short": Trial((6, 10, 500), (10, 1, 201), padding=100, groups=10)}
WIDTHS = [2048 << doublings for doublings in range(6)]
# A tile lies in shared memory as 16-bit values, beside its tables.
BYTES_OF_A_SAMPLE = 2


def each_layer(layers):
    return each_engine(layers, [torch.bfloat16], ENGINES)


@pytest.mark.parametrize("positive", [False, True])
@each_layer(LAYERS)
def test_every_kind_of_line(engine, trial, dtype, positive):
    operands, references = solved(trial, dtype, positive)
    assert engine.plans(trial, operands).keys() >= {OUTPUT, WEIGHT_GRADIENT}
    assert_accurate(trial, operands, engine.train(trial, operands), references)


@pytest.mark.parametrize("width", WIDTHS)
@each_layer({"pieces": Trial((3, 1, 70_001), (2, 1, 101), padding=50)})
def test_every_width(engine, trial, dtype, width):
    operands, references = solved(trial, dtype)
    if OUTPUT not in engine.plans(trial, operands, tile=(1, width)):
        assert BYTES_OF_A_SAMPLE * width >= device_limits("cuda").shared_bytes
        return
    for share in (1, 4):
        results = engine.train(trial, operands, tile=(1, width), share=share)
        assert_accurate(trial, operands, results, references)


@pytest.mark.parametrize("kind", ["noise", "flat", "click"])
@pytest.mark.parametrize("length", [1000, 4096, 8191, 16_384])
@pytest.mark.parametrize("engine", [engine.param() for engine in ENGINES])
def test_causal_filters_as_long_as_their_input(engine, length, kind):
    torch.manual_seed(0)
    signal, taps = torch.randn(3, 2, length), torch.randn(2, length)
    if kind == "flat":
        signal, taps = torch.ones_like(signal), torch.ones_like(taps)
    if kind == "click":
        signal[..., 1:] = taps[..., 1:] = 0
    signal, taps = signal.bfloat16(), taps.bfloat16()
    spectra = (torch.fft.rfft(each.double(), 2 * length) for each in (signal, taps))
    expected = torch.fft.irfft(next(spectra) * next(spectra))[..., :length]
    with forced(engine.choice()):
        result = torch_convkit.convolve(signal.cuda(), taps.cuda(), "causal", dim=-1)
    assert (result.cpu() - expected).norm() <= TOLERANCES[torch.bfloat16] * expected.norm()


@each_layer(LAYERS)
def test_tensors_that_start_at_an_odd_element(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    shifted = operands.to(engine.device).map(embedded)
    assert_accurate(trial, operands, engine.train(trial, shifted), references)


@pytest.mark.parametrize("spoil", [_hard_data.tiny, _hard_data.huge, _hard_data.with_nans])
@each_layer(SHORT | {"pieces": LAYERS["pieces"]})
def test_hard_values(engine, trial, dtype, spoil):
    operands = spoil(solved(trial, dtype)[0])
    assert_promises_hold(trial, operands, engine.train(trial, operands))


@pytest.mark.parametrize("spoiled", ["input", "weight", "grad_output"])
@pytest.mark.parametrize("intruder", ["nan", "inf", "largest"])
@each_layer(SHORT)
def test_a_channel_changes_no_bit_of_its_neighbours(engine, trial, dtype, intruder, spoiled):
    operands = solved(trial, dtype)[0]
    clean = engine.train(trial, operands)
    changed = getattr(operands, spoiled).clone()
    value = torch.finfo(dtype).max if intruder == "largest" else float(intruder)
    (changed[::2] if spoiled == "weight" else changed[:, ::2])[..., 100] = value
    results = engine.train(trial, replace(operands, **{spoiled: changed}))
    for name in PRIMITIVES:
        dim = 0 if name == WEIGHT_GRADIENT else 1
        ours, before = (each[name].movedim(dim, 0) for each in (results, clean))
        assert same_bits(ours[1::2], before[1::2]), name
    if intruder != "largest":
        shown = results[OUTPUT][:, 0] if spoiled == "weight" else results[WEIGHT_GRADIENT][0]
        assert not shown.isfinite().all()
