"""The operators as layers: subclasses of those of ``torch.nn`` that add no state of their own."""

# torch.nn gives a transposed layer's settings other types than its own _output_padding takes.
# torch.ops has no types.
# mypy: disable-error-code="arg-type, no-any-return"
from types import SimpleNamespace
from typing import Any

import torch.fx
from torch import Tensor, nn
from torch._jit_internal import is_scripting

from ._functional import (
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    fft_conv1d,
    fft_conv2d,
    fft_conv3d,
    half_complex_repack,
)

# Pickles and TorchScript files record a class's module, so that must be the public one.
_PUBLIC_MODULE = "torch_convkit"


@torch.fx.wrap
def _output_padding_node(default: tuple[int, ...], *arguments: Any) -> list[int]:
    """PyTorch's method as one node of a graph, which cannot hold the layer itself."""
    return nn.ConvTranspose2d._output_padding(SimpleNamespace(output_padding=default), *arguments)


def _holds_proxy(input: Any, output_size: Any) -> bool:
    sizes = output_size if isinstance(output_size, (tuple, list)) else [output_size]
    return any(isinstance(each, torch.fx.Proxy) for each in (input, *sizes))


def _traceable_output_padding(
    layer: nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d,
    input: Tensor,
    output_size: list[int] | None,
) -> list[int]:
    """torch.fx traces into every layer from outside torch.nn, and cannot follow checks on sizes."""
    if output_size is None:
        return list(layer.output_padding)
    rank = len(layer.kernel_size)
    settings = layer.stride, layer.padding, layer.kernel_size, rank, layer.dilation
    if not _holds_proxy(input, output_size):
        return layer._output_padding(input, output_size, *settings)
    extra = _output_padding_node(layer.output_padding, input, output_size, *settings)
    return [extra[axis] for axis in range(rank)]


class FFTConv2d(nn.Conv2d):
    """``torch.nn.Conv2d``, computed by :func:`fft_conv2d`."""

    __module__ = _PUBLIC_MODULE

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode != "zeros":
            pads, mode = self._reversed_padding_repeated_twice, self.padding_mode
            return torch.ops.convkit._padded_conv2d(
                input, weight, bias, self.stride, pads, self.dilation, self.groups, mode
            )
        return fft_conv2d(
            input, weight, bias, self.stride, self.padding, self.dilation, self.groups
        )


class FFTConv1d(nn.Conv1d):
    """``torch.nn.Conv1d``, computed by :func:`fft_conv1d`."""

    __module__ = _PUBLIC_MODULE

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode != "zeros":
            pads, mode = self._reversed_padding_repeated_twice, self.padding_mode
            return torch.ops.convkit._padded_conv1d(
                input, weight, bias, self.stride, pads, self.dilation, self.groups, mode
            )
        return fft_conv1d(
            input, weight, bias, self.stride, self.padding, self.dilation, self.groups
        )


class FFTConv3d(nn.Conv3d):
    """``torch.nn.Conv3d``, computed by :func:`fft_conv3d`."""

    __module__ = _PUBLIC_MODULE

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode != "zeros":
            pads, mode = self._reversed_padding_repeated_twice, self.padding_mode
            return torch.ops.convkit._padded_conv3d(
                input, weight, bias, self.stride, pads, self.dilation, self.groups, mode
            )
        return fft_conv3d(
            input, weight, bias, self.stride, self.padding, self.dilation, self.groups
        )


class ConvTranspose2d(nn.ConvTranspose2d):
    """``torch.nn.ConvTranspose2d``, computed by :func:`conv_transpose2d`."""

    __module__ = _PUBLIC_MODULE

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError("Only `zeros` padding mode is supported for ConvTranspose2d")
        if is_scripting():
            extra = self._output_padding(
                input, output_size, self.stride, self.padding, self.kernel_size, 2, self.dilation
            )
        else:
            extra = _traceable_output_padding(self, input, output_size)
        weight, bias = self.weight, self.bias
        return conv_transpose2d(
            input, weight, bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(nn.ConvTranspose1d):
    """``torch.nn.ConvTranspose1d``, computed by :func:`conv_transpose1d`."""

    __module__ = _PUBLIC_MODULE

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError("Only `zeros` padding mode is supported for ConvTranspose1d")
        if is_scripting():
            extra = self._output_padding(
                input, output_size, self.stride, self.padding, self.kernel_size, 1, self.dilation
            )
        else:
            extra = _traceable_output_padding(self, input, output_size)
        weight, bias = self.weight, self.bias
        return conv_transpose1d(
            input, weight, bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose3d(nn.ConvTranspose3d):
    """``torch.nn.ConvTranspose3d``, computed by :func:`conv_transpose3d`."""

    __module__ = _PUBLIC_MODULE

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError("Only `zeros` padding mode is supported for ConvTranspose3d")
        if is_scripting():
            extra = self._output_padding(
                input, output_size, self.stride, self.padding, self.kernel_size, 3, self.dilation
            )
        else:
            extra = _traceable_output_padding(self, input, output_size)
        weight, bias = self.weight, self.bias
        return conv_transpose3d(
            input, weight, bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class HalfComplexRepack(nn.Module):
    """:func:`half_complex_repack` as a layer: RIRI to RRII, and back."""

    __module__ = _PUBLIC_MODULE

    def forward(self, input: Tensor) -> Tensor:
        return half_complex_repack(input)


OURS_FOR_PLAIN: dict[type[nn.Module], type[nn.Module]] = {
    nn.Conv1d: FFTConv1d,
    nn.Conv2d: FFTConv2d,
    nn.Conv3d: FFTConv3d,
    nn.ConvTranspose1d: ConvTranspose1d,
    nn.ConvTranspose2d: ConvTranspose2d,
    nn.ConvTranspose3d: ConvTranspose3d,
}
