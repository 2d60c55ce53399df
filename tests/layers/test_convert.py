"""convert and revert."""

import copy
import io
import pickle
import random
import threading
import warnings
from collections import UserDict

import numpy as np
import pytest
import torch
from layer_cases import (
    TRANSPOSED,
    assert_close,
    assert_trains_alike,
    each_layer,
    each_of,
    loss_of,
)
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.utils.checkpoint import checkpoint

from benchmarks.workloads import read_workloads
from torch_convkit import (
    FFTConv2d,
    HalfComplexRepack,
    _convert,
    _decisions,
    convert,
    fft_conv2d,
    revert,
)
from torch_convkit._timing import wall_clock

pytestmark = pytest.mark.filterwarnings("ignore:convert swapped no layer")


def large(**options):
    return nn.Conv2d(4, 4, 13, padding=6, groups=4, **options)


def images(device="cpu"):
    return torch.randn(2, 4, 16, 15, device=device)


def is_ours(layer):
    return parametrize.type_before_parametrizations(layer).__module__ == "torch_convkit"


@pytest.fixture
def timed_calls(monkeypatch):
    """Replaces the clock: ours takes one second, and PyTorch's one for each eight taps."""
    calls = []

    def time_both_ways(call):
        calls.append(call)
        return np.prod(call.weight.size[2:]) / 8, 1.0

    monkeypatch.setattr(_convert, "time_both_ways", time_both_ways)
    return calls


@pytest.mark.parametrize(
    ("layer", "swapped"),
    [
        (nn.Conv2d(8, 8, 9, groups=8), True),
        (nn.Conv2d(8, 8, (51, 5), groups=8), True),
        (nn.Conv2d(8, 8, 7, groups=8), True),
        (nn.Conv2d(8, 8, 5, groups=8), False),
        (nn.Conv2d(8, 8, (21, 1), groups=8), False),
        (nn.Conv2d(8, 16, 7, stride=2, groups=8), True),
        (nn.Conv2d(8, 8, 7, stride=(1, 4), groups=8), False),
        (nn.Conv2d(8, 8, 7, dilation=3, groups=8), True),
        (nn.Conv2d(8, 8, 7, stride=2, dilation=3, groups=8), False),
        (nn.Conv2d(1, 64, 7), False),
        (nn.Conv2d(1, 24, 35), True),
        (nn.Conv2d(8, 8, 11), True),
        (nn.Conv2d(8, 8, 9), False),
        (nn.Conv2d(128, 128, 9, device="meta"), True),
        (nn.Conv2d(128, 128, 7, device="meta"), False),
        (nn.Conv2d(128, 128, 9, groups=2, device="meta"), False),
        (nn.Conv2d(3, 128, 9, device="meta"), False),
        (nn.Conv2d(3, 8, 16, stride=16), False),
        (nn.Conv2d(8, 8, 13, dilation=2), False),
        (nn.Conv2d(8, 8, 13, dtype=torch.float64), False),
        (nn.Conv2d(8, 8, 13, device="meta"), True),
        (nn.Conv1d(8, 8, 255, groups=8), True),
        (nn.Conv1d(8, 8, 4, groups=8), True),
        (nn.Conv1d(8, 8, 3, groups=8), False),
        (nn.Conv1d(8, 8, 12, stride=2, groups=8), True),
        (nn.Conv1d(8, 8, 7, dilation=9, groups=8), True),
        (nn.Conv1d(1, 64, 7), False),
        (nn.Conv1d(8, 8, 15), False),
        (nn.ConvTranspose2d(8, 8, 4, stride=2, groups=8), True),
        (nn.ConvTranspose2d(8, 8, 7, dilation=2, groups=8), False),
        (nn.ConvTranspose2d(64, 3, 4, stride=2), True),
        (nn.ConvTranspose2d(64, 32, 4, stride=2), False),
        (nn.ConvTranspose2d(8, 8, 3, groups=8), False),
        (nn.ConvTranspose1d(64, 1, 16, stride=8), True),
        (nn.ConvTranspose2d(64, 3, 1, stride=2), False),
        (nn.Conv3d(8, 8, 3, groups=8), True),
        (nn.Conv3d(8, 8, (3, 7, 7), groups=8), True),
        (nn.Conv3d(8, 8, (1, 7, 7), groups=8), True),
        (nn.Conv3d(8, 8, (1, 5, 5), groups=8), False),
        (nn.Conv3d(8, 16, 3, groups=8), False),
        (nn.Conv3d(8, 8, 3, stride=2, groups=8), False),
        (nn.Conv3d(8, 8, 3, dilation=2, groups=8), False),
        (nn.Conv3d(1, 8, 3), False),
        (nn.Conv3d(8, 8, 3), False),
    ],
    ids=str,
)
def test_the_rule(layer, swapped):
    assert is_ours(convert(copy.deepcopy(layer))) == swapped


