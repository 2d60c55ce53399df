"""Geometric means and worst rows, family by family."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import geometric_mean

from torch_convkit._trial import PASSES

from .results import Result

# Below these kernel sides direct convolution is competitive, so the rows are judged apart.
LARGE_DENSE_KERNEL = 9
LARGE_DEPTHWISE_KERNEL = 13


def categories(result: Result) -> list[str]:
    """The figures that a result counts towards, the main one first."""
    labels = [result.family]
    if result.family == "depthwise" and max(result.kernel) >= LARGE_DEPTHWISE_KERNEL:
        labels.append(f"depthwise {LARGE_DEPTHWISE_KERNEL}+")
    elif result.family == "dense" and max(result.kernel) >= LARGE_DENSE_KERNEL:
        labels = [f"dense {LARGE_DENSE_KERNEL}+"]
    elif result.family == "dense":
        labels = [f"dense {'x'.join(map(str, result.kernel))} {result.dtype}"]
    if result.family == "wide" or result.memory_format != "contiguous":
        return [f"{label}, {result.memory_format}" for label in labels]
    return labels


def summary_lines(results: Iterable[Result]) -> Iterator[str]:
    members = defaultdict(list)
    for result in results:
        for category in categories(result):
            members[category].append(result)
    for category, rows in members.items():
        for pass_name in PASSES:
            if figures := _figures(rows, pass_name):
                yield f"{category:<24} {pass_name:<8}{figures}"


def _figures(rows: list[Result], pass_name: str) -> str:
    timed = [row for row in rows if pass_name in row.ours and not row.failure]
    if not timed:
        return ""
    mean_us = geometric_mean(row.ours[pass_name].microseconds for row in timed)
    figures = f"{len(timed):>3}/{len(rows):<3}{mean_us:>9.1f} us"
    speedups = {
        f"{row.name} {row.dtype}": speedup for row in timed if (speedup := row.speedup(pass_name))
    }
    if not speedups:
        return figures
    worst = min(speedups, key=speedups.__getitem__)
    mean_speedup = geometric_mean(speedups.values())
    return f"{figures} {mean_speedup:>6.2f}x  worst {speedups[worst]:.2f}x {worst}"
