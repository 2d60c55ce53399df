"""Sharpen a blurred photograph by Richardson-Lucy deconvolution, on the GPU if there is one.

With no arguments it shakes a sample photograph and restores it. For your own:

    python examples/deconvolve.py --image blurred.tif --psf psf.tif

Each file holds one grey, RGB or RGBA image, of any depth. Its values are taken as stored.
"""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import imageio.v3
import scipy.fft
import skimage.data
import skimage.io
import torch
import torch.nn.functional as F
from torch import Tensor

import torch_convkit

# Brightness runs from 0 to 1 throughout.
# Added to the image, this keeps black areas far above FFT round-off, which can be negative.
PEDESTAL = 1e-3
# Pixels beyond the border that send less of their light than this into the image change slowly.
LEAST_COVERAGE = 1e-2
# The two restorations agree if their rms difference is under one 8-bit level.
AGREEMENT = 1 / 255
SHAKE_SIDE = 41
SENSOR_NOISE = 2e-3
GUTTER_PIXELS = 8
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
# Ways to store colours in which a value is no amount of light, as Pillow and TIFF name them.
OTHER_COLOURS = {
    "CMYK": "CMYK inks",
    "SEPARATED": "CMYK inks",
    "PALETTE": "indices into a palette",
    "MINISWHITE": "grey with white as zero",
    "CIELAB": "Lab colours",
}

# Images are (colours, 1, height, width): a batch of planes that share one PSF.
Filter = Callable[[Tensor], Tensor]
# The first filter blurs a scene into an image, which is smaller by the PSF's size less one.
# The second, its adjoint, spreads an image back over the scene.
Optics = tuple[Filter, Filter]


def convkit_optics(psf: Tensor, image_size: Sequence[int]) -> Optics:
    weight = psf[None, None]
    flipped = weight.flip(-2, -1)  # Like F.conv2d, fft_conv2d correlates.
    margins = [side - 1 for side in psf.shape]
    return (
        lambda scene: torch_convkit.fft_conv2d(scene, flipped),
        lambda image: torch_convkit.fft_conv2d(image, weight, padding=margins),
    )


def torch_fft_optics(psf: Tensor, image_size: Sequence[int]) -> Optics:
    """The same with torch.fft: the smallest fast size, and the PSF transformed only once."""
    top, left = (side - 1 for side in psf.shape)
    height, width = image_size[0] + top, image_size[1] + left
    size = [scipy.fft.next_fast_len(side, real=True) for side in (height, width)]
    # Scaling these, not each inverse, saves a pass over the image.
    spectrum = torch.fft.rfft2(psf, size, norm="forward")
    flipped_spectrum = torch.fft.rfft2(psf.flip(0, 1), size, norm="forward")

    def convolve(planes: Tensor, transfer: Tensor) -> Tensor:
        product = torch.fft.rfft2(planes, size).mul_(transfer)
        circular: Tensor = torch.fft.irfft2(product, size, norm="forward")
        return circular[..., :height, :width]

    return (
        lambda scene: convolve(scene, spectrum)[..., top:, left:],
        lambda image: convolve(image, flipped_spectrum),
    )


