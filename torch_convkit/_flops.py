"""Formulas for ``FlopCounterMode``.

They count a direct convolution, whichever algorithm runs, so that a model's count is a property of
the model and ``convert`` does not change it.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from ._operators import CONVOLUTIONS, INPUT_ROLE, OUTPUT_ROLE, TRANSPOSED_CONVOLUTIONS, WEIGHT_ROLE

Shape = Sequence[int]


def _direct_flops(weight: Shape, output: Shape) -> int:
    """Each pixel of a convolution's output costs a multiply and an add for each weight."""
    channel_dim = 1 - len(weight)
    return 2 * math.prod((*output[:channel_dim], *output[channel_dim + 1 :], *weight))


def _convolution(input: Shape, weight: Shape, *args: Any, out_shape: Shape, **kwargs: Any) -> int:
    return _direct_flops(weight, out_shape)


def _transposed(input: Shape, weight: Shape, *args: Any, out_shape: Shape, **kwargs: Any) -> int:
    return _direct_flops(weight, input)


def _derivative(
    first: Shape, second: Shape, bias: Shape | None, result: int, *args: Any, out_shape: Shape
) -> int:
    weight, output = {
        OUTPUT_ROLE: (second, out_shape),
        INPUT_ROLE: (second, first),
        WEIGHT_ROLE: (out_shape, second),
    }[result]
    return _direct_flops(weight, output)


def _signal(
    first: Shape,
    second: Shape,
    result: int,
    size: Shape,
    dtype: Any,
    dims: Shape,
    *args: Any,
    **_: Any,
) -> int:
    kernel, output = {
        OUTPUT_ROLE: (second, size),
        INPUT_ROLE: (second, first),
        WEIGHT_ROLE: (size, second),
    }[result]
    return 2 * math.prod(output) * math.prod(kernel[dim] for dim in dims if -dim <= len(kernel))


register_flop_formula(list(CONVOLUTIONS))(_convolution)
register_flop_formula(list(TRANSPOSED_CONVOLUTIONS))(_transposed)
register_flop_formula(torch.ops.convkit._convolve)(_derivative)
register_flop_formula(torch.ops.convkit._signal)(_signal)
