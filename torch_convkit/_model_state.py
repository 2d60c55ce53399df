"""Lets a model run once, then puts back all that it and its arguments held.

For the run, each tensor gives way to a stand-in on the same memory. Views and NumPy arrays thus go
on sharing their values, while the tensor's own size, place in a graph and version stay untouched.
Afterwards the memory gets its old bytes, and each container its old contents.
"""

import operator
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import is_structseq, tree_map_only

# Their objects stand for threads, files, queues and process groups, which cannot be wound back.
_LIBRARIES = sys.stdlib_module_names | {"torch"}
# But a class that derives from theirs is still plain data.
_HARMLESS_BASES = {"abc", "builtins", "collections", "typing"}
# OrderedDict comes before dict, whose methods would corrupt it.
_CONTAINERS = (OrderedDict, dict, list, deque, set)
_UNSET = object()


def _has_plain_memory(tensor: Tensor) -> bool:
    is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and not is_wrapper and not tensor.is_quantized


def _bytes_of(tensor: Tensor) -> Tensor:
    """The tensor's memory as uint8, in which a NaN equals itself."""
    width, steps = tensor.element_size(), tensor.stride()
    # An expanded dimension counts once, or the view could not be written.
    sizes = [n if step else min(n, 1) for n, step in zip(tensor.shape, steps, strict=True)]
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(
        tensor.untyped_storage(),
        int(tensor.storage_offset()) * width,
        [*sizes, width],
        [*(step * width for step in steps), 1],
    )


@contextmanager
def _values_kept(tensor: Tensor) -> Iterator[None]:
    storage, memory = tensor.untyped_storage(), _bytes_of(tensor)
    # On the host, as a GPU may have no room for a second model.
    saved, nbytes = memory.to("cpu", copy=True), storage.nbytes()
    try:
        yield
    finally:
        if storage.nbytes() < nbytes:
            storage.resize_(nbytes)
        # Memory that has not changed may be a file that is mapped read-only.
        if not torch.equal(memory.cpu(), saved):
            memory.copy_(saved)


def _stand_in(tensor: Tensor) -> Tensor:
    if isinstance(tensor, nn.Parameter):
        alias: Tensor = nn.Parameter(tensor.data, requires_grad=False)
    else:
        alias = tensor.data
    vars(alias).update(vars(tensor))
    if tensor.requires_grad:
        # This moves no values. It makes a tensor that needs a gradient, yet may be written.
        alias.copy_(tensor.data.requires_grad_())
    return alias


def _contents(container: Any, base: Any) -> list[Any]:
    if issubclass(base, dict):
        return list(chain.from_iterable(base.items(container)))
    return list(base.__iter__(container))


def _refill(container: Any, base: Any, contents: list[Any]) -> None:
    """By the methods of ``base``, as those of a subclass may refuse or do more."""
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            base.__setitem__(container, key, value)
    else:
        (set.update if base is set else base.extend)(container, contents)


def _object_fields(array: Any) -> Iterator[Any]:
    """The views of a NumPy array, which may hold records, whose elements are Python objects."""
    if array.dtype == object:
        yield array
    for name in array.dtype.names or ():
        yield from _object_fields(array[name])


def _slot_values(owner: object, slots: list[str]) -> list[Any]:
    return [getattr(owner, name, _UNSET) for name in slots]


def _set_slots(owner: object, slots: list[str], values: list[Any]) -> None:
    for name, value in zip(slots, values, strict=True):
        object.__setattr__(owner, name, value)
        if value is _UNSET:
            object.__delattr__(owner, name)


