"""Refusals: PyTorch's kind of error, naming the argument and its value."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import DENSE, assert_matches_pytorch, each_dtype

import torch_convkit
from torch_convkit import _C

PLAIN, TRANSPOSED = "fft_conv2d", "conv_transpose2d"
LINES = ("fft_conv1d", "conv_transpose1d")
# These fit both 2-D functions. A tuple stands for a tensor of that size.
VALID = {"input": (2, 4, 8, 9), "weight": (4, 4, 3, 3)}
VALID_LINE = {"input": (2, 4, 9), "weight": (4, 4, 3)}

# The arguments that differ from the valid ones, and what the message must say.
REFUSED_BY_BOTH = {
    "zero_stride": ({"stride": 0}, r"stride.*\[0"),
    "negative_stride": ({"stride": [1, -2]}, r"stride.*-2"),
    "three_strides": ({"stride": [1, 2, 3]}, r"stride.*\[1, 2, 3\]"),
    "no_strides": ({"stride": []}, r"stride.*\[\]"),
    "negative_padding": ({"padding": -1}, r"padding.*-1"),
    "zero_dilation": ({"dilation": [1, 0]}, r"dilation.*\[1, 0\]"),
    "zero_groups": ({"groups": 0}, r"groups.* 0"),
    "negative_groups": ({"groups": -2}, r"groups.*-2"),
    "indivisible_groups": ({"groups": 3}, r"groups=3.*weight.*\[4, 4, 3, 3\]"),
    "wrong_channels": ({"input": (2, 5, 8, 9)}, r"input.* 4 channels.*\[2, 5, 8, 9\]"),
    "wrong_bias_length": ({"bias": (5,)}, r"bias.* 4 .*\[5\]"),
    "matrix_bias": ({"bias": (4, 1)}, r"bias.*\[4, 1\]"),
    "five_dimensions": ({"input": (1, 2, 4, 8, 9)}, r"input.*\[1, 2, 4, 8, 9\]"),
    "two_dimensions": ({"input": (8, 9)}, r"input.*\[8, 9\]"),
    "flat_weight": ({"weight": (4, 4, 3)}, r"weight.*\[4, 4, 3\]"),
    "no_taps": ({"weight": (4, 4, 0, 3)}, r"weight.*\[4, 4, 0, 3\]"),
    "no_rows": ({"input": (2, 4, 0, 9), "padding": 2}, r"input.*\[2, 4, 0, 9\]"),
}
REFUSED_BY_ONE = {
    "kernel_over_image": (
        PLAIN,
        {"input": (1, 4, 4, 4), "dilation": 2, "stride": 2},
        r"4 x 4.*5 x 5",
    ),
    "unknown_padding": (PLAIN, {"padding": "full"}, r"padding.*'full'"),
    "strided_same": (PLAIN, {"padding": "same", "stride": 2}, r"'same'.*stride \[2"),
    "output_padding_at_stride": (
        TRANSPOSED,
        {"stride": 2, "output_padding": 2},
        r"output_padding \[2.*stride \[2.*dilation \[1",
    ),
    "negative_output_padding": (TRANSPOSED, {"output_padding": -1}, r"output_padding.*-1"),
    "cropped_away": (TRANSPOSED, {"padding": [6, 0]}, r"padding \[6, 0\].*height.*-2"),
}
REFUSED_LINES = {
    "two_strides": ({"stride": [1, 2]}, r"stride.*\[1, 2\]"),
    "zero_stride": ({"stride": 0}, r"1d: stride.*\[0\]"),
    "negative_padding": ({"padding": -1}, r"1d: padding.*\[-1\]"),
    "wrong_channels": ({"input": (2, 5, 9)}, r"1d: .*\[4, 4, 3\].* 4 channels.*\[2, 5, 9\]"),
    "no_samples": ({"input": (2, 4, 0), "padding": 2}, r"1d: input.*length.*\[2, 4, 0\]"),
    "image": ({"input": (2, 4, 8, 9)}, r"input.*\[2, 4, 8, 9\]"),
    "image_weight": ({"weight": (4, 4, 3, 3)}, r"weight.*\[4, 4, 3, 3\]"),
}
REFUSALS = {
    **{
        f"{name}-{case}": (name, VALID | changes, message)
        for name in (PLAIN, TRANSPOSED)
        for case, (changes, message) in REFUSED_BY_BOTH.items()
    },
    **{
        f"{name}-{case}": (name, VALID | changes, message)
        for case, (name, changes, message) in REFUSED_BY_ONE.items()
    },
    **{
        f"{name}-{case}": (name, VALID_LINE | changes, message)
        for name in LINES
        for case, (changes, message) in REFUSED_LINES.items()
    },
    "kernel_over_line": ("fft_conv1d", VALID_LINE | {"dilation": 5}, r"1d: .*\(9\).*\(11\)"),
    "line_cropped_away": ("conv_transpose1d", VALID_LINE | {"padding": 7}, r"1d: .*length.*-3"),
}

each_function = pytest.mark.parametrize("name", [PLAIN, TRANSPOSED])


def with_tensors(arguments, device, dtype=torch.float64):
    """Tensors are views of one value, so that any size is cheap."""
    one = torch.ones((), dtype=dtype, device=device)
    return {
        name: one.expand(value) if isinstance(value, tuple) else value
        for name, value in arguments.items()
    }


def call(name, arguments, device, dtype=torch.float64):
    return getattr(torch_convkit, name)(**with_tensors(arguments, device, dtype))


@pytest.mark.parametrize(("name", "arguments", "message"), REFUSALS.values(), ids=REFUSALS)
def test_what_pytorch_refuses(device, name, arguments, message):
    with pytest.raises(RuntimeError):
        getattr(F, name.removeprefix("fft_"))(**with_tensors(arguments, "cpu"))
    for place in (device, "meta"):
        with pytest.raises(RuntimeError, match=message):
            call(name, arguments, place)


@pytest.mark.parametrize("argument", ["weight", "bias"])
@each_function
def test_mixed_dtypes(device, name, argument):
    arguments = with_tensors(VALID | {"bias": (4,)}, device, torch.bfloat16)
    arguments[argument] = arguments[argument].float()
    with pytest.raises(RuntimeError, match=rf"input \(BFloat16\).*{argument} \(Float\)"):
        call(name, arguments, device)


@pytest.mark.parametrize("argument", ["input", "weight", "bias"])
@each_function
def test_mixed_devices(device, name, argument):
    other = "meta" if device.type == "cpu" else "cpu"
    arguments = with_tensors(VALID | {"bias": (4,)}, device)
    arguments[argument] = arguments[argument].to(other)
    with pytest.raises(RuntimeError, match=rf"{argument} \(on {other}\).*same device"):
        call(name, arguments, device)


@pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")
@each_dtype((torch.int64, torch.uint8, torch.bool, torch.complex32))
@each_function
def test_unsupported_dtypes(device, name, dtype):
    with pytest.raises(RuntimeError, match=r"input must be float16.*got (Long|Byte|Bool|ComplexH)"):
        call(name, VALID, device, dtype)


@each_function
def test_zero_channels(device, name):
    with pytest.raises(RuntimeError, match=r"weight.*\[0, 0, 3, 3\]"):
        call(name, {"input": (2, 0, 8, 9), "weight": (0, 0, 3, 3)}, device)


def test_empty_output(device):
    with pytest.raises(RuntimeError, match="height would be 0"):
        call(TRANSPOSED, VALID | {"padding": 5}, device)


@pytest.mark.parametrize(
    "changes",
    [
        {"stride": 1.5},
        {"stride": [np.float32(1.5)]},
        {"padding": None},
        {"groups": 1.5},
        {"groups": None},
        {"groups": torch.tensor(1.0)},
        {"groups": np.array(1.5)},
        {"groups": np.array(True)},
        {"stride": np.array(2.9)},
        {"stride": [np.array(2.0)]},
        {"padding": np.array("1")},
        {"padding": np.array(1, dtype=object)},
        {"dilation": np.array(1j)},
        {"padding": np.array([1, 1])},
        {"padding": np.array([1])},
        {"dilation": torch.tensor([1, 1])},
        {"input": [[[1.0]]]},
        {"input": None},
        {"weight": np.ones((1, 1, 1))},
        {"bias": [0.0] * 4},
    ],
    ids=lambda changes: " ".join(repr(changes).split()),
)
@pytest.mark.parametrize("name", [PLAIN, TRANSPOSED, *LINES])
def test_arguments_of_the_wrong_type(name, changes):
    arguments = (VALID_LINE if name in LINES else VALID) | changes
    with pytest.raises(TypeError):
        getattr(F, name.removeprefix("fft_"))(**with_tensors(arguments, "cpu"))
    with pytest.raises(TypeError, match=f"^{next(iter(changes))} must be"):
        call(name, arguments, "cpu")


def test_half_complex_functions_refuse_a_list():
    values = [1.0, 2.0, 3.0, 4.0]
    for function in (torch_convkit.half_complex_repack, torch_convkit.half_complex_unpack):
        with pytest.raises(TypeError, match="input must be a tensor, but got list"):
            function(values)
    with pytest.raises(TypeError, match="second must be a tensor, but got list"):
        torch_convkit.half_complex_pack(torch.tensor(values).half(), values)


@pytest.mark.parametrize("two", [np.int64(2), np.array(2), torch.tensor(2)], ids=repr)
@each_function
def test_integers_of_other_types(name, two):
    def with_every_setting(value):
        settings = dict.fromkeys(["stride", "padding", "groups"], value)
        return call(name, VALID | {"weight": (4, 2, 3, 3)} | settings, "cpu")

    assert torch.equal(with_every_setting(two), with_every_setting(2))


@pytest.mark.parametrize("two", [np.int64(2), np.array(2)], ids=repr)
def test_numpys_integers_compile_into_one_graph(two):
    layer, input = torch_convkit.FFTConv2d(2, 2, 3, stride=(two, two)), torch.ones(1, 2, 8, 8)
    assert torch.equal(torch.compile(layer, backend="eager", fullgraph=True)(input), layer(input))


@pytest.mark.parametrize("argument", ["stride", "padding", "dilation"])
@each_function
def test_a_bool_tensor_counts_by_itself_but_not_in_a_list(name, argument):
    true, pytorchs = torch.tensor(True), getattr(F, name.removeprefix("fft_"))
    alone, listed = (VALID | {argument: value} for value in (true, [true, true]))
    torch.testing.assert_close(call(name, alone, "cpu"), pytorchs(**with_tensors(alone, "cpu")))
    with pytest.raises(RuntimeError):
        pytorchs(**with_tensors(listed, "cpu"))
    with pytest.raises(RuntimeError, match=f"^{argument} must be"):
        call(name, listed, "cpu")


@each_function
def test_pythons_bools_count_as_ints(name):
    """PyTorch refuses them, but programs that pass them to us must go on working."""
    bools, ints = ({"groups": one, "stride": one, "padding": [one, one]} for one in (True, 1))
    assert torch.equal(call(name, VALID | bools, "cpu"), call(name, VALID | ints, "cpu"))


@pytest.mark.parametrize("value", [_C.MAX_EXTENT + 1, 2**62, 2**63 - 1])
@pytest.mark.parametrize("argument", ["stride", "padding", "dilation"])
@each_function
def test_arguments_past_the_limit(device, name, argument, value):
    with pytest.raises(RuntimeError, match=rf"{argument} must be at most.*{value}"):
        call(name, VALID | {argument: value}, device)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        (PLAIN, {"input": (1, 4, 3, 2**31)}, f"input.*{2**31}"),
        (PLAIN, {"weight": (4, 4, 3, 2**31)}, f"weight.*{2**31}"),
        (PLAIN, {"padding": 2**30}, f"padding.*{2**31 + 8}"),
        (PLAIN, {"dilation": 2**30}, f"dilation.*{2**31 + 1}"),
        (TRANSPOSED, {"stride": 2**30}, f"stride.*{7 * 2**30 + 3}"),
    ],
)
def test_sizes_past_the_limit(device, name, changes, message):
    with pytest.raises(RuntimeError, match=message):
        call(name, VALID | changes, device)


@each_function
def test_groups_whose_channel_count_overflows(device, name):
    with pytest.raises(RuntimeError, match=f"groups={2**62}"):
        call(name, VALID | {"groups": 2**62}, device)


def test_an_output_whose_element_count_overflows(device):
    with pytest.raises(RuntimeError, match=r"padding \[1073741816, .*overflows"):
        call(PLAIN, VALID | {"padding": 2**30 - 8}, device)
    input = torch.ones(1, 4, 2, 2, device=device)
    with pytest.raises(RuntimeError, match=r"stride \[1073741824, .*overflows"):
        torch_convkit.conv_transpose2d(input, torch.ones(4, 4, 1, 1, device=device), stride=2**30)


def test_a_stride_and_a_dilation_whose_product_overflows(device):
    input = torch.full((1, 1, 1, 1), 2.0, device=device)
    weight = torch.arange(9.0, device=device).view(1, 1, 3, 3)
    output = torch_convkit.conv_transpose2d(
        input, weight, stride=2**16, padding=2**16, output_padding=7, dilation=2**16
    )
    torch.testing.assert_close(output.flatten().cpu(), torch.tensor([8.0] + [0.0] * 63))


def test_the_largest_stride_and_a_huge_padding_work(device):
    input = torch.arange(1.0, 7, device=device).view(1, 1, 2, 3)
    weight = torch.full((1, 1, 1, 1), 2.0, device=device)
    assert torch_convkit.fft_conv2d(input, weight, stride=_C.MAX_EXTENT).tolist() == [[[[2]]]]
    padded = torch_convkit.fft_conv2d(input, weight, stride=2**29, padding=2**29)
    expected = torch.tensor([[0.0, 0, 0], [0, 2, 0], [0, 0, 0]])
    torch.testing.assert_close(padded[0, 0].cpu(), expected)


@each_function
def test_the_call_after_running_out_of_memory_works(device, name):
    # Petabytes: more than an address space holds.
    arguments = VALID | {"input": (2**20, 4, 2**14, 2**14)}
    expected = torch.OutOfMemoryError if device.type == "cuda" else RuntimeError
    with pytest.raises(expected, match="memory"):
        call(name, arguments, device)
    assert_matches_pytorch(DENSE, device, torch.float32)
