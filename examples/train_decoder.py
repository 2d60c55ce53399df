"""Train an upsampling decoder with a gradient penalty, then script and save it.

An autoencoder learns scikit-learn's digits. The penalty keeps the decoder's picture from changing
fast with its code, and so takes second derivatives of the transposed layers. The saved model and
its inputs are what examples/libtorch runs.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import sklearn.datasets
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_convkit import ConvTranspose2d

CODE_SIZE = 16
SEED_SIDE = 4  # The code becomes a picture of this side, which is then doubled three times.
IMAGE_SIDE = 32
WIDTH = 32
BATCH_SIZE = 32
LEARNING_RATE = 3e-3
PENALTY_WEIGHT = 0.1
REPORT_EVERY = 50


def doubling(inputs: int, outputs: int) -> nn.Module:
    return ConvTranspose2d(inputs, outputs, kernel_size=4, stride=2, padding=1)


def make_decoder() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (CODE_SIZE, 1, 1)),
        ConvTranspose2d(CODE_SIZE, WIDTH, SEED_SIDE),
        nn.SiLU(),
        doubling(WIDTH, WIDTH // 2),
        nn.SiLU(),
        doubling(WIDTH // 2, WIDTH // 4),
        nn.SiLU(),
        doubling(WIDTH // 4, 1),
    )


def make_encoder() -> nn.Module:
    # Bounded codes cannot dodge the penalty by spreading out.
    bound = nn.LayerNorm(CODE_SIZE, elementwise_affine=False)
    return nn.Sequential(nn.Flatten(), nn.Linear(IMAGE_SIDE**2, CODE_SIZE), bound)


def gradient_penalty(pictures: Tensor, codes: Tensor) -> Tensor:
    """Estimates a pixel's mean squared gradient with respect to its code, by a random probe."""
    (gradient,) = torch.autograd.grad(
        pictures, codes, torch.randn_like(pictures), create_graph=True
    )
    return gradient.square().sum() / pictures.numel()


def load_digits(device: torch.device) -> Tensor:
    pixels = sklearn.datasets.load_digits().images
    images = torch.tensor(pixels / pixels.max(), dtype=torch.float32, device=device)
    enlarged: Tensor = F.interpolate(images[:, None], IMAGE_SIDE, mode="bilinear")
    return enlarged


def train(encoder: nn.Module, decoder: nn.Module, images: Tensor, steps: int) -> None:
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], LEARNING_RATE)
    for step in range(1, steps + 1):
        batch = images[torch.randint(len(images), (BATCH_SIZE,))]
        codes = encoder(batch)
        pictures = decoder(codes)
        error, penalty = F.mse_loss(pictures, batch), gradient_penalty(pictures, codes)
        optimizer.zero_grad()
        (error + PENALTY_WEIGHT * penalty).backward()
        optimizer.step()
        if step in (1, steps) or step % REPORT_EVERY == 0:
            print(f"step {step:4}  error {error.item():.4f}  penalty {penalty.item():.4f}")


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    parser.add_argument(
        "--output", type=Path, default=Path("build/decoder"), help="a folder; default: %(default)s"
    )
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, not {options.steps}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output: {error}")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(arguments)
    device = torch.device(options.device)
    torch.manual_seed(0)
    images = load_digits(device)
    encoder, decoder = make_encoder().to(device), make_decoder().to(device)
    train(encoder, decoder, images, options.steps)

    model_path, inputs_path = options.output / "model.pt", options.output / "inputs.pt"
    torch.jit.save(torch.jit.script(decoder.eval()), model_path)
    with torch.no_grad():
        codes = encoder(images[:BATCH_SIZE])
        torch.testing.assert_close(torch.jit.load(model_path)(codes), decoder(codes))
    torch.save((codes,), inputs_path)
    print(f"Saved the scripted decoder as {model_path}, and codes for it as {inputs_path}")


if __name__ == "__main__":
    main()
