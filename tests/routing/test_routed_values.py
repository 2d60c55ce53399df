"""A routed call gives what PyTorch's own would: values, strides and errors."""

from dataclasses import replace
from random import Random

import pytest
import torch
import torch.nn.functional as F
from random_trials import random_trial
from routed import LARGE_KERNEL, ROLES, assert_all_ours, have_same_bits
from support import (
    REAL_DTYPES,
    assert_accurate,
    assert_same_bits,
    each_dtype,
    embedded,
    same_bits,
)

from torch_convkit import _C, decisions, enabled
from torch_convkit._trial import PRIMITIVES, Trial, train

LAYERS_OF_EACH_KIND = 50


def strides_that_matter(results):
    return {
        name: [step for size, step in zip(each.shape, each.stride(), strict=True) if size > 1]
        for name, each in results.items()
    }


def random_batched_trial(random, rank):
    trial = random_trial(random, may_be_empty=False, ranks=[rank])
    is_batched = len(trial.input_shape) == rank + 2
    return trial if is_batched else replace(trial, input_shape=(2, *trial.input_shape))


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_layers(rank, layout, device):
    random = Random(f"{rank} {layout}")
    for _ in range(LAYERS_OF_EACH_KIND):
        trial = random_batched_trial(random, rank)
        operands = trial.draw(random.choice([torch.float32, torch.float32, torch.float64]))
        references = trial.references(operands)
        operands = operands.to(device)
        if layout == "channels_last":
            operands = operands.with_channels_last()
        plain = train(trial.pytorch, operands)
        _C.forget_decisions()
        with enabled("always"):
            routed = train(trial.pytorch, operands)
        # PyTorch gives odd strides for a line that is in both layouts at once, so it may keep that.
        allowed = [ROLES]
        if (rank, layout) == (1, "channels_last"):
            allowed += [[]] if operands.input.is_contiguous() else []
            allowed += [["output"]] if operands.grad_output.is_contiguous() else []
        assert [each.role for each in decisions() if each.ours] in allowed, trial
        assert_accurate(trial, operands, routed, references)
        assert strides_that_matter(routed) == strides_that_matter(plain), trial


KINDS = {
    "line": Trial((2, 4, 300), (4, 1, 65), padding=32, groups=4),
    "image": LARGE_KERNEL,
    "unbatched": replace(LARGE_KERNEL, input_shape=LARGE_KERNEL.input_shape[1:]),
    "volume": Trial((2, 2, 9, 10, 11), (2, 1, 7, 7, 7), padding=3, groups=2),
    "transposed": Trial((2, 8, 9, 10), (8, 3, 8, 8), 2, 3, transposed=True, output_padding=1),
}


@each_dtype(REAL_DTYPES)
@pytest.mark.parametrize("trial", KINDS.values(), ids=KINDS)
def test_the_bits_are_those_of_our_operators(trial, dtype, device):
    operands = trial.draw(dtype).to(device)
    with enabled("always"):
        routed = train(trial.pytorch, operands)
    assert_all_ours()
    assert_same_bits(routed, train(trial.ours, operands))


def test_the_bits_tell_our_kernels_from_pytorchs(device):
    operands = LARGE_KERNEL.draw(torch.float32).to(device)
    ours, plain = train(LARGE_KERNEL.ours, operands), train(LARGE_KERNEL.pytorch, operands)
    assert not any(same_bits(ours[name], plain[name]) for name in PRIMITIVES)


def test_views_with_gaps_are_read_as_they_lie(device):
    operands = LARGE_KERNEL.draw(torch.float32).to(device)
    spread = operands.map(lambda values: embedded(values, steps=[2] * values.dim()))
    with enabled("always"):
        routed = train(LARGE_KERNEL.pytorch, spread)
    assert_all_ours()
    assert_accurate(LARGE_KERNEL, operands, routed)


