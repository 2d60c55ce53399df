"""The operators as PyTorch's dispatcher sees them: schemas, opcheck, Meta and autocast."""

import itertools

import pytest
import torch
from support import (
    DENSE_LAYERS,
    DTYPES,
    HALF_DTYPES,
    LAYERS,
    assert_accurate,
    each_dtype,
    each_trial,
    same_bits,
    solved,
)
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import torch_convkit
from torch_convkit._operators import WEIGHT_ROLE
from torch_convkit._trial import INPUT_GRADIENT, OUTPUT, WEIGHT_GRADIENT, channels_last, train

convkit = torch.ops.convkit


def convolution_schemas(rank):
    plain, transposed, ints = f"fft_conv{rank}d", f"conv_transpose{rank}d", f"SymInt[{rank}]"
    start = f"(Tensor input, Tensor weight, Tensor? bias=None, {ints} stride=1"
    end = f"{ints} dilation=1, SymInt groups=1) -> Tensor"
    return {
        getattr(convkit, plain).default: f"{plain}{start}, {ints} padding=0, {end}",
        getattr(convkit, plain).padding: f'{plain}.padding{start}, str padding="valid", {end}',
        getattr(convkit, transposed).default: f"{transposed}{start}, {ints} padding=0, "
        f"{ints} output_padding=0, SymInt groups=1, {ints} dilation=1) -> Tensor",
    }


SCHEMAS = {
    **convolution_schemas(1),
    **convolution_schemas(2),
    **convolution_schemas(3),
    convkit.half_complex_repack.default: "half_complex_repack(Tensor input) -> Tensor",
    convkit.half_complex_pack.default: "half_complex_pack(Tensor first, Tensor second) -> Tensor",
    convkit.half_complex_unpack.default: "half_complex_unpack(Tensor input) -> (Tensor, Tensor)",
}

IMAGE, WEIGHT, BIAS = (2, 4, 7, 6), (4, 2, 3, 2), (4,)
OUTPUT_OF_BOTH = (2, 4, 5, 5)
LINE, TAPS = (2, 4, 7), (4, 2, 3)
VOLUME, CUBE = (2, 4, 5, 7, 6), (4, 2, 2, 3, 2)
# The operator, its dtype, the shapes of its tensors, and the arguments after them.
CALLS = {
    "conv": (
        convkit.fft_conv2d.default,
        torch.float32,
        [IMAGE, WEIGHT, BIAS],
        [[2, 1], [1, 2], [1, 2], 2],
    ),
    "same": (
        convkit.fft_conv2d.padding,
        torch.float32,
        [IMAGE[1:], WEIGHT],
        [None, [1, 1], "same", [1, 1], 2],
    ),
    "transposed": (
        convkit.conv_transpose2d.default,
        torch.complex64,
        [IMAGE, WEIGHT, BIAS],
        [[2, 2], [1, 0], [1, 0], 2],
    ),
    "padded": (
        convkit._padded_conv2d.default,
        torch.float32,
        [IMAGE, WEIGHT, BIAS],
        [[2, 1], [1, 2, 0, 3], [1, 2], 2, "reflect"],
    ),
    "weight_gradient": (
        convkit._convolve.default,
        torch.float32,
        [IMAGE, OUTPUT_OF_BOTH],
        [None, WEIGHT_ROLE, WEIGHT[2:], [1, 1], [0, 0], [1, 1], 2, False],
    ),
    "line": (convkit.fft_conv1d.default, torch.float32, [LINE, TAPS, BIAS], [[2], [1], [2], 2]),
    "same_line": (
        convkit.fft_conv1d.padding,
        torch.float32,
        [LINE[1:], TAPS],
        [None, [1], "same", [1], 2],
    ),
    "transposed_line": (
        convkit.conv_transpose1d.default,
        torch.float64,
        [LINE, TAPS, BIAS],
        [[2], [1], [1], 2],
    ),
    "volume": (
        convkit.fft_conv3d.default,
        torch.float32,
        [VOLUME, CUBE, BIAS],
        [[2, 1, 1], [1, 2, 0], [1, 2, 1], 2],
    ),
    "same_volume": (
        convkit.fft_conv3d.padding,
        torch.float32,
        [VOLUME[1:], CUBE],
        [None, [1, 1, 1], "same", [1, 1, 1], 2],
    ),
    "transposed_volume": (
        convkit.conv_transpose3d.default,
        torch.float32,
        [VOLUME[1:], CUBE],
        [None, [2, 2, 1], [1], [1, 0, 0], 2],
    ),
    "bias_gradient": (convkit._long_sum.default, torch.float32, [IMAGE], [[0, 2, 3]]),
    "repack": (convkit.half_complex_repack.default, torch.float16, [(3, 8)], []),
    "pack": (convkit.half_complex_pack.default, torch.bfloat16, [(3, 6), (3, 6)], []),
    "unpack": (convkit.half_complex_unpack.default, torch.float16, [(3, 8)], []),
}


@pytest.mark.parametrize("operator", SCHEMAS, ids=str)
def test_schema(operator):
    # As text, because schemas that differ only in int and SymInt compare equal.
    assert str(operator._schema) == str(torch._C.parse_schema(f"convkit::{SCHEMAS[operator]}"))


