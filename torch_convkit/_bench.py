"""Times one convolution by our kernels and by PyTorch's, and says which to use."""

import functools
import math
import statistics

from ._decisions import LEAST_SPEEDUP
from ._planning import explain
from ._switches import cudnn_switch
from ._timing import race, wall_clock
from ._trial import Operands, Trial, forward, train

# Only one shape is timed, so its turns can be longer than those of convert.
_TURN_SECONDS = 0.05
_ROUNDS = 5
_PASSES = {"forward": forward, "forward and backward": train}
_ROW = "{:<22}{:>14}{:>14}{:>10}  {}"
_MIB = 2**20


def bench(trial: Trial, operands: Operands) -> None:
    name = trial.function.__name__
    our_name, their_name = f"torch_convkit.{name}", f"F.{name.removeprefix('fft_')}"
    input = operands.input
    settings = ", ".join(f"{key} {value}" for key, value in trial.settings.items())
    print(f"input {trial.input_shape}, weight {trial.weight_shape}, {settings}")
    print(f"{input.dtype} on {input.device}: {_describe_plan(trial, operands)}\n")

    print(_ROW.format("", "PyTorch", "torch_convkit", "speed-up", "use"))
    # PyTorch gets to tune itself for the shape.
    with cudnn_switch("enabled", True), cudnn_switch("benchmark", True):
        for pass_name, run in _PASSES.items():
            steps = [functools.partial(run, way, operands) for way in (trial.pytorch, trial.ours)]
            timings = race(
                steps,
                input.device,
                math.inf,
                clock=wall_clock,
                turn_seconds=_TURN_SECONDS,
                most_rounds=_ROUNDS,
                # The lower one, as waiting for a GPU weighs on the single run of the first turn.
                statistic=statistics.median_low,
            )
            theirs, ours = (timing.microseconds for timing in timings)
            advice = our_name if theirs >= LEAST_SPEEDUP * ours else their_name
            times = (f"{microseconds / 1e3:.3f} ms" for microseconds in (theirs, ours))
            print(_ROW.format(pass_name, *times, f"{theirs / ours:.2f}x", advice), flush=True)


def _describe_plan(trial: Trial, operands: Operands) -> str:
    plan = explain(trial.ours, *operands.arguments)
    tile = f" of {plan.tile.height}x{plan.tile.width}" if plan.tile else ""
    workspace = f"{plan.workspace_bytes / _MIB:.1f} MiB"
    return f"{plan.algorithm}{tile}, launches {plan.launches}, workspace {workspace}"
