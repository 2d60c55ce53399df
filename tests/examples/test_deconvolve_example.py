"""examples/deconvolve.py: its command and its iteration, at tiny sizes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import scipy.signal
import skimage.data
import tifffile
import torch

import deconvolve
from deconvolution import numpy_files, restoration, torch_fft_peer
from deconvolution.side_by_side import GUTTER_PIXELS

HEIGHT, WIDTH = 20, 24
OWN_FILES = ["--image", "image.npy", "--psf", "psf.npy"]


def noise(shape):
    return np.random.default_rng(0).random(shape, dtype=np.float32)


def gaussian(side, sigma=1.5):
    profile = np.exp(-0.5 * ((np.arange(side) - side // 2) / sigma) ** 2)
    return np.outer(profile, profile) / profile.sum() ** 2


@pytest.fixture(autouse=True)
def in_folder_with_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("image.npy", noise((HEIGHT, WIDTH)))
    np.save("psf.npy", gaussian(5))


def files_here():
    return {str(path) for path in Path().rglob("*") if path.is_file() or path.name[0] == "."}


def run(*flags):
    return deconvolve.main(["--device", "cpu", "--iterations", "3", *flags])


def deconvolved(image, psf, *flags):
    np.save("image.npy", image)
    np.save("psf.npy", psf)
    assert run(*OWN_FILES, *flags) == 0
    return np.load("build/deconvolved-result.npy")


def test_the_released_flags_keep_their_defaults():
    options = vars(deconvolve.parse_options(["--device", "cpu"]))
    released = {"image": None, "psf": None, "iterations": 100, "device": "cpu"}
    assert options.items() >= (released | {"output": Path("build/deconvolved.png")}).items()


def test_default_run_sharpens_the_sample(monkeypatch, capsys, device):
    face = skimage.data.astronaut()[60:160, 170:270]
    monkeypatch.setattr(skimage.data, "astronaut", lambda: face)
    assert run("--device", device.type) == 0
    printed = capsys.readouterr().out
    assert "agree" in printed
    before, after = (float(part.split()[-1]) for part in printed.split(" dB")[:2])
    assert after > before
    assert sorted(os.listdir("build")) == ["deconvolved-result.tif", "deconvolved.png"]


@pytest.mark.parametrize("border", ["mirror", "open"])
@pytest.mark.parametrize("psf_shape", [(5, 5), (4, 6)])
def test_a_star_returns_to_its_place_on_a_black_sky(psf_shape, border, device):
    psf = noise(psf_shape) ** 4
    sky = np.zeros((HEIGHT, WIDTH), np.float32)
    sky[9, 13] = 1
    image = scipy.ndimage.convolve(sky, psf / psf.sum())
    flags = ["--iterations", "50", "--border", border, "--device", device.type]
    restored = deconvolved(image, psf, *flags)
    assert restored.min() >= 0
    np.testing.assert_allclose(restored, sky, atol=0.02)


@pytest.mark.parametrize("border", ["mirror", "open"])
@pytest.mark.parametrize("psf_shape", [(5, 7), (4, 6), (HEIGHT + 3, 2)])
def test_both_sides_of_the_race_take_the_same_steps(psf_shape, border, device):
    problem = noise((2, HEIGHT, WIDTH)).astype(float), noise(psf_shape), 3, device.type, border
    peer = restoration.restore(*problem, solver=torch_fft_peer.richardson_lucy)
    np.testing.assert_allclose(restoration.restore(*problem), peer, rtol=1e-10)


@pytest.mark.parametrize("border", ["mirror", "open"])
def test_borders_do_not_ring(border):
    grey = np.full((HEIGHT, WIDTH), 0.5)
    restored = deconvolved(grey, np.ones((7, 7)), "--iterations", "20", "--border", border)
    np.testing.assert_allclose(restored, grey, rtol=1e-12)


@pytest.mark.parametrize("psf_shape", [(3, 5), (4, 2), (15, 22)])
def test_the_steps_are_those_of_a_dense_matrix(psf_shape, device):
    image, psf = noise((6, 7)).astype(float) - 0.1, noise(psf_shape).astype(float) - 0.1
    image[1, 2], image[4, 0], image[5, 5] = np.nan, np.inf, -np.inf
    taps = psf.clip(min=0) / psf.clip(min=0).sum()
    margins = [((side - 1) // 2, side // 2) for side in psf_shape]
    points = [np.pad(each, margins, "symmetric") for each in np.eye(image.size).reshape(-1, 6, 7)]
    blur = np.stack([scipy.signal.convolve2d(each, taps, "valid").ravel() for each in points], 1)
    known = np.isfinite(image).ravel()
    observed = np.where(known, image.ravel(), 0).clip(min=0)
    expected = np.full(image.size, observed[known].mean())
    coverage, floor = blur.T @ known, np.finfo(float).eps * observed.max()
    seen = coverage >= 0.01
    for _ in range(3):
        gain = blur.T @ (observed / np.maximum(blur @ expected, floor))
        expected[seen] *= gain[seen] / coverage[seen]
    restored = deconvolved(image, psf, "--device", device.type)
    np.testing.assert_allclose(restored.ravel(), expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("psf_side", [9, 2 * WIDTH + 3], ids=["small", "larger than the image"])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e30])
def test_a_star_field_keeps_its_flux_unclipped(psf_side, scale):
    sky = np.zeros((HEIGHT, WIDTH))
    sky[0, 0], sky[7, 23], sky[12, 9] = 3e4, 5e3, 1e5
    image = scipy.ndimage.convolve(sky * scale, gaussian(9)).astype(np.float32)
    restored = deconvolved(image, gaussian(psf_side), "--iterations", "30")
    assert restored.dtype == np.float32
    assert restored.max() > 3 * image.max()
    assert restored.sum(dtype=float) == pytest.approx(image.sum(dtype=float), rel=1e-5, abs=0)


def test_a_masked_block_wider_than_the_psf_is_filled_and_reported(capsys):
    image = np.full((HEIGHT, WIDTH), 7, np.float32)
    image[2:18, 4:20] = np.nan
    np.testing.assert_allclose(deconvolved(image, gaussian(9)), 7, rtol=1e-4)
    assert "NaN or infinite pixels (256)" in capsys.readouterr().err


def test_a_no_data_value_counts_as_zero_and_is_reported(capsys):
    image = noise((HEIGHT, WIDTH))
    image[3, 4] = np.finfo(np.float32).min
    restored = deconvolved(image, gaussian(9))
    assert "negative pixels (1)" in capsys.readouterr().err
    np.testing.assert_array_equal(restored, deconvolved(image.clip(min=0), gaussian(9)))


@pytest.mark.parametrize("pixels_per_batch", [1, 2000, restoration.PIXELS_PER_BATCH])
def test_a_stack_is_deconvolved_plane_by_plane(pixels_per_batch, monkeypatch, capsys):
    monkeypatch.setattr(restoration, "PIXELS_PER_BATCH", pixels_per_batch)
    stack = noise((5, HEIGHT, WIDTH))
    stack[0] *= 1e9
    stack[1], stack[2] = 0, np.nan
    tifffile.imwrite("stack.tif", stack)
    assert run("--image", "stack.tif", "--psf", "psf.npy") == 0
    progress = capsys.readouterr().err
    assert "iteration 1/3" in progress
    assert progress.endswith("5 of 5, iteration 3/3\n")
    restored = tifffile.imread("build/deconvolved-result.tif")
    assert not restored[1:3].any()
    for plane in (0, 3, 4):
        alone = deconvolved(stack[plane], gaussian(5))
        np.testing.assert_allclose(restored[plane], alone, rtol=1e-5)


@pytest.mark.parametrize("border", ["mirror", "open"])
@pytest.mark.parametrize("psf_shape", [(3, 5, 5), (4, 3, 6)])
def test_a_bead_returns_to_its_voxel_under_a_3d_psf(psf_shape, border, device, capsys):
    psf = noise(psf_shape) ** 4
    sample = np.zeros((11, HEIGHT, WIDTH), np.float32)
    sample[5, 9, 13] = 1
    stack = scipy.ndimage.convolve(sample, psf / psf.sum())
    flags = ["--iterations", "50", "--border", border, "--device", device.type]
    np.testing.assert_allclose(deconvolved(stack, psf, *flags), sample, atol=0.02)
    printed = capsys.readouterr()
    assert f"a {WIDTH}x{HEIGHT}x11 image" in printed.out
    assert "stacks 1-1 of 1" in printed.err


@pytest.mark.parametrize("shape", [None, (HEIGHT, WIDTH), (HEIGHT, WIDTH, 3)])
def test_a_3d_psf_needs_a_stack(shape, capsys):
    np.save("psf.npy", np.ones((3, 5, 5)))
    if shape:
        np.save("image.npy", noise(shape))
    assert run(*(OWN_FILES if shape else ["--psf", "psf.npy"])) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith("error: --image" if shape else "error: --psf")
    assert "3-D PSF" in message


def test_a_stack_beyond_the_gpu_s_memory_is_sent_to_the_cpu(monkeypatch, capsys):
    def exhaust(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(deconvolve, "restore", exhaust)
    assert run(*OWN_FILES) == 1
    assert "try --device cpu" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["out.png", "out.tif", "OUT.JPG"])
@pytest.mark.parametrize("colours", [(), (3,)])
def test_output_is_the_side_by_side_picture(name, colours):
    image = np.ones((HEIGHT, WIDTH, *colours)) * ([900, 0, 0] if colours else 900)
    np.save("image.npy", image)
    assert run(*OWN_FILES, "--output", name, "--result", "sharp.npy") == 0
    with PIL.Image.open(name) as file:
        picture = np.array(file)
    assert picture.shape == (HEIGHT, 2 * WIDTH + GUTTER_PIXELS, *colours)
    np.testing.assert_array_equal(np.round(picture[:, [0, -1]] / 255), image[:, [0, -1]] / 900)
    np.testing.assert_allclose(np.load("sharp.npy"), image)


@pytest.mark.parametrize(
    ("flag", "content", "cause"),
    [
        ("--psf", None, "is not a file"),
        ("--psf", b"", "is empty"),
        ("--psf", b"not a picture", "cannot be read"),
        ("--psf", np.zeros((5, 5), np.uint8), "entirely black"),
        ("--psf", np.full((5, 5), np.nan), "NaN"),
        ("--psf", np.full((5, 5), -1), "negative"),
        ("--psf", np.ones((2, 6, 7, 7)), "one plane or one stack"),
        ("--psf", np.ones((3, 3, 3)), "colours or the width of a 3-D PSF"),
        ("--image", None, "is not a file"),
        ("--image", np.ones(5), "rows and columns"),
        ("--image", np.ones((0, 5)), "rows and columns"),
        ("--image", np.ones((5, 5), complex), "complex128"),
        ("--image", np.ones((5, 5), object), "cannot be read"),
        ("--image", np.full((5, 5), np.nan), "only NaN"),
        ("--image", (gaussian(9) / gaussian(9).max() * 3e38).astype(np.float32), "overflows"),
    ],
)
def test_bad_input_names_its_flag_and_cause_and_writes_nothing(flag, content, cause, capsys):
    if isinstance(content, bytes):
        Path("bad.npy").write_bytes(content)
    elif content is not None:
        np.save("bad.npy", content)
    before = files_here()
    assert run(*OWN_FILES, flag, "bad.npy") == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith(f"error: {flag} bad.npy: ")
    assert cause in message
    assert files_here() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--image", "a.png"], "needs --psf"),
        (["--iterations", "0"], "at least 1"),
        (["--output", "a.txt"], "--output a.txt must end in"),
        (["--result", "a.png"], "--result a.png must end in"),
        (["--psf", "a.png", "--output", "a.png"], "would overwrite --psf"),
        ([*OWN_FILES, "--result", "link.npy"], "would overwrite --image"),
        (["--psf", "a-result.tif", "--output", "a.png"], "would overwrite --psf"),
        (["--result", "a.tif", "--output", "b/../a.tif"], "would overwrite --output"),
    ],
)
def test_bad_flags_are_refused(flags, cause, capsys):
    Path("link.npy").symlink_to("image.npy")
    with pytest.raises(SystemExit):
        run(*flags)
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--result", "--output"])
@pytest.mark.parametrize("path", ["folder.tif", "image.npy/below.tif"])
def test_an_unwritable_place_is_refused_before_the_work(flag, path, capsys):
    Path("folder.tif").mkdir()
    assert run(*OWN_FILES, "--result", "sharp.tif", flag, path) == 1
    assert capsys.readouterr().err.startswith(f"error: {flag} {path}: ")


@pytest.mark.parametrize(("fault", "status"), [(OSError("disk full"), 1), (KeyboardInterrupt, 130)])
def test_a_write_that_fails_leaves_the_earlier_result(fault, status, monkeypatch):
    def write_half(path, picture):
        path.write_bytes(b"half")
        raise fault

    monkeypatch.setattr(numpy_files, "write", write_half)
    Path("sharp.npy").write_bytes(b"earlier")
    before = files_here()
    assert run(*OWN_FILES, "--result", "sharp.npy") == status
    assert files_here() == before
    assert Path("sharp.npy").read_bytes() == b"earlier"


def test_ctrl_c_stops_the_script_and_leaves_nothing():
    before = files_here()
    endless = str(sys.maxsize)
    with subprocess.Popen(
        [sys.executable, deconvolve.__file__, *OWN_FILES, "--device=cpu", "--iterations", endless],
        env=os.environ | {"PYTHONPATH": str(Path(deconvolve.__file__).parents[1])},
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would hand down a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as script:
        try:
            assert any("iteration" in line for line in script.stderr)
            script.send_signal(signal.SIGINT)
            assert script.stderr.read().endswith("stopped\n")
            assert script.wait() == 130
        finally:
            script.kill()
    assert files_here() == before
