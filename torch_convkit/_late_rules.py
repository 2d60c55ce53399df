"""Registers our rules with parts of PyTorch that are slow to import, or absent from some builds.

Each is registered when the program imports that part, be it before or after this package.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A module of PyTorch, and ours that registers rules with it on import.
_RULES = {
    "torch.distributed.tensor": "._sharding",
    "torch.nn.utils._expanded_weights": "._per_sample",
}


def _register_with(name: str) -> None:
    importlib.import_module(_RULES[name], __package__)


class _LoaderWithRules:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _register_with(self._spec.name)


class _Finder:
    """Leaves the finding to the other finders."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _RULES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = _LoaderWithRules(spec)  # type: ignore[assignment]
                return spec
        return None


sys.meta_path.insert(0, _Finder())
for _name in _RULES:
    if sys.modules.get(_name) is not None:
        _register_with(_name)
