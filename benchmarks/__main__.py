"""Check each workload against float64, and time torch_convkit beside its peers."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from . import repack, routing
from .csv_files import read_peer_times
from .measure import Settings, measure
from .models import steps
from .options import add_shared_options, apply_shared_options
from .planner import fit, regret
from .report import report
from .results import Result
from .signals import measure_signal
from .workloads import DEFAULT_TABLE, DTYPES, LAYOUTS, SignalWorkload, Workload, read_table

COMMANDS = {"models": steps.main, "routing": routing.main, "regret": regret.main, "fit": fit.main}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] in COMMANDS:
        return COMMANDS[arguments[0]](arguments[1:])
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.kernels and options.device == "cpu":
        parser.error("--kernels needs a GPU")
    try:
        workloads = read_table(options.workloads)
        recorded_peers = read_peer_times(options.peer_times) if options.peer_times else None
    except KeyError as column:
        parser.error(f"a CSV file lacks the column {column}")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    settings = replace(
        apply_shared_options(parser, options),
        recorded_peers=recorded_peers,
        profile_kernels=options.kernels,
    )
    workloads = [workload.sized_for(settings.device) for workload in workloads]
    _refuse_unknown_names(parser, options, workloads)

    results = report(_measure_chosen(workloads, options, settings), settings.device, options.csv)
    if not results:
        parser.error("no row fits --rows, --families and --dtypes at once")
    return int(any(result.failure for result in results))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="`python -m benchmarks models` times whole training steps and `routing` single "
        "layers, under enable(); `regret` checks the planner's choices, and `fit` refits its "
        "costs. Each has its own --help.",
    )
    parser.add_argument("--rows", nargs="+", metavar="NAME", help="names, or patterns like 'psf_*'")
    parser.add_argument(
        "--families",
        nargs="+",
        metavar="FAMILY",
        help="of the table, such as depthwise or audio, or repack",
    )
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, help="among those that a row lists")
    parser.add_argument(
        "--memory-format",
        choices=(*LAYOUTS, "both"),
        help="of our operands (default: the layouts that each row lists)",
    )
    add_shared_options(parser)
    parser.add_argument(
        "--peer-times",
        type=Path,
        metavar="FILE",
        help="take the peers' times from an earlier run's CSV instead of running them",
    )
    parser.add_argument(
        "--kernels", action="store_true", help="list the GPU kernels of one forward and backward"
    )
    parser.add_argument(
        "--workloads",
        type=Path,
        default=DEFAULT_TABLE,
        metavar="FILE",
        help="your own shapes, in the form of benchmarks/workloads.csv (docs/benchmarks.md)",
    )
    return parser


def _refuse_unknown_names(
    parser: argparse.ArgumentParser,
    options: argparse.Namespace,
    workloads: list[Workload | SignalWorkload],
) -> None:
    names = [*(workload.name for workload in workloads), *repack.ROWS]
    for pattern in options.rows or ():
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"--rows: {pattern!r} matches none of {', '.join(names)}")
    families = sorted({workload.family for workload in workloads} | {repack.FAMILY})
    for family in options.families or ():
        if family not in families:
            parser.error(f"--families: {family!r} is none of {', '.join(families)}")


def _measure_chosen(
    workloads: list[Workload | SignalWorkload], options: argparse.Namespace, settings: Settings
) -> Iterator[Result]:
    def is_chosen(name: str, family: str, dtype: str) -> bool:
        return (
            (not options.rows or any(fnmatchcase(name, pattern) for pattern in options.rows))
            and (not options.families or family in options.families)
            and (not options.dtypes or dtype in options.dtypes)
        )

    chosen_layouts = {layout: (layout,) for layout in LAYOUTS} | {"both": LAYOUTS}
    for workload in workloads:
        for dtype in workload.dtypes:
            if not is_chosen(workload.name, workload.family, dtype):
                continue
            if isinstance(workload, SignalWorkload):
                yield measure_signal(workload, dtype, settings)
            else:
                layouts = chosen_layouts.get(options.memory_format, workload.layouts)
                yield from measure(workload, dtype, layouts, settings)
    for name in repack.ROWS:
        if is_chosen(name, repack.FAMILY, repack.DTYPE):
            yield repack.measure_repack(name, settings)


if __name__ == "__main__":
    sys.exit(main())
