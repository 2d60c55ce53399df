"""DistributedDataParallel over two gloo processes on loopback matches one process."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from layer_cases import assert_close, every_layer, every_layer_inputs

PROCESSES = 2
STEPS = 3
PATIENCE = timedelta(minutes=2)


def train(model, inputs):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        rows, _ = model(*inputs)
        rows.sin().mean().backward()
        optimizer.step()


def train_one_share(rank, device, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    store = dist.FileStore(str(folder / "store"), PROCESSES)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=PROCESSES, timeout=PATIENCE)
    model = every_layer(device)
    share = [each.chunk(PROCESSES)[rank] for each in torch.load(folder / "inputs.pt")]
    train(torch.nn.parallel.DistributedDataParallel(model), share)
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_processes_match_one(device, tmp_path):
    model, inputs = every_layer(device), every_layer_inputs(device, batch=2 * PROCESSES)
    torch.save(inputs, tmp_path / "inputs.pt")
    torch.multiprocessing.spawn(train_one_share, (device, tmp_path), PROCESSES)
    train(model, inputs)
    for rank in range(PROCESSES):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), model.state_dict())
