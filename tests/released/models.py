"""The tiny models that each release stores, and how one is run.

Stored state dicts are loaded into these, so add models but change none.
"""

import torch
from torch import nn

import torch_convkit


def _images():
    model = nn.Sequential(
        torch_convkit.FFTConv2d(2, 2, (9, 8), padding="same", groups=2),
        torch_convkit.FFTConv2d(2, 3, (3, 2), (2, 1), (1, 2), (1, 2), padding_mode="reflect"),
        torch_convkit.ConvTranspose2d(3, 1, (4, 3), (2, 3), (1, 0), (0, 2), bias=False),
    )
    return model, (torch.randn(2, 2, 7, 6),)


def _rows():
    model = nn.Sequential(
        torch_convkit.FFTConv1d(2, 2, 50, padding="same", groups=2),
        torch_convkit.FFTConv1d(2, 4, 3, stride=2, padding=3, dilation=2, bias=False),
        torch_convkit.ConvTranspose1d(4, 2, 5, stride=3, padding=1, output_padding=2, groups=2),
    )
    return model, (torch.randn(2, 2, 33),)


def _repack():
    return torch_convkit.HalfComplexRepack(), (torch.randn(2, 8, dtype=torch.float16),)


class _SwapHalves(nn.Module):
    def forward(self, packed):
        first, second = torch_convkit.half_complex_unpack(packed)
        return torch_convkit.half_complex_pack(second, first)


def _pack():
    return _SwapHalves(), (torch.randn(2, 8, dtype=torch.bfloat16),)


class _Backward(nn.Module):
    """Its graph holds the derivatives of both convolutions, which are `convkit::_convolve`."""

    def forward(self, image, row, kernel, taps):
        small = torch_convkit.fft_conv2d(image, kernel, None, (2, 1), (1, 2), (1, 2), 2)
        large = torch_convkit.conv_transpose2d(small, kernel, None, (1, 2), (1, 0), (0, 1), 2)
        filtered = torch_convkit.fft_conv1d(row, taps, padding="same")
        loss = large.sin().sum() + filtered.sin().sum()
        gradients = torch.autograd.grad(loss, (image, row, kernel, taps), create_graph=True)
        return torch.cat([gradient.flatten() for gradient in gradients])


def _backward():
    operands = [
        torch.randn(shape) / 2 for shape in [(1, 2, 6, 5), (1, 1, 9), (4, 1, 3, 2), (2, 1, 4)]
    ]
    return _Backward(), tuple(operand.requires_grad_() for operand in operands)


# A pickle would name a class of this file, and TorchScript cannot compile `_Backward`.
_GRAPHS = ("traced.pt", "exported.pt2")
_ALL = ("state_dict.pt", "pickled.pt", "scripted.pt", *_GRAPHS)

# For each model: what makes it and its inputs, and the files in which it is stored.
MODELS = {
    "images": (_images, _ALL),
    "rows": (_rows, _ALL),
    "repack": (_repack, _ALL),
    "pack": (_pack, ("scripted.pt", *_GRAPHS)),
    "backward": (_backward, _GRAPHS),
}


def results_of(model, inputs, output_gradient):
    """The output, and the gradients of the inputs and the parameters, by name."""
    leaves = {f"input {i}": each.detach().requires_grad_() for i, each in enumerate(inputs)}
    output = model(*leaves.values())
    leaves |= dict(model.named_parameters())
    gradients = torch.autograd.grad(output, list(leaves.values()), output_gradient)
    return {"output": output.detach(), **dict(zip(leaves, gradients, strict=True))}
