"""The models that are timed, with random weights.

Their packages are imported late, so that each is needed only for its own models.
"""

import functools
import itertools
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

IMAGENET_SIDE = 224
SPEECH_RATE = 16_000


@dataclass(frozen=True)
class Model:
    build: Callable[[], nn.Module]
    input_shape: tuple[int, ...]
    is_channels_last: bool = False
    run: Callable[[nn.Module, Tensor], Any] = lambda module, input: module(input)


def _timm(name: str) -> nn.Module:
    import timm

    model: nn.Module = timm.create_model(name)
    return model


def _wav2vec2() -> nn.Module:
    import transformers

    # Dropping layers at random would give each step other work.
    model: nn.Module = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(layerdrop=0.0))
    return model


def _hifigan() -> nn.Module:
    import transformers

    model: nn.Module = transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig())
    return model


def _conformer() -> nn.Module:
    import torchaudio

    model: nn.Module = torchaudio.models.Conformer(
        input_dim=512, num_heads=8, ffn_dim=2048, num_layers=8, depthwise_conv_kernel_size=31
    )
    return model


def _run_conformer(module: nn.Module, frames: Tensor) -> Any:
    batch, length, _ = frames.shape
    return module(frames, torch.full((batch,), length, device=frames.device))[0]


class _MedNeXtBlock(nn.Module):
    """Within a level it is residual; between levels, its depthwise layer halves or doubles."""

    EXPANSION = 2

    def __init__(self, inputs: int, outputs: int, taps: int) -> None:
        super().__init__()
        self.is_residual = inputs == outputs
        stride, padding = (1 if self.is_residual else 2), taps // 2
        mixer: nn.Module = (
            nn.ConvTranspose3d(inputs, inputs, taps, stride, padding, 1, groups=inputs)
            if outputs < inputs
            else nn.Conv3d(inputs, inputs, taps, stride, padding, groups=inputs)
        )
        self.layers = nn.Sequential(
            mixer,
            nn.GroupNorm(inputs, inputs),
            nn.Conv3d(inputs, self.EXPANSION * inputs, 1),
            nn.GELU(),
            nn.Conv3d(self.EXPANSION * inputs, outputs, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.layers(features)
        return features + change if self.is_residual else change


def _mednext(taps: int) -> nn.Module:
    widths = (32, 32, 64, 64, 128, 128, 128, 64, 64, 32, 32)
    blocks = (_MedNeXtBlock(*pair, taps) for pair in itertools.pairwise(widths))
    return nn.Sequential(nn.Conv3d(1, widths[0], 1), *blocks, nn.Conv3d(widths[-1], 2, 1))


def _replknet() -> nn.Module:
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/train_replknet.py"))
    model: nn.Module = example["replknet"](example["IMAGENET"])
    return model


_PICTURE = (3, IMAGENET_SIDE, IMAGENET_SIDE)
_SCAN = (1, 96, 96, 96)

MODELS = {
    "convnext_tiny": Model(functools.partial(_timm, "convnext_tiny"), (128, *_PICTURE), True),
    "convmixer_768_32": Model(functools.partial(_timm, "convmixer_768_32"), (32, *_PICTURE), True),
    "wav2vec2": Model(_wav2vec2, (16, 10 * SPEECH_RATE), run=lambda module, x: module(x)[0]),
    "hifigan": Model(_hifigan, (16, 128, 80)),  # frames of 80 mel bands
    "conformer": Model(_conformer, (32, 500, 512), run=_run_conformer),
    "mednext_k3": Model(functools.partial(_mednext, 3), (2, *_SCAN)),
    "mednext_k5": Model(functools.partial(_mednext, 5), (2, *_SCAN)),
    "replknet": Model(_replknet, (64, *_PICTURE)),
}
