"""Routing lies below all of PyTorch's machinery, and shows in no graph."""

import copy
import io

import onnx
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from layer_cases import assert_close
from onnx.reference import ReferenceEvaluator
from routed import (
    assert_all_ours,
    deterministic_algorithms,
    have_same_bits,
    images,
    plain_model,
    step,
    timed,
    with_our_layers,
)
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

from torch_convkit import decisions, enable, enabled

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.* is (deprecated|not supported)")


@pytest.fixture
def model(device):
    return plain_model(device)


@pytest.fixture
def twin(model):
    return with_our_layers(model)


@pytest.fixture
def input(device):
    return images(device)


def test_training(model, twin, input):
    enable("always")
    assert have_same_bits(step(model, input), step(twin, input))
    assert_all_ours()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(mode, model, twin, input):
    with enabled("always"), mode():
        assert have_same_bits([model(input)], [twin(input)])
    assert_all_ours(["output"])


def test_a_subclass_with_a_functional_call(input, device):
    class Standardised(nn.Conv2d):
        def forward(self, input):
            return F.conv2d(input, self.weight / self.weight.std(), self.bias, groups=self.groups)

    layer = Standardised(4, 4, 13, groups=4, device=device)
    expected = layer(input)
    with enabled("always"):
        assert_close(layer(input), expected)
    assert_all_ours(["output"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(dtype, model, twin, input, device):
    with enabled("always"), torch.autocast(device.type, dtype):
        routed, expected = step(model, input), step(twin, input)
    assert routed[0].dtype == dtype
    assert have_same_bits(routed, expected)
    assert_all_ours()


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(is_reentrant, model, twin, input):
    class Checkpointed(nn.Sequential):
        def forward(self, input):
            return checkpoint(super().forward, input, use_reentrant=is_reentrant)

    enable("always")
    assert have_same_bits(step(Checkpointed(model), input), step(twin, input))
    assert_all_ours()


@pytest.fixture
def mesh(device, monkeypatch):
    if not dist.is_available():
        pytest.skip("PyTorch was built without distributed")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield dist.init_device_mesh(device.type, (1,))
    dist.destroy_process_group()


def test_data_parallel(model, twin, input, mesh):
    enable("always")
    routed = step(nn.parallel.DistributedDataParallel(model), input)
    assert have_same_bits(routed, step(twin, input))
    assert_all_ours()


def test_full_sharding(model, twin, input, mesh):
    enable("always")
    for part in (model[0], model):
        fully_shard(part, mesh=mesh)
    output, of_input, *of_shards = step(model, input)
    routed = [output, of_input, *(each.to_local() for each in of_shards)]
    assert have_same_bits(routed, step(twin, input))
    assert_all_ours()


@pytest.mark.gpu
@pytest.mark.parametrize("choose", ["measure", "always"])
def test_a_call_that_is_first_seen_during_graph_capture(choose):
    model, input = plain_model("cuda"), images("cuda")
    expected = step(copy.deepcopy(model), input)
    graph, stream, captured_input = torch.cuda.CUDAGraph(), torch.cuda.Stream(), 0 * input
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(copy.deepcopy(model), input)  # cuDNN cannot set itself up during a capture.
    with enabled(choose), torch.cuda.graph(graph, stream=stream):
        routed = step(model, captured_input)
    captured_input.copy_(input)
    graph.replay()
    assert_close(routed, expected)
    assert timed() == []
    if choose == "always":
        assert_all_ours()
    else:
        assert {"graph is being captured" in each.reason for each in decisions()} == {True}


def per_sample_gradients(model, input):
    def loss(parameters, image):
        return torch.func.functional_call(model, parameters, image).sin().mean()

    parameters = {name: each.detach() for name, each in model.named_parameters()}
    return torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))(parameters, input)


def gradient_of_a_penalty(model, input):
    input = input.detach().requires_grad_()
    (slope,) = torch.autograd.grad(model(input).sin().sum(), input, create_graph=True)
    return torch.autograd.grad(slope.square().mean(), list(model.parameters()))


def forward_derivative(model, input):
    return torch.func.jvp(model, (input,), (input.cos(),))


