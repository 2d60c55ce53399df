"""Reads and writes a picture in the format that its name gives."""

import dataclasses
import importlib
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np

from deconvolution import fits_files, numpy_files, photo_files, tiff_files
from deconvolution.picture import COLOUR_AXIS, Picture, Pixels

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
    """One float64 plane that sums to 1: the mean of the file's colours."""
    picture = read_picture(path)
    taps: Pixels = picture.planes.astype(np.float64)
    if not np.isfinite(taps).all():
        raise ValueError("holds NaN or infinite values; set them to zero")
    notes = picture.notes
    # An array's short last axis may as well be that of a 3-D PSF.
    if picture.stored_colour_axis is not None and format_of(path) is not numpy_files:
        taps, notes = taps.mean(COLOUR_AXIS), (*notes, "its colours are averaged")
    if any(length > 1 for length in taps.shape[:-2]):
        raise ValueError(
            f"has shape {picture.as_stored().shape}, but a 3-D PSF is not supported; "
            "pass its plane of best focus, to deconvolve plane by plane"
        )
    taps = taps.reshape(taps.shape[-2:]).clip(min=0)
    if not taps.any():
        raise ValueError("is entirely black, negative or transparent")
    return Picture(taps / taps.sum(), notes=notes)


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