def is_swapped_by_rule(trial):
    layer_class = getattr(nn, f"Conv{'Transpose' * trial.transposed}{trial.axes}d")
    channels = (trial.groups * each for each in trial.group_channels)
    return is_ours(convert(layer_class(*channels, trial.kernel, **trial.settings, device="meta")))


def test_the_rule_swaps_the_measured_winners_and_no_row_that_loses():
    rows = read_workloads()
    kept = {row.name for row in rows if not is_swapped_by_rule(row.trial)}
    winning_families = ("depthwise", "backbone", "sequence", "depthwise3d", "thin", "image", "long")
    winners = {row.name for row in rows if row.family in winning_families}
    # The first loses on a CPU in channels_last, and the second has 21 outputs.
    assert winners & kept == {"segnext_128_k21x1", "fcn8s_head"}
    losers = {row.name for row in rows if row.family == "wide" or row.name.endswith("_k5")}
    assert (losers - winners) | {"dac_up_k16", "encodec_up_k10", "swinunetr_up"} <= kept


@each_layer
def test_round_trip(case, device, monkeypatch):
    monkeypatch.setattr(_decisions, "LEAST_SPEEDUP", 0)
    ours, plain, input = case.build(device)
    model = nn.Sequential(copy.deepcopy(plain))
    assert convert(model, (input,)) is model
    assert type(model[0]) is type(ours)
    assert_trains_alike(model, plain, input)
    assert revert(model) is model
    assert type(model[0]) is type(plain)
    assert b"convkit" not in pickle.dumps(model)


def test_an_optimizer_and_tied_weights_carry_on(device):
    model = nn.Sequential(large(), large()).to(device)
    model[1].weight = model[0].weight
    twin, input = copy.deepcopy(model), images(device)
    optimizers = [torch.optim.SGD(m.parameters(), lr=1e-3, momentum=0.9) for m in (model, twin)]
    parameters = list(model.parameters())
    for change in (convert, revert, convert):
        change(model)
        for each, optimizer in zip((model, twin), optimizers, strict=True):
            optimizer.zero_grad()
            loss_of(each(input)).backward()
            optimizer.step()
    assert all(map(is_ours, model))
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert_close(model.state_dict(), twin.state_dict())


def test_hooks_and_their_handles_survive():
    layer, seen = large(), []
    handles = [
        layer.register_forward_pre_hook(lambda *_: seen.append("before")),
        layer.register_forward_hook(lambda *_: seen.append("after")),
        layer.register_full_backward_hook(lambda *_: seen.append("backward")),
    ]
    assert is_ours(convert(layer))
    layer(images().requires_grad_()).sum().backward()
    for handle in handles:
        handle.remove()
    layer(images())
    assert seen == ["before", "after", "backward"]