def richardson_lucy(
    image: Tensor,
    psf: Tensor,
    iterations: int,
    make_optics: Callable[[Tensor, Sequence[int]], Optics] = convkit_optics,
    on_iteration: Callable[[int], None] = lambda done: None,
) -> Tensor:
    """Estimates the scene beyond the borders too: light came from there, and zeros would ring."""
    blur, spread = make_optics(psf, image.shape[-2:])
    observed = image + PEDESTAL
    coverage = spread(torch.ones_like(observed[:1])).clamp_min(LEAST_COVERAGE)
    rows, columns = psf.shape
    margins = ((columns - 1) // 2, columns // 2, (rows - 1) // 2, rows // 2)
    scene = F.pad(observed, margins, mode="replicate")
    for done in range(1, iterations + 1):
        excess = (observed / blur(scene).clamp_min_(PEDESTAL)).sub_(1)
        scene = torch.addcdiv(scene, scene * spread(excess), coverage).clamp_min_(PEDESTAL)
        on_iteration(done)
    return crop_to_image(scene, psf) - PEDESTAL


def crop_to_image(scene: Tensor, psf: Tensor) -> Tensor:
    """The PSF's centre is its pixel (rows // 2, columns // 2), as after an fftshift."""
    for dim, side in zip((-2, -1), psf.shape, strict=True):
        scene = scene.narrow(dim, (side - 1) // 2, scene.size(dim) - side + 1)
    return scene


def camera_shake() -> Tensor:
    """The trace of a point of light while the hand moves through part of a loop."""
    moments = torch.linspace(0, 1.5 * math.pi, SHAKE_SIDE**2)
    path = torch.stack([torch.sin(moments), torch.cos(1.3 * moments) * moments / moments[-1]])
    pixels = torch.linspace(-1, 1, SHAKE_SIDE)
    # Each moment lights the four nearest pixels.
    down, across = (1 - (path[..., None] - pixels).abs() / (pixels[1] - pixels[0])).clamp_min(0)
    return torch.mm(down.T, across)


def photograph_through(psf: Tensor) -> tuple[Tensor, Tensor]:
    """The sample photograph as a noisy camera with this PSF would take it, and the sharp truth."""
    scene = to_planes(torch.from_numpy(skimage.data.astronaut()), "the sample photograph")
    require_psf_fits(psf, scene)
    blur, _ = convkit_optics(psf, scene.shape[-2:])
    image = blur(scene)
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
    return (image + SENSOR_NOISE * noise).clamp_min(0), crop_to_image(scene, psf)


def read_planes(path: Path) -> Tensor:
    if not path.is_file():
        raise ValueError(f"{path} is not a file")
    try:
        pixels = skimage.io.imread(path).astype("float32")
        header = imageio.v3.immeta(path, index=0)
    except Exception as error:  # Each format's decoder raises its own kind.
        cause = str(error).partition("\n")[0]
        raise ValueError(f"cannot read {path} as an image: {cause}") from error
    require_one_picture_of_light(header, pixels.shape, path)
    return to_planes(torch.from_numpy(pixels), str(path))


def require_one_picture_of_light(header: dict[str, Any], shape: Sequence[int], path: Path) -> None:
    """By its pixels alone, CMYK would pass for RGBA, and a stack of three pages for RGB."""
    photometric = header.get("PhotometricInterpretation")
    colours = header.get("mode") if photometric is None else photometric.name
    if colours in OTHER_COLOURS:
        raise ValueError(f"{path} holds {OTHER_COLOURS[colours]}; save it as plain grey or RGB")
    if colours == "MINISBLACK" and header.get("SamplesPerPixel", 1) == 1 and len(shape) > 2:
        raise ValueError(f"{path} is a stack of shape {tuple(shape)}; save its pages one by one")


def to_planes(pixels: Tensor, source: str) -> Tensor:
    """Grey or RGB planes whose brightest value is 1. Transparent pixels count as dark."""
    has_alpha = {1: False, 2: True, 3: False, 4: True}  # by the number of channels
    channels = pixels[..., None] if pixels.ndim == 2 else pixels
    if channels.ndim != 3 or channels.size(-1) not in has_alpha or channels.numel() == 0:
        raise ValueError(
            f"{source} has shape {tuple(pixels.shape)}; expected one grey, RGB or RGBA image"
        )
    planes = channels.permute(2, 0, 1)[:, None].float().contiguous()
    if has_alpha[len(planes)]:
        planes = planes[:-1] * planes[-1]
    if not planes.isfinite().all():
        raise ValueError(f"{source} holds NaN or infinite values")
    if planes.min() < 0:
        raise ValueError(f"{source} holds negative values; Richardson-Lucy needs light counts")
    if planes.max() == 0:
        raise ValueError(f"{source} is entirely black or transparent")
    return planes / planes.max()


def require_psf_fits(psf: Tensor, image: Tensor) -> None:
    if psf.size(0) > image.size(-2) or psf.size(1) > image.size(-1):
        raise ValueError(f"the PSF ({size_of(psf)}) is larger than the image ({size_of(image)})")


def size_of(planes: Tensor) -> str:
    return f"{planes.size(-1)}x{planes.size(-2)}"


def write_side_by_side(before: Tensor, after: Tensor, path: Path) -> None:
    planes = torch.cat([F.pad(before, (0, GUTTER_PIXELS), value=1.0), after], dim=-1)
    levels = (planes.clamp(0, 1) * 255).round().byte()
    pixels = levels[:, 0].permute(1, 2, 0).squeeze(-1).cpu().numpy()
    # Renamed once whole, so that a failure leaves no broken picture.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        skimage.io.imsave(draft, pixels, check_contrast=False)
        draft.replace(path)


def timed_restoration(
    label: str,
    image: Tensor,
    psf: Tensor,
    iterations: int,
    make_optics: Callable[[Tensor, Sequence[int]], Optics],
) -> tuple[Tensor, float]:
    def show_progress(done: int) -> None:
        if sys.stderr.isatty() or done == iterations:
            end = "\n" if done == iterations else "\r"
            print(f"{label}: iteration {done}/{iterations}", end=end, file=sys.stderr, flush=True)

    # One iteration loads the kernels and plans the transforms. Each .cpu() waits for the device.
    richardson_lucy(image, psf, 1, make_optics).cpu()
    start = time.perf_counter()
    restored = richardson_lucy(image, psf, iterations, make_optics, show_progress).cpu()
    return restored, time.perf_counter() - start


def rms_difference(first: Tensor, second: Tensor) -> float:
    return float((first - second).square().mean().sqrt())


def run(options: argparse.Namespace) -> int:
    psf = read_planes(options.psf).mean((0, 1)) if options.psf else camera_shake()
    psf = psf / psf.sum()
    image, truth = (read_planes(options.image), None) if options.image else photograph_through(psf)
    require_psf_fits(psf, image)
    options.output.parent.mkdir(parents=True, exist_ok=True)

    place = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    print(f"Restoring a {size_of(image)} image with a {size_of(psf)} PSF on {place}", flush=True)
    problem = (image.to(options.device), psf.to(options.device), options.iterations)
    restored, seconds = timed_restoration("torch_convkit", *problem, convkit_optics)
    peer_restored, peer_seconds = timed_restoration("torch.fft", *problem, torch_fft_optics)

    print(f"torch_convkit {seconds * 1e3:9.1f} ms")
    print(f"torch.fft     {peer_seconds * 1e3:9.1f} ms ({peer_seconds / seconds:.2f}x as long)")
    difference = rms_difference(restored, peer_restored)
    if not difference < AGREEMENT:
        print(f"error: the two results differ by {difference:.1e} rms", file=sys.stderr)
        return 1
    print(f"The two results agree, to {difference:.1e} rms")
    if truth is not None:
        before, after = (-20 * math.log10(rms_difference(x, truth)) for x in (image, restored))
        print(f"PSNR against the sharp photograph: {before:.1f} dB before, {after:.1f} dB after")
    write_side_by_side(image, restored, options.output)
    print(f"Before (left) and after (right): {options.output}")
    return 0


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--image", type=Path, help="a blurred grey, RGB or RGBA image")
    parser.add_argument("--psf", type=Path, help="how that camera sees one point of light")
    parser.add_argument("--iterations", type=int, default=100, help="default: %(default)s")
    parser.add_argument(
        "--output", type=Path, default=Path("build/deconvolved.png"), help="default: %(default)s"
    )
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    options = parser.parse_args(arguments)
    if options.image and not options.psf:
        parser.error("--image needs --psf, the blur to undo")
    if options.iterations < 1:
        parser.error(f"--iterations must be at least 1, not {options.iterations}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")
    if options.output.suffix.lower() not in PICTURE_SUFFIXES:
        parser.error(f"--output {options.output} must end in one of {', '.join(PICTURE_SUFFIXES)}")
    if options.output.resolve() in [
        path.resolve() for path in (options.image, options.psf) if path
    ]:
        parser.error(f"--output {options.output} would overwrite an input")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return run(parse_options(arguments))
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
