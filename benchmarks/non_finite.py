"""What zeros and NaNs in the input cost the forward pass, against clean input."""

import argparse
import functools
from collections.abc import Iterator, Sequence

import torch

from torch_convkit._timing import time_call

from .workloads import DEFAULT_TABLE, Workload, read_workloads

_ROW = "{:<22}{:<10}{:>10}" + "{:>10}" * 5


def main(arguments: Sequence[str] | None = None) -> None:
    # A transposed row runs a direct algorithm, to which a NaN is a value like any other.
    rows = {row.name: row for row in read_workloads(DEFAULT_TABLE) if not row.trial.transposed}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.non_finite", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows), metavar="NAME")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch sees no GPU")
    device = torch.device(options.device)

    print(
        _ROW.format("row", "dtype", "clean us", "ReLU", "silence", "all zero", "one NaN", "all NaN")
    )
    for name in options.rows:
        workload = rows[name].sized_for(device)
        for dtype in workload.dtypes:
            clean, *spoiled = _times(workload, dtype, device)
            factors = (f"{microseconds / clean:.2f}x" for microseconds in spoiled)
            print(_ROW.format(name, dtype, f"{clean:.1f}", *factors), flush=True)


def _times(workload: Workload, dtype: str, device: torch.device) -> Iterator[float]:
    operands = workload.draw(dtype, device)
    input = operands.input
    call = functools.partial(workload.trial.ours, *operands.arguments)
    yield time_call(call, device).microseconds
    clean = input.clone()
    input.relu_()
    yield time_call(call, device).microseconds
    input.copy_(clean)[..., : input.size(-1) * 3 // 4] = 0
    yield time_call(call, device).microseconds
    input.zero_()
    yield time_call(call, device).microseconds
    input.copy_(clean)[tuple(size // 2 for size in input.shape)] = torch.nan
    yield time_call(call, device).microseconds
    input.fill_(torch.nan)
    yield time_call(call, device).microseconds


if __name__ == "__main__":
    main()
