"""The operators as functions, with the argument forms of ``torch.nn.functional``."""

# TorchScript reads these annotations, and knows only the forms of the typing module.
# ruff: noqa: UP006, UP007, UP035, UP045
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, List, Optional, Tuple, Union

import torch
from torch import Tensor
from torch._jit_internal import is_scripting

if TYPE_CHECKING:
    _Pair = Union[int, Sequence[int]]
    _Single = Union[int, Sequence[int]]
else:
    _Pair = Union[int, List[int], Tuple[int], Tuple[int, int]]
    _Single = Union[int, List[int], Tuple[int]]


def _any_listed(name: str, value: Any) -> List[int]:
    """Python may also bring NumPy's integers, and tuples of any length for the checks to judge."""
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    for each in values:
        if not isinstance(each, int) and not hasattr(each, "__index__"):
            raise TypeError(f"{name} must be an int or a list of ints, but got {value!r}")
    return values


def _listed(name: str, value: _Pair) -> List[int]:
    if not is_scripting():
        return _any_listed(name, value)
    if isinstance(value, int):
        return [value]
    elif isinstance(value, list):
        return value
    elif torch.jit.isinstance(value, Tuple[int]):
        return [value[0]]
    else:
        return [value[0], value[1]]


def _along_row(function: str, name: str, value: _Single, across: int) -> List[int]:
    """A 1-D argument as that of an image with one row."""
    if not is_scripting():
        values = _any_listed(name, value)
    elif isinstance(value, int):
        values = [value]
    elif isinstance(value, list):
        values = value
    else:
        values = [value[0]]
    if len(values) != 1:
        raise RuntimeError(f"{function}: {name} must be an int or a list of one, but got {values}")
    return [across, values[0]]


def _as_images(function: str, input: Tensor, weight: Tensor) -> Tuple[Tensor, Tensor]:
    if input.dim() != 2 and input.dim() != 3:
        raise RuntimeError(
            f"{function}: input must be 2-D (unbatched) or 3-D (batched), "
            f"but got size {list(input.shape)}"
        )
    if weight.dim() != 3:
        raise RuntimeError(f"{function}: weight must be 3-D, but got size {list(weight.shape)}")
    return input.unsqueeze(-2), weight.unsqueeze(-2)


def fft_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Optional[Tensor] = None,
    stride: _Pair = 1,
    padding: Union[_Pair, str] = 0,
    dilation: _Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Computes ``torch.nn.functional.conv2d``, fastest where kernels are large.

    Args:
        input: ``(batch, in_channels, height, width)``, or the same without the batch.
        weight: ``(out_channels, in_channels / groups, kernel_height, kernel_width)``.
        bias: ``(out_channels,)``.
        stride: One number, or one for each axis; likewise ``padding`` and ``dilation``.
        padding: Zeros on each side, or ``"valid"`` or ``"same"``.
        dilation: The distance between taps.
        groups: How many separate convolutions the channels form.
    """
    if isinstance(padding, str):
        arguments = (
            input,
            weight,
            bias,
            _listed("stride", stride),
            padding,
            _listed("dilation", dilation),
            groups,
        )
        # TorchScript cannot name an overload. Python must: trying the first one costs an exception.
        if is_scripting():
            result: Tensor = torch.ops.convkit.fft_conv2d(*arguments)
        else:
            result = torch.ops.convkit.fft_conv2d.padding(*arguments)
    else:
        result = torch.ops.convkit.fft_conv2d(
            input,
            weight,
            bias,
            _listed("stride", stride),
            _listed("padding", padding),
            _listed("dilation", dilation),
            groups,
        )
    return result


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Optional[Tensor] = None,
    stride: _Pair = 1,
    padding: _Pair = 0,
    output_padding: _Pair = 0,
    groups: int = 1,
    dilation: _Pair = 1,
) -> Tensor:
    """Computes ``torch.nn.functional.conv_transpose2d``.

    Args:
        input: ``(batch, in_channels, height, width)``, or the same without the batch.
        weight: ``(in_channels, out_channels / groups, kernel_height, kernel_width)``.
        bias: ``(out_channels,)``.
        stride: One number, or one for each axis; likewise the paddings and ``dilation``.
        padding: Rows and columns taken off each side of the output.
        output_padding: Rows and columns added after the last; less than stride or dilation.
        groups: How many separate convolutions the channels form.
        dilation: The distance between taps.
    """
    result: Tensor = torch.ops.convkit.conv_transpose2d(
        input,
        weight,
        bias,
        _listed("stride", stride),
        _listed("padding", padding),
        _listed("output_padding", output_padding),
        groups,
        _listed("dilation", dilation),
    )
    return result


def fft_conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Optional[Tensor] = None,
    stride: _Single = 1,
    padding: Union[_Single, str] = 0,
    dilation: _Single = 1,
    groups: int = 1,
) -> Tensor:
    """Computes ``torch.nn.functional.conv1d``: :func:`fft_conv2d` on one row."""
    name = "fft_conv1d"
    image, kernel = _as_images(name, input, weight)
    strides = _along_row(name, "stride", stride, 1)
    dilations = _along_row(name, "dilation", dilation, 1)
    if isinstance(padding, str):
        result = fft_conv2d(image, kernel, bias, strides, padding, dilations, groups)
    else:
        paddings = _along_row(name, "padding", padding, 0)
        result = fft_conv2d(image, kernel, bias, strides, paddings, dilations, groups)
    return result.squeeze(-2).contiguous()


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Optional[Tensor] = None,
    stride: _Single = 1,
    padding: _Single = 0,
    output_padding: _Single = 0,
    groups: int = 1,
    dilation: _Single = 1,
) -> Tensor:
    """Computes ``torch.nn.functional.conv_transpose1d``: :func:`conv_transpose2d` on one row."""
    name = "conv_transpose1d"
    image, kernel = _as_images(name, input, weight)
    return (
        conv_transpose2d(
            image,
            kernel,
            bias,
            _along_row(name, "stride", stride, 1),
            _along_row(name, "padding", padding, 0),
            _along_row(name, "output_padding", output_padding, 0),
            groups,
            _along_row(name, "dilation", dilation, 1),
        )
        .squeeze(-2)
        .contiguous()
    )


def half_complex_repack(input: Tensor) -> Tensor:
    """Turns each (1, 2, 3, 4) of the last dimension into (1, 3, 2, 4): RIRI to RRII, and back.

    ``input`` is float16 or bfloat16, with a last dimension that is a multiple of 4. A complex32
    tensor ``[..., n]`` counts as float16 ``[..., 2n]``. Bits move unchanged.
    """
    result: Tensor = torch.ops.convkit.half_complex_repack(input)
    return result


def half_complex_pack(first: Tensor, second: Tensor) -> Tensor:
    """Packs two RI tensors ``[..., 2n]`` into RRII ``[..., 4n]``.

    (1, 3) and (2, 4) give (1, 2, 3, 4).
    """
    result: Tensor = torch.ops.convkit.half_complex_pack(first, second)
    return result


def half_complex_unpack(input: Tensor) -> Tuple[Tensor, Tensor]:
    """Undoes :func:`half_complex_pack`: (1, 2, 3, 4) gives (1, 3) and (2, 4)."""
    first, second = torch.ops.convkit.half_complex_unpack(input)
    return first, second
