"""Forward-mode derivatives and torch.func, against the same transform of PyTorch's layers."""

import itertools

import pytest
import torch
from layer_cases import CONVOLUTIONS, assert_close, each_layer, each_of, loss_of
from torch import func
from torch.autograd import forward_ad
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
from torch.utils._python_dispatch import TorchDispatchMode

import torch_convkit

MAPPED = 5
# Every way to pick some of input, weight and bias.
SUBSETS = [picks for picks in itertools.product([False, True], repeat=3) if any(picks)]
HALF_COMPLEX = {
    "repack": lambda a, b: torch_convkit.HalfComplexRepack()(a),
    "pack": torch_convkit.half_complex_pack,
    "unpack": lambda a, b: torch.cat(torch_convkit.half_complex_unpack(a), -1),
}
each_half_complex = pytest.mark.parametrize("operator", HALF_COMPLEX.values(), ids=HALF_COMPLEX)

# Without a batching rule PyTorch warns, and loops.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop.*convkit")


def as_functions(case, device, **changes):
    """Our layer and PyTorch's as functions of input, weight and bias; and those three."""
    ours, plain, input = case.build(device, dtype=torch.float64, **changes)

    def function_of(layer):
        return lambda x, w, b: func.functional_call(layer, {"weight": w, "bias": b}, x)

    operands = (input.double(), ours.weight.detach(), ours.bias.detach())
    return function_of(ours), function_of(plain), operands


def scalar(function):
    return lambda *operands: function(*operands).sin().sum()


def stacked(operand, dim):
    return torch.stack([torch.randn_like(operand) for _ in range(MAPPED)], dim)


class OurCalls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += operator.namespace == "convkit"
        return operator(*args, **kwargs or {})


@each_layer
@pytest.mark.parametrize("varied", SUBSETS, ids=str)
def test_dual_tensors(case, varied, device):
    ours, plain, operands = as_functions(case, device)
    with forward_ad.dual_level():
        duals = [
            forward_ad.make_dual(each, torch.randn_like(each)) if varies else each
            for each, varies in zip(operands, varied, strict=True)
        ]
        assert_close(*(tuple(forward_ad.unpack_dual(f(*duals))) for f in (ours, plain)))


@each_layer
def test_grad_and_jvp_and_their_compositions(case, device):
    ours, plain, operands = as_functions(case, device)
    tangents = tuple(map(torch.randn_like, operands))

    def derivatives(function):
        def tangent(*point):
            return func.jvp(function, point, tangents)[1]

        gradient = func.grad(scalar(function), argnums=(0, 1, 2))
        return (
            func.jvp(gradient, operands, tangents),
            func.grad(scalar(tangent), argnums=(0, 1))(*operands),
            func.jvp(tangent, operands, tangents),
        )

    assert_close(derivatives(ours), derivatives(plain))


@each_layer
@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd, func.hessian])
def test_jacobians_and_hessians(case, transform, device):
    ours, plain, (input, weight, bias) = as_functions(case, device)

    def derivative(function):
        return transform(lambda w: function(input, w, bias).sin().flatten(1).sum(1))(weight)

    assert_close(derivative(ours), derivative(plain))


@each_layer
@pytest.mark.parametrize("mapped", SUBSETS, ids=str)
@pytest.mark.parametrize("batched", [True, False], ids=["batched", "unbatched"])
def test_vmap_makes_one_call(case, mapped, batched, device):
    ours, plain, (input, weight, bias) = as_functions(case, device)
    dims = tuple(1 if maps else None for maps in mapped)
    operands = [
        stacked(each, 1) if maps else each
        for each, maps in zip((input if batched else input[0], weight, bias), mapped, strict=True)
    ]
    with OurCalls() as calls:
        output = func.vmap(ours, dims)(*operands)
    assert calls.count == 1
    assert_close(output, func.vmap(plain, dims)(*operands))


@each_layer
def test_nested_vmap(case, device):
    ours, plain, (input, weight, bias) = as_functions(case, device)
    operands = stacked(input, 0), stacked(weight, 0), bias
    nested = [func.vmap(func.vmap(f, (0, None, None)), (None, 0, None)) for f in (ours, plain)]
    assert_close(*(function(*operands) for function in nested))


