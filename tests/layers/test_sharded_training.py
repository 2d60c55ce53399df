"""fully_shard, DTensor and activation checkpointing over two CPU processes, against torch.nn.

One test runs every scenario, as starting the processes takes longer than the work.
"""

import functools

import torch
from gloo_processes import PROCESSES, results_of_each_process
from layer_cases import assert_close, loss_of, plain_twin
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_module, distribute_tensor
from torch.utils.checkpoint import checkpoint

import torch_convkit

STEPS = 2
BATCH = 2 * PROCESSES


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
    return torch.randn(batch, 4, *[13] * rank, generator=torch.Generator().manual_seed(1))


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
        for rank in (1, 2)
        for name, kind in CHECKPOINTS.items()
    },
    **{
        f"dtensor-{rank}d-{name}": functools.partial(distributed_tensors, rank=rank, **options)
        for rank in (1, 2)
        for name, options in DISTRIBUTIONS.items()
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
