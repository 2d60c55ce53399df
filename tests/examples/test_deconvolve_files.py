"""examples/deconvolve.py on files as cameras, microscopes and telescopes write them."""

import sys
from pathlib import Path

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile

import deconvolve

HEIGHT, WIDTH = 20, 24
ORIENTATION = PIL.ExifTags.Base.Orientation
QUARTER_TURN = 6


@pytest.fixture(autouse=True)
def in_folder_with_a_psf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("point.npy", [[1]])


@pytest.fixture
def fits():
    return pytest.importorskip("astropy.io.fits")


def noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(1, np.iinfo(dtype).max, shape, dtype=dtype)


def few_colours():
    return noise(HEIGHT, WIDTH, 3, dtype=np.uint8) // 128 * 255


def run(image, *flags):
    fixed = ["--device", "cpu", "--iterations", "1", "--psf", "point.npy"]
    return deconvolve.main([*fixed, "--image", image, *flags])


def assert_same_values(actual, expected):
    """A PSF of one point gives the image back, but for the rounding of one step."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def assert_holds(image, expected):
    assert run(image, "--result", "out.tif") == 0
    assert_same_values(tifffile.imread("out.tif"), expected)


def assert_refused(image, cause, capsys):
    assert run(image) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith(f"error: --image {image}: ")
    assert cause in message


def exif_with(orientation):
    exif = PIL.Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_a_png_keeps_its_sixteen_bits(channels):
    stored = noise(HEIGHT, WIDTH, *channels)
    cv2.imwrite("deep.png", stored)
    expected = stored[..., 2::-1] if channels else stored
    assert_holds("deep.png", expected * (stored[..., 3:] / 65535 if channels == (4,) else 1))


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("rgb.png", "RGB", {}),
        ("rgba.png", "RGBA", {}),
        ("palette.png", "P", {}),
        ("Größe 1.PNG", "RGB", {}),
        ("png without a suffix", "RGB", {"format": "png"}),
        ("palette.gif", "P", {}),
        ("interlaced.gif", "RGB", {"interlace": True}),
        ("plain.bmp", "RGB", {}),
        ("palette.tif", "P", {}),
        ("lzw.TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("deflate.tif", "RGBA", {"compression": "tiff_adobe_deflate"}),
    ],
)
def test_every_way_to_save_a_picture_gives_the_same_result(name, mode, options):
    PIL.Image.fromarray(few_colours()).convert(mode).save(name, **options)
    assert_holds(name, few_colours())


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_picture_is_as_a_viewer_shows_it(name, orientation):
    picture = PIL.Image.fromarray(noise(HEIGHT, WIDTH, dtype=np.uint8))
    picture.save(name)
    with PIL.Image.open(name) as unturned:
        unturned.load()
        unturned.getexif()[ORIENTATION] = orientation
        expected = np.array(PIL.ImageOps.exif_transpose(unturned))
    picture.save(name, exif=exif_with(orientation))
    assert_holds(name, expected)


@pytest.mark.parametrize("name", ["veiled.png", "veiled.tif"])
def test_transparent_pixels_count_as_dark(name):
    pixels = noise(HEIGHT, WIDTH, 4, dtype=np.uint8)
    PIL.Image.fromarray(pixels).save(name)
    assert_holds(name, pixels[..., :3] * (pixels[..., 3:] / 255))


def test_transparency_with_a_rotation_is_refused(capsys):
    picture = PIL.Image.fromarray(noise(HEIGHT, WIDTH, 4, dtype=np.uint8))
    picture.save("both.png", exif=exif_with(QUARTER_TURN))
    assert_refused("both.png", "transparency and an EXIF rotation", capsys)


@pytest.mark.parametrize("name", ["film.gif", "film.tif"])
def test_frames_with_a_colour_table_each_are_a_stack(name):
    frames = np.stack([few_colours(), 200 - few_colours() // 2])
    first, second = (PIL.Image.fromarray(frame).quantize() for frame in frames)
    first.save(name, save_all=True, append_images=[second])
    assert_holds(name, frames)


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.gif", "cut.tif"])
def test_a_file_cut_short_is_refused(name, capsys):
    PIL.Image.fromarray(noise(HEIGHT, WIDTH, 3, dtype=np.uint8)).save(name)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 4 // 5])
    assert_refused(name, "cannot be read", capsys)


@pytest.mark.parametrize(
    "options",
    [{}, {"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}, {"metadata": None}],
)
def test_a_stack_cut_short_is_refused(options, capsys):
    tifffile.imwrite("cut.tif", noise(6, HEIGHT, WIDTH), **options)
    whole = Path("cut.tif").read_bytes()
    Path("cut.tif").write_bytes(whole[: len(whole) // 2])
    assert_refused("cut.tif", "cannot be read", capsys)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((HEIGHT, WIDTH), {"byteorder": ">", "bigtiff": True}),
        ((HEIGHT, WIDTH), {"compression": "zlib", "tile": (16, 16)}),
        ((3, HEIGHT, WIDTH), {"photometric": "rgb", "planarconfig": "separate"}),
        ((3, HEIGHT, WIDTH), {"photometric": "minisblack"}),
        ((4, HEIGHT, WIDTH), {"photometric": "minisblack", "metadata": None}),
        ((HEIGHT, WIDTH, 5), {"photometric": "minisblack", "planarconfig": "contig"}),
        ((2, HEIGHT, WIDTH, 3), {"photometric": "rgb"}),
        ((2, HEIGHT, WIDTH, 3), {"photometric": "rgb", "ome": True}),
        ((6, HEIGHT, WIDTH), {"imagej": True, "truncate": True}),
        ((1, HEIGHT, WIDTH), {}),
        ((HEIGHT, WIDTH, 1), {}),
    ],
)
def test_a_tiff_keeps_its_shape_and_values(shape, options):
    tifffile.imwrite("in.tif", noise(*shape), **options)
    assert_holds("in.tif", noise(*shape))


def test_pages_appended_one_by_one_are_a_stack_without_its_thumbnail():
    stack = noise(3, HEIGHT, WIDTH)
    for plane in stack:
        tifffile.imwrite("pages.tif", plane, append=True)
    tifffile.imwrite(
        "pages.tif", noise(5, 6), append=True, subfiletype=tifffile.FILETYPE.REDUCEDIMAGE
    )
    assert_holds("pages.tif", stack)


def test_pages_of_several_sizes_are_refused(capsys):
    for side in (5, 6):
        tifffile.imwrite("pages.tif", noise(side, side), append=True)
    assert_refused("pages.tif", "one size", capsys)


def test_a_colour_table_gives_colours_but_in_imagej_only_a_display(capsys):
    indices, table = noise(HEIGHT, WIDTH, dtype=np.uint8), noise(3, 256)
    tifffile.imwrite("table.tif", indices, colormap=table)
    assert_holds("table.tif", table.T[indices])
    tifffile.imwrite("grey.tif", indices, colormap=table[[0, 0, 0]])
    assert_holds("grey.tif", table[0][indices])
    tifffile.imwrite("lut.tif", indices, colormap=table, imagej=True)
    assert_holds("lut.tif", indices)
    assert "taken as measurements" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("channels", "photometric", "cause"),
    [((4,), "separated", "CMYK"), ((3,), "cielab", "Lab"), ((), "miniswhite", "white as zero")],
)
def test_values_that_are_not_light_are_refused(channels, photometric, cause, capsys):
    tifffile.imwrite("other.tif", noise(HEIGHT, WIDTH, *channels), photometric=photometric)
    assert_refused("other.tif", cause, capsys)


def test_a_tiff_keeps_its_resolution():
    tifffile.imwrite("in.tif", noise(HEIGHT, WIDTH), resolution=(40, 80), resolutionunit=3)
    assert_holds("in.tif", noise(HEIGHT, WIDTH))
    with tifffile.TiffFile("out.tif") as file:
        assert (file.pages[0].resolution, file.pages[0].resolutionunit) == ((40, 80), 3)


@pytest.mark.parametrize(
    ("axes", "shape", "result_axes"),
    [("TZCYX", (2, 3, 4, HEIGHT, WIDTH), "TZCYX"), ("ZYXS", (2, HEIGHT, WIDTH, 3), "ZCYX")],
)
def test_an_imagej_stack_keeps_its_axes_and_voxel_size(axes, shape, result_axes):
    stack, sizes = noise(*shape, dtype=np.uint8), {"unit": "um", "spacing": 0.3, "finterval": 2}
    metadata = sizes | {"axes": axes}
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(8, 4), metadata=metadata)
    assert_holds("in.tif", np.moveaxis(stack, -1, -3) if "S" in axes else stack)
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].axes, file.pages[0].resolution) == (result_axes, (8, 4))
        assert file.imagej_metadata.items() >= sizes.items()


def test_a_micro_sign_in_an_imagej_unit_is_kept():
    description = "ImageJ=1.54\nunit=µm\n".encode()
    tifffile.imwrite("in.tif", noise(HEIGHT, WIDTH), description=description, metadata=None)
    assert_holds("in.tif", noise(HEIGHT, WIDTH))
    with tifffile.TiffFile("out.tif") as file:
        assert file.imagej_metadata["unit"].encode().decode("unicode_escape") == "µm"


def test_an_ome_stack_keeps_its_axes_and_voxel_size():
    stack = noise(2, 3, HEIGHT, WIDTH)
    sizes = {
        "PhysicalSizeX": 65.5,
        "PhysicalSizeXUnit": "nm",
        "PhysicalSizeZUnit": "µm",
        "PhysicalSizeZ": 0.2,
    }
    tifffile.imwrite(
        "in.ome.tif", stack, photometric="minisblack", metadata=sizes | {"axes": "CZYX"}
    )
    assert_holds("in.ome.tif", stack)
    with tifffile.TiffFile("out.tif") as file:
        assert file.series[0].axes == "CZYX"
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert pixels.items() >= sizes.items()


@pytest.mark.parametrize("dtype", [bool, ">u2", "i8", "f2", ">f8"])
def test_an_array_of_any_real_type_and_order(dtype):
    pixels = np.asfortranarray(noise(HEIGHT, WIDTH, dtype=np.uint8).astype(dtype))
    np.save("in.npy", pixels)
    assert run("in.npy", "--result", "OUT.NPY") == 0
    assert np.load("OUT.NPY").dtype == (np.float64 if dtype == ">f8" else np.float32)
    assert_same_values(np.load("OUT.NPY"), pixels.astype(float))


def test_a_psf_means_the_same_in_every_format():
    np.save("in.npy", noise(HEIGHT, WIDTH))
    psf = noise(6, 8, dtype=np.uint8)
    np.save("psf.npy", psf[None] / 7)
    tifffile.imwrite("psf.tif", psf)
    PIL.Image.fromarray(psf).convert("RGB").save("psf.png")
    assert run("in.npy", "--psf", "psf.npy", "--result", "out.npy") == 0
    for name in ("psf.tif", "psf.png"):
        assert run("in.npy", "--psf", name, "--result", "other.npy") == 0
        assert_same_values(np.load("other.npy"), np.load("out.npy"))


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TZCYX", {"imagej": True, "metadata": {"axes": "TZCYX"}}),
        ("ZCYX", {"ome": True, "photometric": "minisblack", "metadata": {"axes": "ZCYX"}}),
        ("CZYX", {"photometric": "minisblack"}),
        ("ZYXS", {"photometric": "rgb"}),
        ("ZYX", {"metadata": None}),
    ],
)
def test_a_3d_psf_slides_along_z(axes, options):
    sizes = {"T": 2, "Z": 6, "C": 2, "Y": HEIGHT, "X": WIDTH, "S": 3}
    stack = noise(*(sizes[axis] for axis in axes))
    tifffile.imwrite("in.tif", stack, **options)
    # It shows each slice one further on, so a step moves each back.
    shift = np.zeros((3, 1, 5), np.float32)
    shift[2, 0, 2] = 1
    tifffile.imwrite("psf.tif", shift, imagej=True, metadata={"axes": "ZYX"})
    assert run("in.tif", "--psf", "psf.tif", "--result", "out.tif") == 0
    given, result = (
        np.moveaxis(each, axes.index("Z"), 0) for each in (stack, tifffile.imread("out.tif"))
    )
    assert_same_values(result[1:-1], given[2:])


def test_three_slices_that_were_saved_as_colours_are_not_averaged(capsys):
    tifffile.imwrite("psf.tif", noise(3, 5, 5), photometric="rgb", planarconfig="separate")
    assert run("point.npy", "--psf", "psf.tif") == 1
    assert "may be the slices of a 3-D PSF" in capsys.readouterr().err


@pytest.mark.parametrize(("flag", "other"), [("--psf", "--image"), ("--image", "--psf")])
def test_a_time_series_is_no_volume(flag, other, capsys):
    tifffile.imwrite("movie.tif", noise(6, 5, 5), imagej=True, metadata={"axes": "TYX"})
    np.save("stack.npy", noise(6, 5, 5))
    assert run("point.npy", flag, "movie.tif", other, "stack.npy") == 1
    assert f"{flag} movie.tif: has shape (6, 5, 5) with the axes TYX" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["sky.fits", "SKY.FIT", "sky.fits.gz"])
def test_unsigned_fits_keeps_its_values_rows_and_header(name, fits):
    counts, cards = noise(HEIGHT, WIDTH), {"OBJECT": "M31", "CDELT1": -2e-4, "CRPIX2": 3.5}
    fits.writeto(name, counts, fits.Header(cards), checksum=True)
    assert fits.getval(name, "BZERO") == 32768
    assert run(name) == 0
    data, header = fits.getdata("build/deconvolved-result.fits", header=True)
    assert_same_values(data, counts)
    assert {key: header[key] for key in cards} == cards
    assert header["BITPIX"] == -32
    assert not {"BZERO", "CHECKSUM"} & set(header)


@pytest.mark.parametrize("kind", ["ImageHDU", "CompImageHDU"])
def test_a_fits_extension_keeps_both_headers(kind, fits, capsys):
    cube = noise(2, HEIGHT, WIDTH)
    primary = fits.PrimaryHDU(header=fits.Header({"TELESCOP": "HST"}))
    science = getattr(fits, kind)(cube, fits.Header({"BUNIT": "adu"}), name="SCI")
    fits.HDUList([primary, fits.ImageHDU(cube // 2, name="ERR"), science]).writeto("sky.fits")
    assert run("sky.fits", "--result", "out.fits") == 0
    assert "only HDU 2 (SCI)" in capsys.readouterr().err
    assert_same_values(fits.getdata("out.fits", "SCI"), cube)
    assert fits.getval("out.fits", "TELESCOP") == "HST"
    assert fits.getval("out.fits", "BUNIT", "SCI") == "adu"


@pytest.mark.parametrize(("scale", "zero"), [(1, 32768), (0.5, 100)])
def test_scaled_fits_with_a_blank_pixel(scale, zero, fits):
    unit = fits.PrimaryHDU(np.full((HEIGHT, WIDTH), 10, np.int16))
    unit.data[3, 4] = 999
    unit.header.update(BSCALE=scale, BZERO=zero, BLANK=999)
    unit.writeto("sky.fits")
    assert_holds("sky.fits", np.full((HEIGHT, WIDTH), 10 * scale + zero))


def test_a_card_that_breaks_the_standard_does_not_lose_the_result(fits):
    fits.writeto("sky.fits", noise(HEIGHT, WIDTH), fits.Header({"OBJECT": "M31"}))
    Path("sky.fits").write_bytes(
        Path("sky.fits").read_bytes().replace(b"'M31     '", b" M31      ")
    )
    assert run("sky.fits", "--result", "out.fits") == 0
    assert fits.getval("out.fits", "OBJECT") == "M31"


@pytest.mark.filterwarnings("ignore:File may have been truncated")
def test_fits_cut_short_is_refused(fits, capsys):
    fits.writeto("cut.fits", noise(6, HEIGHT, WIDTH))
    whole = Path("cut.fits").read_bytes()
    Path("cut.fits").write_bytes(whole[: len(whole) // 2])
    assert_refused("cut.fits", "cut short", capsys)


def test_fits_without_an_image_is_refused(fits, capsys):
    fits.BinTableHDU(np.zeros(3, [("flux", "f4")])).writeto("table.fits")
    assert_refused("table.fits", "only headers or tables", capsys)


def test_a_result_of_another_format_reports_its_lost_pixel_sizes(capsys):
    tifffile.imwrite("in.tif", noise(HEIGHT, WIDTH), resolution=(40, 80))
    assert run("in.tif", "--result", "out.npy") == 0
    assert "pixel sizes and headers are lost" in capsys.readouterr().err


def test_only_fits_needs_astropy_and_says_so_before_the_work(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "astropy.io", None)
    assert run("point.npy", "--result", "out.fits") == 1
    message = capsys.readouterr().err
    assert message.startswith("error: --result out.fits: ")
    assert "astropy" in message
    assert run("point.npy") == 0
