"""TorchScript: scripted, traced and frozen models compute what the eager ones do."""

import pytest
import torch
from layer_cases import (
    assert_close,
    assert_trains_alike,
    each_layer,
    every_layer,
    every_layer_inputs,
)
from torch.nn.utils import parametrizations, parametrize

import torch_convkit

# TorchScript's executor profiles the first calls, and optimises the graph after them.
CALLS_UNTIL_OPTIMISED = 3


@pytest.mark.parametrize("method", ["script", "trace"])
def test_trains_as_the_eager_model_does(method, device):
    model, inputs = every_layer(device), every_layer_inputs(device)
    compiled = torch.jit.script(model) if method == "script" else torch.jit.trace(model, inputs)
    for _ in range(CALLS_UNTIL_OPTIMISED):
        assert_trains_alike(compiled, model, *inputs)


def test_a_frozen_model_runs(device):
    model, inputs = every_layer(device).eval(), every_layer_inputs(device)
    assert_close(torch.jit.freeze(torch.jit.script(model))(*inputs), model(*inputs))


def test_functions_script_with_every_form_of_argument(device):
    def forms(image, kernel):
        row, taps = image[:, :, 0], kernel[:, :, 0]
        return [
            torch_convkit.fft_conv2d(image, kernel),
            torch_convkit.fft_conv2d(image, kernel, None, (2, 1), [1, 2], (2,)),
            torch_convkit.fft_conv2d(image, kernel, padding="same", dilation=[2]),
            torch_convkit.conv_transpose2d(image, kernel, stride=2, output_padding=(1, 0)),
            torch_convkit.fft_conv1d(row, taps, stride=(2,), padding=[1]),
            torch_convkit.fft_conv1d(row, taps, padding="same"),
            torch_convkit.conv_transpose1d(row, taps, stride=2, padding=(1,), output_padding=[1]),
        ]

    inputs = torch.randn(2, 4, 9, 8, device=device), torch.randn(4, 4, 3, 2, device=device)
    assert_close(torch.jit.script(forms)(*inputs), forms(*inputs))


@each_layer
def test_a_parametrized_layer_scripts_once_its_parametrizations_are_removed(case, device):
    ours, plain, input = case.build(device)
    for layer in (ours, plain):
        parametrizations.weight_norm(layer)
        with pytest.raises(torch.jit.Error, match="Parametrization is not working with scripting"):
            torch.jit.script(layer)(input)
    parametrize.remove_parametrizations(ours, "weight")
    assert_close(torch.jit.script(ours)(input), plain(input))