@each_layer
def test_per_sample_gradients(case, device):
    ours, plain, (input, weight, bias) = as_functions(case, device)
    gradient, reference = (func.grad(scalar(f), argnums=(0, 1, 2)) for f in (ours, plain))
    one_by_one = zip(*(reference(sample, weight, bias) for sample in input), strict=True)
    assert_close(
        func.vmap(gradient, (0, None, None))(input, weight, bias),
        tuple(map(torch.stack, one_by_one)),
    )


def expanded_gradients(layer, input, **options):
    input = input.detach().requires_grad_()
    output = call_for_per_sample_grads(layer, **options)(input)
    loss_of(output.relu_()).backward()
    assert all(parameter.grad is None for parameter in layer.parameters())
    trained = [parameter for parameter in layer.parameters() if parameter.requires_grad]
    return output, input.grad, [parameter.grad_sample for parameter in trained]


@each_of(CONVOLUTIONS)
@pytest.mark.parametrize(
    "changes",
    [{"stride": 2}, {"padding": "same", "bias": False}, {"padding_mode": "reflect"}],
    ids=str,
)
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_call_for_per_sample_grads(case, changes, reduction, device):
    ours, plain, input = case.build(device, **changes)
    assert_close(*(expanded_gradients(m, input, loss_reduction=reduction) for m in (ours, plain)))


@each_layer
@pytest.mark.parametrize("frozen", [None, "weight", "bias"])
def test_call_for_per_sample_grads_matches_one_sample_at_a_time(case, frozen, device):
    ours, plain, input = case.build(device)
    if frozen:
        getattr(ours, frozen).requires_grad_(False)
    trained = [parameter for name, parameter in plain.named_parameters() if name != frozen]
    one_by_one = [torch.autograd.grad(loss_of(plain(sample).relu()), trained) for sample in input]
    expected = [torch.stack(each) for each in zip(*one_by_one, strict=True)]
    assert_close(expanded_gradients(ours, input)[2], expected)


@each_layer
def test_call_for_per_sample_grads_needs_its_batch(case):
    ours, _, input = case.build("cpu")
    with pytest.raises(RuntimeError, match="batched input"):
        call_for_per_sample_grads(ours)(input[0])
    with pytest.raises(RuntimeError, match="batch_size is 7, but input has 3"):
        call_for_per_sample_grads(ours, batch_size=7)(input)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["fft_conv", "conv_transpose"])
def test_a_result_never_shares_the_tangent_of_the_bias(kind, rank, device):
    function = getattr(torch_convkit, f"{kind}{rank}d")
    one = torch.ones(1, 1, *[1] * rank, device=device)
    bias, tangent = torch.zeros(1, device=device), torch.ones(1, device=device)

    def scaled_in_place(bias):
        return function(one, one, bias).mul_(5).flatten() + bias

    assert func.jvp(scaled_in_place, (bias,), (tangent,))[1].item() == 6
    with forward_ad.dual_level():
        dual = scaled_in_place(forward_ad.make_dual(bias, tangent))
        assert forward_ad.unpack_dual(dual).tangent.item() == 6
    assert tangent.item() == 1


def test_vmap_under_autocast(device):
    layer = torch_convkit.FFTConv2d(2, 3, 4, padding="same", device=device)
    images = torch.randn(MAPPED, 2, 9, 8, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(func.vmap(layer)(images), layer(images))


def halves(device):
    return tuple(torch.randn(2, MAPPED, 8, dtype=torch.float16, device=device))


@each_half_complex
def test_half_complex_tangents_are_permuted_like_the_values(operator, device):
    point, tangents = halves(device), halves(device)
    assert_close(func.jvp(operator, point, tangents), (operator(*point), operator(*tangents)))


@each_half_complex
def test_half_complex_vmap(operator, device):
    first, second = halves(device)
    with OurCalls() as calls:
        output = func.vmap(operator, (1, None))(first.T, second[0])
    assert calls.count == 1
    assert torch.equal(output, operator(first, second[0].expand_as(first)))


@each_half_complex
def test_half_complex_per_sample_gradients(operator, device):
    first, second = halves(device)
    gradients = func.vmap(func.grad(lambda a, b: loss_of(operator(a, b))))(first, second)
    torch.testing.assert_close(gradients, first.float().cos().half())
