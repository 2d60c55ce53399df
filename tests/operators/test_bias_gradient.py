"""The bias gradient of a large flat output gradient, whose rounding errors all point one way."""

import math
from fractions import Fraction

import pytest
import torch
from support import REAL_DTYPES, each_dtype, embedded

import torch_convkit
from torch_convkit._accuracy import TOLERANCES

# Not a short binary fraction.
LEVEL = 0.1
SHAPES = {
    "many_samples": (200_003, 2, 3, 2),
    "large_planes": (3, 2, 1031, 1021),
    "one_channel": (64, 1, 256, 256),
    "many_rows": (1, 3, 300_007, 2),
    "unbatched": (2, 1500, 700),
    "many_lines": (100_003, 3, 5),
    "long_lines": (2, 3, 1_100_009),
}
LINES = ("many_lines", "long_lines")
LAYOUTS = {
    "contiguous": lambda values: values,
    "channels_last": lambda values: values.movedim(1, -1).contiguous().movedim(-1, 1),
    "reversed": lambda values: embedded(values, list(reversed(range(values.dim())))),
    "gaps": lambda values: embedded(values, steps=[1] * (values.dim() - 2) + [2, 1]),
    "expanded": lambda values: values.flatten()[0].expand_as(values),
}


def add_bias(bias, shape, rank, transposed=False):
    """A convolution whose output has `shape`."""
    function = getattr(torch_convkit, f"{'conv_transpose' if transposed else 'fft_conv'}{rank}d")
    weight = bias.new_ones(len(bias), 1, *[1] * rank)
    return function(bias.new_zeros(shape), weight, bias, groups=len(bias))


def bias_gradient(gradient, rank, **options):
    bias = gradient.new_zeros(gradient.size(-rank - 1)).requires_grad_()
    return torch.autograd.grad(add_bias(bias, gradient.shape, rank, **options), bias, gradient)[0]


def assert_sums_flat(result, gradient):
    exact = Fraction(gradient.flatten()[0].item()) * (gradient.numel() // result.numel())
    assert result.dtype == gradient.dtype
    for value in result.flatten().tolist():
        assert float(abs(Fraction(value) / exact - 1)) <= TOLERANCES[result.dtype]


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("name", SHAPES)
@each_dtype(REAL_DTYPES)
def test_flat_gradients(device, dtype, name, layout):
    # The sum must fit float16.
    level = LEVEL / 64 if dtype == torch.float16 else LEVEL
    gradient = layout(torch.full(SHAPES[name], level, dtype=dtype, device=device))
    assert_sums_flat(bias_gradient(gradient, 1 if name in LINES else 2), gradient)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("name", SHAPES)
def test_every_term_is_counted_once(device, name, layout):
    torch.manual_seed(0)
    rank = 1 if name in LINES else 2
    gradient = layout(torch.randint(-9, 10, SHAPES[name], dtype=torch.float64, device=device))
    expected = gradient.movedim(-rank - 1, 0).flatten(1).sum(1)
    assert torch.equal(bias_gradient(gradient, rank, transposed=True), expected)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "reversed"])
@pytest.mark.parametrize("shape", [(9, 40, 8, 8), (5, 264, 7, 7), (3, 3, 150, 100), (1, 8, 1, 1)])
@each_dtype(REAL_DTYPES[:-1])
def test_each_channel_gets_its_own_terms(device, dtype, shape, layout):
    torch.manual_seed(0)
    gradient = LAYOUTS[layout](torch.randint(-9, 10, shape, dtype=dtype, device=device))
    expected = gradient.double().sum((0, 2, 3)).to(dtype)
    assert torch.equal(bias_gradient(gradient, 2), expected)


def test_a_compiled_graph_is_as_accurate_at_every_size(device):
    torch.compiler.reset()
    compiled = torch.compile(torch_convkit.fft_conv2d, fullgraph=True, dynamic=True)
    weight = torch.ones(2, 2, 1, 1, device=device)
    bias = torch.zeros(2, device=device, requires_grad=True)
    for stance, shape in (("default", (7, 2, 5, 6)), ("fail_on_recompile", (200_003, 2, 3, 4))):
        gradient = torch.full(shape, LEVEL, device=device)
        with torch.compiler.set_stance(stance):
            output = compiled(torch.zeros_like(gradient), weight, bias)
        assert_sums_flat(torch.autograd.grad(output, bias, gradient)[0], gradient)


def test_vmap_is_as_accurate(device):
    shape = SHAPES["many_samples"]
    gradients = torch.full((3, *shape), LEVEL, device=device)
    bias = torch.zeros(shape[1], device=device)
    _, pull_back = torch.func.vjp(lambda bias: add_bias(bias, shape, 2), bias)
    assert_sums_flat(torch.vmap(pull_back)(gradients)[0], gradients)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_partial_sums_take_little_memory(layout):
    gradient = layout(torch.full(SHAPES["large_planes"], LEVEL))
    with torch.autograd.profiler.profile(use_kineto=False, profile_memory=True) as profile:
        torch.ops.convkit._long_sum(gradient, [0, 2, 3])
    largest = max(event.self_cpu_memory_usage for event in profile.function_events)
    assert 0 < largest < math.prod(gradient.shape) * gradient.element_size() / 100
