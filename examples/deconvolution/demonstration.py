"""A shaken sample photograph, and a race against torch.fft on it."""

import math
import time
from collections.abc import Sequence

import numpy as np
import scipy.fft
import skimage.data
import torch
from torch import Tensor

from deconvolution.iteration import MakeOptics, Optics, convkit_optics
from deconvolution.picture import Picture, Pixels
from deconvolution.restoration import restore

# The sample's brightness runs from 0 to 1.
ONE_LEVEL = 1 / 255
SHAKE_SIDE = 41
SENSOR_NOISE = 2e-3


def camera_shake() -> Pixels:
    """The trace of a point of light while the hand moves through part of a loop."""
    moments = torch.linspace(0, 1.5 * math.pi, SHAKE_SIDE**2)
    path = torch.stack([torch.sin(moments), torch.cos(1.3 * moments) * moments / moments[-1]])
    pixels = torch.linspace(-1, 1, SHAKE_SIDE)
    # Each moment lights the four nearest pixels.
    down, across = (1 - (path[..., None] - pixels).abs() / (pixels[1] - pixels[0])).clamp_min(0)
    trace = torch.mm(down.T, across)
    return (trace / trace.sum()).numpy()


def photograph_through(psf: Pixels) -> tuple[Picture, Pixels]:
    """The sample photograph as a noisy camera with this PSF would take it, and the sharp truth."""
    scene = torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1).contiguous() * ONE_LEVEL
    if psf.shape[0] > scene.size(1) or psf.shape[1] > scene.size(2):
        raise ValueError("is larger than the sample photograph; pass your own with --image")
    blur, _ = convkit_optics(torch.from_numpy(psf).float(), scene.shape[-2:])
    image = blur(scene)
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
    image = (image + SENSOR_NOISE * noise).clamp_min(0)
    top, left = ((side - 1) // 2 for side in psf.shape)
    truth = scene[:, top : top + image.size(1), left : left + image.size(2)]
    return Picture(image.numpy(), stored_colour_axis=-1), truth.numpy()


def torch_fft_optics(psf: Tensor, image_size: Sequence[int]) -> Optics:
    """As convkit_optics: at the smallest fast size, and with the PSF transformed only once."""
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


def rms_difference(first: Pixels, second: Pixels) -> float:
    return float(np.sqrt(np.square(first - second).mean()))


def print_sharpness(truth: Pixels, image: Pixels, restored: Pixels) -> None:
    before, after = (-20 * math.log10(rms_difference(each, truth)) for each in (image, restored))
    print(f"PSNR against the sharp photograph: {before:.1f} dB before, {after:.1f} dB after")


def race_torch_fft(image: Pixels, psf: Pixels, iterations: int, device: str, border: str) -> None:
    def timed(make_optics: MakeOptics) -> tuple[Pixels, float]:
        # One iteration loads the kernels and plans the transforms.
        restore(image, psf, 1, device, border, make_optics=make_optics, quiet=True)
        start = time.perf_counter()
        result = restore(
            image, psf, iterations, device, border, make_optics=make_optics, quiet=True
        )
        return result, time.perf_counter() - start

    print("Timing the same with torch_convkit and with torch.fft", flush=True)
    ours, seconds = timed(convkit_optics)
    print(f"torch_convkit {seconds * 1e3:9.1f} ms", flush=True)
    peer, peer_seconds = timed(torch_fft_optics)
    print(f"torch.fft     {peer_seconds * 1e3:9.1f} ms ({peer_seconds / seconds:.2f}x as long)")
    difference = rms_difference(ours, peer)
    if not difference < ONE_LEVEL:
        raise ValueError(f"the two results differ by {difference:.1e} rms")
    print(f"The two results agree, to {difference:.1e} rms")
