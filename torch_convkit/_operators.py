"""The convolution operators, for the modules that register rules for them."""

from typing import Any

import torch

CONVOLUTIONS = (torch.ops.convkit.fft_conv1d, torch.ops.convkit.fft_conv2d)
TRANSPOSED_CONVOLUTIONS = (torch.ops.convkit.conv_transpose1d, torch.ops.convkit.conv_transpose2d)

# The `result` of convkit::_convolve, as Role in problem.h numbers them.
OUTPUT_ROLE, INPUT_ROLE, WEIGHT_ROLE = range(3)


def every_overload() -> list[Any]:
    operators = CONVOLUTIONS + TRANSPOSED_CONVOLUTIONS
    return [getattr(operator, name) for operator in operators for name in operator.overloads()]
