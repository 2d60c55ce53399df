"""examples/deconvolve.py, on the CPU at tiny sizes."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import skimage.data
import skimage.io
import tifffile
import torch

example = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "examples/deconvolve.py"))
)
HEIGHT, WIDTH = 20, 24


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, pixels):
    skimage.io.imsave(name, pixels, check_contrast=False)
    return name


def noise(shape, dtype):
    return np.random.default_rng(0).integers(1, np.iinfo(dtype).max, shape, dtype=dtype)


def run(*flags):
    return example.main(["--device", "cpu", "--iterations", "3", *flags])


def test_default_run_sharpens_the_sample(monkeypatch, capsys):
    face = skimage.data.astronaut()[60:160, 170:270]
    monkeypatch.setattr(skimage.data, "astronaut", lambda: face)
    assert run() == 0
    printed = capsys.readouterr().out
    assert "agree" in printed
    before, after = (float(part.split()[-1]) for part in printed.split(" dB")[:2])
    assert after > before
    assert [path.name for path in Path("build").iterdir()] == ["deconvolved.png"]


@pytest.mark.parametrize("psf_shape", [(5, 5), (4, 6)])
def test_a_star_returns_to_its_place_on_a_black_sky(psf_shape):
    psf = np.random.default_rng(0).random(psf_shape, dtype=np.float32) ** 4
    psf /= psf.sum()
    sky = np.zeros((HEIGHT, WIDTH), np.float32)
    sky[9, 13] = 1
    image = torch.from_numpy(scipy.ndimage.convolve(sky, psf))[None, None]
    restored = example.richardson_lucy(image, torch.from_numpy(psf), 50)
    assert restored.min() >= 0
    np.testing.assert_allclose(restored[0, 0], sky, atol=0.02)


def test_borders_do_not_ring():
    grey = torch.full((1, 1, HEIGHT, WIDTH), 0.5)
    restored = example.richardson_lucy(grey, torch.full((7, 7), 1 / 49), 20)
    torch.testing.assert_close(restored, grey, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "channels", "dtype", "colours"),
    [
        ("grey.png", (), np.uint8, ()),
        ("rgb.jpg", (3,), np.uint8, (3,)),
        ("rgba.png", (4,), np.uint8, (3,)),
        ("deep.tif", (), np.uint16, ()),
        ("deep_rgb.tif", (3,), np.uint16, (3,)),
    ],
)
def test_own_image_with_an_even_unnormalised_psf(name, channels, dtype, colours):
    image = save(name, noise((HEIGHT, WIDTH, *channels), dtype))
    psf = save("psf.tif", noise((6, 8), np.uint16))
    assert run("--image", image, "--psf", psf, "--output", "out.png") == 0
    expected_shape = (HEIGHT, 2 * WIDTH + example.GUTTER_PIXELS, *colours)
    assert skimage.io.imread("out.png").shape == expected_shape


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("rgb.png", "RGB", {}),
        ("rgba.png", "RGBA", {}),
        ("palette.png", "P", {}),
        ("lzw.tif", "RGB", {"compression": "tiff_lzw"}),
        ("deflate.tif", "RGBA", {"compression": "tiff_adobe_deflate"}),
    ],
)
def test_every_way_to_save_a_picture_gives_the_same_planes(name, mode, options):
    few_colours = noise((HEIGHT, WIDTH, 3), np.uint8) // 128 * 255
    PIL.Image.fromarray(few_colours).convert(mode).save(name, **options)
    expected = torch.from_numpy(few_colours).permute(2, 0, 1)[:, None] / 255
    torch.testing.assert_close(example.read_planes(Path(name)), expected)


def test_a_tiff_that_holds_its_colours_plane_by_plane():
    counts = noise((3, HEIGHT, WIDTH), np.uint16)
    tifffile.imwrite("planes.tif", counts, photometric="rgb", planarconfig="separate")
    planes = example.read_planes(Path("planes.tif"))
    np.testing.assert_allclose(planes[:, 0], counts / counts.max(), rtol=1e-6)


def test_a_compressed_tiff_keeps_its_sixteen_bits():
    counts = noise((HEIGHT, WIDTH), np.uint16)
    PIL.Image.fromarray(counts).save("deep.tif", compression="tiff_lzw")
    planes = example.read_planes(Path("deep.tif"))
    np.testing.assert_allclose(planes[0, 0], counts / counts.max(), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "mode", "cause"),
    [
        ("print.jpg", "CMYK", "CMYK"),
        ("print.tif", "CMYK", "CMYK"),
        ("indexed.tif", "P", "palette"),
        ("perceptual.tif", "LAB", "Lab"),
    ],
)
def test_values_that_are_not_light_are_refused(name, mode, cause):
    PIL.Image.new(mode, (WIDTH, HEIGHT), 1).save(name)
    with pytest.raises(ValueError, match=f"{name} holds .*{cause}"):
        example.read_planes(Path(name))


@pytest.mark.parametrize(
    ("pages", "photometric", "cause"),
    [
        ((), "miniswhite", "white as zero"),
        ((3,), "minisblack", "stack"),
        ((4,), "minisblack", "stack"),
    ],
)
def test_a_negative_or_a_short_stack_is_refused(pages, photometric, cause):
    tifffile.imwrite("grey.tif", noise((*pages, HEIGHT, WIDTH), np.uint16), photometric=photometric)
    with pytest.raises(ValueError, match=f"grey.tif .*{cause}"):
        example.read_planes(Path("grey.tif"))


@pytest.mark.parametrize(
    ("psf", "cause"),
    [
        (None, "psf.tif is not a file"),
        (b"not a picture", "cannot read psf.tif"),
        (np.zeros((5, 5), np.uint8), "entirely black"),
        (np.full((5, 5), np.nan, np.float32), "NaN"),
        (np.full((5, 5), -1, np.float32), "negative"),
        (np.ones((6, 7, 7), np.uint8), "shape (6, 7, 7)"),
        (np.ones((HEIGHT + 1, 5), np.uint8), "larger than the image"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(psf, cause, capsys):
    image = save("image.png", noise((HEIGHT, WIDTH), np.uint8))
    if isinstance(psf, bytes):
        Path("psf.tif").write_bytes(psf)
    elif psf is not None:
        save("psf.tif", psf)
    assert run("--image", image, "--psf", "psf.tif") == 1
    assert cause in capsys.readouterr().err
    assert not Path("build").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--image", "a.png"], "needs --psf"),
        (["--iterations", "0"], "at least 1"),
        (["--output", "a.txt"], "must end in"),
        (["--psf", "a.png", "--output", "a.png"], "overwrite"),
    ],
)
def test_bad_flags_are_refused(flags, cause, capsys):
    with pytest.raises(SystemExit):
        run(*flags)
    assert cause in capsys.readouterr().err
