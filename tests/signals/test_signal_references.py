"""Signals against SciPy, NumPy and scikit-image. The other tests need none but NumPy."""

import numpy as np
import pytest
import torch
from signal_oracle import (
    NUMPY_PADDING,
    assert_within_bound,
    each_boundary,
    each_mode,
    kept_of_full,
    noise,
    sizes_for,
)

import torch_convkit

signal = pytest.importorskip("scipy.signal")
each_function = pytest.mark.parametrize("name", ["convolve", "correlate"])


def assert_agrees(result, expected, input, kernel):
    assert_within_bound(result, torch.from_numpy(expected.copy()), input, kernel, kernel.numel())


@each_function
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_scipy_signal(name, mode, dtype):
    for shape, taps in sizes_for(mode):
        input, kernel = noise(*shape, dtype=dtype), noise(*taps, dtype=dtype, seed=1)
        expected = getattr(signal, name)(input.numpy(), kernel.numpy(), mode)
        assert_agrees(getattr(torch_convkit, name)(input, kernel, mode), expected, input, kernel)


@each_function
@each_mode
@each_boundary
def test_a_boundary_is_numpys_padding(name, mode, boundary):
    for shape, taps in sizes_for(mode):
        input, kernel = noise(*shape), noise(*taps, seed=1)
        padded = np.pad(input.numpy(), [(k - 1, k - 1) for k in taps], NUMPY_PADDING[boundary])
        full = getattr(signal, name)(padded, kernel.numpy(), "valid")
        kept = (kept_of_full(mode, n, k) for n, k in zip(shape, taps, strict=True))
        expected = full[tuple(slice(first, first + count) for first, count in kept)]
        result = getattr(torch_convkit, name)(input, kernel, mode, boundary=boundary)
        assert_agrees(result, expected, input, kernel)


def test_causal_is_lfilter():
    input, kernel = noise(200, 3), noise(70)
    expected = signal.lfilter(kernel.numpy(), 1, input.numpy(), axis=0)
    assert_agrees(torch_convkit.convolve(input, kernel, "causal", dim=0), expected, input, kernel)


def test_dim_is_the_axes_of_fftconvolve():
    input, kernel = noise(9, 1, 11), noise(4, 3, 5)
    expected = signal.fftconvolve(input.numpy(), kernel.numpy(), axes=(0, 2))
    assert_agrees(torch_convkit.convolve(input, kernel, dim=(0, 2)), expected, input, kernel[:, 0])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("constant", "zeros"),
        ("wrap", "circular"),
        ("mirror", "reflect"),
        ("reflect", "symmetric"),
        ("nearest", "replicate"),
    ],
)
def test_the_boundaries_of_ndimage(theirs, ours):
    ndimage = pytest.importorskip("scipy.ndimage")
    input, kernel = noise(9, 11), noise(5, 3)
    expected = ndimage.convolve(input.numpy(), kernel.numpy(), mode=theirs)
    result = torch_convkit.convolve(input, kernel, "same", boundary=ours)
    assert_agrees(result, expected, input, kernel)


@pytest.mark.parametrize(
    ("shape", "taps"), [((120,), (9,)), ((50, 56), (5, 7)), ((20, 22, 24), (3, 3, 3))], ids=str
)
def test_richardson_lucy_is_scikit_images_far_from_the_border(shape, taps):
    restoration = pytest.importorskip("skimage.restoration")
    steps = 3
    image, psf = noise(*shape).abs() + 1, noise(*taps).abs()
    psf /= psf.sum()
    expected = restoration.richardson_lucy(image.numpy(), psf.numpy(), steps, clip=False)
    result = torch_convkit.richardson_lucy(image, psf, steps, boundary="zeros").numpy()
    inside = tuple(slice(steps * (k - 1), -steps * (k - 1)) for k in taps)
    assert result[inside].size > 0
    # scikit-image adds 1e-12 to each denominator.
    np.testing.assert_allclose(result[inside], expected[inside], rtol=1e-10)
