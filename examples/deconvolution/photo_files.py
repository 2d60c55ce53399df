"""PNG, JPEG, GIF and other formats of photographs, through OpenCV."""

from pathlib import Path

import cv2
import numpy as np

from deconvolution.picture import COLOUR_AXIS, RGBA_CHANNELS, Picture, Pixels, darkened_by


def decode_frames(encoded: Pixels, flags: int) -> Pixels:
    """Returns (frames, height, width, channels), with colours in OpenCV's order: BGR."""
    is_decoded, frames = cv2.imdecodemulti(encoded, flags)
    if not is_decoded:
        raise ValueError("it is damaged, cut short, or no picture")
    return np.stack([np.atleast_3d(frame) for frame in frames])


def read(path: Path) -> Picture:
    encoded = np.fromfile(path, np.uint8)
    # OpenCV gives either the EXIF rotation or the alpha channel, never both.
    frames = decode_frames(encoded, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    stored = decode_frames(encoded, cv2.IMREAD_UNCHANGED)
    if stored.shape[-1] == RGBA_CHANNELS:
        colours, alpha = stored[..., :-1], stored[..., -1:]
        darkened = darkened_by(alpha, colours)
        if not np.array_equal(darkened, colours):
            if not np.array_equal(frames, colours):
                raise ValueError("it has both transparency and an EXIF rotation; remove either")
            frames = darkened
    pixels = frames[0] if len(frames) == 1 else frames
    if pixels.shape[-1] == 1:
        return Picture(pixels[..., 0])
    return Picture(np.moveaxis(pixels[..., ::-1], -1, COLOUR_AXIS), stored_colour_axis=-1)


def write(path: Path, picture: Picture) -> None:
    pixels = np.atleast_3d(picture.as_stored())[..., ::-1]
    is_encoded, encoded = cv2.imencode(path.suffix, pixels)
    if not is_encoded:
        raise ValueError(f"{path.suffix} cannot hold a picture of this size")
    path.write_bytes(encoded.tobytes())
