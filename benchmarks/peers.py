"""What a user would call instead of torch_convkit."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .operands import Convolution
from .torch_fft import fft_convolution, next_power_of_two, next_smooth, transform_size
from .workloads import Workload

PYTORCH_PEERS = {"contiguous": "nchw", "channels_last": "channels_last"}  # by memory format
SCIPY_PEERS = ("fftconvolve", "oaconvolve")
PEER_NAMES = (*PYTORCH_PEERS.values(), "fft", *SCIPY_PEERS)


@dataclass(frozen=True)
class Peer:
    name: str
    variants: list[Convolution]  # the fastest one counts
    memory_format: str = "contiguous"
    has_backward: bool = True


def peers_for(workload: Workload, device: torch.device) -> list[Peer]:
    formats_differ = max(workload.in_channels, workload.out_channels) > 1
    peers = [
        Peer(name, [pytorch_convolution(workload)], memory_format)
        for memory_format, name in PYTORCH_PEERS.items()
        if memory_format == "contiguous" or formats_differ
    ]
    if not workload.transposed:
        sizes = {transform_size(workload, up) for up in (next_smooth, next_power_of_two)}
        peers.append(Peer("fft", [fft_convolution(workload, size) for size in sorted(sizes)]))
    if workload.family == "image" and device.type == "cpu":
        peers += [
            Peer(name, [functools.partial(_scipy_convolution, name, workload)], has_backward=False)
            for name in SCIPY_PEERS
        ]
    return peers


def pytorch_convolution(workload: Workload) -> Convolution:
    function: Callable[..., Tensor] = F.conv_transpose2d if workload.transposed else F.conv2d
    return functools.partial(function, **workload.arguments)


def _scipy_convolution(name: str, workload: Workload, input: Tensor, weight: Tensor) -> Tensor:
    """For groups of one input channel, which SciPy broadcasts over the group's filters."""
    # Imported late: it takes a second, and runs on a GPU do not need it.
    import scipy.fft
    import scipy.signal

    images = input.unsqueeze(2).numpy()
    filters = weight.flip(-2, -1).view(1, workload.groups, -1, *workload.kernel).numpy()
    with scipy.fft.set_workers(torch.get_num_threads()):
        full = getattr(scipy.signal, name)(images, filters, axes=(-2, -1))
    rows, columns = (
        slice(taps - 1 - padding, side + padding, workload.stride)
        for side, taps, padding in zip(
            workload.image, workload.kernel, workload.padding, strict=True
        )
    )
    return torch.from_numpy(full)[..., rows, columns].flatten(1, 2)
