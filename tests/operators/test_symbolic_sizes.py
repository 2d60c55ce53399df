"""Settings and lengths that a compiler keeps symbolic, or that depend on data."""

import pytest
import torch
import torch.nn.functional as F
from layer_cases import assert_close, loss_of
from torch.export import Dim

import torch_convkit

CHANNELS = 3
# Odd and even, and unlike every other size.
LENGTHS = (11, 16, 23)
FUNCTIONS = {
    1: (torch_convkit.fft_conv1d, torch_convkit.conv_transpose1d, F.conv1d, F.conv_transpose1d),
    2: (torch_convkit.fft_conv2d, torch_convkit.conv_transpose2d, F.conv2d, F.conv_transpose2d),
    3: (torch_convkit.fft_conv3d, torch_convkit.conv_transpose3d, F.conv3d, F.conv_transpose3d),
}
# Each takes the plain and the transposed function, an input, and a kernel as long as that.
LONG_CONVOLUTIONS = {
    "causal": lambda conv, _, x, w: conv(x, w, padding=x.shape[-1] - 1, groups=CHANNELS),
    "same": lambda conv, _, x, w: conv(x, w, padding="same", groups=CHANNELS),
    "cropped": lambda _, conv, x, w: conv(x, w, padding=x.shape[-1] // 2, groups=CHANNELS),
    "strided": lambda _, conv, x, w: conv(x, w, stride=x.shape[-1], groups=CHANNELS),
}
each_rank = pytest.mark.parametrize("rank", FUNCTIONS)
# In a volume, a kernel as long as the input would take PyTorch minutes.
each_flat_rank = pytest.mark.parametrize("rank", [1, 2])
each_long_convolution = pytest.mark.parametrize(
    "layer", LONG_CONVOLUTIONS.values(), ids=LONG_CONVOLUTIONS
)

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")


class Model(torch.nn.Module):
    def __init__(self, layer, conv, transposed):
        super().__init__()
        self.layer, self.conv, self.transposed = layer, conv, transposed

    def forward(self, input, weight, *rest):
        return self.layer(self.conv, self.transposed, input, weight, *rest)


def ours_and_plain(layer, rank):
    return Model(layer, *FUNCTIONS[rank][:2]), Model(layer, *FUNCTIONS[rank][2:])


def operands(device, rank, length):
    torch.manual_seed(length)
    shapes = [(2, CHANNELS, *[length] * rank), (CHANNELS, 1, *[length] * rank)]
    return tuple(torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes)


def trained(model, tensors):
    leaves = [each.detach().requires_grad_() for each in tensors]
    output = model(*leaves)
    return output, torch.autograd.grad(loss_of(output), leaves)


@each_flat_rank
@each_long_convolution
def test_one_compiled_graph_serves_all_lengths(device, rank, layer):
    torch.compiler.reset()
    ours, plain = ours_and_plain(layer, rank)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in LENGTHS:
        tensors = operands(device, rank, length)
        with torch.compiler.set_stance("default" if length == LENGTHS[0] else "fail_on_recompile"):
            assert_close(trained(compiled, tensors), trained(plain, tensors))


def filter_each_sample(conv, transposed, input, weight):
    """The samples of a batch become groups."""
    samples, groups = input.flatten(0, 1)[None], input.size(0)
    filtered = conv(samples, weight.flatten(0, 1), padding=1, groups=groups)
    return transposed(filtered, weight.flatten(0, 1), stride=2, groups=groups)


def samples_and_filters(device, rank, batch):
    shapes = [(batch, CHANNELS, *[6] * rank), (batch, CHANNELS, CHANNELS, *[4] * rank)]
    return tuple(torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes)


@each_rank
def test_one_graph_serves_all_numbers_of_groups(device, rank):
    torch.compiler.reset()
    ours, plain = ours_and_plain(filter_each_sample, rank)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    example = samples_and_filters(device, rank, LENGTHS[0])
    trained(compiled, example)
    program = torch.export.export(ours, example, dynamic_shapes=[{0: Dim.DYNAMIC}] * 2).module()
    for batch in LENGTHS[1:]:
        tensors = samples_and_filters(device, rank, batch)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_close(trained(compiled, tensors), trained(plain, tensors))
        assert_close(program(*tensors), plain(*tensors))


def test_inductor_keeps_the_padding_symbolic(device):
    torch.compiler.reset()
    ours, plain = ours_and_plain(LONG_CONVOLUTIONS["causal"], 1)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True)
    for length in LENGTHS:
        tensors = operands(device, 1, length)
        with torch.compiler.set_stance("default" if length == LENGTHS[0] else "fail_on_recompile"):
            assert_close(trained(compiled, tensors), trained(plain, tensors))


@pytest.mark.parametrize("strict", [False, True])
@each_flat_rank
@each_long_convolution
def test_one_exported_program_serves_all_lengths(device, rank, layer, strict, tmp_path):
    ours, plain = ours_and_plain(layer, rank)
    axes = dict.fromkeys(range(2, 2 + rank), Dim.DYNAMIC)
    example = operands(device, rank, LENGTHS[0])
    program = torch.export.export(ours, example, dynamic_shapes=(axes, axes), strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    for length in LENGTHS:
        tensors = operands(device, rank, length)
        assert_close(loaded(*tensors), plain(*tensors))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.* is deprecated")
@each_flat_rank
@each_long_convolution
def test_torchscript_traces_settings_that_come_from_sizes(device, rank, layer):
    ours, plain = ours_and_plain(layer, rank)
    tensors = operands(device, rank, LENGTHS[0])
    assert_close(trained(torch.jit.trace(ours, tensors), tensors), trained(plain, tensors))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dim", [0, -1], ids=["batch", "length"])
@each_rank
def test_a_size_that_depends_on_data_exports(device, rank, dim, channels_last):
    def layer(conv, transposed, input, weight, count):
        length = count.item()
        torch._check(length >= 1)
        torch._check(length <= input.size(dim))
        part = input.narrow(dim, 0, length)
        return [
            conv(part, weight, padding=2, stride=2),
            conv(part, weight, padding="same"),
            conv(transposed(part, weight, stride=2), weight),
        ]

    ours, plain = ours_and_plain(layer, rank)
    input = torch.randn(20, CHANNELS, *[20] * rank, device=device)
    input = input.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else input
    weight = torch.randn(CHANNELS, CHANNELS, *[4] * rank, device=device) / 4
    program = torch.export.export(ours, (input, weight, torch.tensor(9))).run_decompositions()
    traced = [node.meta["val"] for node in program.graph.output_node().args[0]]
    for count in map(torch.tensor, (1, 6, 17)):
        outputs = program.module()(input, weight, count)
        assert_close(outputs, plain(input, weight, count))
    for fake, output in zip(traced, outputs, strict=True):
        assert (str(fake.stride(1)) == "1") == (output.stride(1) == 1)


def test_half_complex_rows_that_depend_on_data_export(device):
    class Moves(torch.nn.Module):
        def forward(self, values, mask):
            first, second = torch_convkit.half_complex_unpack(values[mask])
            repacked = torch_convkit.half_complex_repack(values[mask, :4])
            return first, torch_convkit.half_complex_pack(second, repacked)

    values = torch.randn(6, 8, device=device).half()
    program = torch.export.export(Moves(), (values, values[:, 0] > 0)).module()
    mask = torch.arange(6, device=device) % 3 > 0
    torch.testing.assert_close(program(values, mask), Moves()(values, mask), rtol=0, atol=0)