def _same_objects(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _has_plain_attributes(kind: type) -> bool:
    if issubclass(kind, (nn.Module, SimpleNamespace)):
        return True
    own, *inherited = (str(each.__module__).partition(".")[0] for each in kind.__mro__)
    packages = {own} | (set(inherited) - _HARMLESS_BASES)
    return packages.isdisjoint(_LIBRARIES) and not issubclass(kind, type)


def _sharding_records(module: nn.Module) -> list[Any]:
    """What ``fully_shard`` changes in a run, and expects to find so in the next."""
    if not any(hasattr(each, "device_mesh") for each in module.parameters(recurse=False)):
        return []
    return [module._parameters, *(v for name, v in vars(module).items() if name.endswith("_hooks"))]


class _Lender:
    """Walks through objects, puts stand-ins in, and notes on ``restore`` how to undo the run."""

    def __init__(self, restore: ExitStack) -> None:
        self._restore = restore
        # By id. Each value is kept beside what replaces it, so that its id is not used again.
        self._met: dict[int, tuple[Any, Any]] = {}
        self._unopened: list[Any] = []

    def lend_all(self, root: Any) -> Any:
        lent = self._lend(root)
        while self._unopened:
            self._open(self._unopened.pop())
        return lent

    def _lend(self, value: Any) -> Any:
        if id(value) not in self._met:
            # Not isinstance, which a proxy would fool.
            lent, kind = value, type(value)
            if issubclass(kind, Tensor):
                lent = self._lend_tensor(value)
            elif issubclass(kind, tuple):
                lent = self._lend_tuple(value)
            else:
                self._unopened.append(value)
            self._met[id(value)] = value, lent
        return self._met[id(value)][1]

    def _lend_tensor(self, tensor: Tensor) -> Tensor:
        if not _has_plain_memory(tensor):
            return tensor if isinstance(tensor, nn.Parameter) else tensor.clone()
        if not tensor.is_meta and tensor.untyped_storage().nbytes():
            self._restore.enter_context(_values_kept(tensor))
        is_trained = tensor.requires_grad and tensor.is_leaf
        if type(tensor) in (Tensor, nn.Parameter) and not is_trained:
            return _stand_in(tensor)
        # Wrappers such as DistributedDataParallel know a trained tensor by its identity.
        self._restore.callback(setattr, tensor, "data", tensor.data)
        return tensor

    def _lend_tuple(self, values: Any) -> Any:
        lent = list(map(self._lend, values))
        if _same_objects(lent, list(values)):
            return values
        if is_structseq(values):
            return type(values)(lent)
        rebuilt = tuple.__new__(type(values), lent)
        getattr(rebuilt, "__dict__", {}).update(getattr(values, "__dict__", {}))
        return rebuilt

    def _lend_contents(
        self, read: Callable[[], list[Any]], write: Callable[[list[Any]], None]
    ) -> None:
        def put(contents: list[Any]) -> None:
            if not _same_objects(read(), contents):
                write(contents)

        contents = read()
        self._restore.callback(put, contents)
        put(list(map(self._lend, contents)))

    def _open(self, value: Any) -> None:
        kind, numpy = type(value), sys.modules.get("numpy")
        if issubclass(kind, torch.jit.ScriptModule):
            self._open_scripted(value)
        elif kind is torch.Generator:
            self._restore.callback(value.set_state, value.get_state())
        elif numpy and issubclass(kind, numpy.ndarray):
            self._open_array(value, numpy)
        else:
            if base := next((each for each in _CONTAINERS if issubclass(kind, each)), None):
                self._lend_contents(partial(_contents, value, base), partial(_refill, value, base))
            if _has_plain_attributes(kind):
                self._open_attributes(value)

    def _open_array(self, array: Any, numpy: Any) -> None:
        """Through plain views, as the methods of a subclass may refuse or do more."""
        # A file stays as the run leaves it, like any other. It may not fit in memory either.
        if isinstance(array, numpy.memmap) and array.mode is not None:
            return
        plain = numpy.asarray(array)
        if plain.flags.writeable:
            saved = plain.copy()
            self._restore.callback(lambda: numpy.copyto(numpy.asarray(array), saved))
        for objects in _object_fields(plain):
            for index, value in numpy.ndenumerate(objects):
                lent = self._lend(value)
                if lent is not value and objects.flags.writeable:
                    objects[index] = lent
        # Such as the mask of a masked array.
        self._open_attributes(array)

    def _open_attributes(self, owner: Any) -> None:
        if isinstance(owner, nn.Module):
            self._met |= {id(each): (each, each) for each in _sharding_records(owner)}
        self._lend(getattr(owner, "__dict__", None))
        slots = [
            name
            for kind in type(owner).__mro__
            if "__slots__" in vars(kind)
            for name, member in vars(kind).items()
            if isinstance(member, MemberDescriptorType)
        ]
        self._lend_contents(partial(_slot_values, owner, slots), partial(_set_slots, owner, slots))

    def _open_scripted(self, module: Any) -> None:
        """Its attributes live in C++, and Python gets copies of its lists and dicts."""
        attributes = dict(module._parameters.items()) | dict(module._buffers.items())
        # This fails on an object whose class only the module's file defines.
        with suppress(RuntimeError):
            listing = torch._C._jit_debug_module_iterators(module._c)  # type: ignore[attr-defined]
            attributes |= listing["named_attributes"]
        for name, value in attributes.items():
            if isinstance(value, torch._C.ScriptModule):
                continue
            self._restore.callback(module._c.setattr, name, value)
            module._c.setattr(name, tree_map_only(Tensor, self._lend, value))
            self._lend(value)  # Keeps the values in objects, which tree_map_only does not enter.
        for child in module.children():
            self._lend(child)


@contextmanager
def state_kept(model: nn.Module, arguments: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """Yields what to call the model with in place of ``arguments``; restores both on leaving."""
    with ExitStack() as restore:
        _, lent_arguments = _Lender(restore).lend_all((model, arguments))
        yield lent_arguments
