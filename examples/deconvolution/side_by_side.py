"""An 8-bit picture of an image beside its result, to look at."""

import numpy as np

from deconvolution.picture import COLOUR_AXIS, RGB_CHANNELS, Picture

GUTTER_PIXELS = 8
WHITE = 255


def side_by_side(before: Picture, after: Picture) -> Picture:
    """Of a stack it shows the middle plane. The brightest pixel before is white."""
    shape = before.planes.shape
    is_rgb = before.stored_colour_axis is not None and shape[COLOUR_AXIS] == RGB_CHANNELS
    middle = tuple(length // 2 for length in shape[: COLOUR_AXIS if is_rgb else -2])
    left = np.nan_to_num(before.planes[middle], posinf=0).clip(min=0)
    peak = left.max() or 1
    gutter = np.full((*left.shape[:-1], GUTTER_PIXELS), peak)
    planes = np.concatenate([left, gutter, after.planes[middle].clip(max=peak)], axis=-1)
    levels = (planes / peak * WHITE).round().astype(np.uint8)
    return Picture(levels, stored_colour_axis=-1 if is_rgb else None)
