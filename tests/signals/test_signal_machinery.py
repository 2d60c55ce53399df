"""Signals under TorchScript, torch.compile, export and torch.func."""

import pytest
import torch
from signal_oracle import assert_has_gradients, assert_is_convolution, direct_sum, noise
from support import same_bits
from torch import nn
from torch.func import grad, hessian, vmap

from torch_convkit import Filter, convolve, correlate


def assert_close(result, expected):
    torch.testing.assert_close(result.cpu(), expected.cpu(), rtol=1e-12, atol=1e-12)


def every_form(input, kernel):
    first = convolve(input, kernel)
    second = correlate(first, kernel, "same", boundary="reflect", dim=(1, 0))
    third = convolve(second, kernel[0], mode="causal", dim=0)
    return correlate(third, kernel, "valid", dim=[0, 1])


class Causal(nn.Module):
    def forward(self, input, kernel):
        return convolve(input, kernel, "causal", dim=-1)


def test_script_and_trace(device):
    operands = noise(7, 8, device=device), noise(3, 4, device=device)
    expected = every_form(*operands)
    assert same_bits(torch.jit.script(every_form)(*operands), expected)
    assert same_bits(torch.jit.trace(every_form, operands)(*operands), expected)
    assert same_bits(torch.fx.symbolic_trace(every_form)(*operands), expected)
    assert same_bits(torch.jit.script(convolve)(*operands, "same"), convolve(*operands, "same"))


def test_script_takes_every_form_of_dim(device):
    scripted = torch.jit.script(correlate)
    volume = noise(4, 5, 6, device=device)
    for dim, taps in ((1, [2]), ((0,), [2]), ((2, 0), [2, 3]), ((1, 2, 0), [2, 3, 4]), ([1], [3])):
        kernel = noise(*taps, device=device)
        assert same_bits(scripted(volume, kernel, dim=dim), correlate(volume, kernel, dim=dim))


def test_compile_makes_one_graph_for_all_lengths(device):
    compiled = torch.compile(Causal(), backend="aot_eager", fullgraph=True, dynamic=True)
    for length, stance in ((20, "default"), (33, "fail_on_recompile")):
        input = noise(2, 3, length, device=device).requires_grad_()
        kernel = noise(3, length, device=device).requires_grad_()
        with torch.compiler.set_stance(stance):
            result = compiled(input, kernel)
        assert_is_convolution(result, input, kernel, "causal", dims=(-1,))
        assert_has_gradients(result, input, kernel, "causal", dims=(-1,))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_compile_takes_boundaries_and_filters(dtype, device):
    def run(input, kernel):
        return every_form(blur.adjoint(blur(input)), kernel)

    operands = [noise(*s, dtype=dtype, device=device).requires_grad_() for s in ((7, 8), (3, 4))]
    blur = Filter(noise(2, 3, dtype=dtype, device=device), (7, 8), boundary="symmetric")
    compiled = torch.compile(run, backend="aot_eager", fullgraph=True, dynamic=False)
    results = compiled(*operands), run(*operands)
    assert same_bits(*results)
    gradients = (torch.autograd.grad(each.abs().mean(), operands) for each in results)
    for ours, expected in zip(*gradients, strict=True):
        assert_close(ours, expected)


def test_export_leaves_batch_and_length_open(device):
    batch, length = torch.export.Dim("batch"), torch.export.Dim("length")
    example = noise(2, 3, 20, device=device), noise(3, 20, device=device)
    shapes = {0: batch, 2: length}, {1: length}
    program = torch.export.export(Causal(), example, dynamic_shapes=shapes)
    input, kernel = noise(4, 3, 50, device=device), noise(3, 50, device=device)
    for form in (program, program.run_decompositions()):
        assert_is_convolution(form.module()(input, kernel), input, kernel, "causal", dims=(-1,))


@pytest.mark.parametrize("in_dims", [(0, None), (None, 0), (0, 0), (2, 1)], ids=str)
@pytest.mark.parametrize(
    ("taps", "dim"), [((3, 4), None), ((4,), 0), ((2, 1, 4), -1)], ids=["last", "first", "bank"]
)
def test_vmap_is_a_loop(in_dims, taps, dim, device):
    def run(input, kernel):
        return correlate(input, kernel, "same", boundary="circular", dim=dim)

    def loss(input, kernel):
        return run(input, kernel).sin().sum()

    stacks = noise(3, 7, 8, device=device), noise(3, *taps, device=device)
    pairs = list(zip(stacks, in_dims, strict=True))
    mapped = [each[0] if at is None else each.movedim(0, at) for each, at in pairs]
    rows = [[each[0 if at is None else row] for each, at in pairs] for row in range(3)]
    for function in (run, grad(loss, 0), grad(loss, 1)):
        expected = torch.stack([function(*row) for row in rows])
        assert_close(vmap(function, in_dims)(*mapped), expected)


def test_vmap_gives_a_filter_a_batch(device):
    blur = Filter(noise(2, 3, 4, device=device), (7, 8), "full", boundary="reflect", dim=(0, 1))
    for function, shape in ((blur, (7, 8)), (blur.adjoint, (2, 9, 11))):
        stack = noise(3, *shape, device=device)
        assert_close(vmap(function)(stack), torch.stack([function(each) for each in stack]))


def test_hessian(device):
    def curvature(function, both):
        return hessian(lambda both: function(both[:6], both[6:]).sin().sum())(both)

    both = noise(10)
    ours = curvature(lambda x, k: convolve(x, k, "same", boundary="symmetric"), both.to(device))
    assert_close(ours, curvature(lambda x, k: direct_sum(x, k, "same", "symmetric"), both))


def test_autocast_leaves_the_dtype_to_the_operands(device):
    input, kernel = (noise(n, dtype=torch.float32, device=device) for n in (200, 60))
    with torch.autocast(device.type, torch.bfloat16):
        result = convolve(input, kernel, boundary="replicate")
    assert same_bits(result, convolve(input, kernel, boundary="replicate"))


def test_meta_tensors_give_the_shape():
    input = torch.empty(5, 1, 100, dtype=torch.bfloat16, device="meta")
    result = convolve(input, torch.empty(3, 8, device="meta"), dim=-1)
    assert (result.shape, result.dtype, result.is_meta) == ((5, 3, 107), torch.bfloat16, True)
