"""Memory formats, views, offsets and empty batches."""

from dataclasses import replace

import pytest
import torch
from support import (
    COMPLEX_DTYPES,
    DENSE,
    DTYPES,
    LAYERS,
    assert_accurate,
    each_dtype,
    each_engine,
    each_trial,
    embedded,
    same_bits,
    solved,
)

from torch_convkit._trial import (
    BIAS_GRADIENT,
    INPUT_GRADIENT,
    OUTPUT,
    WEIGHT_GRADIENT,
    Trial,
    channels_last,
    train,
)

CHANNELS_LAST_ORDER = (0, 2, 3, 1)
# Channels and rows fill whole 16-byte packets, which kernels load at once where they are aligned.
PACKED_LAYERS = {
    "packed_depthwise": Trial((2, 16, 9, 16), (16, 1, 5, 5), padding=2, groups=16),
    "packed_dense": Trial((2, 16, 9, 16), (24, 16, 3, 3), padding=1),
    "packed_transposed": Trial((2, 16, 5, 8), (16, 8, 4, 4), 2, 1, transposed=True),
}


def in_order(order):
    return lambda values: embedded(values, order if values.dim() == len(order) else None)


VIEWS = {
    "odd_offset": embedded,
    "channels_last_at_odd_offset": in_order(CHANNELS_LAST_ORDER),
    "reversed_dimensions": in_order((3, 2, 1, 0)),
    "gaps": lambda values: embedded(values, steps=(2, 1, 2, 3)[: values.dim()]),
}


@each_engine(LAYERS | PACKED_LAYERS, (torch.float16, torch.float32, torch.float64))
def test_channels_last(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    results = engine.train(trial, operands.map(channels_last))
    assert_accurate(trial, operands, results, references)
    for name in (OUTPUT, INPUT_GRADIENT):
        assert results[name].is_contiguous(memory_format=torch.channels_last)


@each_engine(LAYERS | PACKED_LAYERS, (torch.bfloat16, torch.float32))
def test_views_are_read_where_they_lie_and_never_written(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    for name, view in VIEWS.items():
        views = operands.to(engine.device).map(view)
        storages = [values._base for values in (*views.arguments, views.grad_output)]
        before = [storage.clone() for storage in storages]
        assert_accurate(trial, operands, engine.train(trial, views), references)
        assert all(map(same_bits, storages, before)), name


@each_engine(LAYERS | PACKED_LAYERS)
def test_operands_in_different_formats(engine, trial, dtype):
    operands, references = solved(trial, dtype)
    for name in ("input", "weight", "grad_output"):
        mixed = replace(operands, **{name: channels_last(getattr(operands, name))})
        if name == "weight" and str(engine) == "cuda-direct-upsampling":
            # It cannot write channels_last from planes, and leaves that to another algorithm.
            assert OUTPUT not in engine.plans(trial, mixed)
            results = train(trial.ours, mixed.to(engine.device))
        else:
            results = engine.train(trial, mixed)
        assert_accurate(trial, operands, results, references)


@each_engine(LAYERS)
def test_expanded_operands(engine, trial, dtype):
    operands = solved(trial, dtype)[0].to(engine.device)
    for dim in range(4):
        expanded = operands.map(
            lambda values, dim=dim: values.narrow(dim % values.dim(), 0, 1).expand_as(values)
        )
        assert_accurate(trial, expanded, engine.train(trial, expanded))


@each_dtype(COMPLEX_DTYPES)
@each_trial(LAYERS)
def test_conjugate_and_negative_views(device, trial, dtype):
    operands = solved(trial, dtype)[0].to(device)
    for views in (operands.map(torch.conj), operands.map(lambda values: values.conj().imag)):
        resolved = views.map(torch.clone)
        assert_accurate(trial, resolved, train(trial.ours, views))


@pytest.mark.parametrize("last", [(), ("input",), ("weight",), ("input", "weight")], ids=str)
@each_dtype((torch.float32, torch.complex64))
@each_trial({name: LAYERS[name] for name in ("dense", "transposed_dense")})
def test_output_is_channels_last_when_input_or_weight_is(device, trial, dtype, last):
    operands = trial.draw(dtype)
    operands = replace(operands, **{name: channels_last(getattr(operands, name)) for name in last})
    output = trial.ours(*operands.to(device).arguments)
    expected = torch.channels_last if last else torch.contiguous_format
    assert output.is_contiguous(memory_format=expected)
    assert trial.ours(*operands.to("meta").arguments).stride() == output.stride()


def test_unbatched_image_with_its_channels_last(device):
    trial = replace(DENSE, input_shape=DENSE.input_shape[1:])
    operands, references = solved(trial, torch.float32)
    views = operands.to(device).map(in_order((1, 2, 0))).map(channels_last)
    assert_accurate(trial, operands, train(trial.ours, views), references)


@each_dtype(DTYPES)
@pytest.mark.parametrize(
    ("trial", "shape"),
    [
        (Trial((0, 2, 16, 16), (3, 2, 5, 5)), (0, 3, 12, 12)),
        (Trial((0, 2, 4, 4), (2, 3, 3, 3), 2, transposed=True), (0, 3, 9, 9)),
        (Trial((0, 2, 16), (3, 2, 5)), (0, 3, 12)),
    ],
    ids=["plain", "transposed", "line"],
)
def test_empty_batch(device, trial, shape, dtype):
    results = train(trial.ours, trial.draw(dtype).to(device))
    assert (results[OUTPUT].shape, results[OUTPUT].dtype) == (shape, dtype)
    assert results[INPUT_GRADIENT].shape == trial.input_shape
    assert torch.equal(results[WEIGHT_GRADIENT].cpu(), torch.zeros(trial.weight_shape, dtype=dtype))
    assert torch.equal(results[BIAS_GRADIENT].cpu(), torch.zeros(3, dtype=dtype))
