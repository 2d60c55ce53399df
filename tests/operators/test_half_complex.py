"""The operators between the RIRI and RRII layouts."""

import math

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from support import HALF_DTYPES, each_dtype, embedded, same_bits

from torch_convkit import half_complex_pack, half_complex_repack, half_complex_unpack

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")


def bit_patterns(shape, dtype, device):
    generator = torch.Generator().manual_seed(math.prod(shape))
    bits = torch.randint(-(2**15), 2**15, shape, dtype=torch.int16, generator=generator)
    return bits.to(device).view(dtype)


def picked(values, places):
    """Of each four values along the last dimension, those at `places`."""
    quads = values.view(torch.int16).unflatten(-1, (values.size(-1) // 4, 4))
    return quads[..., places].flatten(-2).view(values.dtype)


def assert_all_move_bits(rrii, view=lambda values: values):
    first, second = picked(rrii, [0, 2]), picked(rrii, [1, 3])
    assert same_bits(half_complex_repack(view(rrii)), picked(rrii, [0, 2, 1, 3]))
    assert same_bits(half_complex_pack(view(first), second), rrii)
    assert same_bits(half_complex_pack(first, view(second)), rrii)
    assert all(map(same_bits, half_complex_unpack(view(rrii)), (first, second)))


@each_dtype(HALF_DTYPES)
def test_the_documented_examples(device, dtype):
    def row(*values):
        return torch.tensor(values, dtype=dtype, device=device)

    assert half_complex_repack(row(1, 2, 3, 4)).tolist() == [1, 3, 2, 4]
    assert half_complex_pack(row(1, 3), row(2, 4)).tolist() == [1, 2, 3, 4]
    assert [part.tolist() for part in half_complex_unpack(row(1, 2, 3, 4))] == [[1, 3], [2, 4]]


@each_dtype(HALF_DTYPES)
def test_every_bit_pattern_survives_in_every_place(device, dtype):
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    rrii = torch.stack([bits.roll(shift) for shift in range(4)]).to(device).view(dtype)
    assert_all_move_bits(rrii)
    assert same_bits(half_complex_repack(half_complex_repack(rrii)), rrii)


@pytest.mark.parametrize("quads", [1, 2, 3, 5, 7, 9, 17, 63, 257, 4099, 1_000_003])
def test_every_tail(device, quads):
    assert_all_move_bits(bit_patterns((4 * quads,), torch.float16, device))


@pytest.mark.parametrize("offset", range(1, 9))
def test_every_offset_within_a_packet(device, offset):
    rrii = bit_patterns((3, 4 * 37), torch.bfloat16, device)

    def shifted(values):
        return embedded(values, offset=offset)

    assert_all_move_bits(rrii, shifted)


@pytest.mark.parametrize(
    "view",
    [
        lambda values: embedded(values, order=(2, 0, 1)),
        lambda values: embedded(values, steps=(1, 1, 2)),
        lambda values: embedded(values, steps=(2, 3, 1)),
    ],
    ids=["permuted", "gaps_in_rows", "gaps_between_rows"],
)
def test_views(device, view):
    assert_all_move_bits(torch.randn(3, 5, 12, device=device).half(), view)


def test_an_expanded_input(device):
    assert_all_move_bits(torch.randn(8, device=device).half().expand(5, 8))


@pytest.mark.parametrize("shape", [(0,), (0, 8), (3, 0), (2, 0, 4)], ids=str)
def test_empty_tensors(device, shape):
    assert_all_move_bits(torch.empty(shape, dtype=torch.float16, device=device))


def test_inputs_are_neither_written_nor_aliased(device):
    input = bit_patterns((4, 16), torch.float16, device)
    before = input.clone()
    for result in (
        half_complex_repack(input),
        half_complex_pack(input, input),
        *half_complex_unpack(input),
    ):
        result.zero_()
    assert same_bits(input, before)


@pytest.mark.parametrize("is_conjugate", [False, True])
def test_complex32_counts_as_pairs_of_float16(device, is_conjugate):
    pairs = torch.randn(3, 6, 2, device=device).half()
    values = torch.view_as_complex(pairs)
    if is_conjugate:
        values, pairs = values.conj(), pairs * pairs.new_tensor([1, -1])
    reals = pairs.flatten(-2)
    assert same_bits(half_complex_repack(values), half_complex_repack(reals))
    assert same_bits(half_complex_pack(values, reals), half_complex_pack(reals, reals))
    assert all(map(same_bits, half_complex_unpack(values), half_complex_unpack(reals)))


def test_an_odd_count_of_complex_values_pairs_with_another(device):
    pairs = torch.randn(2, 3, 5, 2, device=device).half()
    parts = half_complex_unpack(half_complex_pack(*torch.view_as_complex(pairs)))
    assert all(map(same_bits, parts, pairs.flatten(-2)))


def test_meta_tensors():
    input = torch.empty(3, 8, dtype=torch.bfloat16, device="meta")
    results = [
        half_complex_repack(input),
        half_complex_pack(input, input),
        *half_complex_unpack(input),
    ]
    assert [result.shape for result in results] == [(3, 8), (3, 16), (3, 4), (3, 4)]
    assert all(result.is_meta and result.dtype == torch.bfloat16 for result in results)


def by_indexing(first, second):
    """What `by_operators` computes, in PyTorch's own operators."""
    rrii = torch.stack([first, second], -1).flatten(-2)
    quads = rrii.unflatten(-1, (-1, 4))[..., [0, 2, 1, 3]] * rrii.new_tensor([1, 2, 4, 8])
    return quads[..., 0::2].flatten(-2), quads[..., 1::2].flatten(-2)


def by_operators(first, second):
    riri = half_complex_repack(half_complex_pack(first, second))
    return half_complex_unpack(riri * riri.new_tensor([1, 2, 4, 8]).repeat(riri.size(-1) // 4))


def small_integers(count, dtype, device):
    """Their sums and products are exact in both dtypes."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(-2, 3, (count, 3, 6), generator=generator).to(device, dtype).unbind()


@pytest.mark.parametrize("used", [[0], [1], [0, 1]], ids=str)
@each_dtype(HALF_DTYPES)
def test_first_and_second_derivatives(device, dtype, used):
    def derivatives(function):
        leaves = [values.requires_grad_() for values in small_integers(2, dtype, device)]
        results = function(*leaves)
        loss = sum(results[index].square().sum() for index in used)
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        return [*first, *torch.autograd.grad(first[0].sum() + 2 * first[1].sum(), leaves)]

    assert all(map(torch.equal, derivatives(by_operators), derivatives(by_indexing)))


@pytest.mark.parametrize("dual", [[0], [1], [0, 1]], ids=str)
def test_forward_mode(device, dual):
    def tangents(function):
        *inputs, tangent = small_integers(3, torch.float16, device)
        with forward_ad.dual_level():
            for index in dual:
                inputs[index] = forward_ad.make_dual(inputs[index].clone(), tangent.clone())
            return [forward_ad.unpack_dual(result).tangent for result in function(*inputs)]

    assert all(map(torch.equal, tangents(by_operators), tangents(by_indexing)))


def test_a_complex32_input_gets_a_complex32_gradient(device):
    pairs = torch.randn(3, 4, 2, device=device).half()
    leaf = torch.view_as_complex(pairs).requires_grad_()
    grad_output = torch.randn(3, 8, device=device).half()
    (gradient,) = torch.autograd.grad(half_complex_repack(leaf), leaf, grad_output)
    assert same_bits(torch.view_as_real(gradient).flatten(-2), picked(grad_output, [0, 2, 1, 3]))


@pytest.mark.parametrize("function", [half_complex_repack, half_complex_unpack])
@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((2, 4), torch.float32, "input must be float16, bfloat16 or complex32.*Float"),
        ((2, 4), torch.int16, "input must be float16.*Short"),
        ((2, 4), torch.complex64, "input must be float16.*ComplexFloat"),
        ((4, 6), torch.float16, r"last dimension of input.*multiple of 4.*\[4, 6\]"),
        ((4, 3), torch.complex32, r"last dimension of input.*multiple of 2.*\[4, 3\]"),
        ((), torch.float16, "input.*dimension"),
    ],
)
def test_a_bad_input_is_named(device, function, shape, dtype, message):
    with pytest.raises(RuntimeError, match=message):
        function(torch.empty(shape, dtype=dtype, device=device))


def test_pack_names_what_does_not_match(device):
    first = torch.ones(2, 4, dtype=torch.float16, device=device)
    for second, message in [
        (first[:1], r"same size.*\[2, 4\].*\[1, 4\]"),
        (first[:, :3], r"second.*multiple of 2.*\[2, 3\]"),
        (first.bfloat16(), r"Half.*BFloat16.*same dtype"),
        (first.float(), r"second must be float16.*Float"),
        (first.to("meta" if device.type == "cpu" else "cpu"), "same device"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            half_complex_pack(first, second)
