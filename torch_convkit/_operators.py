"""The convolution operators, for the modules that register rules for them."""

from typing import Any

import torch

_OPS = torch.ops.convkit
CONVOLUTIONS = tuple(
    getattr(_OPS, f"{name}{rank}d") for name in ("fft_conv", "_padded_conv") for rank in (1, 2, 3)
)
TRANSPOSED_CONVOLUTIONS = (_OPS.conv_transpose1d, _OPS.conv_transpose2d, _OPS.conv_transpose3d)

# The `result` of convkit::_convolve, as Role in problem.h numbers them.
OUTPUT_ROLE, INPUT_ROLE, WEIGHT_ROLE = range(3)


def every_overload() -> list[Any]:
    operators = CONVOLUTIONS + TRANSPOSED_CONVOLUTIONS
    return [getattr(operator, name) for operator in operators for name in operator.overloads()]
