"""FITS files, through astropy, which is imported late: nothing else needs it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deconvolution.picture import Picture

FLOAT64_BITPIX = -64
# These describe the stored numbers, and would be false of the result.
STALE_KEYWORDS = ("BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM")


def read(path: Path) -> Picture:
    from astropy.io import fits

    # With uint=True, astropy would leave the BLANK pixels of an unsigned image as numbers.
    with fits.open(path, memmap=False, uint=False) as units:
        images = [unit for unit in units if unit.is_image and unit.header["NAXIS"] > 0]
        if not images:
            raise ValueError("it holds only headers or tables")
        image = next((unit for unit in images if unit.name == "SCI"), images[0])
        chosen = [image] if image is units[0] else [units[0], image]
        headers = [unit.header.copy() for unit in chosen]
        dtype = np.float64 if image.header["BITPIX"] == FLOAT64_BITPIX else np.float32
        note = f"of its {len(images)} images, only HDU {units.index(image)} ({image.name}) is used"
        notes = (note,) if len(images) > 1 else ()
        try:
            planes = image.data.astype(dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(f"it is damaged or cut short: {error}") from error
        return Picture(planes, metadata={"headers": headers}, notes=notes)


def write(path: Path, picture: Picture, headers: Sequence[Any] = ()) -> None:
    """The last header is the image's own. One before it is that of the primary HDU."""
    from astropy.io import fits

    *primary, own = [header.copy() for header in headers] or [fits.Header()]
    for header in (*primary, own):
        for keyword in STALE_KEYWORDS:
            header.remove(keyword, ignore_missing=True, remove_all=True)
    own.add_history("Richardson-Lucy deconvolution by torch_convkit")
    if primary:
        units = [fits.PrimaryHDU(header=primary[0]), fits.ImageHDU(picture.planes, own)]
    else:
        units = [fits.PrimaryHDU(picture.planes, own)]
    # Instruments write cards that break the standard, which is no reason to lose a result.
    fits.HDUList(units).writeto(path, output_verify="silentfix+warn")
