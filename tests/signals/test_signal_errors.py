"""Wrong arguments get an error that says what to pass."""

import math

import numpy as np
import pytest
import torch
from torch import ones

from torch_convkit import Filter, convolve, correlate, richardson_lucy

# Changes to a call of a 6x7 input and a 3x3 kernel.
FAULTS = [
    ({"boundary": "wrap"}, ValueError, "boundary must be one of 'zeros', 'circular', .* 'wrap'"),
    ({"boundary": None}, TypeError, "boundary must be a string"),
    ({"dim": 2}, ValueError, "dim must be from -2 to 1"),
    ({"dim": -3}, ValueError, "dim must be from -2 to 1"),
    ({"dim": (1, -1)}, ValueError, "each dimension once"),
    ({"dim": ()}, ValueError, "one to three dimensions"),
    ({"dim": (0, 1, 2, 3)}, ValueError, "one to three dimensions"),
    ({"dim": 1.0}, TypeError, "dim must be an int or a list of ints"),
    ({"dim": 1}, ValueError, "do not broadcast: along dimension -2 input has size 6 and kernel 3"),
    ({"kernel": ones(1, 3, 3)}, ValueError, "Pass dim"),
    ({"kernel": ones(())}, ValueError, "one to three dimensions"),
    ({"kernel": ones(3, 0)}, ValueError, "must not be empty"),
    ({"input": ones(0, 7)}, ValueError, "must not be empty"),
    ({"kernel": np.ones((3, 3))}, TypeError, "must be a tensor, but got ndarray"),
    ({"kernel": ones(3, 3).to(torch.float8_e5m2)}, NotImplementedError, "kernel must be bool"),
]
MODE_FAULTS = [
    ({"mode": "SAME"}, ValueError, "mode must be one of 'full', 'same', 'causal', 'valid'"),
    ({"mode": 1}, TypeError, "mode must be a string"),
    ({"mode": "valid", "kernel": ones(3, 8)}, ValueError, "no longer than input.* Swap"),
]


def make_filter(input, kernel, **settings):
    return Filter(kernel, input.shape, **settings)


def deconvolve(input, kernel, **settings):
    return richardson_lucy(input, kernel, **settings)


def call(function, changes):
    return function(**{"input": ones(6, 7), "kernel": ones(3, 3)} | changes)


@pytest.mark.parametrize("function", [convolve, correlate, make_filter, deconvolve])
@pytest.mark.parametrize(("changes", "error", "message"), FAULTS)
def test_wrong_operands_and_settings(function, changes, error, message):
    with pytest.raises(error, match=message):
        call(function, changes)


@pytest.mark.parametrize("function", [convolve, correlate, make_filter])
@pytest.mark.parametrize(("changes", "error", "message"), MODE_FAULTS)
def test_wrong_modes(function, changes, error, message):
    with pytest.raises(error, match=message):
        call(function, changes)


@pytest.mark.parametrize("function", [convolve, correlate, deconvolve])
def test_an_array_or_another_device(function):
    with pytest.raises(TypeError, match="must be a tensor, but got ndarray"):
        call(function, {"input": np.ones((6, 7))})
    with pytest.raises(RuntimeError, match="same device"):
        call(function, {"kernel": ones(3, 3, device="meta")})


@pytest.mark.parametrize("function", [convolve, correlate, deconvolve])
@pytest.mark.parametrize("operand", ["input", "kernel"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_a_freed_operand(function, operand, dtype, device):
    operands = {name: ones(3, 3, dtype=dtype, device=device) for name in ("input", "kernel")}
    operands[operand].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        function(**operands)


def test_an_operand_freed_or_resized_before_backward(device):
    input, kernel = ones(9, device=device, requires_grad=True), ones(3, device=device)
    loss = convolve(input, kernel).sum()
    kernel.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"kernel.* storage"):
        loss.backward()
    loss = convolve(input, ones(3, device=device), "same").sum()
    input.data = ones(12, device=device)
    with pytest.raises(RuntimeError, match="size"):
        loss.backward()


def test_a_filter_takes_only_a_constant_kernel_and_its_own_shape():
    with pytest.raises(ValueError, match="Call convolve"):
        Filter(ones(3, requires_grad=True), (9,))
    with pytest.raises(ValueError, match="no negative size"):
        Filter(ones(3), (-1, 9))
    with pytest.raises(TypeError, match="shape must be an int or a list of ints"):
        Filter(ones(3), (9.0,))
    blur = Filter(ones(3), (9,), "full")
    with pytest.raises(ValueError, match=r"Filter: .* must have size \[9\], but got \[2, 9\]"):
        blur(ones(2, 9))
    with pytest.raises(ValueError, match=r"adjoint: .* must have size \[11\], but got \[9\]"):
        blur.adjoint(ones(9))
    with pytest.raises(TypeError, match="must be a tensor"):
        blur(np.ones(9))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"kernel": torch.tensor([1, math.nan])}, ValueError, "psf holds NaN"),
        ({"kernel": torch.tensor([1, -math.inf])}, ValueError, "psf holds NaN or infinite"),
        ({"kernel": torch.zeros(3)}, ValueError, "sums to zero"),
        ({"kernel": torch.tensor([-1, 2, -1])}, ValueError, "sums to zero"),
        ({"kernel": -ones(3)}, ValueError, "no positive tap"),
        ({"kernel": torch.eye(6, 3), "dim": -1}, ValueError, "sums to zero"),
        ({"input": ones(6, 7, dtype=torch.complex64)}, TypeError, "image must be real"),
        ({"iterations": -1}, ValueError, "at least 0"),
        ({"iterations": 2.5}, TypeError, "iterations must be an int"),
        ({"callback": 3}, TypeError, "callback must be a function"),
        ({"start": ones(7, 6)}, ValueError, "start of size .* does not broadcast"),
        ({"start": np.ones((6, 7))}, TypeError, "start must be a number or a tensor"),
        ({"background": ones(2, 6, 7)}, ValueError, "background of size .* does not broadcast"),
        ({"background": math.nan}, ValueError, "background must be finite"),
    ],
)
def test_what_richardson_lucy_alone_refuses(changes, error, message):
    with pytest.raises(error, match=message):
        call(deconvolve, changes)
