"""The transforms that follow a boundary in their loads and stores, with no copy."""

import math
from typing import NamedTuple

import pytest
import torch
from signal_oracle import (
    BOUNDARIES,
    assert_has_gradients,
    assert_is_convolution,
    assert_within_bound,
    direct_sum,
    noise,
)

from torch_convkit import _C, FFTConv2d, FFTConv3d, convolve
from torch_convkit._accuracy import widened
from torch_convkit._plans import choice, forced

each_boundary = pytest.mark.parametrize(
    "boundary", [each for each in BOUNDARIES if each != "zeros"]
)
PICTURES = (3, 2, 64, 45), (2, 9, 7)
LINES = (3, 2, 5000), (2, 251)
STACKS = (3, 2, 9, 20, 27), (2, 5, 5, 7)


class Way(NamedTuple):
    device: str
    algorithm: str
    variant: str
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    tile: tuple[int, int] | None = None

    def __str__(self):
        return f"{self.device}-{self.algorithm}.{self.variant}-{len(self.dims)}d-{self.tile}"

    @property
    def dims(self):
        return tuple(range(1 - len(self.shapes[1]), 0))

    def operands(self, dtype=torch.float32):
        return [noise(*each, dtype=dtype, device=self.device) for each in self.shapes]

    def roles(self, boundary):
        is_gpu = self.device == "cuda"
        (traits,) = (
            each
            for each in _C.algorithms_of(is_gpu)
            if (each.algorithm, each.variant) == (self.algorithm, self.variant)
        )
        roles = {_C.Role.OUTPUT, _C.Role.INPUT}
        if not is_gpu or self.algorithm != "fused_tiles":
            roles.add(_C.Role.WEIGHT)
        if self.algorithm == "large_tiles" and self.shapes == LINES and boundary != "circular":
            roles.remove(_C.Role.INPUT)  # They are wound, which leaves no margins to fold.
        return [role for role in roles if traits.follows_boundary(role, boundary == "circular")]

    def taken(self, boundary):
        only = choice(self.algorithm, self.variant, self.tile, framed=0, extended=0)
        return forced(only, self.roles(boundary))

    def convolve(self, input, kernel, boundary, mode="same"):
        return convolve(input, kernel, mode, boundary=boundary, dim=self.dims)


WAYS = [
    *(
        Way("cuda", algorithm, "plain", PICTURES, tile)
        for algorithm in ("fused_tiles", "fused_sum")
        for tile in ((20, 20), (32, 32), (64, 64), None)
    ),
    *(
        Way("cuda", "large_tiles", variant, shapes)
        for variant in ("plain", "row_pairs")
        for shapes in (PICTURES, LINES)
    ),
    Way("cuda", "large_tiles", "plain", PICTURES, (32, 32)),
    *(Way("cuda", "staged_tiles", "plain", PICTURES, tile) for tile in ((20, 20), (96, 96))),
    Way("cuda", "fused_lines", "plain", LINES),
    Way("cuda", "fused_lines", "plain", LINES, (1, 2048)),
    Way("cuda", "large_tiles", "stacks", STACKS),
    *(Way("cuda", "staged_tiles", "stacks", STACKS, tile) for tile in ((32, 32), (128, 128))),
    *(
        Way("cpu", algorithm, variant, PICTURES, tile)
        for algorithm, variant in (
            ("fused_tiles", "plain"),
            ("fused_tiles", "channel_lanes"),
            ("staged_tiles", "plain"),
        )
        for tile in ((32, 32), None)
    ),
    Way("cpu", "fused_tiles", "plain", LINES),
    Way("cpu", "staged_tiles", "stacks", STACKS),
]


def each_of(ways):
    params = [pytest.param(way, marks=[pytest.mark.gpu] * (way.device == "cuda")) for way in ways]
    return pytest.mark.parametrize("way", params, ids=str)


each_way = each_of(WAYS)


@each_way
@each_boundary
def test_results_and_gradients(way, boundary):
    input, kernel = (each.requires_grad_() for each in way.operands())
    with way.taken(boundary):
        result = way.convolve(input, kernel, boundary)
        assert_has_gradients(result, input, kernel, "same", boundary, way.dims)
    operands = input.detach(), kernel.detach()
    assert_is_convolution(result.detach(), *operands, "same", boundary, way.dims)


@each_way
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_values(way, dtype):
    input, kernel = way.operands(dtype)
    with way.taken("reflect"):
        result = way.convolve(input, kernel, "reflect")
    assert_is_convolution(result, input, kernel, "same", "reflect", way.dims)