@pytest.mark.parametrize("trained", range(3), ids=["input", "weight", "bias"])
def test_only_the_wanted_gradient_is_decided(trained, device):
    operands = LARGE_KERNEL.draw(torch.float32).to(device)
    name, expected = list(LARGE_KERNEL.references(operands).items())[1 + trained]
    leaf = operands.arguments[trained].requires_grad_()
    with enabled("always"):
        LARGE_KERNEL.pytorch(*operands.arguments).backward(operands.grad_output)
    assert_all_ours(["output", *ROLES[1 + trained : 2 + trained]])
    assert_accurate(LARGE_KERNEL, operands, {name: leaf.grad}, {name: expected})


# For each: the shapes of input, weight and bias, and the settings.
WRONG_CALLS = {
    "channels": ([(2, 3, 9, 9), (4, 2, 5, 5)], {}),
    "groups": ([(2, 4, 9, 9), (3, 2, 5, 5)], {"groups": 2}),
    "no_groups": ([(2, 4, 9, 9), (4, 4, 5, 5)], {"groups": 0}),
    "bias": ([(2, 4, 9, 9), (4, 4, 5, 5), (3,)], {}),
    "kernel_too_large": ([(2, 4, 4, 9), (4, 4, 5, 5)], {}),
    "weight_rank": ([(2, 4, 9, 9), (4, 4, 5)], {}),
    "stride": ([(2, 4, 9, 9), (4, 4, 5, 5)], {"stride": 0}),
    "stride_count": ([(2, 4, 9, 9), (4, 4, 5, 5)], {"stride": (1, 1, 1)}),
    "padding": ([(2, 4, 9, 9), (4, 4, 5, 5)], {"padding": -1}),
    "output_padding": ([(2, 4, 9, 9), (4, 4, 5, 5)], {"output_padding": 2, "stride": 2}),
}


def error_of(function, *args, **kwargs):
    with pytest.raises(RuntimeError) as caught:
        function(*args, **kwargs)
    return caught.type, str(caught.value)


@pytest.mark.parametrize("choose", ["measure", "model", "always"])
@pytest.mark.parametrize(("shapes", "settings"), WRONG_CALLS.values(), ids=WRONG_CALLS)
def test_a_wrong_call_gets_pytorchs_error(shapes, settings, choose):
    function = F.conv_transpose2d if "output_padding" in settings else F.conv2d
    # In float64, as oneDNN lets some of these pass.
    tensors = [torch.ones(shape, dtype=torch.float64) for shape in shapes]
    expected = error_of(function, *tensors, **settings)
    with enabled(choose):
        assert [error_of(function, *tensors, **settings) for _ in range(2)] == [expected] * 2


def test_unlike_operands_get_pytorchs_error_also_after_a_right_call(device):
    input, weight, bias = LARGE_KERNEL.draw(torch.float32).to(device).arguments
    wrong = [
        (input, weight.double(), bias),
        (input, weight, bias.double()),
        (input, weight, bias[1:]),
    ]
    expected = [error_of(LARGE_KERNEL.pytorch, *each) for each in wrong]
    with enabled("always"):
        LARGE_KERNEL.pytorch(input, weight, bias)
        assert [error_of(LARGE_KERNEL.pytorch, *each) for each in wrong] == expected


@pytest.mark.parametrize(
    "change",
    [lambda x, w: (x.mul(9).long(), w.mul(99).long()), lambda x, w: (x[:0], w)],
    ids=["integers", "empty_batch"],
)
def test_what_we_have_no_kernels_for_is_pytorchs(change):
    operands = LARGE_KERNEL.draw(torch.float32)
    arguments = change(operands.input, operands.weight)
    with enabled("always"):
        routed = LARGE_KERNEL.pytorch(*arguments)
    assert decisions() == []
    assert have_same_bits([routed], [LARGE_KERNEL.pytorch(*arguments)])


def test_a_complex_layer_is_routed_in_its_real_parts(device):
    operands = LARGE_KERNEL.draw(torch.complex64).to(device)
    with enabled("always"):
        routed = train(LARGE_KERNEL.pytorch, operands)
    assert_all_ours()
    assert_accurate(LARGE_KERNEL, operands, routed)
