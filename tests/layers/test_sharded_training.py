"""fully_shard, DTensor and activation checkpointing over two CPU processes, against torch.nn.

One test runs every scenario, as starting the processes takes longer than the work.
"""

import functools
from typing import NamedTuple

import torch
from gloo_processes import PROCESSES, results_of_each_process
from layer_cases import assert_close, loss_of, plain_twin
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    Partial,
    Placement,
    Replicate,
    Shard,
    distribute_module,
    distribute_tensor,
)
from torch.utils.checkpoint import checkpoint

import torch_convkit

STEPS = 2
BATCH = 2 * PROCESSES
# For each rank. A volume is smaller, to be quick.
SIDES = {1: 13, 2: 13, 3: 6}


class Stack(nn.Module):
    """Each activation works in place on the result of a layer, which may be sharded by itself."""

    def __init__(self, rank, reentrant=None):
        super().__init__()
        conv = getattr(torch_convkit, f"FFTConv{rank}d")
        transposed = getattr(torch_convkit, f"ConvTranspose{rank}d")
        self.reentrant = reentrant
        torch.manual_seed(0)
        # The first two differ in their settings alone, which a cache of result sizes must notice.
        self.layers = nn.ModuleList(
            [
                conv(4, 4, 3, padding=1),
                conv(4, 4, 3, stride=2),
                conv(4, 4, 5, padding="same", groups=4, bias=False),
                transposed(4, 2, 4, stride=2, padding=1),
            ]
        )

    def forward(self, values):
        for layer in self.layers:
            block = functools.partial(lambda layer, values: layer(values).relu_(), layer)
            if self.reentrant is None:
                values = block(values)
            else:
                values = checkpoint(block, values, use_reentrant=self.reentrant)
        return values


def draw_input(rank, batch=BATCH):
    return torch.randn(batch, 4, *[SIDES[rank]] * rank, generator=torch.Generator().manual_seed(1))


def whole(tensor):
    return (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).detach().clone()


def train(model, input):
    """The loss and all gradients of each step."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    steps = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        leaf = input.detach().requires_grad_()
        loss = loss_of(model(leaf))
        loss.backward()
        steps.append([whole(loss), *(whole(each.grad) for each in (leaf, *model.parameters()))])
        optimizer.step()
    return steps


def fully_sharded(mesh, rank, reentrant):
    ours = Stack(rank, reentrant)
    models = ours, plain_twin(ours)
    for model in models:
        for module in (*model.layers, model):
            fully_shard(module, mesh=mesh)
    share = draw_input(rank).chunk(PROCESSES)[mesh.get_rank()]
    return [train(model, share) for model in models]


def distributed_tensors(mesh, rank, placement, batch=BATCH, reentrant=None):
    """PyTorch's own rules get some of these layers wrong, so the reference is not distributed."""
    ours, input = Stack(rank, reentrant), draw_input(rank, batch)
    expected = train(plain_twin(ours), input)
    placed = distribute_tensor(input, mesh, [placement])
    distribute_module(ours, mesh)
    if placement in (Replicate(), Shard(0)):
        assert ours(placed).placements == (placement,)
    return train(ours, placed), expected


def half_complex_tensors(mesh, placement):
    def moved(values):
        leaf = values.detach().requires_grad_()
        first, second = torch_convkit.half_complex_unpack(torch_convkit.half_complex_repack(leaf))
        output = torch_convkit.half_complex_pack(second, first)
        return whole(output), whole(torch.autograd.grad(output, leaf, values)[0])

    values = torch.arange(BATCH * 12.0).view(BATCH, 12).half()
    return moved(distribute_tensor(values, mesh, [placement])), moved(values)


class Signals(NamedTuple):
    """The operands' shapes, and the placements of each, of the output and of their gradients."""

    shapes: tuple
    operands: tuple
    output: Placement | None = None  # None leaves the results' placements to PyTorch
    gradients: tuple | None = None
    settings: tuple = (("dim", -1),)
    dtype: torch.dtype = torch.float32

    def draw(self):
        torch.manual_seed(0)
        return [torch.randn(shape, dtype=self.dtype) for shape in self.shapes]


def output_and_gradients(function, *operands):
    leaves = [each.detach().requires_grad_() for each in operands]
    output = function(*leaves)
    return output, *torch.autograd.grad(output, leaves, output.detach())


def distributed_signals(mesh, name, case):
    function = functools.partial(getattr(torch_convkit, name), **dict(case.settings))
    operands = case.draw()
    placed = [
        distribute_tensor(operand, mesh, [placement])
        for operand, placement in zip(operands, case.operands, strict=True)
    ]
    results = output_and_gradients(function, *placed)
    if case.output is not None:
        assert [each.placements[0] for each in results] == [case.output, *case.gradients], case
    return list(map(whole, results)), list(map(whole, output_and_gradients(function, *operands)))


