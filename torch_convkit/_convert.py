"""Swaps a model's convolution layers for ours, and back."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from ._captured import has_captured_convolution
from ._decisions import Decision, by_rule, by_timing
from ._example_run import Example, random_state_kept, record_calls
from ._layer_timing import time_both_ways
from ._layers import OURS_FOR_PLAIN

_Model = TypeVar("_Model", bound=nn.Module)

_PLAIN_FOR_OURS = {ours: plain for plain, ours in OURS_FOR_PLAIN.items()}
_REVERT_FIRST = "call revert before scripting, tracing or exporting"
_NOTHING_SWAPPED = (
    "convert swapped no layer; verbose=True tells why. torch_convkit.enable() also reaches "
    "subclasses and functional calls, and chooses for the output and each gradient apart."
)


def _set_class(layer: nn.Module, target: type[nn.Module]) -> None:
    """The layer stays the same object, and so keeps its parameters, hooks and owners."""
    if is_parametrized(layer):
        # Parametrizations live in a generated subclass. Deep copies share it, so make another.
        target = type(f"Parametrized{target.__name__}", (target,), dict(vars(type(layer))))
    layer.__class__ = target


def _reason_to_leave(layer: nn.Module) -> str | None:
    kind = type_before_parametrizations(layer)
    if kind in _PLAIN_FOR_OURS:
        return "it is already torch_convkit's"
    if kind not in OURS_FOR_PLAIN:
        return "a subclass may compute something else"
    if vars(layer).keys() & {"forward", "_conv_forward"}:
        return "its forward has been replaced"
    if all(side == 1 for side in cast(tuple[int, ...], layer.kernel_size)):
        return "a 1x1 layer is a matrix product, at which PyTorch is fastest"
    return None


def _decide(
    model: nn.Module, layers: list[nn.Module], example: Example | None
) -> dict[nn.Module, Decision]:
    if example is None:
        return {layer: by_rule(layer) for layer in layers}
    time_once = functools.cache(time_both_ways)
    with random_state_kept():
        calls = record_calls(model, layers, example)
        return {layer: by_timing(calls[layer], time_once) for layer in layers}


def _require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but got {type(model).__name__}")


def _example(inputs: object, keywords: object) -> Example | None:
    if inputs is None and keywords is None:
        return None
    if isinstance(inputs, Tensor):
        inputs = (inputs,)
    if inputs is not None and not isinstance(inputs, tuple):
        raise TypeError(
            "example_inputs must be a tuple of the model's arguments, or one tensor, but got "
            f"{type(inputs).__name__}; keyword arguments go in example_kwargs"
        )
    if keywords is not None and not isinstance(keywords, Mapping):
        raise TypeError(
            "example_kwargs must be a dict of the model's keyword arguments, but got "
            f"{type(keywords).__name__}"
        )
    return Example(inputs or (), dict(keywords or {}))


def convert(
    model: _Model,
    example_inputs: tuple[Any, ...] | Tensor | None = None,
    *,
    verbose: bool = False,
    example_kwargs: Mapping[str, Any] | None = None,
) -> _Model:
    """Swaps convolution layers for torch_convkit's where those are faster, in place.

    Parameters, buffers, hooks and parametrizations stay the same objects. Subclasses of the
    ``torch.nn`` layers, and 1x1 layers, are left alone. It warns if it swaps nothing.

    Args:
        model: Any module, also a single layer.
        example_inputs: Arguments for one call of ``model``: a tuple, or one tensor. Each layer is
            then timed both ways as that call uses it, backward too if the model is training.
            Without an example, a conservative rule on kernel size and channels decides. The call
            leaves the state of the model and of the arguments as it was.
        verbose: Print each layer's decision and its reason.
        example_kwargs: Keyword arguments for that call, beside ``example_inputs`` or alone.

    Returns:
        ``model``.
    """
    _require_module(model)
    example = _example(example_inputs, example_kwargs)
    convolutions: tuple[type[nn.Module], ...] = tuple(OURS_FOR_PLAIN)
    names = {m: name for name, m in model.named_modules() if isinstance(m, convolutions)}
    left = {layer: Decision(False, why) for layer in names if (why := _reason_to_leave(layer))}
    decisions = left | _decide(model, [m for m in names if m not in left], example)
    for layer, name in names.items():
        swap, reason = decisions[layer]
        kind = type_before_parametrizations(layer)
        if swap:
            _set_class(layer, OURS_FOR_PLAIN[kind])
        if verbose:
            print(
                f"{'swapped' if swap else 'kept':7} {name or 'model'} ({kind.__name__}): {reason}"
            )
    swapped = sum(decision.swap for decision in decisions.values())
    if verbose:
        print(f"{swapped} of {len(names)} convolution layers swapped")
    if not swapped:
        warnings.warn(_NOTHING_SWAPPED, stacklevel=2)
    return model


def revert(model: _Model) -> _Model:
    """Turns torch_convkit's convolution layers into those of ``torch.nn``, in place.

    Subclasses and :class:`HalfComplexRepack`, which has no counterpart, stay. Returns ``model``.

    Raises:
        ValueError: A scripted, traced or exported part of ``model`` holds one of our convolutions.
            Nothing is changed then.
    """
    if isinstance(model, (torch.export.ExportedProgram, torch.jit.ScriptFunction)):
        raise TypeError(
            f"model must be a torch.nn.Module, but got {type(model).__name__}; {_REVERT_FIRST}"
        )
    _require_module(model)
    for name, module in model.named_modules(prefix="model"):
        if has_captured_convolution(module):
            raise ValueError(
                f"{name} holds torch_convkit's convolutions in a graph, where they cannot be "
                f"swapped; {_REVERT_FIRST}"
            )
    for layer in model.modules():
        if plain := _PLAIN_FOR_OURS.get(type_before_parametrizations(layer)):
            _set_class(layer, plain)
    return model
