"""Results as CSV. A file that one run writes can give a later run its peers' times."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

from torch_convkit._timing import Timing
from torch_convkit._trial import PASSES

from .peers import PEER_NAMES
from .results import PeerTimings, Result
from .summary import categories

MIB = 2**20


def column(pass_name: str, quantity: str, contender: str = "") -> str:
    """Such as `fft_us`, `fft_train_us` and `train_speedup`."""
    parts = (contender, "" if pass_name == "forward" else pass_name, quantity)
    return "_".join(filter(None, parts))


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as table:
        return list(csv.DictReader(table))


def read_peer_times(path: Path) -> dict[tuple[str, str], PeerTimings]:
    recorded: dict[tuple[str, str], PeerTimings] = {}
    for row in read_rows(path):
        timings = recorded.setdefault((row["name"], row["dtype"]), {})
        for peer in PEER_NAMES:
            for pass_name in PASSES:
                if microseconds := row.get(column(pass_name, "us", peer)):
                    peak_mib = row.get(column(pass_name, "peak_mib", peer))
                    peak_bytes = round(float(peak_mib) * MIB) if peak_mib else None
                    timings[peer, pass_name] = Timing(float(microseconds), peak_bytes)
    return recorded


def written_to(path: Path, results: Iterable[Result]) -> Iterator[Result]:
    """Passes each result on once it is in the file, so a run that is cut short loses none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as table:
        writer = csv.writer(table, lineterminator="\n")
        for index, result in enumerate(results):
            cells = _cells(result)
            if index == 0:
                writer.writerow(cells)
            writer.writerow(
                f"{cell:.6g}" if isinstance(cell, float) else cell for cell in cells.values()
            )
            table.flush()
            yield result


def _cells(result: Result) -> dict[str, str | float | None]:
    cells: dict[str, str | float | None] = {
        "name": result.name,
        "dtype": result.dtype,
        "memory_format": result.memory_format,
        "family": result.family,
        "category": categories(result)[0],
        "image": "x".join(map(str, result.image)),
        "kernel": "x".join(map(str, result.kernel)),
        "plan": result.plan,
        "error": result.error,
        "failure": result.failure,
        "floor_us": result.floor_us,
    }
    for pass_name in PASSES:
        cells[column(pass_name, "speedup")] = result.speedup(pass_name)
        cells[column(pass_name, "best_peer")] = result.best_peer(pass_name)
        timings = {"ours": result.ours.get(pass_name)} | {
            peer: result.peers.get((peer, pass_name)) for peer in (*PEER_NAMES, "copy")
        }
        for contender, timing in timings.items():
            cells[column(pass_name, "us", contender)] = timing.microseconds if timing else None
            cells[column(pass_name, "peak_mib", contender)] = (
                timing.peak_bytes / MIB if timing and timing.peak_bytes else None
            )
    return cells
