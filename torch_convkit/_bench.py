"""Times one convolution by our kernels and by PyTorch's, and says which to use."""

import functools
import math
import statistics
from collections.abc import Callable

import torch

from ._decisions import LEAST_SPEEDUP
from ._layer_timing import seconds_each
from ._planning import explain
from ._switches import cudnn_switch
from ._trial import Operands, Trial, train

# Only one shape is timed, so its rounds can be longer than those of convert.
_ROUND_SECONDS = 0.05
_ROUNDS = 5
_ROW = "{:<22}{:>14}{:>14}{:>10}  {}"
_MIB = 2**20


def bench(trial: Trial, operands: Operands) -> None:
    name = "conv_transpose2d" if trial.transposed else "fft_conv2d"
    our_name, their_name = f"torch_convkit.{name}", f"F.{name.removeprefix('fft_')}"
    input = operands.input
    settings = ", ".join(f"{key} {value}" for key, value in trial.settings.items())
    print(f"input {trial.input_shape}, weight {trial.weight_shape}, {settings}")
    print(f"{input.dtype} on {input.device}: {_describe_plan(trial, operands)}\n")

    functions = (trial.pytorch, trial.ours)
    passes: dict[str, list[Callable[[], object]]] = {
        "forward": [functools.partial(function, *operands.arguments) for function in functions],
        "forward and backward": [
            functools.partial(train, function, operands) for function in functions
        ],
    }
    print(_ROW.format("", "PyTorch", "torch_convkit", "speed-up", "use"))
    # PyTorch gets to tune itself for the shape.
    with cudnn_switch("enabled", True), cudnn_switch("benchmark", True):
        for pass_name, steps in passes.items():
            theirs, ours = (_median_seconds(step, input.device) for step in steps)
            advice = our_name if theirs >= LEAST_SPEEDUP * ours else their_name
            times = (f"{seconds * 1e3:.3f} ms" for seconds in (theirs, ours))
            print(_ROW.format(pass_name, *times, f"{theirs / ours:.2f}x", advice), flush=True)


def _median_seconds(step: Callable[[], object], device: torch.device) -> float:
    seconds_each(step, 1, device)  # Loads kernels, and lets PyTorch tune.
    repeats = math.ceil(_ROUND_SECONDS / seconds_each(step, 1, device))
    return statistics.median(seconds_each(step, repeats, device) for _ in range(_ROUNDS))


def _describe_plan(trial: Trial, operands: Operands) -> str:
    plan = explain(trial.ours, *operands.arguments)
    tile = f" of {plan.tile.height}x{plan.tile.width}" if plan.tile else ""
    workspace = f"{plan.workspace_bytes / _MIB:.1f} MiB"
    return f"{plan.algorithm}{tile}, launches {plan.launches}, workspace {workspace}"
