"""A layer's padding_mode is a boundary of the kernels, with the results of F.pad's copy."""

import copy

import pytest
import torch
from layer_cases import CONVOLUTIONS, assert_close, each_of, outputs_and_gradients
from support import DTYPES, each_dtype, workspace_limit
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import torch_convkit
from torch_convkit import _C
from torch_convkit._accuracy import relative_error, tolerance, widened
from torch_convkit._plans import ALL_ROLES, choice, current_plan, forced, recorded
from torch_convkit._trial import channels_last

each_mode = pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
# A weight's gradient has no frame.
WAYS = {
    "planned": (choice(), ALL_ROLES),
    "framed": (choice(framed=1), ALL_ROLES[:2]),
    "extended": (choice(extended=1), ALL_ROLES),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def results_of(layer, input, gradient):
    input = input.detach().requires_grad_()
    output = layer(input)
    return output, *torch.autograd.grad(output, (input, layer.weight), gradient.to(output))


def assert_accurate(ours, input):
    """Against the plain layer in float64, on the CPU."""
    plain = torch_convkit.revert(copy.deepcopy(ours)).cpu()
    for parameter in plain.parameters():
        parameter.data = widened(parameter.data)
    wide = widened(input.cpu())
    gradient = torch.randn_like(plain(wide), dtype=input.dtype)
    products = gradient.numel() * ours.weight[0].numel()
    operands = (input, ours.weight), (gradient, ours.weight), (gradient, input)
    results = results_of(ours, input, gradient), results_of(plain, wide, gradient)
    for result, reference, pair in zip(*results, operands, strict=True):
        assert result.dtype == input.dtype
        error = relative_error(result, reference.detach(), *pair, products)
        assert error <= tolerance(input.dtype, input.device, mixes_channels=True)


@each_of(CONVOLUTIONS)
@each_mode
@each_way
@each_dtype(DTYPES)
def test_every_way_is_accurate(case, mode, way, dtype, device):
    ours, _, input = case.build(device, padding_mode=mode, dtype=dtype)
    with forced(*way):
        assert_accurate(ours, torch.randn_like(input, dtype=dtype))


@each_of(CONVOLUTIONS)
@each_mode
@each_way
@pytest.mark.parametrize(
    "changes",
    [{"stride": 2, "dilation": 2, "padding": 3}, {"padding": "same"}, {"padding": 4, "stride": 3}],
    ids=str,
)
def test_settings_and_layouts(case, mode, way, changes, device):
    ours, _, input = case.build(device, padding_mode=mode, **changes)
    with forced(*way):
        for each in (input, input[0], channels_last(input), input.mT.contiguous().mT):
            assert_accurate(ours, each)


@each_mode
@pytest.mark.parametrize("limit", [2**29, 2**16])
def test_a_large_kernel_under_any_workspace_limit(mode, limit, device):
    torch.manual_seed(0)
    ours = torch_convkit.FFTConv2d(6, 6, 21, padding=10, groups=6, padding_mode=mode, device=device)
    input = torch.randn(3, 6, 50, 40, device=device)
    with workspace_limit(limit):
        assert_accurate(ours, input)


@pytest.mark.gpu
@each_mode
@each_dtype(DTYPES[:3])
@pytest.mark.parametrize("side", _C.BOUNDED_TILE_SIDES[:-2])  # that any card has room for
def test_tiles_on_the_chip_follow_the_boundary(mode, dtype, side):
    torch.manual_seed(0)
    stride = 1 if mode == "circular" else (2, 1)
    ours = torch_convkit.FFTConv2d(
        6, 6, 7, stride, 3, groups=3, padding_mode=mode, device="cuda", dtype=dtype
    )
    input = torch.randn(3, 6, 50, 78, device="cuda", dtype=dtype)
    with forced(choice("fused_sum", tile=(side, side), framed=0, extended=0)):
        for each in (input, channels_last(input)):
            assert_accurate(ours, each)


def test_an_extended_copy_keeps_to_the_workspace_limit(device):
    ours = torch_convkit.FFTConv2d(
        2, 2, 41, padding=20, groups=2, padding_mode="reflect", device=device
    )
    input = torch.empty(1, 2, 4096, 4096, device=device)
    with workspace_limit(input.nbytes // 8):
        assert torch_convkit.explain(ours, input).workspace_bytes <= input.nbytes // 8


@each_mode
def test_a_small_kernel_on_a_large_image_needs_no_copy(mode, device):
    ours = torch_convkit.FFTConv2d(2, 2, 3, padding=1, groups=2, padding_mode=mode, device=device)
    input = torch.empty(1, 2, 2048, 2048, device=device)
    plan = current_plan(recorded(ours, input))
    assert plan.choices["framed"] == 1
    assert plan.workspace_bytes < input.nbytes / 10


@each_mode
@each_way
def test_a_nan_reaches_what_its_copies_would(mode, way, device):
    ours, plain, input = CONVOLUTIONS["conv2d"].build(device, padding_mode=mode)
    input[1, 2, 1, -1] = torch.nan
    with forced(*way):
        assert torch.equal(ours(input).isnan().cpu(), plain.cpu()(input.cpu()).isnan())


@each_of(CONVOLUTIONS)
@each_mode
def test_results_have_the_plain_layers_strides(case, mode, device):
    ours, plain, input = case.build(device, padding_mode=mode)
    for each in (input, channels_last(input), input[:0]):
        assert ours(each).stride() == plain.cpu()(each.cpu()).stride()


@each_mode
def test_derivatives_of_second_order(mode, device):
    torch.manual_seed(0)
    shapes = (1, 2, 4, 3), (2, 1, 3, 2), (2,)
    tensors = [torch.randn(each, dtype=torch.float64, device=device) for each in shapes]
    tensors = [each.requires_grad_() for each in tensors]

    def layer(*operands):
        return torch.ops.convkit._padded_conv2d(*operands, [2, 1], [1, 2, 2, 1], [1, 1], 2, mode)

    assert torch.autograd.gradcheck(layer, tensors, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(layer, tensors)


@each_of(CONVOLUTIONS)
@pytest.mark.parametrize(
    "capture",
    [
        lambda layer, input: torch.jit.trace(layer, input),
        lambda layer, input: torch.fx.symbolic_trace(nn.Sequential(layer)),
        lambda layer, input: torch.export.export(layer, (input,)).module(),
        lambda layer, input: torch.compile(
            layer, fullgraph=True, backend="aot_eager", dynamic=True
        ),
    ],
    ids=["trace", "fx", "export", "compile"],
)
def test_captured_graphs(case, capture, device):
    ours, plain, input = case.build(device, padding_mode="circular")
    torch.compiler.reset()
    assert_close(
        outputs_and_gradients(capture(ours, input), input), outputs_and_gradients(plain, input)
    )


@each_of(CONVOLUTIONS)
def test_autocast_and_flops(case, device):
    ours, plain, input = case.build(device, padding_mode="replicate")
    counts = []
    for layer in (ours, plain):
        with FlopCounterMode(display=False) as counter, torch.autocast(device.type, torch.bfloat16):
            assert layer(input).dtype == torch.bfloat16
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(("mode", "widest"), [("reflect", 3), ("circular", 4)])
def test_refuses_the_padding_that_pytorch_refuses(mode, widest, device):
    input = torch.ones(1, 1, 4, device=device)

    def run(layer_class, padding):
        return layer_class(1, 1, 3, padding=padding, padding_mode=mode, device=device)(input)

    assert run(torch_convkit.FFTConv1d, widest).shape == run(nn.Conv1d, widest).shape
    for layer_class in (torch_convkit.FFTConv1d, nn.Conv1d):
        with pytest.raises(RuntimeError, match=r"[Pp]adding"):
            run(layer_class, widest + 1)


def test_refuses_an_unknown_mode():
    ours, _, input = CONVOLUTIONS["conv2d"].build("cpu")
    ours.padding_mode = "mirror"
    with pytest.raises(RuntimeError, match=r"padding_mode must be .* 'mirror'"):
        ours(input)
