"""Finds the CPU peers that take too long to be timed, without waiting for them."""

import multiprocessing
import signal

import torch

from torch_convkit._trial import PASSES

from .peers import PYTORCH_PEERS, Peer
from .workloads import Workload

LIMIT_SECONDS = 10
ALWAYS_QUICK_PRODUCTS = 10**9  # Even scalar code does this many within the limit.


def is_too_slow(peer: Peer, workload: Workload, dtype: str, pass_name: str) -> bool:
    """Direct convolution with a huge kernel can run for minutes, or exhaust memory.

    Only a process can be stopped in the middle of an operator, so one makes the first call.
    """
    if peer.name not in PYTORCH_PEERS.values() or workload.trial.products < ALWAYS_QUICK_PRODUCTS:
        return False
    # A plain fork would inherit a thread pool without its threads.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    process = context.Process(
        target=_call_once,
        args=(workload, dtype, peer.memory_format, pass_name, torch.get_num_threads()),
    )
    process.start()
    process.join()
    return process.exitcode != 0


def _call_once(
    workload: Workload, dtype: str, memory_format: str, pass_name: str, threads: int
) -> None:
    torch.set_num_threads(threads)
    operands = workload.draw(dtype, torch.device("cpu"), memory_format)
    # A process's first backward pass spends seconds on imports, which are not the peer's.
    one = torch.ones(1, requires_grad=True)
    torch.autograd.grad(one * one, one, torch.ones(1))
    signal.alarm(LIMIT_SECONDS)  # Unhandled, it ends the process.
    PASSES[pass_name](workload.trial.pytorch, operands)
