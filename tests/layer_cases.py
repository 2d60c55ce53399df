"""Layers and a model for the tests of PyTorch's machinery, with plain twins to compare against."""

import copy
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

import torch_convkit
from torch_convkit._layers import OURS_FOR_PLAIN

ROOT = Path(__file__).parents[1]
# Above the rounding of a few float32 layers, and far below any mistake.
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


@dataclass(frozen=True)
class Case:
    plain_class: type
    options: dict
    input_shape: tuple

    def build(self, device, **changes):
        """Our layer, PyTorch's with the same parameters, and an input."""
        layers = []
        for layer_class in (OURS_FOR_PLAIN[self.plain_class], self.plain_class):
            torch.manual_seed(0)
            layers.append(layer_class(4, 6, **self.options | changes, device=device))
        return *layers, torch.randn(self.input_shape, device=device)


CONVOLUTIONS = {
    "conv2d": Case(nn.Conv2d, {"kernel_size": (5, 4), "padding": (2, 1)}, (3, 4, 11, 9)),
    "conv1d": Case(nn.Conv1d, {"kernel_size": 6, "padding": 2, "groups": 2}, (3, 4, 17)),
    "conv3d": Case(nn.Conv3d, {"kernel_size": (3, 2, 4), "padding": (1, 0, 2)}, (3, 4, 5, 6, 7)),
}
TRANSPOSED = {
    "transposed2d": Case(
        nn.ConvTranspose2d,
        {"kernel_size": (4, 3), "stride": (2, 3), "padding": 1, "output_padding": (0, 1)},
        (3, 4, 5, 6),
    ),
    "transposed1d": Case(
        nn.ConvTranspose1d, {"kernel_size": 5, "stride": 3, "groups": 2}, (3, 4, 7)
    ),
    "transposed3d": Case(
        nn.ConvTranspose3d,
        {"kernel_size": (3, 2, 4), "stride": 2, "padding": (1, 0, 1)},
        (3, 4, 3, 4, 2),
    ),
}


def each_of(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


each_layer = each_of(CONVOLUTIONS | TRANSPOSED)


class EveryLayer(nn.Module):
    """Reaches every layer, and through them every operator and overload."""

    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            torch_convkit.FFTConv2d(4, 4, (6, 5), padding="same", groups=4),
            nn.Tanh(),
            torch_convkit.FFTConv2d(4, 6, 3, stride=2, padding=1, padding_mode="reflect"),
            torch_convkit.FFTConv2d(6, 6, 1),
            torch_convkit.ConvTranspose2d(6, 4, 4, stride=2, padding=1, bias=False),
        )
        self.volumes = nn.Sequential(
            torch_convkit.FFTConv3d(2, 2, (2, 3, 3), padding=(0, 1, 1), groups=2),
            torch_convkit.ConvTranspose3d(2, 2, (2, 1, 3), stride=(2, 1, 1), padding=(0, 0, 1)),
        )
        self.rows = nn.Sequential(
            torch_convkit.FFTConv1d(4, 4, 7, padding=3),
            torch_convkit.ConvTranspose1d(4, 2, 3, stride=2),
        )
        self.repack = torch_convkit.HalfComplexRepack()

    def forward(self, images, halves):
        first, second = torch_convkit.half_complex_unpack(self.repack(halves))
        volumes = self.volumes(self.images(images).unflatten(1, (2, 2)))
        rows = self.rows(volumes.flatten(1, 2)[:, :, 0])
        return rows, torch_convkit.half_complex_pack(second, first)


def every_layer(device):
    torch.manual_seed(0)
    return EveryLayer().to(device)


def every_layer_inputs(device, batch=3, height=13, width=17):
    images = torch.randn(batch, 4, height, width, device=device)
    return images, torch.randn(batch, 4 * width, dtype=torch.float16, device=device)


def plain_twin(model):
    return torch_convkit.revert(copy.deepcopy(model))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, **TOLERANCE)


def loss_of(outputs):
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return sum(output.float().sin().sum() for output in outputs)


def outputs_and_gradients(model, *inputs, **options):
    leaves = [each.detach().requires_grad_() for each in inputs]
    outputs = model(*leaves, **options)
    return outputs, torch.autograd.grad(loss_of(outputs), [*leaves, *model.parameters()])


def assert_trains_alike(model, reference, *inputs, **options):
    assert_close(
        outputs_and_gradients(model, *inputs, **options),
        outputs_and_gradients(reference, *inputs, **options),
    )


def run_python(*arguments, folder):
    """Runs a new interpreter in `folder`, where it finds the same torch_convkit as this one."""
    paths = [str(Path(torch_convkit.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