def distributed_filter(mesh, placement):
    def both_ways(input):
        results = [*output_and_gradients(blur, input), *output_and_gradients(blur.adjoint, input)]
        with torch.inference_mode():
            return [*results, blur(input)]

    input = draw_input(rank=2)
    blur = torch_convkit.Filter(input[0, :, :5, :4], input.shape, boundary="reflect", dim=(2, 3))
    expected = both_ways(input)
    distribute_module(blur, mesh)
    placed = distribute_tensor(input, mesh, [placement])
    results = both_ways(placed)
    rebuilt = torch_convkit.Filter(blur.kernel, input.shape, boundary="reflect", dim=(2, 3))
    results, expected = [*results, rebuilt(placed)], [*expected, expected[-1]]
    if placement in (Replicate(), Shard(0), Shard(1)):
        assert all(each.placements == (placement,) for each in results)
    return list(map(whole, results)), list(map(whole, expected))


WHOLE, SUMMED = Replicate(), Partial()
BY_SAMPLE = {"operands": (Shard(0), WHOLE), "output": Shard(0), "gradients": (Shard(0), SUMMED)}
SIGNALS = {
    "replicated": Signals(((4, 3, 20), (3, 5)), (WHOLE, WHOLE), WHOLE, (WHOLE, WHOLE)),
    "one_kernel": Signals(((4, 3, 20), (5,)), **BY_SAMPLE),
    "kernel_of_one_sample": Signals(((4, 3, 20), (1, 3, 5)), **BY_SAMPLE),
    "uneven_batch": Signals(((3, 3, 20), (3, 5)), **BY_SAMPLE),
    "complex": Signals(((4, 3, 20), (3, 5)), (Shard(0), WHOLE), dtype=torch.complex64),
    "volumes": Signals(((4, 5, 6, 7), (2, 3, 4)), **BY_SAMPLE, settings=(("mode", "valid"),)),
    "channels": Signals(((4, 3, 20), (3, 5)), (Shard(1), Shard(0)), Shard(1), (Shard(1), Shard(0))),
    "bank": Signals(((4, 1, 20), (6, 5)), (WHOLE, Shard(0)), Shard(1), (SUMMED, Shard(0))),
    "bank_on_one_line": Signals(((20,), (6, 5)), (WHOLE, Shard(0)), Shard(0), (SUMMED, Shard(0))),
    "colours_last": Signals(
        ((9, 8, 3), (4, 5)),
        (Shard(2), WHOLE),
        Shard(2),
        (Shard(2), SUMMED),
        settings=(("dim", (1, 0)), ("mode", "same"), ("boundary", "circular")),
    ),
    "sliding_dimension": Signals(((4, 3, 20), (3, 6)), (Shard(2), Shard(1))),
    "only_dimension": Signals(((20,), (6,)), (Shard(0), Shard(0))),
    "crossed": Signals(((4, 6, 20), (6, 5)), (Shard(0), Shard(0))),
}
FILTER_INPUTS = {"replicated": WHOLE, "batch": Shard(0), "channels": Shard(1), "rows": Shard(2)}
CHECKPOINTS = {"plain": None, "reentrant": True, "non_reentrant": False}
DISTRIBUTIONS = {
    "replicated": {"placement": Replicate()},
    "batch": {"placement": Shard(0)},
    "uneven_batch": {"placement": Shard(0), "batch": 3},
    "channels": {"placement": Shard(1)},
    "batch_reentrant": {"placement": Shard(0), "reentrant": True},
    "batch_non_reentrant": {"placement": Shard(0), "reentrant": False},
}
# Each returns our results and the expected ones.
SCENARIOS = {
    **{
        f"fully_shard-{rank}d-{name}": functools.partial(fully_sharded, rank=rank, reentrant=kind)
        for rank in SIDES
        for name, kind in CHECKPOINTS.items()
    },
    **{
        f"dtensor-{rank}d-{name}": functools.partial(distributed_tensors, rank=rank, **options)
        for rank in SIDES
        for name, options in DISTRIBUTIONS.items()
    },
    **{
        f"dtensor-{function}-{name}": functools.partial(
            distributed_signals, name=function, case=case
        )
        for function in ("convolve", "correlate")
        for name, case in SIGNALS.items()
    },
    **{
        f"dtensor-filter-{name}": functools.partial(distributed_filter, placement=placement)
        for name, placement in FILTER_INPUTS.items()
    },
    **{
        f"dtensor-half_complex-{name}": functools.partial(half_complex_tensors, placement=placement)
        for name, placement in [("rows", Shard(0)), ("last", Shard(1)), ("replicated", Replicate())]
    },
}


def run_scenarios():
    mesh = init_device_mesh("cpu", (PROCESSES,))
    return {name: scenario(mesh) for name, scenario in SCENARIOS.items()}


def test_two_processes_match_torch_nn(tmp_path):
    for results in results_of_each_process(run_scenarios, tmp_path):
        # As mappings, so that a mismatch names its scenario.
        assert_close(*({name: results[name][side] for name in SCENARIOS} for side in (0, 1)))
