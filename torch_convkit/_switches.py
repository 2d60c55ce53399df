"""PyTorch's switches for convolutions, whichever of its two interfaces a program has used."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

_CUDNN: Any = torch.backends.cudnn


def allows_tf32() -> bool:
    """``allow_tf32`` cannot tell: it raises once ``fp32_precision`` has been set."""
    return bool(_CUDNN.conv.fp32_precision == "tf32")


@contextmanager
def _switched(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def cudnn_switch(name: str, value: bool) -> AbstractContextManager[None]:
    """Sets one switch for a while. ``cudnn.flags`` would read ``allow_tf32`` too."""
    return _switched(_CUDNN, name, value)


def without_tf32() -> AbstractContextManager[None]:
    return _switched(_CUDNN.conv, "fp32_precision", "ieee") if allows_tf32() else nullcontext()
