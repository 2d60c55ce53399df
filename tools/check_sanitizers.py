"""Runs every GPU kernel on an NVIDIA GPU under compute-sanitizer. See docs/gpu-checks.md."""

import argparse
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import torch_convkit
from torch_convkit import _C
from torch_convkit._plans import choice, forced
from torch_convkit._trial import Trial, channels_last, train

from .compile import job_count
from .kernel_names import natural_order, short_name

TOOLS = ("memcheck", "racecheck", "initcheck")
# Every kernel takes its job by value, and its first workgroup.
KERNEL_SYMBOL = re.compile(r"(void )?convkit::gpu::\(anon.*\(convkit::[\w:()<> ]+, long\)")
NARROW_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
ALL_DTYPES = (*NARROW_DTYPES, torch.float64)

DEPTHWISE = Trial((5, 1, 19, 14), (1, 1, 5, 4), padding=2)
FILTER_BANK = Trial((3, 1, 19, 14), (2, 1, 5, 4), padding=2)
DENSE = Trial((1, 72, 5, 6), (136, 72, 2, 1))
# Without matrix cores, only this many channels get bfloat16 spectra.
DEEP = Trial((32, 256, 8, 8), (64, 256, 2, 1))
GROUPS = Trial((2, 5, 19, 14), (5, 1, 5, 4), padding=2, groups=5)
STACK = Trial((2, 1, 11, 9, 7), (1, 1, 4, 3, 5), padding=2)
LINE = Trial((1, 1, 1, 1500), (1, 1, 1, 101))


class Case(NamedTuple):
    trial: Trial
    dtype: torch.dtype
    choices: dict[str, Any]
    is_channels_last: bool = False
    on_matrix_cores: bool = True
    is_shifted: bool = False  # The input starts at an odd element.


