"""Derivatives of the convolutions: backward and forward mode, to higher orders."""

import itertools
import weakref
from dataclasses import replace

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from support import (
    DENSE_LAYERS,
    LAYERS,
    assert_accurate,
    each_dtype,
    each_engine,
    each_trial,
    solved,
)
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode

from torch_convkit._accuracy import TOLERANCES, widened
from torch_convkit._trial import OUTPUT, Trial

TINY = {
    "strided": Trial((2, 2, 5, 6), (4, 1, 2, 3), (2, 1), (1, 2), (1, 2), groups=2),
    "same": Trial((1, 2, 4, 3), (2, 2, 2, 4), padding="same"),
    "unbatched": Trial((2, 4, 4), (1, 2, 3, 2), has_bias=False),
    "line": Trial((2, 2, 7), (3, 2, 3), 2, 1),
    "transposed": Trial((2, 2, 3, 2), (2, 2, 3, 2), (2, 1), (1, 0), (1, 2), 2, True, (1, 1)),
    "transposed_line": Trial((2, 4), (2, 1, 3), 3, transposed=True, output_padding=2),
}
TINY_VOLUMES = {
    "volume": Trial((2, 2, 3, 4, 5), (3, 2, 2, 3, 2), (2, 1, 1), (1, 0, 1)),
    "same_volume": Trial((1, 2, 3, 4, 3), (2, 2, 3, 2, 2), padding="same"),
    "transposed_volume": Trial((2, 2, 2, 3, 2), (2, 1, 2, 3, 2), 2, transposed=True),
}
WIDE_DTYPES = (torch.float64, torch.complex128)


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, result))
        return result


def leaves_of(trial, device, dtype=torch.float64):
    return [argument.requires_grad_() for argument in trial.draw(dtype).to(device).arguments]


def is_fast(device):
    """The full Jacobians take thousands of round trips to a GPU; random projections take few."""
    return device.type == "cuda"


@each_dtype(WIDE_DTYPES)
@each_trial(TINY)
def test_first_derivatives_in_both_modes(device, trial, dtype):
    fast_mode = is_fast(device) or dtype.is_complex
    leaves = leaves_of(trial, device, dtype)
    assert gradcheck(trial.ours, leaves, check_forward_ad=True, fast_mode=fast_mode)


@each_dtype(WIDE_DTYPES)
@each_trial(TINY)
def test_second_derivatives_in_both_modes(device, trial, dtype):
    fast_mode = is_fast(device) or dtype.is_complex
    leaves = leaves_of(trial, device, dtype)
    assert gradgradcheck(trial.ours, leaves, check_fwd_over_rev=True, fast_mode=fast_mode)


@each_engine(LAYERS, [torch.float64])
def test_third_derivatives_match_pytorchs(engine, trial, dtype):
    def third_derivatives(function, operands):
        leaves = [argument.detach().requires_grad_() for argument in operands.arguments]
        values = [function(*leaves)]
        for _ in range(3):
            loss = sum(value.square().mean() for value in values)
            values = torch.autograd.grad(loss, leaves, create_graph=True)
        return values

    # PyTorch's own third derivative fails where there is output padding.
    trial = replace(trial, output_padding=0)
    operands, _ = solved(trial, dtype)
    placed = operands.to(engine.device)
    with engine.running(trial, placed):
        results = third_derivatives(trial.ours, placed)
    for result, reference in zip(results, third_derivatives(trial.pytorch, operands), strict=True):
        assert (result.cpu() - reference).norm() <= TOLERANCES[dtype] * reference.norm()


@each_dtype((torch.bfloat16, torch.float32))
@each_trial(LAYERS)
def test_tangent_of_the_input_is_convolved(device, trial, dtype):
    operands, _ = solved(trial, dtype)
    input, weight, bias = operands.to(device).arguments
    with forward_ad.dual_level():
        dual = trial.ours(forward_ad.make_dual(torch.ones_like(input), input), weight, bias)
        tangent = forward_ad.unpack_dual(dual).tangent
    reference = trial.pytorch(widened(operands.input), widened(operands.weight))
    assert_accurate(trial, operands, {OUTPUT: tangent}, {OUTPUT: reference})


@pytest.mark.parametrize("by_flag", [True, False], ids=["requires_grad", "grad_inputs"])
@each_trial(DENSE_LAYERS)
def test_only_the_gradients_asked_for_are_computed(device, trial, by_flag):
    operands = solved(trial, torch.float32)[0].to(device)
    for count in (1, 2, 3):
        for asked in itertools.combinations(range(3), count):
            leaves = [
                argument.detach().requires_grad_(index in asked or not by_flag)
                for index, argument in enumerate(operands.arguments)
            ]
            output = trial.ours(*leaves)
            with OperatorLog() as log:
                torch.autograd.grad(output, [leaves[i] for i in asked], operands.grad_output)
            computed = [result.shape for operator, result in log.calls if not operator.is_view]
            assert sorted(computed) == sorted(leaves[index].shape for index in asked)


@each_dtype((torch.float32, torch.complex64))
@each_trial(DENSE_LAYERS)
def test_backward_saves_only_input_and_weight(device, trial, dtype):
    leaves = leaves_of(trial, device, dtype)
    saved = []

    def pack(tensor):
        saved.append(tensor.data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        trial.ours(*leaves)
    assert saved == [leaf.data_ptr() for leaf in leaves[:2]]


@each_trial(DENSE_LAYERS)
def test_backward_frees_what_it_saved(device, trial):
    input, weight, _ = leaves_of(trial, device)
    activation = input * 2
    storage = weakref.ref(activation.untyped_storage())
    loss = trial.ours(activation, weight).sum()
    del activation
    assert storage() is not None
    loss.backward()
    assert storage() is None
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


@each_trial(DENSE_LAYERS)
def test_changing_a_saved_operand_is_noticed(device, trial):
    input, weight, _ = leaves_of(trial, device)
    loss = trial.ours(input, weight).sum()
    weight.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", ["input", "weight"])
@pytest.mark.parametrize("change", [-1, 1])
@each_trial(TINY | TINY_VOLUMES)
def test_data_of_another_size_is_noticed(device, trial, name, change):
    input, weight, *_ = trial.draw(torch.float64).to(device).arguments
    replaced, trained = (input, weight) if name == "input" else (weight, input)
    trained.requires_grad_()
    loss = trial.ours(input, weight).sum()
    replaced.data = replaced.new_ones(*replaced.shape[:-1], replaced.size(-1) + change)
    with pytest.raises(RuntimeError, match=f"{name} had size .* but now has size"):
        loss.backward()


@each_trial(TINY)
def test_the_output_may_be_changed_in_place(device, trial):
    def with_activation(*leaves):
        return trial.ours(*leaves).tanh_()

    assert gradcheck(with_activation, leaves_of(trial, device), fast_mode=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@each_trial(DENSE_LAYERS)
def test_no_history_where_gradients_are_off(device, trial, mode):
    leaves = leaves_of(trial, device)
    with mode():
        output = trial.ours(*leaves)
    assert not output.requires_grad
    assert torch.equal(output, trial.ours(*leaves))


@each_dtype((torch.float32, torch.complex64))
@each_trial(LAYERS)
def test_pytorchs_convolutions_and_ffts_are_never_called(device, trial, dtype):
    leaves = leaves_of(trial, device, dtype)
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        trial.ours(*leaves).real.sum().backward()
    names = {event.name for event in profile.function_events}
    assert any(name.startswith("convkit::") for name in names)
    theirs = {name for name in names if name.startswith("aten::")}
    assert not {name for name in theirs if "conv" in name or "fft" in name}
