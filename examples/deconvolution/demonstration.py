"""A shaken sample photograph, and a race against torch.fft on it."""

import math
import time

import numpy as np
import skimage.data
import torch

import torch_convkit
from deconvolution import torch_fft_peer
from deconvolution.iteration import Solver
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
    if psf.ndim > 2:
        raise ValueError("is a 3-D PSF, and the sample is flat; pass your stack with --image")
    if psf.shape[0] > scene.size(1) or psf.shape[1] > scene.size(2):
        raise ValueError("is larger than the sample photograph; pass your own with --image")
    image = torch_convkit.convolve(scene, torch.from_numpy(psf).float(), "valid")
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
    image = (image + SENSOR_NOISE * noise).clamp_min(0)
    top, left = ((side - 1) // 2 for side in psf.shape)
    truth = scene[:, top : top + image.size(1), left : left + image.size(2)]
    return Picture(image.numpy(), stored_colour_axis=-1), truth.numpy()


def rms_difference(first: Pixels, second: Pixels) -> float:
    return float(np.sqrt(np.square(first - second).mean()))


def print_sharpness(truth: Pixels, image: Pixels, restored: Pixels) -> None:
    before, after = (-20 * math.log10(rms_difference(each, truth)) for each in (image, restored))
    print(f"PSNR against the sharp photograph: {before:.1f} dB before, {after:.1f} dB after")


def race_torch_fft(image: Pixels, psf: Pixels, iterations: int, device: str, border: str) -> None:
    def timed(solver: Solver) -> tuple[Pixels, float]:
        # One iteration loads the kernels and plans the transforms.
        restore(image, psf, 1, device, border, solver=solver, quiet=True)
        start = time.perf_counter()
        result = restore(image, psf, iterations, device, border, solver=solver, quiet=True)
        return result, time.perf_counter() - start

    print("Timing the same with torch_convkit and with torch.fft", flush=True)
    ours, seconds = timed(torch_convkit.richardson_lucy)
    print(f"torch_convkit {seconds * 1e3:9.1f} ms", flush=True)
    peer, peer_seconds = timed(torch_fft_peer.richardson_lucy)
    print(f"torch.fft     {peer_seconds * 1e3:9.1f} ms ({peer_seconds / seconds:.2f}x as long)")
    difference = rms_difference(ours, peer)
    if not difference < ONE_LEVEL:
        raise ValueError(f"the two results differ by {difference:.1e} rms")
    print(f"The two results agree, to {difference:.1e} rms")
