"""Whether a layer is worth swapping, and why: by a fixed rule, or by its measured times."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from . import _C
from ._layer_timing import LayerCall

# The rule sees no sizes, so it swaps only kinds of layer that win at nearly all of them.
_LEAST_DEPTHWISE_LINE_TAPS = 4
_LEAST_DEPTHWISE_TAPS = 7 * 7
_LEAST_DEPTHWISE_VOLUME_SIDE = 3
_MOST_DEPTHWISE_STRIDE = 2
# Filters for each input channel. A bank of more is a matrix product, as a dense layer is.
_MOST_DEPTHWISE_FILTERS = 2
_LEAST_DENSE_TAPS = 11 * 11
# A channel's transform serves all the channels of its group.
_LEAST_WIDE_TAPS = 9 * 9
_WIDE_CHANNELS = 128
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
    if layer.transposed and max(layer.dilation) > 1:
        return Decision(False, "the rule does not cover dilation in a transposed layer")
    if layer.transposed and max(layer.stride) > 1:
        return _upsampling(layer)
    has_few_filters = layer.out_channels <= _MOST_DEPTHWISE_FILTERS * layer.groups
    if layer.groups == layer.in_channels and has_few_filters:
        return _depthwise(layer)
    return _dense(layer)


def _keeps_channels_apart(layer: Any) -> bool:
    return bool(layer.groups == layer.in_channels == layer.out_channels)


def _by_taps(layer: Any, kind: str, least: int) -> Decision:
    taps = math.prod(layer.kernel_size)
    return Decision(taps >= least, f"{kind}, tap count {taps}; the rule swaps from {least}")


def _upsampling(layer: Any) -> Decision:
    if _keeps_channels_apart(layer):
        return Decision(True, "depthwise upsampling")
    few = layer.out_channels <= _FEW_CHANNELS
    limit = f"{'at most' if few else 'more than'} {_FEW_CHANNELS}"
    return Decision(few, f"upsampling to {limit} channels")


def _depthwise(layer: Any) -> Decision:
    axes, stride, dilation = len(layer.kernel_size), max(layer.stride), max(layer.dilation)
    if stride > _MOST_DEPTHWISE_STRIDE:
        return Decision(False, f"the rule does not cover strides above {_MOST_DEPTHWISE_STRIDE}")
    if min(stride, dilation) > 1:
        return Decision(False, "the rule does not cover stride and dilation together")
    if axes == 1:
        return _by_taps(layer, "1-D depthwise", _LEAST_DEPTHWISE_LINE_TAPS)
    if axes == 3:
        if max(stride, dilation) > 1:
            return Decision(False, "the rule does not cover stride or dilation in 3-D")
        least = _LEAST_DEPTHWISE_VOLUME_SIDE
        if _keeps_channels_apart(layer) and min(layer.kernel_size) >= least:
            return Decision(True, f"3-D depthwise, at least {least} taps a side")
    return _by_taps(layer, "depthwise", _LEAST_DEPTHWISE_TAPS)


def _dense(layer: Any) -> Decision:
    if max(*layer.stride, *layer.dilation) > 1:
        return Decision(False, "the rule does not cover stride or dilation in a dense layer")
    if min(layer.in_channels, layer.out_channels) >= _WIDE_CHANNELS * layer.groups:
        return _by_taps(layer, "dense and wide", _LEAST_WIDE_TAPS)
    return _by_taps(layer, "dense", _LEAST_DENSE_TAPS)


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
