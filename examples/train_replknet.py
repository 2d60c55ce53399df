"""Train a RepLKNet-style classifier in mixed precision, before and after torch_convkit.convert.

By default a small model learns scikit-learn's digits both ways, and the loss curves are compared.
With --time-step, a whole training step of the full model is timed at ImageNet's shapes instead.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass

import sklearn.datasets
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_convkit


@dataclass(frozen=True)
class Architecture:
    image_shape: tuple[int, int, int]
    classes: int
    depths: tuple[int, ...]
    widths: tuple[int, ...]
    kernels: tuple[int, ...]


IMAGENET = Architecture((3, 224, 224), 1000, (2, 2, 18, 2), (128, 256, 512, 1024), (31, 29, 27, 13))
DIGITS = Architecture((1, 32, 32), 10, depths=(1, 1), widths=(16, 32), kernels=(13, 9))
SMALL_KERNEL = 5
FEED_FORWARD_RATIO = 4
LEARNING_RATE = 2e-3
HELD_OUT_IMAGES = 256
# The runs round differently in bfloat16, and training amplifies that. They agree if no epoch's
# mean losses are further apart than this; the first epoch's are near ln(10) = 2.3.
AGREEMENT = 0.05
WARM_UP_STEPS = 2
TIMED_STEPS = 5


def conv_norm(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def conv_norm_relu(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    return nn.Sequential(conv_norm(inputs, outputs, kernel, stride, groups), nn.ReLU())


class Block(nn.Module):
    """A large depthwise kernel with a small one beside it, then a feed-forward block."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        hidden = FEED_FORWARD_RATIO * width
        self.before = nn.Sequential(nn.BatchNorm2d(width), conv_norm_relu(width, width, 1))
        self.large = conv_norm(width, width, kernel, groups=width)
        self.small = conv_norm(width, width, SMALL_KERNEL, groups=width)
        self.after = nn.Sequential(nn.ReLU(), conv_norm(width, width, 1))
        self.feed_forward = nn.Sequential(
            nn.BatchNorm2d(width),
            conv_norm(width, hidden, 1),
            nn.GELU(),
            conv_norm(hidden, width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        mixed = self.before(features)
        features = features + self.after(self.large(mixed) + self.small(mixed))
        output: Tensor = features + self.feed_forward(features)
        return output


def replknet(architecture: Architecture) -> nn.Module:
    """Plain PyTorch: nothing in the model knows of torch_convkit."""
    channels = architecture.widths[0]
    layers = [
        conv_norm_relu(architecture.image_shape[0], channels, 3, stride=2),
        conv_norm_relu(channels, channels, 3, groups=channels),
    ]
    stages = zip(architecture.depths, architecture.widths, architecture.kernels, strict=True)
    for depth, width, kernel in stages:
        layers.append(conv_norm_relu(channels, width, 1))
        layers.append(conv_norm_relu(width, width, 3, stride=2, groups=width))
        layers += [Block(width, kernel) for _ in range(depth)]
        channels = width
    layers += [nn.BatchNorm2d(channels), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(channels, architecture.classes))


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16)


def training_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, images: Tensor, labels: Tensor
) -> float:
    optimizer.zero_grad()
    with mixed_precision(images.device):
        loss = F.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    return loss.item()  # This waits for the device.


def load_digits(device: torch.device) -> tuple[Tensor, Tensor]:
    digits = sklearn.datasets.load_digits()
    images = torch.tensor(digits.images / digits.images.max(), dtype=torch.float32)
    images = F.interpolate(images[:, None], DIGITS.image_shape[1:], mode="bilinear")
    return images.to(device), torch.tensor(digits.target, device=device)


def train(
    model: nn.Module, images: Tensor, labels: Tensor, epochs: int, batch_size: int
) -> list[float]:
    """Returns each epoch's mean loss. Every run sees the same batches."""
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    shuffler = torch.Generator().manual_seed(0)
    losses = []
    for _ in range(epochs):
        # Batches of even size: a small last one would jolt the batch norms.
        order = torch.randperm(len(images), generator=shuffler)
        batches = order.tensor_split(max(1, len(images) // batch_size))
        steps = (training_step(model, optimizer, images[rows], labels[rows]) for rows in batches)
        losses.append(statistics.mean(steps))
        schedule.step()
    return losses


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    with mixed_precision(images.device):
        return float((model.eval()(images).argmax(1) == labels).float().mean())


def compare_loss_curves(epochs: int, batch_size: int, device: torch.device) -> bool:
    images, labels = load_digits(device)
    plain = replknet(DIGITS).to(device)
    converted = torch_convkit.convert(copy.deepcopy(plain))

    seen, held_out = slice(HELD_OUT_IMAGES, None), slice(HELD_OUT_IMAGES)
    models = (plain, converted)
    curves = [train(model, images[seen], labels[seen], epochs, batch_size) for model in models]
    print("epoch  torch.nn  converted")
    for epoch, (before, after) in enumerate(zip(*curves, strict=True), 1):
        print(f"{epoch:5}  {before:8.4f}  {after:9.4f}")
    before, after = (accuracy(model, images[held_out], labels[held_out]) for model in models)
    print(f"Accuracy on held-out digits: {before:.1%} with torch.nn, {after:.1%} converted")
    agree = all(abs(before - after) <= AGREEMENT for before, after in zip(*curves, strict=True))
    print(f"The loss curves {'agree' if agree else 'do not agree'} to within {AGREEMENT}")
    return agree


def compare_step_times(architecture: Architecture, batch_size: int, device: torch.device) -> None:
    with device:
        model = replknet(architecture)
        images = torch.randn(batch_size, *architecture.image_shape)
        labels = torch.randint(architecture.classes, (batch_size,))
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)

    def seconds_per_step() -> float:
        seconds = []
        for _ in range(WARM_UP_STEPS + TIMED_STEPS):
            start = time.perf_counter()
            training_step(model, optimizer, images, labels)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds[WARM_UP_STEPS:])

    before = seconds_per_step()
    with mixed_precision(device):
        torch_convkit.convert(model, (images,), verbose=True)
    after = seconds_per_step()
    print(f"One training step: {before * 1e3:.1f} ms before convert, {after * 1e3:.1f} ms after")
    print(f"Speed-up: {before / after:.2f}x")


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--time-step", action="store_true", help="time the full model instead")
    parser.add_argument("--epochs", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--batch-size", type=int, default=64, help="default: %(default)s")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    options = parser.parse_args(arguments)
    if min(options.epochs, options.batch_size) < 1:
        parser.error("--epochs and --batch-size must be at least 1")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_options(arguments)
    device = torch.device(options.device)
    torch.manual_seed(0)
    if options.time_step:
        torch.backends.cudnn.benchmark = True  # PyTorch at its best.
        compare_step_times(IMAGENET, options.batch_size, device)
        return 0
    return 0 if compare_loss_curves(options.epochs, options.batch_size, device) else 1


if __name__ == "__main__":
    sys.exit(main())