@pytest.mark.parametrize(
    "normalise", [parametrizations.weight_norm, parametrizations.spectral_norm]
)
@pytest.mark.parametrize("timed", [False, True])
def test_parametrizations_survive(normalise, timed, timed_calls):
    layer, input = normalise(large()), images()
    twin = copy.deepcopy(layer)
    convert(layer, (input,) if timed else None)
    assert is_ours(layer)
    assert not is_ours(twin)
    torch.testing.assert_close(layer.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert_trains_alike(layer, twin, input)

    reverted = revert(copy.deepcopy(layer))
    assert_trains_alike(reverted, twin, input)
    assert type(parametrize.remove_parametrizations(reverted, "weight")) is nn.Conv2d


def test_removing_a_parametrization_leaves_our_layer():
    layer = convert(parametrizations.weight_norm(large()))
    assert type(parametrize.remove_parametrizations(layer, "weight")) is FFTConv2d


def test_what_the_user_has_changed_is_left_alone():
    class Masked(nn.Conv2d):
        pass

    class Scaled(FFTConv2d):
        pass

    patched = large()
    patched.forward = lambda input: input
    layers = [Masked(4, 4, 13), parametrizations.weight_norm(Masked(4, 4, 13)), Scaled(4, 4, 13)]
    model = nn.ModuleList([*layers, patched, nn.LazyConv2d(4, 13), HalfComplexRepack()])
    classes = list(map(type, model))
    for change in (convert, revert):
        assert list(map(type, change(model))) == classes


def test_only_measured_winners_are_swapped_and_the_user_sees_why(timed_calls, capsys):
    model = nn.Sequential(
        nn.Conv2d(4, 4, 4), nn.Conv2d(4, 4, (1, 2)), nn.Conv2d(4, 4, (2, 4)), FFTConv2d(4, 4, 1)
    )
    model[0].unused = large()
    convert(model, (images(),), verbose=True)
    assert [is_ours(layer) for layer in (*model, model[0].unused)] == [1, 0, 0, 1, 0]
    winner, unused, loser, tie, already, summary = capsys.readouterr().out.splitlines()
    assert winner.startswith("swapped 0 (Conv2d): 2.00x PyTorch's speed, forward and backward")
    assert unused == "kept    0.unused (Conv2d): example_inputs do not reach it"
    assert loser.startswith("kept    1 (Conv2d): 0.25x")
    assert tie.startswith("kept    2 (Conv2d): 1.00x")
    assert "already" in already
    assert summary == "1 of 5 convolution layers swapped"


def test_convert_is_silent_unless_asked(capsys):
    convert(large())
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("timed", [False, True])
def test_swapping_nothing_points_to_enable(timed, timed_calls):
    example = images() if timed else None
    with pytest.warns(UserWarning, match=r"swapped no layer.*enable\(\)") as caught:
        convert(nn.Conv2d(4, 4, 2), example)
    assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert is_ours(convert(nn.Sequential(large(), nn.Conv2d(4, 4, 2)), example)[0])


def test_pointwise_layers_are_not_even_timed(timed_calls, capsys):
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ConvTranspose2d(4, 4, 1, stride=2))
    assert not any(map(is_ours, convert(model, images(), verbose=True)))
    assert timed_calls == []
    assert capsys.readouterr().out.count("a 1x1 layer") == 2


def test_a_bare_tensor_is_one_argument(timed_calls):
    assert is_ours(convert(large(), images()))
    assert [call.input.size for call in timed_calls] == [images().shape]


@pytest.mark.parametrize("by_position", [False, True])
def test_keyword_arguments_reach_the_model(by_position, timed_calls):
    layer, keywords = nn.ConvTranspose2d(4, 4, 4, stride=2), {"output_size": (35, 33)}
    if by_position:
        convert(layer, images(), example_kwargs=keywords)
    else:
        convert(layer, example_kwargs=UserDict(keywords, input=images()))
    assert is_ours(layer)
    assert [call.output_size for call in timed_calls] == [(35, 33)]


class Checkpointed(nn.Sequential):
    def __init__(self, *layers, is_reentrant=True):
        super().__init__(*layers)
        self.is_reentrant = is_reentrant

    def forward(self, input):
        return checkpoint(super().forward, input, use_reentrant=self.is_reentrant)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointed_layers_are_timed_with_the_gradients_they_get(is_reentrant, timed_calls):
    layers = parametrizations.weight_norm(large()), large().requires_grad_(False)
    convert(Checkpointed(*layers, is_reentrant=is_reentrant), images().requires_grad_())
    needs = [(call.input.needs_gradient, call.weight.needs_gradient) for call in timed_calls]
    assert needs == [(True, True), (True, False)]


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize(("training", "needs_gradient"), [(False, True), (True, False)])
def test_a_checkpoint_that_gets_no_gradient_is_timed_forward(training, needs_gradient, timed_calls):
    convert(Checkpointed(large()).train(training), images().requires_grad_(needs_gradient))
    assert [call.has_backward for call in timed_calls] == [False]


