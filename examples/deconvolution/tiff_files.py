"""TIFF files, also ImageJ's and OME's, through tifffile."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, ORIENTATION, PHOTOMETRIC

from deconvolution.picture import COLOUR_AXIS, RGB_CHANNELS, Picture, Pixels, darkened_by

# Ways to store colours in which a value is no amount of light.
OTHER_COLOURS = {
    PHOTOMETRIC.SEPARATED: "CMYK inks",
    PHOTOMETRIC.MINISWHITE: "grey with white as zero",
    PHOTOMETRIC.CIELAB: "Lab colours",
}
LIGHT = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
# How a viewer turns the pixels: whether it transposes them, and which axes it then reverses.
TURNS: dict[int, tuple[bool, tuple[int, ...]]] = {
    ORIENTATION.TOPRIGHT: (False, (-1,)),
    ORIENTATION.BOTRIGHT: (False, (-2, -1)),
    ORIENTATION.BOTLEFT: (False, (-2,)),
    ORIENTATION.LEFTTOP: (True, ()),
    ORIENTATION.RIGHTTOP: (True, (-1,)),
    ORIENTATION.RIGHTBOT: (True, (-2, -1)),
    ORIENTATION.LEFTBOT: (True, (-2,)),
}
IMAGEJ_SCALES = (
    "unit",
    "yunit",
    "zunit",
    "spacing",
    "finterval",
    "tunit",
    "fps",
    "xorigin",
    "yorigin",
    "zorigin",
)
OME_SCALES = ("PhysicalSize", "TimeIncrement")
BYTE_VALUES = 256


@contextlib.contextmanager
def logged_errors_raised() -> Iterator[None]:
    """Of a stack that is cut short, tifffile logs an error and returns the pages that it found."""
    errors: list[str] = []

    def keep_errors(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return record.levelno < logging.ERROR

    logger = logging.getLogger("tifffile")
    logger.addFilter(keep_errors)
    try:
        yield
    finally:
        logger.removeFilter(keep_errors)
    if errors:
        raise ValueError(f"it is damaged or cut short: {errors[0]}")


def read(path: Path) -> Picture:
    with logged_errors_raised(), tifffile.TiffFile(path) as file:
        # Pages that a program appended one by one are each a series; thumbnails are not wanted.
        series = [each for each in file.series if not each.keyframe.is_reduced]
        shapes = sorted({each.shape for each in series})
        if len(shapes) != 1:
            raise ValueError(f"it must hold pictures of one size, not of the shapes {shapes}")
        page, axes = series[0].keyframe, series[0].axes
        require_light(page)
        if any(each is None for part in series for each in part.pages):
            raise ValueError("some of its pages are missing")
        planes = series[0].asarray()
        if len(series) > 1:
            planes, axes = np.stack([planes, *(each.asarray() for each in series[1:])]), "Q" + axes
        # A large ImageJ stack lists only its first page, so no broken link shows that it is cut.
        if planes.size < (file.imagej_metadata or {}).get("images", 1) * page.size:
            raise ValueError("some of its pages are missing")

        colour_axis, notes = None, []
        if "S" in axes:
            colour_axis = axes.index("S") - len(axes)
            planes = without_alpha(np.moveaxis(planes, colour_axis, COLOUR_AXIS), page)
            if planes.shape[COLOUR_AXIS] < page.samplesperpixel:
                notes.append("its last channel is marked as alpha, and is taken as such")
        elif page.photometric == PHOTOMETRIC.PALETTE and (file.is_imagej or file.is_ome):
            notes.append("its values are taken as measurements, and its colour table as a display")
        elif page.photometric == PHOTOMETRIC.PALETTE:
            colour_axis = -1
            planes = coloured(planes, [each for part in series for each in part.pages])
        if colour_axis is not None and planes.shape[COLOUR_AXIS] == 1:
            colour_axis, planes, axes = None, planes.squeeze(COLOUR_AXIS), axes.replace("S", "")

        is_transposed, reversed_axes = TURNS.get(page.tags.valueof("Orientation"), (False, ()))
        planes = np.flip(planes.swapaxes(-2, -1) if is_transposed else planes, reversed_axes)
        metadata = scales(file, page, axes, is_transposed)
        return Picture(planes, colour_axis, metadata, tuple(notes), axes.replace("S", "")[:-2])


def require_light(page: Any) -> None:
    # The JPEG decoder returns RGB.
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if page.photometric not in LIGHT and not is_jpeg:
        colours = OTHER_COLOURS.get(page.photometric, PHOTOMETRIC(page.photometric).name)
        raise ValueError(f"it holds {colours}; save it as plain grey or RGB")


def without_alpha(planes: Pixels, page: Any) -> Pixels:
    colours, alpha = planes[..., :-1, :, :], planes[..., -1:, :, :]
    if page.extrasamples[-1:] == (EXTRASAMPLE.UNASSALPHA,):
        return darkened_by(alpha, colours)
    return colours if page.extrasamples[-1:] == (EXTRASAMPLE.ASSOCALPHA,) else planes


def coloured(indices: Pixels, pages: list[Any]) -> Pixels:
    """Each page has its own table. Grey tables give one colour, and others three."""
    tables = np.stack([page.aspage().colormap for page in pages])
    high, low = np.divmod(tables, BYTE_VALUES)
    # A table has 16 bits. Programs fill it with 8-bit colours times 256 or 257.
    if not low.any() or np.array_equal(low, high):
        tables = high
    if (tables == tables[:, :1]).all():
        tables = tables[:, :1]
    size = indices.shape[-2:]
    pairs = zip(tables, indices.reshape(-1, *size), strict=True)
    colours = np.stack([table.take(plane, axis=1) for table, plane in pairs])
    return colours.reshape(*indices.shape[:-2], -1, *size)


def escaped(value: object) -> str:
    """A description must be ASCII. ImageJ reads a unit's micro sign from Java's escape."""
    return "".join(each if each.isascii() else f"\\u{ord(each):04x}" for each in str(value))


def scales(file: Any, page: Any, axes: str, is_transposed: bool) -> dict[str, Any]:
    """The arguments with which tifffile writes the same pixel sizes and axes."""
    options: dict[str, Any] = {}
    if "XResolution" in page.tags and all(page.resolution):
        options["resolution"] = page.resolution[::-1] if is_transposed else page.resolution
        options["resolutionunit"] = page.resolutionunit
    if file.is_ome:
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (images[0] if isinstance(images, list) else images)["Pixels"]
        swap = str.maketrans("XY", "YX") if is_transposed else {}
        sizes = {key.translate(swap): pixels[key] for key in pixels if key.startswith(OME_SCALES)}
        # OME has no name for an axis of several images, and tifffile then chooses one.
        return options | {"ome": True, "metadata": sizes | ({} if "Q" in axes else {"axes": axes})}
    if file.is_imagej:
        stored = file.imagej_metadata
        sizes = {key: escaped(stored[key]) for key in IMAGEJ_SCALES if key in stored}
        # ImageJ shows unnamed pages as slices.
        return options | {"imagej": True, "metadata": sizes | {"axes": axes.replace("I", "Z")}}
    if file.is_shaped:
        stored = file.shaped_metadata[0]
        # These describe the input's layout, which alpha, a table or appended pages change.
        layout = ("shape", "axes", "truncated")
        names = {"axes": axes} if "axes" in stored else {}
        return options | {"metadata": {k: v for k, v in stored.items() if k not in layout} | names}
    return options


def write(path: Path, picture: Picture, **options: Any) -> None:
    pixels = picture.as_stored()
    layout: dict[str, Any] = {"photometric": "minisblack"}
    if options.get("imagej"):
        # ImageJ has neither float64 nor floating-point RGB, but it has channels.
        pixels = picture.planes.astype(np.float32, copy=False)
        axes = options["metadata"]["axes"]
        if picture.stored_colour_axis is not None:
            leading = "".join(axis for axis in axes if axis not in "CYXS")
            pixels = pixels.reshape(*pixels.shape[: len(leading)], -1, *pixels.shape[-2:])
            options["metadata"] = options["metadata"] | {"axes": f"{leading}CYX"}
    elif picture.stored_colour_axis is not None:
        is_rgb = picture.planes.shape[COLOUR_AXIS] == RGB_CHANNELS
        layout["photometric"] = "rgb" if is_rgb else "minisblack"
        if picture.planes.shape[COLOUR_AXIS] > 1:
            layout["planarconfig"] = "contig" if picture.stored_colour_axis == -1 else "separate"
        else:
            pixels = picture.planes.squeeze(COLOUR_AXIS)
    tifffile.imwrite(path, pixels, **(layout | options))
