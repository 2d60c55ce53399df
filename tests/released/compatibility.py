"""Whether every call that a released signature, schema or command took still means the same."""

import ast
from itertools import zip_longest
from typing import NamedTuple

import torch


class _Parameter(NamedTuple):
    name: str
    default: str | None  # its source text; None if it is required
    by_position: bool
    by_name: bool


def _parameter_is_kept(released, current):
    return (
        (current.name == released.name or not released.by_name)
        and released.default in (None, current.default)
        and current.by_position >= released.by_position
        and current.by_name >= released.by_name
    )


def _parameters_are_kept(released, current):
    """Positional parameters come first in both lists. Those that are new must be optional."""
    by_name = {each.name: each for each in current}
    in_place = dict(enumerate(current))
    successors = [
        in_place.get(place) if each.by_position else by_name.get(each.name)
        for place, each in enumerate(released)
    ]
    return (
        all(successors)
        and all(map(_parameter_is_kept, released, successors))
        and all(each.default is not None for each in current if each not in successors)
    )


def _parse_signature(signature):
    """Returns the named parameters, and whether there are *args and **kwargs."""
    tree = ast.parse(f"def function{signature}: ...").body[0].args
    positional = tree.posonlyargs + tree.args
    defaults = [None] * (len(positional) - len(tree.defaults)) + tree.defaults + tree.kw_defaults
    parameters = [
        _Parameter(
            each.arg,
            default and ast.unparse(default),
            by_position=each in positional,
            by_name=each not in tree.posonlyargs,
        )
        for each, default in zip(positional + tree.kwonlyargs, defaults, strict=True)
    ]
    return parameters, tree.vararg is not None, tree.kwarg is not None


def signature_is_kept(released, current):
    old, had_args, had_kwargs = _parse_signature(released)
    new, has_args, has_kwargs = _parse_signature(current)
    # A new positional parameter would take the first of *args.
    args_start_alike = sum(each.by_position for each in old) == sum(
        each.by_position for each in new
    )
    return (
        _parameters_are_kept(old, new)
        and (not had_args or (has_args and args_start_alike))
        and has_kwargs >= had_kwargs
    )


def _schema_parameters(schema):
    return [
        _Parameter(
            each.name,
            repr(each.default_value) if each.has_default_value() else None,
            by_position=not each.kwarg_only,
            by_name=True,
        )
        for each in schema.arguments
    ]


def _is_symbolic(real_type):
    return real_type.kind() == "SymIntType" or any(map(_is_symbolic, real_type.containedTypes()))


def _type_is_kept(released, current):
    # `type` shows a SymInt as an int, and `real_type` tells them apart.
    return (
        current.type == released.type
        and _is_symbolic(current.real_type) >= _is_symbolic(released.real_type)
        and (current.alias_info is None) == (released.alias_info is None)
    )


def schema_is_kept(released, current):
    old, new = map(torch._C.parse_schema, (released, current))
    if not _parameters_are_kept(_schema_parameters(old), _schema_parameters(new)):
        return False
    by_name = {each.name: each for each in new.arguments}
    pairs = [(each, by_name[each.name]) for each in old.arguments]
    pairs += zip_longest(old.returns, new.returns)
    # A fixed length lets one int stand for a list. Only stored graphs call a private operator, and
    # they spell their lists out.
    is_private = "::_" in old.name
    return all(
        before
        and after
        and _type_is_kept(before, after)
        and (before.N in (None, after.N) or (is_private and after.N is None))
        for before, after in pairs
    )


def _flag_is_kept(released, current):
    any_value = current["choices"] is None
    return (
        current["takes_value"] == released["takes_value"]
        and current["required"] <= released["required"]
        and (released["required"] or current["default"] == released["default"])
        and (any_value or set(released["choices"] or [None]) <= set(current["choices"]))
    )


def command_is_kept(released, current):
    return all(
        flag in current and _flag_is_kept(facts, current[flag]) for flag, facts in released.items()
    ) and not any(facts["required"] for flag, facts in current.items() if flag not in released)