def test_a_part_under_no_grad_is_timed_forward(timed_calls):
    class Frozen(nn.Sequential):
        @torch.no_grad()
        def forward(self, input):
            return super().forward(input)

    convert(Frozen(large()), images().requires_grad_())
    assert [call.has_backward for call in timed_calls] == [False]


def test_layers_are_timed_as_the_model_calls_them(timed_calls, device):
    shared = large()
    model = nn.Sequential(large(), large(), large(), shared, nn.AvgPool2d(2), shared).to(device)
    model[0].requires_grad_(False)
    with torch.autocast(device.type, torch.bfloat16):
        convert(model, (images(device).contiguous(memory_format=torch.channels_last),))
    frozen, second, third_and_fourth, pooled = timed_calls
    assert (frozen.input.dtype, frozen.input.stride[1]) == (torch.float32, 1)
    assert not frozen.has_backward
    assert (second.weight.needs_gradient, second.input.needs_gradient) == (True, False)
    assert third_and_fourth.input.needs_gradient
    assert (pooled.input.size, pooled.input.dtype) == ((2, 4, 8, 7), torch.bfloat16)
    assert {call.autocast_dtype for call in timed_calls} == {torch.bfloat16}


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("training", [False, True])
def test_backward_is_timed_only_when_training(context, training, device, capsys):
    model = nn.Sequential(large(), nn.BatchNorm2d(4)).to(device).train(training)
    with context():
        convert(model, (images(device),), verbose=True)
    printed = capsys.readouterr().out
    assert "PyTorch's speed" in printed
    assert ("backward" in printed) == (training and context is torch.enable_grad)


def test_a_timed_backward_pass_is_not_handed_to_another_thread(device):
    threads = []
    leaf = torch.ones(1, device=device, requires_grad=True)
    leaf.register_hook(lambda _: threads.append(threading.get_ident()))
    wall_clock(lambda: (2 * leaf).backward(), device)(3)
    assert threads == 3 * [threading.get_ident()]
    assert torch.autograd.is_multithreading_enabled()


@each_of(TRANSPOSED)
def test_a_call_with_output_size_is_timed(case, device, capsys):
    _, plain, input = case.build(device)
    convert(plain, (input, [side + 1 for side in plain(input).shape[2:]]), verbose=True)
    assert "PyTorch's speed" in capsys.readouterr().out


def test_a_layer_that_we_refuse_is_kept(capsys):
    layer = nn.Conv2d(4, 4, 13, bias=False)
    layer.weight = nn.Parameter(layer.weight.long(), requires_grad=False)
    assert not is_ours(convert(layer, (images().long(),), verbose=True))
    assert "could not be timed" in capsys.readouterr().out


def test_nothing_is_timed_on_the_meta_device(capsys):
    assert not is_ours(convert(large(device="meta"), (images("meta"),), verbose=True))
    assert "no kernels for the meta device" in capsys.readouterr().out


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        normalised = nn.utils.spectral_norm(large())
        self.layers = nn.Sequential(large(), nn.BatchNorm2d(4), nn.Dropout(), normalised)
        self.register_buffer("mean", torch.zeros(()))
        self.calls = 0

    def forward(self, input, fail=False):
        self.calls += 1
        self.mean = input.mean()
        self.register_buffer(f"made_in_call_{self.calls}", torch.ones(()))
        output = self.layers(input) * random.random() * np.random.random()
        if fail:
            raise KeyError("the model's own error")
        return output


def state_of(model, device):
    generators = [torch.get_rng_state(), torch.tensor(random.getstate()[1])]
    generators += [np.random.get_state()[1].astype(np.int64), np.random.get_state()[2]]
    if device.type == "cuda":
        generators.append(torch.cuda.get_rng_state(device))
    gradients = [parameter.grad for parameter in model.parameters()]
    hooks = [len(module._forward_hooks) for module in model.modules()]
    buffers = list(map(id, model.buffers()))
    return copy.deepcopy([model.state_dict(), gradients, generators, hooks, buffers, model.calls])


