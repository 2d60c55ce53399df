"""The layers stand in for those of torch.nn."""

import copy
import pickle

import pytest
import torch
from layer_cases import (
    CONVOLUTIONS,
    TRANSPOSED,
    assert_close,
    assert_trains_alike,
    each_layer,
    each_of,
    every_layer,
    every_layer_inputs,
    loss_of,
    outputs_and_gradients,
)
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

import torch_convkit


@each_layer
def test_starts_as_the_plain_layer_does(case, device):
    ours, plain, _ = case.build(device)
    assert isinstance(ours, case.plain_class)
    assert vars(ours).keys() == vars(plain).keys()
    assert ours.extra_repr() == plain.extra_repr()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=0)


@each_layer
def test_runs_our_operator(case, device):
    ours, _, input = case.build(device)
    assert torch_convkit.explain(ours, input).launches > 0


@each_layer
@pytest.mark.parametrize("changes", [{}, {"bias": False}, {"dilation": 2, "stride": 2}], ids=str)
def test_trains_as_the_plain_layer_does(case, changes, device):
    ours, plain, input = case.build(device, **changes)
    assert_trains_alike(ours, plain, input)
    assert_trains_alike(ours, plain, input[0])


@each_layer
def test_checkpoints_load_both_ways(case, device):
    ours, plain, input = case.build(device)
    for source, target in ((plain, ours), (ours, plain)):
        source.reset_parameters()
        target.load_state_dict(source.state_dict())
        assert_close(target(input), source(input))


@each_of(CONVOLUTIONS)
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [2, "same", "valid"])
@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
def test_padding_modes(case, mode, padding, device):
    ours, plain, input = case.build(device, padding=padding, padding_mode=mode)
    assert_trains_alike(ours, plain, input)
    assert_close(torch.jit.script(ours)(input), plain(input))


@each_of(TRANSPOSED)
def test_output_size(case, device):
    ours, plain, input = case.build(device)
    size = [side + 1 for side in plain(input).shape[2:]]
    assert list(ours(input, size).shape[2:]) == size
    assert_trains_alike(ours, plain, input, output_size=size)
    assert_close(torch.jit.script(ours)(input, size), plain(input, size))
    with pytest.raises(ValueError, match="valid sizes range"):
        ours(input, [2 * side for side in size])


@each_of(TRANSPOSED)
def test_transposed_layers_refuse_other_padding_modes(case):
    ours, _, input = case.build("cpu")
    ours.padding_mode = "reflect"
    with pytest.raises(ValueError, match="zeros"):
        ours(input)


@each_layer
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies(case, duplicate, device):
    ours, _, input = case.build(device)
    twin = duplicate(ours)
    assert type(twin) is type(ours)
    assert twin.weight is not ours.weight
    assert torch.equal(twin(input), ours(input))


def test_pickles_name_the_public_path():
    pickled = pickle.dumps(every_layer("cpu"))
    assert b"torch_convkit" in pickled
    assert b"torch_convkit._" not in pickled


@each_layer
def test_meta_device(case, device):
    ours, plain, input = case.build("meta")
    output, gradients = outputs_and_gradients(ours, input)
    assert output.is_meta
    assert output.shape == plain(input).shape
    assert [each.shape for each in gradients] == [input.shape, ours.weight.shape, ours.bias.shape]

    _, plain, input = case.build(device)
    ours.to_empty(device=device).load_state_dict(plain.state_dict())
    assert_close(ours(input), plain(input))


@each_layer
@pytest.mark.parametrize(
    "normalise",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
    ],
    ids=["weight", "spectral", "weight-hook", "spectral-hook"],
)
@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_normalised_weights(case, normalise, device):
    ours, plain, input = case.build(device)
    normalise(ours).load_state_dict(normalise(plain).state_dict())
    assert_trains_alike(ours, plain, input)


