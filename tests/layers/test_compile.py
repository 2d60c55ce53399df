"""torch.compile, compiled autograd and torch.export."""

import pytest
import torch
from layer_cases import (
    TRANSPOSED,
    assert_close,
    assert_trains_alike,
    each_of,
    every_layer,
    every_layer_inputs,
    loss_of,
    outputs_and_gradients,
    run_python,
)
from torch.export import Dim

from torch_convkit import ConvTranspose2d, FFTConv2d

# Batch, height and width. The first are all different, or the compiler would take them for one.
SIZES = [(3, 13, 17), (2, 20, 11), (5, 9, 30)]
LOAD_AND_RUN = """
import torch, torch_convkit
torch.backends.cudnn.allow_tf32 = False
model = torch.export.load("model.pt2").module()
torch.save([model(*inputs) for inputs in torch.load("inputs.pt")], "outputs.pt")
"""


@pytest.fixture(autouse=True)
def fresh_compiler():
    """A cached graph would hide a change in the derivative formulas or the Meta kernels."""
    torch.compiler.reset()
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield
    torch.compiler.reset()


def test_inductor_trains_on_new_sizes_without_recompiling(device):
    model = every_layer(device)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    assert_trains_alike(compiled, model, *every_layer_inputs(device, *SIZES[0]))
    with torch.compiler.set_stance("fail_on_recompile"):
        for size in SIZES[1:]:
            assert_trains_alike(compiled, model, *every_layer_inputs(device, *size))


def test_inductor_keeps_channels_last_under_autocast(device):
    layers = FFTConv2d(4, 4, 7, groups=4), ConvTranspose2d(4, 2, 4, stride=2)
    model = torch.nn.Sequential(*layers).to(device)
    images = every_layer_inputs(device)[0].contiguous(memory_format=torch.channels_last)
    with torch.no_grad(), torch.autocast(device.type, torch.bfloat16):
        output, expected = torch.compile(model, fullgraph=True)(images), model(images)
    torch.testing.assert_close(output, expected, check_stride=True)


@each_of(TRANSPOSED)
def test_output_size_compiles(case, device):
    ours, plain, input = case.build(device)
    size = [side + 1 for side in plain(input).shape[2:]]
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    assert_trains_alike(compiled, plain, input, output_size=size)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_autograd(dynamic, device):
    model = every_layer(device)
    graphs = []

    def compiler(graph):
        graphs.append(graph)
        return torch.compile(graph, fullgraph=True, dynamic=dynamic, backend="aot_eager")

    for size in SIZES[:2]:
        inputs = [each.requires_grad_() for each in every_layer_inputs(device, *size)]
        model.zero_grad()
        loss = loss_of(model(*inputs))
        with torch._dynamo.compiled_autograd._enable(compiler, dynamic=dynamic):
            loss.backward()
        gradients = [leaf.grad for leaf in (*inputs, *model.parameters())]
        assert_close(gradients, outputs_and_gradients(model, *inputs)[1])
    assert len(graphs) == (1 if dynamic else 2)


def export(model, device, strict):
    batch, free = Dim("batch"), Dim.DYNAMIC
    shapes = ({0: batch, 2: free, 3: free}, {0: batch, 1: free})
    inputs = every_layer_inputs(device, *SIZES[0])
    return torch.export.export(model, inputs, dynamic_shapes=shapes, strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_our_operators_and_dynamic_sizes(strict, device):
    model = every_layer(device)
    program = export(model, device, strict).run_decompositions()
    targets = {str(node.target) for node in program.graph.nodes}
    assert {target for target in targets if "conv" in target} == {
        "convkit.fft_conv2d.default",
        "convkit.fft_conv2d.padding",
        "convkit._padded_conv2d.default",
        "convkit.conv_transpose2d.default",
        "convkit.fft_conv1d.default",
        "convkit.conv_transpose1d.default",
        "convkit.fft_conv3d.default",
        "convkit.conv_transpose3d.default",
        "convkit.half_complex_repack.default",
        "convkit.half_complex_pack.default",
        "convkit.half_complex_unpack.default",
    }
    for size in SIZES:
        inputs = every_layer_inputs(device, *size)
        assert_close(program.module()(*inputs), model(*inputs))


def test_an_exported_program_loads_in_a_new_process(device, tmp_path):
    model = every_layer(device)
    torch.export.save(export(model, device, strict=False), tmp_path / "model.pt2")
    inputs = [every_layer_inputs(device, *size) for size in SIZES]
    torch.save(inputs, tmp_path / "inputs.pt")
    run_python("-c", LOAD_AND_RUN, folder=tmp_path)
    assert_close(torch.load(tmp_path / "outputs.pt"), [model(*each) for each in inputs])
