"""Formulas for ``FlopCounterMode``.

They count a direct convolution, whichever algorithm runs, so that a model's count is a property of
the model and ``convert`` does not change it.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

Shape = Sequence[int]


def _direct_flops(weight: Shape, output: Shape) -> int:
    """Each pixel of a convolution's output costs a multiply and an add for each weight."""
    *batch, _channels, height, width = output
    return 2 * math.prod((*batch, height, width, *weight))


def _convolution(input: Shape, weight: Shape, *args: Any, out_shape: Shape, **kwargs: Any) -> int:
    return _direct_flops(weight, out_shape)


def _transposed(input: Shape, weight: Shape, *args: Any, out_shape: Shape, **kwargs: Any) -> int:
    return _direct_flops(weight, input)


def _derivative(
    first: Shape, second: Shape, bias: Shape | None, result: int, *args: Any, out_shape: Shape
) -> int:
    # In the order of Role in problem.h: the result is the output, the input or the weight.
    weight, output = [(second, out_shape), (second, first), (out_shape, second)][result]
    return _direct_flops(weight, output)


register_flop_formula(torch.ops.convkit.fft_conv2d)(_convolution)
register_flop_formula(torch.ops.convkit.conv_transpose2d)(_transposed)
register_flop_formula(torch.ops.convkit._convolve)(_derivative)
