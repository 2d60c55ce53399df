"""Reads and writes a picture in the format that its name gives."""

import dataclasses
import importlib
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np

from deconvolution import fits_files, numpy_files, photo_files, tiff_files
from deconvolution.picture import COLOUR_AXIS, UNNAMED_AXES, Picture, Pixels

SUFFIXES = {
    tiff_files: (".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk"),
    fits_files: (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fts.gz", ".fz"),
    numpy_files: (".npy",),
}
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
RESULT_SUFFIXES = (".tif", ".tiff", ".fits", ".fit", ".fts", ".npy")


def format_of(path: Path) -> ModuleType:
    name = path.name.lower()
    return next((each for each, ends in SUFFIXES.items() if name.endswith(ends)), photo_files)


def result_suffix(image: Path) -> str:
    """That of the image's format, or TIFF's where this holds no floating-point numbers."""
    return SUFFIXES.get(format_of(image), SUFFIXES[tiff_files])[0]


def read_picture(path: Path) -> Picture:
    """Its planes are float64 if the file's are, else float32."""
    if not path.is_file():
        raise ValueError("is not a file")
    if path.stat().st_size == 0:
        raise ValueError("is empty")
    try:
        picture: Picture = format_of(path).read(path)
    except Exception as error:  # Each format's library raises its own kinds.
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot be read: {cause}") from error
    planes = picture.planes
    if planes.dtype.kind not in "biuf":
        raise ValueError(f"holds {planes.dtype} values, not real numbers")
    if planes.ndim < 2 or planes.size == 0:
        raise ValueError(f"has shape {planes.shape}; a picture has rows and columns")
    dtype = np.float64 if planes.dtype.type is np.float64 else np.float32
    return dataclasses.replace(picture, planes=np.ascontiguousarray(planes, dtype))


def read_image(path: Path) -> Picture:
    picture = read_picture(path)
    if not np.isfinite(picture.planes).any():
        raise ValueError("holds only NaN or infinite values")
    return picture


def read_psf(path: Path) -> Picture:
    """One float64 plane or stack that sums to 1: the mean of the file's colours."""
    picture = read_picture(path)
    taps: Pixels = picture.planes.astype(np.float64)
    if not np.isfinite(taps).all():
        raise ValueError("holds NaN or infinite values; set them to zero")
    notes, shape = picture.notes, picture.as_stored().shape
    if picture.stored_colour_axis is not None:
        if format_of(path) is numpy_files and taps.shape[COLOUR_AXIS] > 1:
            raise ValueError(
                f"has shape {shape}, whose last axis may be colours or the width of a 3-D PSF; "
                "average the colours, or add a column of zeros on each side"
            )
        # tifffile stores an array of three or four slices so.
        if picture.stored_colour_axis == COLOUR_AXIS:
            raise ValueError(
                "holds separate planes of colour, which may be the slices of a 3-D PSF; save those "
                "as grey (photometric='minisblack'), or average the colours"
            )
        taps, notes = taps.mean(COLOUR_AXIS), (*notes, "its colours are averaged")
    deep_axes = [axis for axis, length in enumerate(taps.shape[:-2]) if length > 1]
    if deep_axes not in ([], [picture.depth_axis()]):
        raise ValueError(
            f"has shape {shape}{axes_remark(picture)}, but a PSF is one plane or one stack along Z"
        )
    taps = taps.reshape(*(taps.shape[axis] for axis in deep_axes), *taps.shape[-2:]).clip(min=0)
    if not taps.any():
        raise ValueError("is entirely black, negative or transparent")
    return Picture(taps / taps.sum(), notes=notes)


def axes_remark(picture: Picture) -> str:
    is_named = picture.stack_axes.strip(UNNAMED_AXES)
    return f" with the axes {picture.stack_axes}YX" if is_named else ""


def require_depth(image: Picture) -> int:
    axis = image.depth_axis()
    if axis is None:
        raise ValueError(
            f"has shape {image.as_stored().shape}{axes_remark(image)}, but a 3-D PSF needs a stack "
            "along Z; name that axis, or pass the PSF's plane of best focus"
        )
    return axis


def draft_folder(path: Path) -> tempfile.TemporaryDirectory[str]:
    path.parent.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix=".deconvolve-", dir=path.parent)


def require_writable(path: Path) -> None:
    if path.is_dir():
        raise ValueError("is a folder")
    if format_of(path) is fits_files:
        importlib.import_module("astropy.io")  # If it is missing, say so before the work.
    draft_folder(path).cleanup()


def write_picture(path: Path, picture: Picture) -> None:
    # Renamed once whole, so that a failure leaves no broken file.
    with draft_folder(path) as folder:
        draft = Path(folder, path.name)
        format_of(path).write(draft, picture, **picture.metadata)
        draft.replace(path)