@each_of(way for way in WAYS if way.shapes != LINES)
@pytest.mark.parametrize("boundary", ["reflect", "replicate"])
def test_16_bit_gradients_of_a_layer(way, boundary):
    """Those of a signal are summed in float32."""
    input, kernel = (each.requires_grad_() for each in way.operands(torch.bfloat16))
    channels, *taps = kernel.shape
    layer = (FFTConv2d if len(taps) == 2 else FFTConv3d)(
        channels, channels, taps, padding="same", groups=channels, bias=False, padding_mode=boundary
    )
    weight = kernel.flip(way.dims).unsqueeze(1)
    with way.taken(boundary):
        result = torch.func.functional_call(layer, {"weight": weight}, input)
        assert_has_gradients(result, input, kernel, "same", boundary, way.dims)


@each_of(way for way in WAYS if way.device == "cpu" or way.algorithm == "large_tiles")
@each_boundary
def test_float64(way, boundary):
    input, kernel = (each.requires_grad_() for each in way.operands(torch.float64))
    with way.taken(boundary):
        result = way.convolve(input, kernel, boundary)
        assert_has_gradients(result, input, kernel, "same", boundary, way.dims)
    assert_is_convolution(
        result.detach(), input.detach(), kernel.detach(), "same", boundary, way.dims
    )


@each_way
@each_boundary
@pytest.mark.parametrize("mode", ["full", "causal"])
def test_margins_of_a_whole_kernel(way, boundary, mode):
    input, kernel = way.operands()
    with way.taken(boundary):
        result = way.convolve(input, kernel, boundary, mode)
    assert_is_convolution(result, input, kernel, mode, boundary, way.dims)


def spoiled(values):
    """A NaN, a no-data value and a silence, each by an edge and in a sample of its own."""
    values = values.clone()
    values[0].view(-1)[1] = math.nan
    values[1].view(-1)[-2] = torch.finfo(values.dtype).min
    values[2, ..., : values.size(-1) // 2] = 0
    return values


def assert_mended(result, expected, source, kernel):
    result = result.cpu()
    assert torch.equal(result.isfinite(), expected.isfinite())
    assert (expected == 0).any() and not result[expected == 0].any()
    for own, right, values in zip(result, expected, source, strict=True):
        rest = (each.masked_fill(~right.isfinite(), 0) for each in (own, right))
        assert_within_bound(*rest, values.nan_to_num(), kernel, kernel[0].numel())


@each_way
@each_boundary
def test_hard_values_by_the_edges(way, boundary):
    clean, kernel = way.operands()
    kernel /= kernel.abs().sum()
    hard = spoiled(clean)
    twin = widened(clean.cpu()).requires_grad_()
    sums = direct_sum(twin, kernel, "same", boundary, way.dims)
    (expected,) = torch.autograd.grad(sums, twin, widened(hard.cpu()))
    with way.taken(boundary):
        result = way.convolve(hard, kernel, boundary)
        output = way.convolve(clean.requires_grad_(), kernel, boundary)
        (gradient,) = torch.autograd.grad(output, clean, hard)
    assert_mended(result, direct_sum(hard, kernel, "same", boundary, way.dims), hard, kernel)
    assert_mended(gradient, expected, hard, kernel)


@pytest.mark.parametrize("taps", [255, 1801])
def test_an_edge_that_is_repeated_many_times_sums_a_flat_gradient_accurately(device, taps):
    shift = torch.zeros(2, taps, 3, device=device)
    shift[:, 0, 1] = 1
    input = torch.zeros(2, 1000, 8, device=device, requires_grad=True)
    result = convolve(input, shift, "same", boundary="replicate", dim=(-2, -1))
    flat = torch.full_like(result, 1 / 3)
    (gradient,) = torch.autograd.grad(result, input, flat)
    expected = widened(flat.cpu())
    expected[:, : taps // 2] = 0
    expected[:, -1] *= taps // 2 + 1
    assert_within_bound(gradient, expected, flat, shift, 1)


@pytest.mark.gpu
@each_boundary
def test_a_large_kernel_takes_no_memory_for_a_copy(boundary):
    input = torch.randn(32, 16, 56, 56, device="cuda", requires_grad=True)
    kernel = torch.randn(16, 21, 21, device="cuda", requires_grad=True)
    gradient = torch.randn_like(input)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = convolve(input, kernel, "same", boundary=boundary, dim=(-2, -1))
    torch.autograd.grad(result, (input, kernel), gradient)
    assert torch.cuda.max_memory_allocated() - before < 2.5 * input.nbytes
