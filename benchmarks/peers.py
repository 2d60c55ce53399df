"""What a user would call instead of torch_convkit."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_convkit._trial import Function, Trial

from .torch_fft import (
    dilated,
    fft_convolution,
    next_power_of_two,
    next_smooth,
    sliced,
    suits_fft,
    transform_size,
)
from .workloads import Workload

PYTORCH_PEERS = {"contiguous": "nchw", "channels_last": "channels_last"}  # by memory format
SCIPY_PEERS = ("fftconvolve", "oaconvolve")
PEER_NAMES = (*PYTORCH_PEERS.values(), "fft", *SCIPY_PEERS)


@dataclass(frozen=True)
class Peer:
    name: str
    variants: list[Function]  # the fastest one counts
    memory_format: str = "contiguous"
    has_backward: bool = True


def peers_for(workload: Workload, device: torch.device) -> list[Peer]:
    trial = workload.trial
    formats_differ = trial.groups > 1 or trial.mixes_channels
    peers = [
        Peer(name, [trial.pytorch], memory_format)
        for memory_format, name in PYTORCH_PEERS.items()
        if memory_format == "contiguous" or formats_differ
    ]
    if suits_fft(trial):
        sizes = {transform_size(trial, up) for up in (next_smooth, next_power_of_two)}
        peers.append(Peer("fft", [fft_convolution(trial, size) for size in sorted(sizes)]))
    if workload.family == "image" and device.type == "cpu":
        peers += [
            Peer(name, [functools.partial(_scipy_convolution, name, trial)], has_backward=False)
            for name in SCIPY_PEERS
        ]
    return peers


def _scipy_convolution(name: str, trial: Trial, input: Tensor, weight: Tensor) -> Tensor:
    """For groups of one input channel, which SciPy broadcasts over the group's filters."""
    # Imported late: it takes a second, and runs on a GPU do not need it.
    import scipy.fft
    import scipy.signal

    dims = tuple(range(-trial.axes, 0))
    taps = dilated(weight, trial.by_axis("dilation")).flip(dims)
    spans = taps.shape[2:]
    images, filters = input.unsqueeze(2).numpy(), taps.view(1, trial.groups, -1, *spans).numpy()
    with scipy.fft.set_workers(torch.get_num_threads()):
        full = getattr(scipy.signal, name)(images, filters, axes=dims)
    outputs = (
        slice(span - 1 - padding, side + padding, stride)
        for side, span, padding, stride in zip(
            trial.image, spans, trial.by_axis("padding"), trial.by_axis("stride"), strict=True
        )
    )
    return sliced(torch.from_numpy(full), outputs).flatten(1, 2)
