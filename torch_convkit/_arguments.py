"""Hands Python's arguments to an operator, and refuses wrong types as PyTorch's functions do.

Left to itself, the dispatcher would raise a RuntimeError, or cut some floats down to ints.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

# NumPy's letters for signed and unsigned integers.
_INTEGER_KINDS = ("i", "u")


def _is_integer(value: Any) -> bool:
    """NumPy's integers count, as do tensors of one element and a tracer's stand-ins."""
    if isinstance(value, Tensor):
        is_single = value.dim() == 0 or value.numel() == 1
        return is_single and not value.is_floating_point() and not value.is_complex()
    if isinstance(value, Proxy):
        return True
    if not hasattr(value, "__index__") or getattr(value, "ndim", 0) != 0:
        return False
    # A NumPy array has __index__ whatever it holds. torch.compile cannot look at its dtype.
    if torch.compiler.is_dynamo_compiling() or not hasattr(value, "__array_interface__"):
        return True
    return value.dtype.kind in _INTEGER_KINDS


def sequence_of_ints(name: str, value: Any) -> Any:
    """Its length is for the operator to judge."""
    values = value if isinstance(value, (tuple, list)) else (value,)
    for each in values:
        if isinstance(each, int):
            continue
        if not _is_integer(each):
            raise TypeError(f"{name} must be an int or a list of ints, but got {value!r}")
        if isinstance(each, Tensor) and each.dtype == torch.bool:
            # PyTorch takes one by itself, but not in a list, where the dispatcher would assert.
            if each is value:
                return (each.long(),)
            raise RuntimeError(f"{name} must be a list of ints, but got {value!r}")
    return values


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor) and not hasattr(value, "__torch_function__"):
        raise TypeError(f"{name} must be a tensor, but got {type(value).__name__}")


def _check_layer(input: Any, weight: Any, bias: Any, groups: Any) -> None:
    check_tensor("input", input)
    check_tensor("weight", weight)
    if bias is not None:
        check_tensor("bias", bias)
    if not isinstance(groups, int) and not _is_integer(groups):
        raise TypeError(f"groups must be an int, but got {groups!r}")


def call_convolution(
    operator: Any,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
) -> Any:
    """Names the overload, as letting PyTorch find it may cost an exception."""
    _check_layer(input, weight, bias, groups)
    stride, dilation = sequence_of_ints("stride", stride), sequence_of_ints("dilation", dilation)
    if isinstance(padding, str):
        return operator.padding(input, weight, bias, stride, padding, dilation, groups)
    padding = sequence_of_ints("padding", padding)
    return operator.default(input, weight, bias, stride, padding, dilation, groups)


def call_transposed(
    operator: Any,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    extra: Any,
    groups: Any,
    dilation: Any,
) -> Any:
    _check_layer(input, weight, bias, groups)
    stride, dilation = sequence_of_ints("stride", stride), sequence_of_ints("dilation", dilation)
    padding, extra = sequence_of_ints("padding", padding), sequence_of_ints("output_padding", extra)
    return operator.default(input, weight, bias, stride, padding, extra, groups, dilation)
