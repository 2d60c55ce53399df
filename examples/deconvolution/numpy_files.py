"""NumPy's .npy files."""

from pathlib import Path

import numpy as np

from deconvolution.picture import COLOUR_AXIS, RGB_CHANNELS, RGBA_CHANNELS, Picture


def read(path: Path) -> Picture:
    with path.open("rb") as file:
        pixels = np.lib.format.read_array(file, allow_pickle=False)
    # The file does not name its axes, but no picture is this narrow.
    if pixels.ndim > 2 and pixels.shape[-1] in (1, RGB_CHANNELS, RGBA_CHANNELS):
        note = f"the last axis of its shape {pixels.shape} is taken for channels"
        return Picture(np.moveaxis(pixels, -1, COLOUR_AXIS), stored_colour_axis=-1, notes=(note,))
    return Picture(pixels)


def write(path: Path, picture: Picture) -> None:
    with path.open("wb") as file:  # Given a name, NumPy would turn .NPY into .NPY.npy.
        np.save(file, picture.as_stored())
