"""Look for cliffs: our gain over the best peer across awkward image and kernel sizes."""

import argparse
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch_convkit._trial import Shape, Trial

from .measure import Settings, measure
from .options import add_shared_options, apply_shared_options
from .peers import PYTORCH_PEERS
from .report import report
from .results import Result
from .workloads import DTYPES, Workload

# Direct convolution only falls further behind as the kernel grows, and is slow to autotune. Once
# it trails torch.fft by this factor, it sits out the larger kernels on that image.
HOPELESS_LAG = 2.0
# PIXEL_GROWTH times the pixels may cost at most TIME_GROWTH times the time.
PIXEL_GROWTH = 10
TIME_GROWTH = 12


@dataclass(frozen=True)
class Panel:
    """One kind of layer, on every pairing of its images and kernels."""

    batch: int
    channels: int
    groups: int
    images: tuple[Shape, ...] = ((7, 7), (17, 17), (37, 53), (97, 97), (131, 211), (300, 300))
    kernels: tuple[int, ...] = (5, 13, 31, 63, 127)


PANELS = {
    "depthwise_n1": Panel(batch=1, channels=32, groups=32),
    "depthwise_n16": Panel(batch=16, channels=32, groups=32),
    "dense_n8": Panel(batch=8, channels=16, groups=1),
    "image_n1": Panel(
        batch=1,
        channels=1,
        groups=1,
        images=((97, 97), (300, 300), (800, 800)),
        kernels=(5, 31, 127, 401, 800),
    ),
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--panels", nargs="+", choices=PANELS, default=list(PANELS))
    parser.add_argument("--dtype", choices=DTYPES, default="float32")
    add_shared_options(parser)
    parser.set_defaults(passes=["forward"], csv=Path("build/sweep.csv"))
    options = parser.parse_args(arguments)
    settings = apply_shared_options(parser, options)

    points = (
        result
        for name in options.panels
        for image in PANELS[name].images
        for result in _sweep_kernels(name, image, options.dtype, settings)
    )
    results = report(points, settings.device, options.csv)
    for pass_name in settings.passes:
        for name in options.panels:
            panel_results = [result for result in results if result.family == name]
            print(f"\n{name}, {pass_name}: gain by image (down) and kernel (across)")
            print("\n".join(_map_lines(PANELS[name], panel_results, pass_name)))
            for line in steep_growth(panel_results, pass_name):
                print(line)
    return int(any(result.failure for result in results))


def steep_growth(results: Sequence[Result], pass_name: str) -> Iterator[str]:
    """Names each pair of images, under one kernel, whose times grow faster than allowed."""
    timed = [result for result in results if pass_name in result.ours]
    for small, large in itertools.permutations(timed, 2):
        pixels = math.prod(large.image) / math.prod(small.image)
        time = large.ours[pass_name].microseconds / small.ours[pass_name].microseconds
        allowed = TIME_GROWTH * max(1.0, pixels / PIXEL_GROWTH)
        if small.kernel == large.kernel and pixels > 1 and time > allowed:
            yield f"steep: {small.name} to {large.name}, {pixels:.1f}x pixels, {time:.1f}x time"


def _sweep_kernels(name: str, image: Shape, dtype: str, settings: Settings) -> Iterator[Result]:
    panel = PANELS[name]
    for taps in panel.kernels:
        trial = Trial.of_layer(
            panel.batch,
            panel.channels,
            panel.channels,
            image,
            (taps, taps),
            groups=panel.groups,
            padding=taps // 2,
        )
        workload = Workload(f"{image[0]}x{image[1]}_k{taps}", name, trial)
        (result,) = measure(workload, dtype, ["contiguous"], settings)
        yield result
        contenders = [peer for peer in settings.peers if not _is_hopeless(peer, result)]
        settings = replace(settings, peers=contenders)


def _is_hopeless(peer: str, result: Result) -> bool:
    lags = [
        timing.microseconds / result.peers["fft", pass_name].microseconds
        for (name, pass_name), timing in result.peers.items()
        if name == peer and ("fft", pass_name) in result.peers
    ]
    return peer in PYTORCH_PEERS.values() and min(lags, default=0.0) > HOPELESS_LAG


def _map_lines(panel: Panel, results: Sequence[Result], pass_name: str) -> Iterator[str]:
    yield " " * 8 + "".join(f"{taps:>7}" for taps in panel.kernels)
    for (height, width), row in itertools.groupby(results, key=lambda result: result.image):
        speedups = (result.speedup(pass_name) for result in row)
        cells = (f"{speedup:.2f}" if speedup else "-" for speedup in speedups)
        yield f"{height}x{width}".rjust(8) + "".join(f"{cell:>7}" for cell in cells)


if __name__ == "__main__":
    sys.exit(main())
