"""The operators as functions, with the argument forms of ``torch.nn.functional``."""

# TorchScript reads these annotations, and knows only the forms of the typing module.
# ruff: noqa: UP006, UP007, UP035, UP045
# torch.ops has no types.
# mypy: disable-error-code="no-any-return"
from collections.abc import Sequence
from typing import TYPE_CHECKING, List, Optional, Tuple, Union

import torch
from torch import Tensor
from torch._jit_internal import is_scripting

from ._arguments import call_convolution, call_transposed, check_tensor

if TYPE_CHECKING:
    _Pair = Union[int, Sequence[int]]
    _Single = Union[int, Sequence[int]]
    _Triple = Union[int, Sequence[int]]
else:
    _Pair = Union[int, List[int], Tuple[int], Tuple[int, int]]
    _Single = Union[int, List[int], Tuple[int]]
    _Triple = Union[int, List[int], Tuple[int], Tuple[int, int, int]]


def _listed_triple(value: _Triple) -> List[int]:
    """For TorchScript."""
    if isinstance(value, int):
        return [value]
    elif isinstance(value, list):
        return value
    elif torch.jit.isinstance(value, Tuple[int]):
        return [value[0]]
    else:
        return [value[0], value[1], value[2]]


def _listed(value: _Pair) -> List[int]:
    """For TorchScript."""
    if isinstance(value, int):
        return [value]
    elif isinstance(value, list):
        return value
    elif torch.jit.isinstance(value, Tuple[int]):
        return [value[0]]
    else:
        return [value[0], value[1]]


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
    if not is_scripting():
        return call_convolution(
            torch.ops.convkit.fft_conv2d, input, weight, bias, stride, padding, dilation, groups
        )
    strides, dilations = _listed(stride), _listed(dilation)
    if isinstance(padding, str):
        return torch.ops.convkit.fft_conv2d(
            input, weight, bias, strides, padding, dilations, groups
        )
    return torch.ops.convkit.fft_conv2d(
        input, weight, bias, strides, _listed(padding), dilations, groups
    )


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
    if not is_scripting():
        return call_transposed(
            torch.ops.convkit.conv_transpose2d,
            input,
            weight,
            bias,
            stride,
            padding,
            output_padding,
            groups,
            dilation,
        )
    strides, paddings, extras = _listed(stride), _listed(padding), _listed(output_padding)
    return torch.ops.convkit.conv_transpose2d(
        input, weight, bias, strides, paddings, extras, groups, _listed(dilation)
    )


def fft_conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Optional[Tensor] = None,
    stride: _Single = 1,
    padding: Union[_Single, str] = 0,
    dilation: _Single = 1,
    groups: int = 1,
) -> Tensor:
    """Computes ``torch.nn.functional.conv1d``: :func:`fft_conv2d` with one axis.

    ``input`` is ``(batch, in_channels, length)``, or the same without the batch, with any strides.
    The result is contiguous.
    """
    if not is_scripting():
        return call_convolution(
            torch.ops.convkit.fft_conv1d, input, weight, bias, stride, padding, dilation, groups
        )
    strides, dilations = _listed(stride), _listed(dilation)
    if isinstance(padding, str):
        return torch.ops.convkit.fft_conv1d(
            input, weight, bias, strides, padding, dilations, groups
        )
    return torch.ops.convkit.fft_conv1d(
        input, weight, bias, strides, _listed(padding), dilations, groups
    )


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
    """Computes ``torch.nn.functional.conv_transpose1d``: :func:`conv_transpose2d` with one axis.

    ``input`` is ``(batch, in_channels, length)``, or the same without the batch, with any strides.
    The result is contiguous.
    """
    if not is_scripting():
        return call_transposed(
            torch.ops.convkit.conv_transpose1d,
            input,
            weight,
            bias,
            stride,
            padding,
            output_padding,
            groups,
            dilation,
        )
    strides, paddings, extras = _listed(stride), _listed(padding), _listed(output_padding)
    return torch.ops.convkit.conv_transpose1d(
        input, weight, bias, strides, paddings, extras, groups, _listed(dilation)
    )


def fft_conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Optional[Tensor] = None,
    stride: _Triple = 1,
    padding: Union[_Triple, str] = 0,
    dilation: _Triple = 1,
    groups: int = 1,
) -> Tensor:
    """Computes ``torch.nn.functional.conv3d``: :func:`fft_conv2d` with three axes.

    ``input`` is ``(batch, in_channels, depth, height, width)``, or the same without the batch.
    The result is channels_last_3d if ``input`` or ``weight`` is.
    """
    if not is_scripting():
        return call_convolution(
            torch.ops.convkit.fft_conv3d, input, weight, bias, stride, padding, dilation, groups
        )
    strides, dilations = _listed_triple(stride), _listed_triple(dilation)
    if isinstance(padding, str):
        return torch.ops.convkit.fft_conv3d(
            input, weight, bias, strides, padding, dilations, groups
        )
    return torch.ops.convkit.fft_conv3d(
        input, weight, bias, strides, _listed_triple(padding), dilations, groups
    )


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Optional[Tensor] = None,
    stride: _Triple = 1,
    padding: _Triple = 0,
    output_padding: _Triple = 0,
    groups: int = 1,
    dilation: _Triple = 1,
) -> Tensor:
    """Computes ``torch.nn.functional.conv_transpose3d``: :func:`conv_transpose2d` with three axes.

    ``input`` is ``(batch, in_channels, depth, height, width)``, or the same without the batch.
    The result is channels_last_3d if ``input`` or ``weight`` is.
    """
    if not is_scripting():
        return call_transposed(
            torch.ops.convkit.conv_transpose3d,
            input,
            weight,
            bias,
            stride,
            padding,
            output_padding,
            groups,
            dilation,
        )
    strides, paddings, extras = (
        _listed_triple(stride),
        _listed_triple(padding),
        _listed_triple(output_padding),
    )
    return torch.ops.convkit.conv_transpose3d(
        input, weight, bias, strides, paddings, extras, groups, _listed_triple(dilation)
    )


def half_complex_repack(input: Tensor) -> Tensor:
    """Turns each (1, 2, 3, 4) of the last dimension into (1, 3, 2, 4): RIRI to RRII, and back.

    ``input`` is float16 or bfloat16, with a last dimension that is a multiple of 4. A complex32
    tensor ``[..., n]`` counts as float16 ``[..., 2n]``. Bits move unchanged.

    This pairs neighbouring values of one signal. To pair two signals, as cuFFTDx's batches do, use
    :func:`half_complex_pack`.
    """
    if not is_scripting():
        check_tensor("input", input)
    return torch.ops.convkit.half_complex_repack(input)


def half_complex_pack(first: Tensor, second: Tensor) -> Tensor:
    """Packs two RI tensors ``[..., 2n]`` into RRII ``[..., 4n]``.

    (1, 3) and (2, 4) give (1, 2, 3, 4).
    """
    if not is_scripting():
        check_tensor("first", first)
        check_tensor("second", second)
    return torch.ops.convkit.half_complex_pack(first, second)


def half_complex_unpack(input: Tensor) -> Tuple[Tensor, Tensor]:
    """Undoes :func:`half_complex_pack`: (1, 2, 3, 4) gives (1, 3) and (2, 4)."""
    if not is_scripting():
        check_tensor("input", input)
    first, second = torch.ops.convkit.half_complex_unpack(input)
    return first, second