@pytest.mark.parametrize(("operator", "dtype", "shapes", "rest"), CALLS.values(), ids=CALLS)
def test_opcheck(device, operator, dtype, shapes, rest):
    torch.manual_seed(0)
    tensors = [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
    tensors[0] = channels_last(tensors[0])
    verdicts = torch.library.opcheck(operator, (*(t.requires_grad_() for t in tensors), *rest))
    assert set(verdicts.values()) == {"SUCCESS"}


@pytest.mark.parametrize("shape", [IMAGE, VOLUME], ids=["2d", "3d"])
def test_a_setting_is_an_int_or_a_list_of_one_or_of_all_axes(device, shape):
    rank = len(shape) - 2
    input, weight = torch.randn(shape, device=device), torch.randn(4, 4, *[3] * rank, device=device)
    twos = [2] * rank
    for owner, name in itertools.product((torch_convkit, convkit), ("fft_conv", "conv_transpose")):
        function = getattr(owner, f"{name}{rank}d")
        expected = function(input, weight, stride=twos, padding=twos, dilation=twos)
        for two in (2, [2], (2,), tuple(twos), torch.Size(twos)):
            assert same_bits(
                function(input, weight, stride=two, padding=two, dilation=two), expected
            )


@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (name, settings)
        for rank in (1, 2, 3)
        for name, settings in [
            (f"fft_conv{rank}d", {"stride": 2, "padding": [1]}),
            (f"fft_conv{rank}d", {"padding": "same", "dilation": 2}),
            (f"conv_transpose{rank}d", {"stride": 2, "output_padding": 1}),
        ]
    ],
    ids=str,
)
def test_operators_take_bare_ints_under_every_transform(device, name, settings):
    shape = {"1d": LINE, "2d": IMAGE, "3d": VOLUME}[name[-2:]]
    input = torch.randn(shape, device=device)
    weight = torch.randn(4, 4, *[3] * (len(shape) - 2), device=device)

    def operator(input):
        return getattr(convkit, name)(input, weight, **settings)

    expected = torch.func.vjp(lambda x: getattr(torch_convkit, name)(x, weight, **settings), input)
    compiled = torch.compile(operator, fullgraph=True, backend="aot_eager")
    torch.compiler.reset()
    for function in (operator, torch.vmap(operator), compiled):
        output = function(input.requires_grad_())
        torch.testing.assert_close(output, expected[0])
        torch.testing.assert_close(torch.autograd.grad(output, input, output), expected[1](output))


@each_dtype(DTYPES)
@each_trial(LAYERS)
def test_meta_tensors_get_pytorchs_shapes(trial, dtype):
    operands, references = solved(trial, dtype)
    results = train(trial.ours, operands.to("meta"))
    for name, result in results.items():
        assert (result.is_meta, result.shape, result.dtype) == (True, references[name].shape, dtype)


@each_trial(DENSE_LAYERS)
def test_batch_and_image_sizes_stay_symbolic(trial):
    input, weight, bias = trial.draw(torch.float32).arguments
    input = input.repeat(5, 1, 2, 3)
    mode = FakeTensorMode(shape_env=ShapeEnv(duck_shape=False))
    fake_input = mode.from_tensor(input, static_shapes=False)
    parameters = [mode.from_tensor(tensor, static_shapes=True) for tensor in (weight, bias)]
    with mode:
        output = trial.ours(fake_input, *parameters)
    expected = trial.pytorch(input, weight, bias)
    for dim in (0, 2, 3):
        size = output.size(dim).node
        assert size.expr.free_symbols
        assert size.hint == expected.size(dim)


@pytest.mark.parametrize("input_is_lowered", [False, True])
@each_dtype(HALF_DTYPES)
@each_trial(LAYERS)
def test_autocast_lowers_the_result_but_not_the_gradients(device, trial, dtype, input_is_lowered):
    def under_autocast(input, *parameters):
        with torch.autocast(device.type, dtype):
            return trial.ours(input.to(dtype) if input_is_lowered else input, *parameters)

    operands, references = solved(trial, dtype)
    results = train(under_autocast, operands.to(device).map(torch.Tensor.float))
    assert results[OUTPUT].dtype == dtype
    assert results[INPUT_GRADIENT].dtype == results[WEIGHT_GRADIENT].dtype == torch.float32
    lowered = {name: result.to(dtype) for name, result in results.items()}
    assert_accurate(trial, operands, lowered, references)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_autocast_covers_string_padding_and_every_rank(device, rank):
    input, weight = (torch.ones(1, 1, *[side] * rank, device=device) for side in (9, 4))
    plain = getattr(torch_convkit, f"fft_conv{rank}d")
    transposed = getattr(torch_convkit, f"conv_transpose{rank}d")
    with torch.autocast(device.type, torch.bfloat16):
        outputs = plain(input, weight), plain(input, weight, padding="same")
        assert {each.dtype for each in (*outputs, transposed(input, weight))} == {torch.bfloat16}


@each_dtype((torch.float64, torch.complex64))
@each_trial(DENSE_LAYERS)
def test_autocast_leaves_float64_and_complex_alone(device, trial, dtype):
    arguments = solved(trial, dtype)[0].to(device).arguments
    with torch.autocast(device.type, torch.bfloat16):
        output = trial.ours(*arguments)
    assert same_bits(output, trial.ours(*arguments))


def test_autocast_leaves_half_complex_bits_alone(device):
    riri = torch.randn(5, 8, device=device).half()
    with torch.autocast(device.type, torch.bfloat16):
        rrii = torch_convkit.half_complex_repack(riri)
    assert same_bits(rrii, torch_convkit.half_complex_repack(riri))
