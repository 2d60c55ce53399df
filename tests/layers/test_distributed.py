"""DistributedDataParallel over two gloo processes on loopback matches one process."""

import torch
import torch.distributed as dist
from gloo_processes import PROCESSES, results_of_each_process
from layer_cases import assert_close, every_layer, every_layer_inputs

STEPS = 3


def train(model, inputs):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        rows, _ = model(*inputs)
        rows.sin().mean().backward()
        optimizer.step()


def train_one_share(device, folder):
    torch.backends.cudnn.allow_tf32 = False
    model = every_layer(device)
    share = [each.chunk(PROCESSES)[dist.get_rank()] for each in torch.load(folder / "inputs.pt")]
    train(torch.nn.parallel.DistributedDataParallel(model), share)
    return model.state_dict()


def test_two_processes_match_one(device, tmp_path):
    model, inputs = every_layer(device), every_layer_inputs(device, batch=2 * PROCESSES)
    torch.save(inputs, tmp_path / "inputs.pt")
    states = results_of_each_process(train_one_share, tmp_path, device, tmp_path)
    train(model, inputs)
    for state in states:
        assert_close(state, model.state_dict())
