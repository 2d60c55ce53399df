"""Runs a model once to learn how its layers are called, and leaves no trace of the run."""

import inspect
import random
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from ._layer_timing import LayerCall
from ._model_state import state_kept


class Example(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Restores the global generators of PyTorch, Python and NumPy."""
    with ExitStack() as restore:
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        restore.enter_context(torch.random.fork_rng(devices=gpus))
        restore.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            restore.callback(numpy.random.set_state, numpy.random.get_state())
        yield


def _is_recomputed_for_gradients() -> bool:
    """Whether the caller runs within the forward of an autograd function that gets a gradient.

    Reentrant checkpointing, PyTorch's or another library's, is such a function. It hides its layers
    from autograd until the backward pass, so only the call stack tells.
    """
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name == "forward" and code.co_argcount:
            context: Any = frame.f_locals.get(code.co_varnames[0])
            if isinstance(context, FunctionCtx) and any(getattr(context, "needs_input_grad", ())):
                return True
        frame = frame.f_back
    return False


def record_calls(
    model: nn.Module, layers: Iterable[nn.Module], example: Example
) -> dict[nn.Module, Counter[LayerCall]]:
    """Returns, for each layer, the calls that the model makes to it on the example."""
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        raise ValueError("model has lazy layers that are not initialised; run it once first")
    calls: dict[nn.Module, Counter[LayerCall]] = {layer: Counter() for layer in layers}
    trains = model.training and torch.is_grad_enabled()

    def record(layer: nn.Module, args: Any, kwargs: dict[str, Any], output: Tensor) -> None:
        if trains and not torch.is_grad_enabled() and _is_recomputed_for_gradients():
            with torch.enable_grad():
                call = LayerCall.of(layer, *args, **kwargs).with_input_gradient()
        else:
            call = LayerCall.of(layer, *args, **kwargs)
        calls[layer][call] += 1

    with ExitStack() as stack:
        args, kwargs = stack.enter_context(state_kept(model, example))
        stack.enter_context(torch.set_grad_enabled(trains))
        # A cast cached now, perhaps without a graph, would serve the caller's next step.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # Compiled code would skip or trace the hooks. Without this import there is none.
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for layer in calls:
            stack.enter_context(layer.register_forward_hook(record, with_kwargs=True))
        model(*args, **kwargs)
    return calls
