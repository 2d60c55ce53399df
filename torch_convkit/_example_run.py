"""Runs a model once to learn how its layers are called, and leaves no trace of the run."""

import random
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ._layer_timing import LayerCall
from ._model_state import state_kept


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


def record_calls(
    model: nn.Module, layers: Iterable[nn.Module], example_inputs: tuple[Any, ...]
) -> dict[nn.Module, Counter[LayerCall]]:
    """Returns, for each layer, the calls that ``model(*example_inputs)`` makes to it."""
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        raise ValueError("model has lazy layers that are not initialised; run it once first")
    calls: dict[nn.Module, Counter[LayerCall]] = {layer: Counter() for layer in layers}

    def record(layer: nn.Module, args: Any, kwargs: dict[str, Any], output: Tensor) -> None:
        calls[layer][LayerCall.of(layer, *args, **kwargs)] += 1

    with ExitStack() as stack:
        arguments = stack.enter_context(state_kept(model, example_inputs))
        stack.enter_context(torch.set_grad_enabled(model.training and torch.is_grad_enabled()))
        # A cast cached now, perhaps without a graph, would serve the caller's next step.
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        # Compiled code would skip or trace the hooks. Without this import there is none.
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for layer in calls:
            stack.enter_context(layer.register_forward_hook(record, with_kwargs=True))
        model(*arguments)
    return calls
