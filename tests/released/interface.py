"""Describes the package's public interface in plain data."""

import argparse
import contextlib
import inspect
import io
import re
from unittest import mock

import torch
from torch import nn

import torch_convkit
from torch_convkit.__main__ import _main, _parser


def signature_of(function):
    """Without annotations, which may widen and which no call depends on."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _flags_of(command):
    return {
        flag: {
            "required": action.required,
            "takes_value": action.nargs != 0,
            "default": action.default,
            "choices": action.choices and list(action.choices),
        }
        for action in command._actions
        for flag in action.option_strings or [action.dest]
        if not isinstance(action, argparse._HelpAction)
    }


def _commands():
    # The default of --device follows the machine.
    with mock.patch("torch.cuda.is_available", return_value=False):
        (commands,) = _parser()._subparsers._group_actions
    return {name: _flags_of(command) for name, command in commands.choices.items()}


def _environment_variables():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        _main(["info"])
    return re.findall(r"^CONVKIT_\w+", printed.getvalue(), re.MULTILINE)


def describe_interface():
    public = {name: getattr(torch_convkit, name) for name in torch_convkit.__all__}
    layers = {
        name: each
        for name, each in public.items()
        if isinstance(each, type) and issubclass(each, nn.Module)
    }
    callables = public | {f"{name}.forward": layer.forward for name, layer in layers.items()}
    schemas = map(str, torch._C._jit_get_all_schemas())
    return {
        "signatures": {name: signature_of(each) for name, each in sorted(callables.items())},
        "torch_bases": {
            name: [
                base.__name__ for base in layer.__mro__ if getattr(nn, base.__name__, None) is base
            ]
            for name, layer in layers.items()
        },
        "schemas": {
            schema.partition("(")[0]: schema
            for schema in sorted(schemas)
            if schema.startswith("convkit::")
        },
        "commands": _commands(),
        "environment": _environment_variables(),
    }
