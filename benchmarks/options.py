"""The flags that the commands share."""

import argparse
from pathlib import Path

import torch

from torch_convkit._switches import allows_tf32
from torch_convkit._trial import PASSES

from .measure import Settings
from .peers import PEER_NAMES


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def require_writable(parser: argparse.ArgumentParser, flag: str, path: Path | None) -> None:
    """Before a long run, not after it."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        parser.error(f"{flag}: cannot write a file at {path}")


def add_device_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=("cuda", "cpu"),
        default="cuda" if torch.cuda.is_available() else "cpu",
        help="cuda also stands for ROCm (default: %(default)s)",
    )
    parser.add_argument("--threads", type=positive_integer, help="CPU threads, for the peers too")


def chosen_device(parser: argparse.ArgumentParser, options: argparse.Namespace) -> torch.device:
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")
    if options.threads:
        torch.set_num_threads(options.threads)
    return torch.device(options.device)


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    add_device_options(parser)
    parser.add_argument(
        "--passes",
        nargs="+",
        choices=PASSES,
        default=list(PASSES),
        help="what to time; train is forward and both gradients (default: %(default)s)",
    )
    peers = parser.add_mutually_exclusive_group()
    peers.add_argument(
        "--peers",
        nargs="+",
        choices=PEER_NAMES,
        default=PEER_NAMES,
        help="PyTorch in either memory format, torch.fft, SciPy (default: all that apply)",
    )
    peers.add_argument(
        "--no-peers", dest="peers", action="store_const", const=(), help="time only torch_convkit"
    )
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write every figure, row by row")


def apply_shared_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Settings:
    device = chosen_device(parser, options)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        # The torch.fft peer and the floor may use TF32 whenever convolutions may.
        torch.backends.cuda.matmul.allow_tf32 = allows_tf32()
    return Settings(device, options.passes, options.peers)
