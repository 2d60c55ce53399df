"""Facts about this build of torch_convkit, a self-test, and a timing against PyTorch."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import torch

from ._bench import bench
from ._check import check
from ._info import print_info
from ._planning import device_info
from ._trial import Shape, Trial

_DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
_IMAGE_AXES, _VOLUME_AXES = 2, 3
_SIZES = ("image", "kernel", "stride", "padding", "dilation", "output_padding")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, but got {text!r}")
    return int(text)


def _sides(text: str) -> Shape:
    sides = text.split("x")
    if len(sides) > _VOLUME_AXES or not all(side.isdecimal() for side in sides):
        raise argparse.ArgumentTypeError(
            f"expected a size such as 31, 51x5 or 3x9x9, but got {text!r}"
        )
    return tuple(map(int, sides))


def _padding(text: str) -> Shape | str:
    return text if text in ("same", "valid") else _sides(text)


def _device(text: str) -> torch.device:
    try:
        device_info(text)
    except (RuntimeError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return torch.device(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m torch_convkit", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print facts about the build and the devices")
    checking = commands.add_parser("check", help="test every kernel family against float64")
    timing = commands.add_parser(
        "bench",
        help="time one shape against PyTorch",
        description="Times one layer against PyTorch's. A size is one number, or HEIGHTxWIDTH. "
        "One that is DEPTHxHEIGHTxWIDTH makes the layer 3-D.",
        epilog="example: --batch 8 --channels 64 --groups 64 --image 56 --kernel 31 --padding same",
    )
    for command in (checking, timing):
        command.add_argument(
            "--device",
            type=_device,
            default="cuda" if torch.cuda.is_available() else "cpu",
            help="default: the GPU if there is one",
        )
    timing.add_argument("--image", type=_sides, required=True, help="the input's size")
    timing.add_argument("--kernel", type=_sides, required=True, help="the kernel's size")
    timing.add_argument("--batch", type=_count, default=1, help="default: 1")
    timing.add_argument("--channels", type=_count, default=1, help="of the input; default: 1")
    timing.add_argument("--out-channels", type=_count, help="default: as many as the input")
    timing.add_argument("--groups", type=_count, default=1, help="default: 1")
    timing.add_argument("--stride", type=_sides, default=1, help="default: 1")
    timing.add_argument("--padding", type=_padding, default=0, help="a size or same; default: 0")
    timing.add_argument("--dilation", type=_sides, default=1, help="default: 1")
    timing.add_argument("--transposed", action="store_true", help="time a transposed layer")
    timing.add_argument("--output-padding", type=_sides, default=0, help="with --transposed")
    timing.add_argument("--dtype", choices=_DTYPES, default="float32", help="default: float32")
    timing.add_argument("--channels-last", action="store_true", help="use that memory format")
    return parser


def _sizes(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given as numbers get one for each axis."""
    sizes = {name: getattr(options, name) for name in _SIZES}
    given = {name: size for name, size in sizes.items() if isinstance(size, tuple)}
    axes = max(_IMAGE_AXES, *map(len, given.values()))
    for name, size in given.items():
        if len(size) not in (1, axes):
            flag = f"--{name.replace('_', '-')}"
            raise ValueError(f"{flag} must have 1 or {axes} sides, as another size has {axes}")
        sizes[name] = size * (axes // len(size))
    return sizes


def _trial(options: argparse.Namespace) -> Trial:
    inputs, groups = options.channels, options.groups
    outputs = options.out_channels or inputs
    if inputs % groups or outputs % groups:
        raise ValueError(f"--groups {groups} must divide the channels, {inputs} and {outputs}")
    if options.transposed and isinstance(options.padding, str):
        raise ValueError(f"--padding must be a size with --transposed, but got {options.padding}")
    if options.output_padding and not options.transposed:
        raise ValueError("--output-padding needs --transposed")
    return Trial.of_layer(
        options.batch,
        inputs,
        outputs,
        groups=groups,
        transposed=options.transposed,
        **_sizes(options),
    )


def _main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command == "bench":
        try:
            trial = _trial(options)
            operands = trial.draw(getattr(torch, options.dtype)).to(options.device)
            bench(trial, operands.with_channels_last() if options.channels_last else operands)
        except (RuntimeError, ValueError) as error:
            parser.exit(2, f"{parser.prog} bench: error: {error}\n")
        return 0
    print_info()
    if options.command == "check":
        print(f"\nChecking the kernels on {options.device}.\n")
        return 0 if check(options.device) else 1
    return 0


if __name__ == "__main__":
    sys.exit(_main())
