"""Whether a layer is worth swapping, and why: by a fixed rule, or by its measured times."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from . import _C
from ._layer_timing import LayerCall

# The rule sees no sizes, so it swaps only kinds of layer that win at nearly all of them.
_LEAST_DEPTHWISE_TAPS = 9 * 9
_LEAST_DENSE_TAPS = 11 * 11
_LEAST_DEPTHWISE_VOLUME_SIDE = 3
_FEW_CHANNELS = 4  # those of a picture
_TUNED_DTYPES = (torch.float16, torch.bfloat16, torch.float32)

# A smaller gain could be the noise of the measurement.
LEAST_SPEEDUP = 1.1


class Decision(NamedTuple):
    swap: bool
    reason: str


def _missing_kernels(device: torch.device) -> str | None:
    if device.type == "cpu" or (device.type == "cuda" and _C.BACKEND != "cpu"):
        return None
    return f"this build has no kernels for the {device.type} device"


def by_rule(layer: Any) -> Decision:
    # Reading layer.weight would run its parametrization, which may update buffers.
    stored = next(layer.parameters(), None)
    if stored is not None:
        if not stored.is_meta and (missing := _missing_kernels(stored.device)):
            return Decision(False, missing)
        if stored.dtype not in _TUNED_DTYPES:
            return Decision(False, f"the rule does not cover {stored.dtype}")
    if max(layer.dilation) > 1:
        return Decision(False, "the rule does not cover dilation")
    keeps_channels_apart = layer.groups == layer.in_channels == layer.out_channels
    if max(layer.stride) > 1:
        if not layer.transposed:
            return Decision(False, "the rule does not cover strided convolutions")
        if keeps_channels_apart:
            return Decision(True, "depthwise upsampling")
        few = layer.out_channels <= _FEW_CHANNELS
        limit = f"{'at most' if few else 'more than'} {_FEW_CHANNELS}"
        return Decision(few, f"upsampling to {limit} channels")
    is_volume = len(layer.kernel_size) == 3
    if (
        is_volume
        and keeps_channels_apart
        and min(layer.kernel_size) >= _LEAST_DEPTHWISE_VOLUME_SIDE
    ):
        return Decision(True, f"3-D depthwise, at least {_LEAST_DEPTHWISE_VOLUME_SIDE} taps a side")
    depthwise = layer.groups == layer.in_channels
    kind, least = (
        ("depthwise", _LEAST_DEPTHWISE_TAPS) if depthwise else ("dense", _LEAST_DENSE_TAPS)
    )
    taps = math.prod(layer.kernel_size)
    return Decision(taps >= least, f"{kind}, tap count {taps}; the rule swaps from {least}")


def by_timing(
    calls: Counter[LayerCall], time_both_ways: Callable[[LayerCall], tuple[float, float]]
) -> Decision:
    if not calls:
        return Decision(False, "example_inputs do not reach it")
    plain_total = our_total = 0.0
    for call, count in calls.items():
        if missing := _missing_kernels(call.input.device):
            return Decision(False, missing)
        try:
            plain, ours = time_both_ways(call)
        except RuntimeError as error:  # A dtype that we refuse, or too little memory.
            cause = str(error).partition("\n")[0]
            return Decision(False, f"it could not be timed: {cause}")
        plain_total += count * plain
        our_total += count * ours
    passes = "forward and backward" if any(call.has_backward for call in calls) else "forward"
    speedup = plain_total / our_total
    return Decision(
        speedup >= LEAST_SPEEDUP,
        f"{speedup:.2f}x PyTorch's speed, {passes} "
        f"({our_total * 1e3:.3f} ms against {plain_total * 1e3:.3f} ms)",
    )