def test_timing_leaves_no_trace(device):
    model, input = Stateful().to(device), images(device)
    model(input).sum().backward()
    model.layers[0].weight.grad = None
    pending = model(input).sum()
    before = state_of(model, device)
    convert(model, (input,))
    torch.testing.assert_close(state_of(model, device), before, rtol=0, atol=0)
    pending.backward()
    assert model.layers[0].weight.grad is not None


def test_a_failing_example_leaves_no_trace(device):
    model, input = Stateful().to(device), images(device)
    before = state_of(model, device)
    with pytest.raises(KeyError, match="own error"):
        convert(model, (input, True))
    torch.testing.assert_close(state_of(model, device), before, rtol=0, atol=0)
    assert not any(map(is_ours, model.modules()))


def test_training_may_follow_within_the_same_autocast(timed_calls, device):
    layer = large(device=device).eval()
    with torch.autocast(device.type, torch.bfloat16):
        assert convert(layer, (images(device),))(images(device)).requires_grad


def test_compiled_and_scripted_parts_do_not_hinder(timed_calls):
    norm = torch.jit.script(nn.BatchNorm2d(4))
    model = nn.Sequential(large(), norm)
    convert(torch.compile(model, backend="eager", fullgraph=True), (images(),))
    assert is_ours(model[0])
    assert norm.num_batches_tracked == 0


def reloaded(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


CAPTURES = {
    "scripted": lambda model, _: torch.jit.script(model),
    "traced": torch.jit.trace,
    "loaded": lambda model, _: reloaded(torch.jit.script(model)),
    "frozen": lambda model, _: torch.jit.freeze(torch.jit.script(model.eval())),
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
    "exported": lambda model, inputs: torch.export.export(model, inputs).module(),
    "unflattened": lambda model, inputs: torch.export.unflatten(torch.export.export(model, inputs)),
}
each_capture = pytest.mark.parametrize("capture", CAPTURES.values(), ids=CAPTURES)


@each_capture
@each_layer
def test_revert_refuses_a_graph_of_our_layers_and_changes_nothing(case, capture):
    ours, _, input = case.build("cpu")
    graph = capture(nn.Sequential(ours), (input,))
    with pytest.raises(ValueError, match=r"^model.* call revert before scripting"):
        revert(graph)
    model = nn.ModuleDict({"eager": FFTConv2d(4, 4, 3), "part": graph})
    with pytest.raises(ValueError, match=r"^model\.part.* call revert before scripting"):
        revert(model)
    assert is_ours(model.eager)


@each_capture
def test_revert_passes_over_graphs_with_nothing_to_revert(capture):
    plain = capture(nn.Sequential(large()), (images(),))
    repack = capture(nn.Sequential(HalfComplexRepack()), (torch.ones(4, dtype=torch.float16),))
    assert type(revert(nn.ModuleList([plain, repack, FFTConv2d(4, 4, 3)]))[-1]) is nn.Conv2d


def test_revert_looks_into_every_scripted_method_and_branch():
    class Codec(nn.Module):
        @torch.jit.export
        def encode(self, input, kernel):
            return fft_conv2d(input, kernel) if input.sum() > 0 else input

    with pytest.raises(ValueError, match="call revert before scripting"):
        revert(torch.jit.script(Codec()))


def test_revert_refuses_programs_that_are_no_modules():
    exported = torch.export.export(convert(large()), (images(),))
    traced = torch.jit.trace(lambda input: fft_conv2d(input, input), (images(),))
    for program in (exported, traced):
        with pytest.raises(TypeError, match=r"model must be.* call revert before scripting"):
            revert(program)


def test_revert_reaches_into_a_compiled_model():
    layer = convert(large())
    revert(torch.compile(layer, backend="eager"))
    assert type(layer) is nn.Conv2d


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match=r"example_inputs must be a tuple.* dict.* example_kwargs"):
        convert(large(), {"input": images()})
    with pytest.raises(TypeError, match=r"example_kwargs must be a dict.* tuple"):
        convert(large(), example_kwargs=(images(),))
    for change in (convert, revert):
        with pytest.raises(TypeError, match=r"model must be.* OrderedDict"):
            change(large().state_dict())
    with pytest.raises(ValueError, match="lazy layers"):
        convert(nn.LazyConv2d(4, 13), (images(),))
