"""Filter: its adjoint, its kernel and its stored forms."""

import copy
import io
import pickle

import pytest
import torch
from signal_oracle import assert_is_convolution, each_boundary, each_mode, noise, sizes_for
from support import same_bits
from torch.autograd import gradcheck, gradgradcheck

from torch_convkit import Filter, convolve
from torch_convkit._accuracy import TOLERANCES


def assert_is_adjoint(blur, dtype, device):
    input = noise(*blur.shape, dtype=dtype, device=device)
    output = blur(input)
    probe = noise(*output.shape, dtype=dtype, device=device, seed=1)
    spread = blur.adjoint(probe)
    assert spread.shape == input.shape
    gap = torch.vdot(probe.flatten(), output.flatten()) - spread.flatten().vdot(input.flatten())
    scale = probe.norm() * output.norm() + spread.norm() * input.norm()
    assert gap.abs() <= TOLERANCES[dtype.to_real()] * scale, blur


@each_mode
@each_boundary
def test_it_convolves_and_passes_the_dot_product_test(mode, boundary, device):
    for shape, taps in sizes_for(mode):
        input, kernel = noise(2, *shape, device=device), noise(*taps, device=device)
        blur = Filter(kernel, input.shape, mode, boundary=boundary)
        assert_is_convolution(blur(input), input, kernel, mode, boundary)
        assert_is_adjoint(blur, torch.float64, device)


@pytest.mark.parametrize(
    ("shape", "taps", "dim"),
    [
        ((7, 8, 3), (3, 4), (0, 1)),
        ((7, 8), (3, 4), (1, 0)),
        ((2, 3, 9), (2, 1, 4), -1),
        ((9,), (3, 4), -1),
        ((2, 1, 7, 8), (3, 2, 3), (-2, -1)),
    ],
    ids=str,
)
@pytest.mark.parametrize("kernel_type", [torch.float64, torch.complex128], ids=str)
def test_the_adjoint_conjugates_and_undoes_broadcasting(shape, taps, dim, kernel_type, device):
    kernel = noise(*taps, dtype=kernel_type, device=device)
    blur = Filter(kernel, shape, boundary="symmetric", dim=dim)
    input = noise(*shape, device=device)
    assert same_bits(blur(input), convolve(input, kernel, "same", boundary="symmetric", dim=dim))
    assert_is_adjoint(blur, torch.complex128, device)


@pytest.mark.parametrize("method", ["forward", "adjoint"])
def test_derivatives(method, device):
    torch.manual_seed(0)
    kernel = noise(2, 3, dtype=torch.complex128, device=device)
    run = getattr(Filter(kernel, (3, 4), boundary="reflect"), method)
    input = noise(3, 4, dtype=torch.complex128, device=device).requires_grad_()
    assert gradcheck(run, input, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(run, input, fast_mode=True)


def test_it_keeps_its_own_copy_of_the_kernel(device):
    input, kernel = noise(30, device=device), noise(5, device=device)
    blur = Filter(kernel, input.shape)
    before = blur(input)
    kernel.zero_()
    assert same_bits(blur(input), before)
    assert list(blur.parameters()) == []


def test_it_follows_a_new_kernel_dtype_or_device(device):
    input, first, second = noise(300), noise(90, dtype=torch.float32), noise(90, seed=1)
    blur = Filter(first, input.shape)
    assert blur(input.float()).dtype == torch.float32
    input, blur = input.to(device), blur.to(device, torch.float64)
    assert_is_convolution(blur(input), input, first, "same")
    blur.load_state_dict({"kernel": second})
    assert_is_convolution(blur(input), input, second, "same")
    blur.kernel.mul_(2)
    assert_is_convolution(blur(input), input, 2 * second, "same")


def test_an_integer_kernel_is_kept_as_a_float():
    blur = Filter(torch.tensor([1, 2, 1]), [3])
    assert blur.kernel.dtype == torch.float32
    assert blur.adjoint(torch.tensor([1, 0, 0])).tolist() == [2, 1, 0]
    assert repr(blur) == "Filter(kernel=(3,), shape=(3,), mode='same', boundary='zeros', dim=None)"


def test_use_adds_nothing_to_what_is_stored(device):
    blur = Filter(noise(20, 21, device=device), (64, 64))
    unused = len(pickle.dumps(blur))
    blur.adjoint(blur(noise(64, 64, device=device)))
    assert list(blur.state_dict()) == ["kernel"]
    assert len(pickle.dumps(blur)) == unused


def through_a_file(save, load, model):
    file = io.BytesIO()
    save(model, file)
    file.seek(0)
    return load(file)


STORES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda blur: pickle.loads(pickle.dumps(blur)),
    "script": lambda blur: through_a_file(torch.jit.save, torch.jit.load, torch.jit.script(blur)),
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
@pytest.mark.parametrize(
    ("taps", "dim"), [((3, 4), None), ((4,), 0), ((3, 4), (0, 1))], ids=["last", "one", "two"]
)
def test_a_stored_filter_works_both_ways(store, taps, dim, device):
    input = noise(7, 8, 3, device=device)
    blur = Filter(noise(*taps, device=device), input.shape, "full", boundary="circular", dim=dim)
    output, loaded = blur(input), store(blur)
    assert list(loaded.state_dict()) == ["kernel"]
    assert same_bits(loaded(input), output)
    assert same_bits(loaded.adjoint(output), blur.adjoint(output))


def test_an_exported_filter_holds_only_its_kernel(device):
    input = noise(7, 8, device=device)
    blur = Filter(noise(3, 4, device=device), input.shape, boundary="reflect")
    program = torch.export.export(blur, (input,))
    loaded = through_a_file(torch.export.save, torch.export.load, program)
    assert [*loaded.state_dict, *loaded.constants] == ["kernel"]
    assert same_bits(loaded.module()(input), blur(input))
