"""Swaps a model's convolution layers for ours, and back."""

import functools
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from ._captured import has_captured_convolution
from ._decisions import Decision, by_rule, by_timing
from ._example_run import random_state_kept, record_calls
from ._layer_timing import time_both_ways
from ._layers import OURS_FOR_PLAIN

_Model = TypeVar("_Model", bound=nn.Module)

_PLAIN_FOR_OURS = {ours: plain for plain, ours in OURS_FOR_PLAIN.items()}
_REVERT_FIRST = "call revert before scripting, tracing or exporting"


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
    return None


def _decide(
    model: nn.Module, layers: list[nn.Module], example_inputs: tuple[Any, ...] | None
) -> dict[nn.Module, Decision]:
    if example_inputs is None:
        return {layer: by_rule(layer) for layer in layers}
    time_once = functools.cache(time_both_ways)
    with random_state_kept():
        calls = record_calls(model, layers, example_inputs)
        return {layer: by_timing(calls[layer], time_once) for layer in layers}


def _require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but got {type(model).__name__}")


def convert(
    model: _Model, example_inputs: tuple[Any, ...] | None = None, *, verbose: bool = False
) -> _Model:
    """Swaps convolution layers for torch_convkit's where those are faster, in place.

    Parameters, buffers, hooks and parametrizations stay the same objects. Subclasses of the
    ``torch.nn`` layers are left alone.

    Args:
        model: Any module, also a single layer.
        example_inputs: Arguments for one call of ``model``. Each layer is then timed both ways as
            that call uses it, backward too if the model is training. Without them, a conservative
            rule on kernel size and channels decides. The call leaves the state of the model and
            of the arguments as it was.
        verbose: Print each layer's decision and its reason.

    Returns:
        ``model``.
    """
    _require_module(model)
    if example_inputs is not None and not isinstance(example_inputs, tuple):
        raise TypeError(
            "example_inputs must be a tuple of the model's arguments, such as (images,), but got "
            f"{type(example_inputs).__name__}"
        )
    convolutions: tuple[type[nn.Module], ...] = tuple(OURS_FOR_PLAIN)
    names = {m: name for name, m in model.named_modules() if isinstance(m, convolutions)}
    left = {layer: Decision(False, why) for layer in names if (why := _reason_to_leave(layer))}
    decisions = left | _decide(model, [m for m in names if m not in left], example_inputs)
    for layer, name in names.items():
        swap, reason = decisions[layer]
        kind = type_before_parametrizations(layer)
        if swap:
            _set_class(layer, OURS_FOR_PLAIN[kind])
        if verbose:
            print(
                f"{'swapped' if swap else 'kept':7} {name or 'model'} ({kind.__name__}): {reason}"
            )
    if verbose:
        swapped = sum(decision.swap for decision in decisions.values())
        print(f"{swapped} of {len(names)} convolution layers swapped")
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