def _direct_cases(dtype: torch.dtype) -> Iterator[Case]:
    for stride, taps in ((1, 1), (1, 2), (1, 4), (2, 4)):
        trial = Trial((2, 2, 19, 9), (2, 1, taps, 2), stride, groups=2)
        yield Case(trial, dtype, {"algorithm": "direct", "variant": "plain"})
    yield Case(DEPTHWISE, dtype, {"variant": "points"})
    for team, stride, dilation in ((8, 2, 1), (32, 1, 1), (32, 1, 3)):
        trial = Trial((2, 3, 1, 700), (3, 1, 1, 15), stride, (0, 7), dilation, groups=3)
        yield Case(trial, dtype, {"variant": "lines", "team": team}, stride > 1)
    trial = Trial((2, 3, 700), (3, 1, 5), 2, 90, 70, groups=3)
    yield Case(trial, dtype, {"variant": "far_taps"})
    for side, width in itertools.product((3, 5, 7), (12, 13)):
        trial = Trial((2, 1, 9, width), (1, 1, side, side), padding=side // 2)
        yield Case(trial, dtype, {"variant": "stencil"})
    for taps, layout in itertools.product((3, 4, 7, 8), (False, True)):
        trial = Trial((2, 4, 9, 6), (4, 1, taps, taps), 2, 1, groups=4, transposed=True)
        yield Case(trial, dtype, {"variant": "decimation"}, layout)
        yield Case(trial, dtype, {"variant": "tap_blocks"}, layout)
        halving = Trial((2, 4, 19, 12), (4, 1, taps, taps), 2, 1, groups=4)
        yield Case(halving, dtype, {"variant": "tap_blocks"}, layout, is_shifted=taps == 3)
        yield Case(trial, dtype, {"variant": "upsampling"}, layout, is_shifted=taps % 2 == 1)


def _matrix_cases(dtype: torch.dtype) -> Iterator[Case]:
    for side, layout in itertools.product((13, 14, 16), (False, True)):
        trial = Trial((5, 16, 9, side), (16, 1, 5, 5), padding=2, groups=16)
        yield Case(trial, dtype, {"variant": "toeplitz"}, layout)
    for taps, channels, slots in ((3, 16, 2), (5, 12, 1), (7, 9, 2), (9, 8, 1)):
        trial = Trial((3, channels, 9, 14), (channels, 1, taps, taps), padding=2, groups=channels)
        yield Case(trial, dtype, {"variant": "pairs", "box_slots": slots, "turns": 2}, True)
    trial = Trial((2, 8, 1, 601), (8, 1, 1, 15), padding=(0, 9), groups=8)
    for is_shifted in (False, True):
        yield Case(trial, dtype, {"variant": "line_bands", "turns": 4}, is_shifted=is_shifted)
    for (taps, stride), layout in itertools.product(((3, 2), (8, 4)), (False, True)):
        trial = Trial((2, 24, 9, 12), (24, 5, taps, taps), stride, stride // 2, transposed=True)
        yield Case(trial, dtype, {"variant": "cells"}, layout)
    for layout, is_shifted in itertools.product((False, True), repeat=2):
        trial = Trial((3, 72, 10, 12), (72, 40, 2, 2), 2, transposed=True)
        yield Case(
            trial, dtype, {"variant": "kept_weights", "splits": 2}, layout, is_shifted=is_shifted
        )
    for shape, side in itertools.product(range(3), (39, 40)):
        trial = Trial((3, 1, 9, side), (2, 1, 5, 5), padding=2)
        yield Case(trial, dtype, {"algorithm": "matrix_tiles", "variant": "plain", "shape": shape})
    for shape, (side, buffers) in itertools.product(range(4), ((39, 1), (40, 2))):
        trial = Trial((3, 1, 70, side), (2, 1, 5, 5), padding=2)
        yield Case(
            trial, dtype, {"variant": "wide", "shape": shape, "buffers": buffers, "share": 2}
        )
    pixel_packets = Trial((2, 72, 5, 8), (72, 20, 2, 2), 2, transposed=True)
    yield Case(pixel_packets, dtype, {"algorithm": "implicit_gemm", "variant": "plain", "folds": 2})
    for columns, on_cores in itertools.product((16, 64, 128), (True, False)):
        width: dict[str, Any] = {"gemm_columns": columns}
        for layout in (False, True):
            yield Case(DENSE, dtype, {"algorithm": "implicit_gemm", **width}, layout, on_cores)
        staged = {"algorithm": "staged_tiles", "tile": (10, 10), **width}
        is_deep = dtype == torch.bfloat16 and not on_cores
        yield Case(DEEP if is_deep else DENSE, dtype, staged, False, on_cores)
        upsampling = Trial((1, 8, 9, 9), (8, columns // 16, 4, 4), 2, 1, transposed=True)
        yield Case(upsampling, dtype, {"variant": "patches", **width}, False, on_cores)


def _spectral_cases() -> Iterator[Case]:
    for side in _C.CHIP_TILE_SIDES:
        for algorithm in ("fused_tiles", "fused_sum", "staged_tiles"):
            choices: dict[str, Any] = {"algorithm": algorithm, "tile": (side, side)}
            if algorithm != "staged_tiles":
                choices["splits"] = 1
            yield Case(DEPTHWISE, torch.float32, choices)
            yield Case(FILTER_BANK, torch.float32, choices | {"variant": "ready_spectra"})
        square = {"tile": (side, side)}
        yield Case(GROUPS, torch.float32, {"variant": "channels", **square}, True)
        yield Case(
            STACK, torch.float32, {"algorithm": "staged_tiles", "variant": "stacks", **square}
        )
    for dtype, variant in itertools.product(ALL_DTYPES[1:], ("plain", "row_pairs")):
        choices = {"algorithm": "large_tiles", "variant": variant}
        for trial, tile in ((FILTER_BANK, (32, 16)), (DEPTHWISE, (32, 640)), (LINE, (64, 16))):
            yield Case(trial, dtype, choices | {"tile": tile})


def _line_cases() -> Iterator[Case]:
    for dtype, width in zip(NARROW_DTYPES, (2048, 4096, 6144), strict=True):
        yield Case(LINE, dtype, {"algorithm": "fused_lines", "tile": (1, width)})
    for width in (2048, 16_384, 32_768, 65_536):
        yield Case(LINE, torch.bfloat16, {"algorithm": "matrix_lines", "tile": (1, width)})


def _copy_cases() -> Iterator[Case]:
    """Of whole and of broken packets of channels."""
    for dtype, channels in itertools.product(ALL_DTYPES[1:], (64, 63)):
        algorithm = "large_tiles" if dtype == torch.float64 else "fused_tiles"
        trial = Trial((2, channels, 19, 19), (channels, 1, 2, 2), groups=channels)
        yield Case(trial, dtype, {"algorithm": algorithm, "planar_piece": 2}, True)


def _volume_cases(dtype: torch.dtype) -> Iterator[Case]:
    for side, width in itertools.product((3, 5, 7), (8, 9)):
        trial = Trial((2, 1, 3, 6, width), (1, 1, 2, side, side), padding=side // 2)
        yield Case(trial, dtype, {"variant": "volume_stencil"})
    yield Case(STACK, dtype, {"algorithm": "large_tiles", "variant": "stacks"})
    # Slices of these widths are copied in units of each size.
    for width in (3, 2, 4, 8):
        trial = Trial((2, 2, 5, 3, width), (2, 2, 2, 2, 1))
        yield Case(trial, dtype, {"algorithm": "direct", "variant": "plain", "slab_cells": 2})


def _cases() -> Iterator[Case]:
    yield from _copy_cases()
    yield from _spectral_cases()
    yield from _line_cases()
    for dtype in ALL_DTYPES:
        yield from _direct_cases(dtype)
        yield from _volume_cases(dtype)
    for dtype in NARROW_DTYPES:
        yield from _matrix_cases(dtype)


def _shifted(dense: Tensor) -> Tensor:
    return (
        dense.new_zeros(dense.numel() + 1).as_strided(dense.shape, dense.stride(), 1).copy_(dense)
    )


def _with_bias(trial: Trial, bias: Tensor | None, input: Tensor, weight: Tensor) -> Tensor:
    return trial.ours(input, weight, *([] if bias is None else [bias]))


def _launch_kept_spectra() -> None:
    with forced(choice("kept_spectra")):
        for shape, dtype in (((315, 40), torch.complex64), ((7, 20, 33), torch.float32)):
            image = torch.rand(shape, dtype=dtype, device="cuda")
            kernel = torch.rand([5] * len(shape), dtype=dtype, device="cuda")
            image.view(-1)[1] = torch.nan
            torch_convkit.Filter(kernel, shape, boundary="reflect")(image)
        torch_convkit.richardson_lucy(image, kernel, 2)


def _launch_complex_lines() -> None:
    trial = Trial((4, 8, 5000), (8, 1, 301), groups=8)
    operands = trial.draw(torch.complex64)
    operands.input[-1, ..., : operands.input.size(-1) // 2] = 0
    operands.input.view(-1)[1], operands.input.view(-1)[-1] = torch.nan, torch.finfo().min
    train(trial.ours, operands.to("cuda"))


def _launch_boundaries() -> None:
    """With so many channels, pixels are copied in units of each size."""
    for dtype, channels, way in itertools.product(ALL_DTYPES, (2, 3, 8), ("framed", "extended")):
        layer = torch_convkit.FFTConv2d(
            channels, 2, 3, padding=2, bias=False, padding_mode="reflect", dtype=dtype
        ).requires_grad_(False)
        input = channels_last(torch.rand(2, channels, 9, 11, dtype=dtype, device="cuda"))
        with forced(_C.Forced("", "", {way: 1})):
            output = layer.cuda()(input.requires_grad_())
            output.backward(output)
    # Only a layer folds 16-bit gradients: a signal's are summed in float32.
    layer = torch_convkit.FFTConv2d(1, 1, 5, padding=2, bias=False, padding_mode="reflect")
    input = torch.rand(2, 1, 9, 11, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    with forced(choice("large_tiles", framed=0, extended=0)):
        output = layer.to(input).requires_grad_(False)(input)
        output.backward(output)


def _launch_echoes(shard: int, shards: int) -> None:
    image, stack, line = ((37, 40), (5, 3)), ((6, 21, 20), (3, 5, 3)), ((3000,), (101,))
    ways: list[tuple[str, str, tuple[int, int] | None, tuple[tuple[int, ...], ...]]] = [
        ("large_tiles", "plain", None, image),
        ("large_tiles", "stacks", None, stack),
        ("fused_lines", "plain", None, line),
    ]
    for side in _C.BOUNDED_TILE_SIDES:
        ways += [(name, "plain", (side, side), image) for name in ("fused_tiles", "fused_sum")]
        if side < max(_C.BOUNDED_TILE_SIDES):
            ways.append(("staged_tiles", "plain", (side, side), image))
        if side in _C.STORED_TILE_SIDES:
            ways.append(("staged_tiles", "stacks", (side, side), stack))
    traits = {(each.algorithm, each.variant): each for each in _C.algorithms_of(True)}
    kinds = [("circular", torch.bfloat16), ("symmetric", torch.float32)]
    cases = [*itertools.product(ways, kinds)]
    cases += [(way, ("replicate", torch.float64)) for way in ways if way[0] == "large_tiles"]
    for (name, variant, tile, sizes), (boundary, dtype) in cases[shard::shards]:
        values = torch.rand(2, *sizes[0], device="cuda", dtype=dtype)
        values[1, ..., : values.size(-1) // 2] = 0
        values.view(-1)[1], values.view(-1)[-1] = torch.nan, torch.finfo(dtype).min
        roles = [
            role
            for role in (_C.Role.OUTPUT, _C.Role.INPUT)
            if traits[name, variant].follows_boundary(role, boundary == "circular")
        ]
        with forced(choice(name, variant, tile, framed=0, extended=0), roles):
            kernel = torch.rand(sizes[1], device="cuda", dtype=dtype)
            blurred = torch_convkit.convolve(
                values.requires_grad_(), kernel, "same", boundary=boundary
            )
            blurred.backward(values.detach())


def _launch(shard: int, shards: int) -> None:
    torch.set_num_threads(1)
    for case in itertools.islice(_cases(), shard, None, shards):
        os.environ["CONVKIT_MATRIX_CORES"] = str(int(case.on_matrix_cores))
        operands = case.trial.draw(case.dtype)
        # So that there is something of each kind to mend.
        operands.input[-1, ..., operands.input.size(-1) // 2 :] = 0
        operands.input.view(-1)[1] = torch.nan
        operands.input.view(-1)[-operands.input.size(-1)] = torch.finfo(case.dtype).min
        placed = (operands.map(channels_last) if case.is_channels_last else operands).to("cuda")
        if case.is_shifted:
            placed = replace(placed, input=_shifted(placed.input))
        with case.trial.forced_where_possible(placed, choice(**case.choices)):
            # A bias's gradient may be PyTorch's sum, in which initcheck finds faults of its own.
            train(partial(_with_bias, case.trial, placed.bias), replace(placed, bias=None))
    if shard == 0:
        _launch_kept_spectra()
        _launch_complex_lines()
        _launch_boundaries()
        for dtype, shape in itertools.product(NARROW_DTYPES, ((70, 8, 1), (9, 3, 5))):
            torch.ops.convkit._long_sum(torch.ones(shape, dtype=dtype, device="cuda"), [0, 2])
    _launch_echoes(shard, shards)
    for offset in (0, 1):
        values = torch.ones(4096 + offset, dtype=torch.float16, device="cuda")[offset:]
        torch_convkit.half_complex_repack(values)
        torch_convkit.half_complex_pack(*torch_convkit.half_complex_unpack(values))
    torch.cuda.synchronize()


def _kernels_left_out() -> list[str]:
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profiler:
        _launch(0, 1)
    launched = {short_name(event.name) for event in profiler.events() or []}
    command = ["nm", "--demangle", "--defined-only", "--just-symbols", torch_convkit.library_path()]
    symbols = subprocess.check_output(command, text=True).splitlines()
    kernels = {short_name(symbol) for symbol in symbols if KERNEL_SYMBOL.fullmatch(symbol)}
    print(f"{len(kernels & launched)} of {len(kernels)} kernels are launched", flush=True)
    return sorted(kernels - launched, key=natural_order)


def _is_clean(tool: str, shard: int, shards: int) -> bool:
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "3"]
    if tool == "racecheck":  # The others must see PyTorch's kernels write our operands.
        command += ["--kernel-name", "kns=convkit"]
    command += [sys.executable, "-m", __spec__.name, "--shard", str(shard), str(shards)]
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    report = "clean" if result.returncode == 0 else f"FAILED\n{result.stdout}{result.stderr}"
    print(f"{tool} {shard + 1}/{shards}: {report}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.check_sanitizers", description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--shard", nargs=2, type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.shard:
        _launch(*arguments.shard)
        return 0
    shards = max(job_count() // len(arguments.tools), 1)
    with ThreadPoolExecutor(job_count()) as pool:
        runs = [
            pool.submit(_is_clean, tool, shard, shards)
            for tool in arguments.tools
            for shard in range(shards)
        ]
        if left_out := _kernels_left_out():
            print(f"FAILED never launched: {', '.join(left_out)}", flush=True)
    return 0 if all(run.result() for run in runs) and not left_out else 1


if __name__ == "__main__":
    sys.exit(main())
