"""A picture in memory, whatever file it came from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]
# Of a picture with colours, the planes are (..., colours, height, width).
COLOUR_AXIS = -3
RGB_CHANNELS = 3
RGBA_CHANNELS = 4
# tifffile's letters for axes of which the file does not say what they count.
UNNAMED_AXES = "QI"


@dataclass(frozen=True)
class Picture:
    # In the file's own units. Any dimensions before height and width count planes.
    planes: Pixels
    # Where the file's array has its colours, if it has any.
    stored_colour_axis: int | None = None
    # Pixel sizes or headers, as keyword arguments of the writer of the same format.
    metadata: dict[str, Any] = field(default_factory=dict)
    # Choices made in reading, which the user should know of.
    notes: tuple[str, ...] = ()
    # A letter for each dimension before colours, height and width, if the file names them.
    stack_axes: str = ""

    def depth_axis(self) -> int | None:
        """Of the planes: the one named Z, or else the last before the colours, if it is unnamed."""
        count = self.planes.ndim + (-2 if self.stored_colour_axis is None else COLOUR_AXIS)
        names = self.stack_axes or UNNAMED_AXES[0] * count
        if "Z" in names:
            return names.index("Z")
        return count - 1 if names and names[-1] in UNNAMED_AXES else None

    def as_stored(self) -> Pixels:
        if self.stored_colour_axis is None:
            return self.planes
        return np.moveaxis(self.planes, COLOUR_AXIS, self.stored_colour_axis)


def darkened_by(alpha: Pixels, colours: Pixels) -> Pixels:
    """Transparent pixels count as dark."""
    opaque = np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1
    darkened: Pixels = colours * (alpha.astype(np.float32) / np.float32(opaque))
    return darkened
