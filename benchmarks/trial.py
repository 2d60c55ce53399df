"""Finds the CPU peers that take too long to be timed, without waiting for them."""

import multiprocessing
import signal

import torch

from .operands import PASSES, draw_operands
from .peers import PYTORCH_PEERS, Peer, pytorch_convolution
from .workloads import Workload

LIMIT_SECONDS = 10
ALWAYS_QUICK_PRODUCTS = 10**9  # Even scalar code does this many within the limit.


def is_too_slow(peer: Peer, workload: Workload, dtype: str, pass_name: str) -> bool:
    """Direct convolution with a huge kernel can run for minutes, or exhaust memory.

    Only a process can be stopped in the middle of an operator, so one makes the first call.
    """
    if peer.name not in PYTORCH_PEERS.values() or workload.products < ALWAYS_QUICK_PRODUCTS:
        return False
    # A plain fork would inherit a thread pool without its threads.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    trial = context.Process(
        target=_call_once,
        args=(workload, dtype, peer.memory_format, pass_name, torch.get_num_threads()),
    )
    trial.start()
    trial.join()
    return trial.exitcode != 0


def _call_once(
    workload: Workload, dtype: str, memory_format: str, pass_name: str, threads: int
) -> None:
    torch.set_num_threads(threads)
    operands = draw_operands(workload, dtype, torch.device("cpu"), memory_format)
    # A process's first backward pass spends seconds on imports, which are not the peer's.
    one = torch.ones(1, requires_grad=True)
    torch.autograd.grad(one * one, one, torch.ones(1))
    signal.alarm(LIMIT_SECONDS)  # Unhandled, it ends the process.
    PASSES[pass_name](pytorch_convolution(workload), operands)
