"""Sharpen a blurred picture by Richardson-Lucy deconvolution, on the GPU if there is one.

With no arguments it shakes a sample photograph, restores it, and races torch.fft. For your own:

    python examples/deconvolve.py --image blurred.tif --psf psf.tif --result sharp.tif

It reads TIFF, FITS, .npy, PNG, JPEG and GIF. A stack is taken as a volume under a 3-D PSF, and else
plane by plane. The result is in the image's own units. See docs/deconvolve.md.
"""

import argparse
import contextlib
import dataclasses
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from deconvolution import demonstration, files
from deconvolution.picture import Picture, Pixels
from deconvolution.restoration import restore
from deconvolution.side_by_side import side_by_side

INTERRUPTED = 128 + signal.SIGINT  # The status that shells give a program stopped by Ctrl-C.


@contextlib.contextmanager
def blaming(flag: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, ValueError) as error:
        raise ValueError(f"{flag} {path}: {error}") from error


def print_notes(flag: str, notes: Sequence[str]) -> None:
    for note in notes:
        print(f"note: {flag}: {note}", file=sys.stderr)


def load_psf(path: Path) -> Pixels:
    with blaming("--psf", path):
        psf = files.read_psf(path)
    print_notes("--psf", psf.notes)
    return psf.planes


def load_image(path: Path, result: Path) -> Picture:
    with blaming("--image", path):
        image = files.read_image(path)
    notes = list(image.notes)
    known = np.isfinite(image.planes)
    if missing := np.count_nonzero(~known):
        notes.append(f"NaN or infinite pixels ({missing}) are filled in from their surroundings")
    if negative := np.count_nonzero(known & (image.planes < 0)):
        notes.append(f"negative pixels ({negative}) count as zero, which adds flux")
    if image.metadata and files.format_of(path) is not files.format_of(result):
        notes.append("its pixel sizes and headers are lost, as --result has another format")
        image = dataclasses.replace(image, metadata={})
    print_notes("--image", notes)
    return image


def size_of(planes: Pixels, rank: int) -> str:
    return "x".join(map(str, planes.shape[::-1][:rank]))


def run(options: argparse.Namespace) -> None:
    psf = load_psf(options.psf) if options.psf else demonstration.camera_shake()
    if options.image:
        image, truth = load_image(options.image, options.result), None
    else:
        with blaming("--psf", options.psf):
            image, truth = demonstration.photograph_through(psf)
    with blaming("--image", options.image):
        # The first of the axes along which the PSF slides.
        first_axis = -2 if psf.ndim == 2 else files.require_depth(image)
    for flag, path in (("--result", options.result), ("--output", options.output)):
        with blaming(flag, path):
            files.require_writable(path)

    place = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    planes = np.moveaxis(image.planes, first_axis, -psf.ndim)
    sizes = f"a {size_of(planes, psf.ndim)} image with a {size_of(psf, psf.ndim)} PSF"
    print(f"Restoring {sizes} on {place}", flush=True)
    problem = (planes, psf, options.iterations, options.device, options.border)
    result = dataclasses.replace(
        image, planes=np.moveaxis(restore(*problem), -psf.ndim, first_axis)
    )
    # richardson_lucy clips at the largest finite number.
    if result.planes.max() == np.finfo(result.planes.dtype).max:
        raise ValueError(f"--image {options.image}: its result overflows; scale it down")

    with blaming("--result", options.result):
        files.write_picture(options.result, result)
    print(f"The result: {options.result}")
    with blaming("--output", options.output):
        files.write_picture(options.output, side_by_side(image, result))
    print(f"Before (left) and after (right): {options.output}")
    if truth is not None:
        demonstration.print_sharpness(truth, image.planes, result.planes)
        demonstration.race_torch_fft(*problem)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--image", type=Path, help="a blurred picture, or a stack of them")
    parser.add_argument("--psf", type=Path, help="how that camera sees a point, in 2-D or 3-D")
    parser.add_argument("--iterations", type=int, default=100, help="default: %(default)s")
    parser.add_argument(
        "--result",
        type=Path,
        help="the sharpened data, as .tif, .fits or .npy; default: beside --output",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("build/deconvolved.png"),
        help="an 8-bit picture of before and after; default: %(default)s",
    )
    parser.add_argument(
        "--border",
        choices=("mirror", "open"),
        help="what lies beyond the image: its mirror image, which keeps flux (the default with "
        "--image), or an unknown scene, which suits a lopsided PSF such as camera shake",
    )
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    return parser


def is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.image and not options.psf:
        parser.error("--image needs --psf, the blur to undo")
    if options.iterations < 1:
        parser.error(f"--iterations must be at least 1, not {options.iterations}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")
    options.border = options.border or ("mirror" if options.image else "open")
    if options.result is None:
        suffix = files.result_suffix(options.image) if options.image else ".tif"
        options.result = options.output.parent / f"{options.output.stem}-result{suffix}"

    taken = {"--image": options.image, "--psf": options.psf}
    for flag, path, suffixes in (
        ("--output", options.output, files.PICTURE_SUFFIXES),
        ("--result", options.result, files.RESULT_SUFFIXES),
    ):
        if path.suffix.lower() not in suffixes:
            parser.error(f"{flag} {path} must end in one of {', '.join(suffixes)}")
        for other_flag, other in taken.items():
            if other and is_same_file(path, other):
                parser.error(f"{flag} {path} would overwrite {other_flag}")
        taken[flag] = path
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        run(parse_options(arguments))
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except torch.OutOfMemoryError:
        print("error: --image does not fit the GPU's memory; try --device cpu", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nstopped", file=sys.stderr)
        return INTERRUPTED
    return 0


if __name__ == "__main__":
    # A job that is cancelled clears its drafts away too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
