"""Pack the half-precision spectra of two images into RRII, work on both at once, and go back.

Packed half2 arithmetic and cuFFTDx keep the real parts of two complex numbers in one 32-bit word
and their imaginary parts in the next (RRII). PyTorch keeps each number's two parts together.
"""

import argparse
import sys
from collections.abc import Sequence

import skimage.data
import torch
from torch import Tensor

import torch_convkit

# Rows and columns by which both images are moved.
SHIFT = (40, 75)
# Brightness runs from 0 to 1; an rms error under one 8-bit level does not show.
AGREEMENT = 1 / 255


def half_spectrum(image: Tensor) -> Tensor:
    """float16 ``[rows, 2 * bins]``, with real and imaginary parts in turn (RI)."""
    # "ortho" keeps the mean's bin below float16's largest value and the faint bins above its least.
    return torch.view_as_real(torch.fft.rfft2(image, norm="ortho")).flatten(-2).half()


def image_of(spectrum: Tensor, size: Sequence[int]) -> Tensor:
    bins = torch.view_as_complex(spectrum.float().unflatten(-1, (-1, 2)))
    image: Tensor = torch.fft.irfft2(bins, size, norm="ortho")
    return image


def shift_response(size: Sequence[int], device: torch.device) -> Tensor:
    """The spectrum of the filter that moves an image by SHIFT."""
    impulse = torch.zeros(size, device=device)
    impulse[SHIFT] = 1
    response: Tensor = torch.fft.rfft2(impulse)
    return response


def multiply_both(rrii: Tensor, response: Tensor) -> Tensor:
    """Filters two spectra at once. Each product here is one half2 instruction in a GPU kernel."""
    reals, imaginaries = rrii.unflatten(-1, (-1, 2, 2)).unbind(-2)
    cosine, sine = response.real.half()[..., None], response.imag.half()[..., None]
    products = (reals * cosine - imaginaries * sine, reals * sine + imaginaries * cosine)
    return torch.cat(products, -1).flatten(-2)


def same_bits(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.view(torch.int16), second.view(torch.int16))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", type=torch.device, default=default_device)
    device = parser.parse_args(arguments).device

    photographs = (skimage.data.camera(), skimage.data.moon())
    images = [torch.tensor(pixels / 255, dtype=torch.float32).to(device) for pixels in photographs]
    size = images[0].shape
    first, second = map(half_spectrum, images)

    # A row has an odd count of bins, so it pairs with the other image's row, not with itself.
    rrii = torch_convkit.half_complex_pack(first, second)
    riri = torch_convkit.half_complex_repack(rrii)
    print(f"Two spectra of {tuple(first.shape)} pack into {tuple(rrii.shape)} on {device}.")
    print("Bin (0, 1) of each:")
    for name, values in {"first": first, "second": second, "RRII": rrii, "RIRI": riri}.items():
        values_per_bin = values.size(-1) // (size[-1] // 2 + 1)
        second_bin = values[0].split(values_per_bin)[1]
        print(f"  {name:<8}" + "".join(f"{value:9.3f}" for value in second_bin.tolist()))

    is_lossless = all(map(same_bits, torch_convkit.half_complex_unpack(rrii), (first, second)))
    print(f"Unpacking gives back {'the same' if is_lossless else 'OTHER'} bits.")

    moved = torch_convkit.half_complex_unpack(multiply_both(rrii, shift_response(size, device)))
    errors = [
        float((image_of(spectrum, size) - image.roll(SHIFT, (0, 1))).square().mean().sqrt())
        for spectrum, image in zip(moved, images, strict=True)
    ]
    print(f"Both images, moved while packed, have rms errors {errors[0]:.1e} and {errors[1]:.1e}.")
    return 0 if is_lossless and all(error < AGREEMENT for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
