"""Times one call of a layer, as PyTorch computes it and as we do."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.autocast_mode import is_autocast_available
from torch.nn.utils.parametrize import type_before_parametrizations

from ._layers import OURS_FOR_PLAIN
from ._timing import Call, race, wall_clock
from ._trial import forward_and_backward

_ROUNDS = 5
# A layer so slow that its rounds exceed this gets fewer of them.
_BUDGET_SECONDS = 0.5

# All that a convolution layer's forward reads, beside weight and bias.
_SETTINGS = (
    "kernel_size",
    "stride",
    "padding",
    "output_padding",
    "dilation",
    "groups",
    "padding_mode",
    "_reversed_padding_repeated_twice",
)


@dataclass(frozen=True)
class _Operand:
    """A tensor without its values. Unlike a Trial's, it has the model's own strides and dtype."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    needs_gradient: bool

    @staticmethod
    def of(tensor: Tensor) -> "_Operand":
        needs_gradient = tensor.requires_grad and torch.is_grad_enabled()
        size = tuple(tensor.shape)
        return _Operand(size, tensor.stride(), tensor.dtype, tensor.device, needs_gradient)

    def random(self) -> Tensor:
        last = sum(max(n - 1, 0) * step for n, step in zip(self.size, self.stride, strict=True))
        values = torch.randn(last + 1, dtype=self.dtype, device=self.device)
        return values.as_strided(self.size, self.stride).requires_grad_(self.needs_gradient)


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@dataclass(frozen=True)
class LayerCall:
    """All that decides how long a call takes. Layers that are called alike give equal records."""

    plain_class: type[nn.Module]
    settings: tuple[Any, ...]
    input: _Operand
    weight: _Operand
    bias: _Operand | None
    output_size: tuple[int, ...] | None
    autocast_dtype: torch.dtype | None

    @staticmethod
    def of(layer: Any, input: Tensor, output_size: Sequence[int] | None = None) -> "LayerCall":
        place = input.device.type
        autocast = is_autocast_available(place) and torch.is_autocast_enabled(place)
        return LayerCall(
            type_before_parametrizations(layer),
            tuple(_hashable(getattr(layer, name)) for name in _SETTINGS),
            _Operand.of(input),
            _Operand.of(layer.weight),
            None if layer.bias is None else _Operand.of(layer.bias),
            None if output_size is None else tuple(output_size),
            torch.get_autocast_dtype(place) if autocast else None,
        )

    def with_input_gradient(self) -> "LayerCall":
        return replace(self, input=replace(self.input, needs_gradient=True))

    @property
    def has_backward(self) -> bool:
        return any(each and each.needs_gradient for each in (self.input, self.weight, self.bias))


def _replay(call: LayerCall, layer_class: type[nn.Module]) -> Call:
    """The call on a bare layer with tensors of its own: no hook runs and no gradient is stored."""
    layer = layer_class.__new__(layer_class)
    vars(layer).update(zip(_SETTINGS, call.settings, strict=True))
    output_size = () if call.output_size is None else (call.output_size,)

    def forward(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        vars(layer).update(weight=weight, bias=bias)
        dtype = call.autocast_dtype
        with torch.autocast(input.device.type, dtype, dtype is not None, cache_enabled=False):
            output: Tensor = layer.forward(input, *output_size)
        return output

    arguments = [each.random() for each in (call.input, call.weight, call.bias) if each]
    grad_output = torch.randn_like(forward(*arguments))
    return functools.partial(forward_and_backward, forward, arguments, grad_output)


def time_both_ways(call: LayerCall) -> tuple[float, float]:
    """Returns the seconds that PyTorch's layer takes, and that ours takes."""
    device = call.input.device
    # A training step's backward runs outside autocast, also if convert is called within it.
    with torch.autocast(device.type, enabled=False):
        steps = [_replay(call, c) for c in (call.plain_class, OURS_FOR_PLAIN[call.plain_class])]
        plain, ours = race(steps, device, _BUDGET_SECONDS, clock=wall_clock, most_rounds=_ROUNDS)
    return plain.microseconds / 1e6, ours.microseconds / 1e6
