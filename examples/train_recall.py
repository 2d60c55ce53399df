"""Train a long-convolution sequence model to recall, then time its step against torch.fft.

Pairs of a key and a value lie scattered over the first half of a blank sequence. At its end the
keys come again, and the model must answer each with its value. The pairs are new in every sequence,
so only a filter about as long as the sequence can carry the answers.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_convkit import convolve

PAIRS = 4
SYMBOLS = 8  # Tokens are that many keys, then as many values, then the blank.
BLANK = 2 * SYMBOLS
LEAST_LENGTH = 4 * PAIRS
WIDTH = 32
SHORT_TAPS = 3
BATCH_SIZE = 32
TEST_SIZE = 256
LEARNING_RATE = 1e-2
REPORT_EVERY = 50
WARM_UP_STEPS = 3
TIMED_STEPS = 9

# Of sequences (batch, channels, length) and one filter for each channel (channels, taps).
Convolution = Callable[[Tensor, Tensor], Tensor]


def causal(sequences: Tensor, filters: Tensor) -> Tensor:
    return convolve(sequences, filters, "causal", dim=-1)


def causal_by_torch_fft(sequences: Tensor, filters: Tensor) -> Tensor:
    length = sequences.size(-1)
    size = 2 * length  # So that the end does not wrap around to the start.
    product = torch.fft.rfft(sequences, size) * torch.fft.rfft(filters, size, norm="forward")
    circular: Tensor = torch.fft.irfft(product, size, norm="forward")
    return circular[..., :length]


class RecallModel(nn.Module):
    """One gated block: a short filter pairs each token with the last, and a long one remembers."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BLANK + 1, 3 * WIDTH, padding_idx=BLANK)
        self.short_filters = nn.Parameter(torch.randn(3 * WIDTH, SHORT_TAPS) / SHORT_TAPS)
        # Each channel starts out forgetting at its own rate.
        rates = torch.linspace(0, 2, WIDTH)[:, None]
        self.long_filters = nn.Parameter(torch.exp(-rates * torch.linspace(0, 1, length)))
        self.readout = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, tokens: Tensor, long_convolution: Convolution = causal) -> Tensor:
        """At each position, the scores of the values."""
        streams = causal(self.embedding(tokens).mT, self.short_filters)
        query, key, value = streams.chunk(3, dim=1)
        memory = long_convolution(key * value, self.long_filters)
        scores: Tensor = self.readout((query * memory).mT)
        return scores


def draw_task(count: int, length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Sequences, and the answers to their last PAIRS tokens."""

    def distinct(choices: int) -> Tensor:
        return torch.rand(count, choices).topk(PAIRS).indices

    keys, values = distinct(SYMBOLS), torch.randint(SYMBOLS, (count, PAIRS))
    places = 2 * distinct(length // 4)
    tokens = torch.full((count, length), BLANK)
    tokens.scatter_(1, places, keys).scatter_(1, places + 1, SYMBOLS + values)
    tokens[:, -PAIRS:] = keys
    return tokens.to(device), values.to(device)


def recall_loss(scores: Tensor, answers: Tensor) -> Tensor:
    return F.cross_entropy(scores[:, -PAIRS:].flatten(0, 1), answers.flatten())


def train(model: RecallModel, length: int, steps: int, device: torch.device) -> None:
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    for step in range(1, steps + 1):
        tokens, answers = draw_task(BATCH_SIZE, length, device)
        loss = recall_loss(model(tokens), answers)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step in (1, steps) or step % REPORT_EVERY == 0:
            print(f"step {step:4}  loss {loss.item():.4f}")


@torch.no_grad()
def report_recall(model: RecallModel, length: int, device: torch.device) -> None:
    tokens, answers = draw_task(TEST_SIZE, length, device)
    share = (model(tokens)[:, -PAIRS:].argmax(-1) == answers).float().mean().item()
    print(f"Recalled {share:.1%} of new pairs; a blind guess gets {1 / SYMBOLS:.1%}")


def compare_step_times(model: RecallModel, length: int, device: torch.device) -> None:
    tokens, answers = draw_task(BATCH_SIZE, length, device)

    def step_seconds(long_convolution: Convolution) -> float:
        start = time.perf_counter()
        model.zero_grad()
        recall_loss(model(tokens, long_convolution), answers).backward()
        torch.get_device_module(device).synchronize(device)
        return time.perf_counter() - start

    # They take turns, so that a passing load on the machine meets both.
    turns = [
        (step_seconds(causal), step_seconds(causal_by_torch_fft))
        for _ in range(WARM_UP_STEPS + TIMED_STEPS)
    ]
    ours, peer = map(statistics.median, zip(*turns[WARM_UP_STEPS:], strict=True))
    print("A step forward and backward, with the long filters on")
    print(f"torch_convkit {ours * 1e3:9.2f} ms")
    print(f"torch.fft     {peer * 1e3:9.2f} ms ({peer / ours:.2f}x as long)")


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=400, help="default: %(default)s")
    parser.add_argument("--length", type=int, default=1024, help="default: %(default)s")
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, not {options.steps}")
    if options.length < LEAST_LENGTH:
        parser.error(f"--length must be at least {LEAST_LENGTH}, not {options.length}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(arguments)
    device = torch.device(options.device)
    torch.manual_seed(0)
    model = RecallModel(options.length).to(device)
    train(model, options.length, options.steps, device)
    report_recall(model, options.length, device)
    compare_step_times(model, options.length, device)


if __name__ == "__main__":
    main()