@each_layer
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(case, reentrant, device):
    ours, plain, input = case.build(device)
    output = checkpoint(ours, input.requires_grad_(), use_reentrant=reentrant)
    loss_of(output).backward()
    gradients = (input.grad, ours.weight.grad, ours.bias.grad)
    assert_close((output, gradients), outputs_and_gradients(plain, input))


@each_layer
@pytest.mark.parametrize(("scale", "overflows"), [(2.0**4, False), (2.0**30, True)])
def test_grad_scaler_skips_only_an_overflowed_step(case, scale, overflows, device):
    ours, _, input = case.build(device, bias=False)
    before = ours.weight.detach().clone()
    optimizer = torch.optim.SGD(ours.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler(device.type, init_scale=scale)
    with torch.autocast(device.type, torch.float16):
        output = ours(input)
    assert output.dtype == torch.float16
    scaler.scale(loss_of(output)).backward()
    scaler.step(optimizer)
    scaler.update()
    assert torch.equal(ours.weight, before) == overflows
    assert (scaler.get_scale() < scale) == overflows


def test_repack_layer(device):
    values = torch.arange(1, 9, dtype=torch.float16, device=device)
    assert torch_convkit.HalfComplexRepack()(values).tolist() == [1, 3, 2, 4, 5, 7, 6, 8]


def test_fx_traces_a_model(device):
    model, inputs = every_layer(device), every_layer_inputs(device)
    assert_close(torch.fx.symbolic_trace(model)(*inputs), model(*inputs))


class UpToSkip(nn.Module):
    def __init__(self, layer, size_of):
        super().__init__()
        self.layer, self.size_of = layer, size_of

    def forward(self, input, skip):
        return self.layer(input, output_size=self.size_of(skip, len(self.layer.stride))) + skip


class SeedUpToSkip(UpToSkip):
    """The layer's input is a buffer, for which torch.fx makes no proxy."""

    def __init__(self, layer, size_of, seed):
        super().__init__(layer, size_of)
        self.seed = nn.Buffer(seed)

    def forward(self, skip):
        return super().forward(self.seed, skip)


each_size_of = pytest.mark.parametrize(
    "size_of",
    [lambda skip, rank: skip.size(), lambda skip, rank: [skip.size(2 + i) for i in range(rank)]],
    ids=["whole", "axes"],
)


@each_of(TRANSPOSED)
@each_size_of
def test_fx_traces_an_output_size_for_a_constant_input(case, size_of, device):
    ours, plain, seed = case.build(device, output_padding=0)
    traced = torch.fx.symbolic_trace(SeedUpToSkip(ours, size_of, seed))
    batch, channels, *smallest = plain(seed).shape
    for extra in (0, 1):
        skip = torch.randn(batch, channels, *[side + extra for side in smallest], device=device)
        assert_close(traced(skip), SeedUpToSkip(plain, size_of, seed)(skip))


@each_of(TRANSPOSED)
@each_size_of
def test_fx_traces_an_output_size(case, size_of, device):
    ours, plain, input = case.build(device, output_padding=0)
    traced = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(UpToSkip(ours, size_of))))
    batch, channels, *smallest = plain(input).shape
    for extra in (0, 1):
        skip = torch.randn(batch, channels, *[side + extra for side in smallest], device=device)
        assert_close(traced(input, skip), UpToSkip(plain, size_of)(input, skip))


@each_layer
def test_fx_traces_a_layer_by_itself(case, device):
    ours, plain, input = case.build(device)
    assert_close(torch.fx.symbolic_trace(ours)(input), plain(input))


def test_stride_comes_before_padding(device):
    layer = torch_convkit.FFTConv2d(3, 64, 1, (2, 1), 1, device=device)
    input = torch.randn(1, 3, 32, 128, device=device)
    output = layer(input)
    assert output.shape == (1, 64, 17, 130)
    expected = torch.nn.functional.conv2d(input, layer.weight, layer.bias, (2, 1), 1)
    torch.testing.assert_close(output, expected)
