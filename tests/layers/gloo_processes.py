"""Runs a function in two processes that form a gloo group on loopback."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

PROCESSES = 2
PATIENCE = timedelta(minutes=2)


def results_of_each_process(work, folder, *arguments):
    torch.multiprocessing.spawn(run_process, (work, folder, arguments), PROCESSES)
    return [torch.load(folder / f"{process}.pt") for process in range(PROCESSES)]


def run_process(process, work, folder, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), PROCESSES)
    dist.init_process_group(
        "gloo", store=store, rank=process, world_size=PROCESSES, timeout=PATIENCE
    )
    torch.save(work(*arguments), folder / f"{process}.pt")
    store.set(f"done {process}", "")
    store.wait([f"done {each}" for each in range(PROCESSES)], PATIENCE)
    # Gloo's threads outlive destroy_process_group(). One that frees its last tensors while the
    # interpreter shuts down aborts the process, so there must be no shutdown.
    os._exit(0)
