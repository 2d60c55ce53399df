"""Draw the CSV of the sweep as a map, and that of the benchmark or of its models as a chart."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from .csv_files import column, read_rows

PASS_LABELS = {"forward": "forward", "train": "forward + backward"}
PASS_COLOURS = {"forward": "#2166ac", "train": "#92c5de"}
MAP_RANGE = 16  # Colours saturate at this gain, and at its inverse.
DARK_BEYOND = 5  # Cells past this gain or loss need white text.
PANEL_INCHES = (3.8, 3.3)
CHART_WIDTH_INCHES = 8.0
CATEGORY_INCHES = 0.5
BAR_HEIGHT = 0.38  # of the distance between categories
DOTS_PER_INCH = 150

Rows = list[dict[str, str]]


def main(arguments: Sequence[str] | None = None) -> None:
    drawings = {"map": draw_map, "chart": draw_chart}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("kind", choices=[*drawings, "models"])
    parser.add_argument("csv", type=Path)
    parser.add_argument("picture", type=Path, help="a .png or .svg file to write")
    parser.add_argument("--title", help="(default: what the picture shows)")
    options = parser.parse_args(arguments)
    try:
        rows = read_rows(options.csv)
    except OSError as error:
        parser.error(str(error))
    if options.kind == "models":
        if not rows or "torch_ms" not in rows[0]:
            parser.error(f"{options.csv} was not written by `python -m benchmarks models`")
        figure = draw_models(rows)
        figure.suptitle(options.title or "Speed-up of a training step by enable()")
    else:
        passes = [name for name in PASS_LABELS if _speedups(rows, name)]
        if not passes:
            parser.error(f"{options.csv} holds no speed-ups: was it measured without peers?")
        figure = drawings[options.kind](rows, passes)
        figure.suptitle(options.title or "Speed-up over the best peer")
    options.picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.picture, dpi=DOTS_PER_INCH)


def draw_map(rows: Rows, passes: list[str]) -> Figure:
    """A grid for each panel and pass: blue where we win, red where we lose."""
    panels = _grouped(rows, "family")
    width, height = PANEL_INCHES
    figure = Figure(figsize=(width * len(panels), height * len(passes)), layout="constrained")
    grid = figure.subplots(len(passes), len(panels), squeeze=False)
    for pass_name, axes_row in zip(passes, grid, strict=True):
        for (panel, points), axes in zip(panels.items(), axes_row, strict=True):
            _draw_panel(axes, points, pass_name)
            axes.set_title(f"{panel}, {PASS_LABELS[pass_name]}", fontsize="medium")
    return figure


def _draw_panel(axes: Axes, points: Rows, pass_name: str) -> None:
    images, kernels = list(_grouped(points, "image")), list(_grouped(points, "kernel"))
    speedups = np.full((len(images), len(kernels)), np.nan)
    for point in points:
        for speedup in _speedups([point], pass_name):
            y, x = images.index(point["image"]), kernels.index(point["kernel"])
            speedups[y, x] = speedup
            colour = "black" if 1 / DARK_BEYOND < speedup < DARK_BEYOND else "white"
            axes.text(x, y, f"{speedup:.1f}", ha="center", va="center", color=colour)
    axes.imshow(speedups, cmap="RdBu", norm=LogNorm(1 / MAP_RANGE, MAP_RANGE), aspect="auto")
    axes.set_xticks(range(len(kernels)), [kernel.partition("x")[0] for kernel in kernels])
    axes.set_yticks(range(len(images)), images)
    axes.set(xlabel="kernel side", ylabel="image")


def draw_chart(rows: Rows, passes: list[str]) -> Figure:
    """A bar for each family's geometric mean, and a dot for each of its rows."""
    # The repack rows race a copy, not a convolution.
    categories = _grouped([row for row in rows if row["family"] != "repack"], "category")
    margin_inches = 3 * CATEGORY_INCHES  # title, axis and legend
    height = CATEGORY_INCHES * len(categories) + margin_inches
    figure = Figure(figsize=(CHART_WIDTH_INCHES, height), layout="constrained")
    axes = figure.subplots()
    legend: dict[str, Artist] = {}
    for slot, pass_name in enumerate(passes):
        for index, members in enumerate(categories.values()):
            if not (speedups := _speedups(members, pass_name)):
                continue
            y = index + (slot - (len(passes) - 1) / 2) * BAR_HEIGHT
            mean = geometric_mean(speedups)
            bar = axes.barh(y, mean, BAR_HEIGHT, color=PASS_COLOURS[pass_name])
            (dots,) = axes.plot(speedups, [y] * len(speedups), "k.", markersize=3)
            axes.text(1.01, y, f"{mean:.1f}x", va="center", transform=axes.get_yaxis_transform())
            legend[PASS_LABELS[pass_name]] = bar[0]
    peer = axes.axvline(1, color="grey", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(categories)), list(categories))
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as the best peer (geometric mean)")
    axes.spines[["top", "right"]].set_visible(False)
    entries = {**legend, "one workload": dots, "best peer": peer}
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=len(entries), frameon=False
    )
    return figure


def draw_models(rows: Rows) -> Figure:
    height = CATEGORY_INCHES * (len(rows) / 2 + 2)
    figure = Figure(figsize=(CHART_WIDTH_INCHES, height), layout="constrained")
    axes = figure.subplots()
    gains = [float(row["torch_ms"]) / float(row["ours_ms"]) for row in rows]
    bars = axes.barh([row["name"] for row in rows], gains, color=PASS_COLOURS["forward"])
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="grey", linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as PyTorch alone")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _grouped(rows: Rows, key: str) -> dict[str, Rows]:
    groups: dict[str, Rows] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def _speedups(rows: Rows, pass_name: str) -> list[float]:
    return [float(cell) for row in rows if (cell := row.get(column(pass_name, "speedup")))]


if __name__ == "__main__":
    main()