@pytest.mark.parametrize(
    "derive", [per_sample_gradients, gradient_of_a_penalty, forward_derivative]
)
def test_transforms(derive, model, input):
    model, input = model.double(), input.double()
    expected = derive(model, input)
    with enabled("always"):
        torch.testing.assert_close(derive(model, input), expected, rtol=1e-11, atol=1e-11)
    assert {each.ours for each in decisions()} == {True}


def reloaded(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


CAPTURES = {
    "scripted": lambda model, _: reloaded(torch.jit.script(model)),
    "traced": lambda model, inputs: reloaded(torch.jit.trace(model, inputs)),
    "exported": lambda model, inputs: torch.export.export(model, inputs).module(),
}


@pytest.mark.parametrize("capture", CAPTURES.values(), ids=CAPTURES)
def test_a_model_that_was_captured_before(capture, model, twin, input):
    captured = capture(model, (input,))
    enable("always")
    assert have_same_bits(step(captured, input), step(twin, input))
    assert_all_ours()


def traced_operators(model, input):
    return [node.kind() for node in torch.jit.trace(model, input).inlined_graph.nodes()]


def exported_operators(model, input):
    return [str(node.target) for node in torch.export.export(model, (input,)).graph.nodes]


@pytest.mark.parametrize("choose", ["measure", "always"])
@pytest.mark.parametrize("operators_of", [traced_operators, exported_operators])
def test_a_graph_is_as_without_routing(operators_of, choose, model, input):
    with enabled(choose):
        operators = operators_of(model, input)
    assert operators == operators_of(model, input)
    assert [name[:4] for name in operators if "conv" in name] == ["aten", "aten"]


@pytest.fixture
def normalised(model, input):
    """With a BatchNorm to fuse, which is far from the identity."""
    model.insert(1, nn.BatchNorm2d(4, momentum=1.0, device=input.device))
    model(3 * input + 1)
    return model.eval()


def fused(model):
    return torch.ao.quantization.fuse_modules(model, ["0", "1"])


def frozen(model):
    return torch.jit.freeze(torch.jit.script(model))


@pytest.mark.parametrize("fuse", [fused, frozen])
def test_batch_norm_is_fused_and_the_result_is_routed(fuse, normalised, input):
    expected = normalised(input)
    enable("always")
    model = fuse(normalised)
    assert_close(model(input), expected)
    assert_all_ours(["output"])
    operators = [node.kind() for node in torch.jit.script(model).inlined_graph.nodes()]
    assert {name.partition("::")[0] for name in operators} == {"aten", "prim"}
    layers = [name for name in operators if "conv" in name or "norm" in name]
    assert layers == ["aten::conv2d", "aten::conv_transpose2d"]


@pytest.mark.parametrize("dynamo", [False, True], ids=["by_tracing", "by_export"])
def test_an_onnx_graph_has_only_standard_operators(dynamo, normalised, input, tmp_path):
    path = str(tmp_path / "model.onnx")
    with enabled("always"):
        torch.onnx.export(normalised, (input,), path, dynamo=dynamo, verbose=False)
    exported = onnx.load(path)
    operators = [(node.domain, node.op_type) for node in exported.graph.node]
    assert operators == [("", "Conv"), ("", "Tanh"), ("", "ConvTranspose")]
    (output,) = ReferenceEvaluator(exported).run(
        None, {exported.graph.input[0].name: input.cpu().numpy()}
    )
    assert_close(torch.from_numpy(output), normalised(input).cpu())


def test_a_trace_under_deterministic_algorithms_is_not_timed(model, input):
    traced = torch.jit.trace(model, input)
    with deterministic_algorithms(), enabled():
        traced(input)
    assert len(decisions()) == 2
    assert timed() == []


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_training(dynamic, model, twin, input):
    enable("always")
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    assert have_same_bits(step(compiled, input), step(twin, input))
    assert_all_ours()


def test_inductor_gets_the_strides_that_it_asserts(input, device):
    # With nothing to fuse or to copy, no compiler is started.
    layer = nn.Conv2d(4, 4, 13, padding=6, groups=4, bias=False, device=device)
    layer, input = (each.to(memory_format=torch.channels_last) for each in (layer, input))
    expected = step(copy.deepcopy(layer), input)
    enable("always")
    assert_close(step(torch.compile(layer, fullgraph=True), input), expected)
    assert_all_ours()
