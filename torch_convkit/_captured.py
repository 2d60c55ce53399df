"""Finds our convolutions in graphs that TorchScript, torch.fx or torch.export has captured."""

import re
from collections.abc import Iterator

import torch
import torch.fx
from torch import nn

_TORCHSCRIPT_CALL = re.compile(r"= convkit::(\w+)\(")
_FX_MODULES = ("torch._ops.convkit", "torch_convkit")


def _our_calls(module: nn.Module) -> Iterator[str]:
    if isinstance(module, torch.jit.ScriptModule):
        for method in module._c._method_names():
            # The text includes branches and loops, and inlining includes the functions called.
            yield from _TORCHSCRIPT_CALL.findall(str(module._c._get_method(method).inlined_graph))
        return
    for graph in vars(module).values():
        if isinstance(graph, torch.fx.Graph):
            for node in graph.nodes:
                if str(getattr(node.target, "__module__", "")).startswith(_FX_MODULES):
                    yield node.target.__name__


def has_captured_convolution(module: nn.Module) -> bool:
    """Whether the module's own graph, if it has one, calls a convolution of ours."""
    return any(not name.startswith("half_complex_") for name in _our_calls(module))
