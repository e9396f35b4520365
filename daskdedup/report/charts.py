"""The geometry of the page's charts, in hundredths of their width and height."""

from dataclasses import dataclass

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.report.thresholds import Stop, round_steps

_MOST_BARS = 80
# The characters that fit side by side under a chart on a phone.
_AXIS_CHARACTERS = 28

#: Places along an axis, each with its label.
Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Curve:
    points: list[tuple[float, float]]
    across: Ticks
    up: Ticks


@dataclass(frozen=True)
class Bars:
    """The chart of cluster sizes.

    Each bar has its left edge, the heights of its kept and removed parts, and its title.
    """

    bars: list[tuple[float, float, float, str]]
    width: float
    up: Ticks


def decimal(value: float) -> str:
    """A number with every digit that it needs, and no exponent."""
    return np.format_float_positional(value, trim="-")


def curve(stops: list[Stop], rows: int) -> Curve:
    """The share of rows kept against eps. The axis runs from 100% to a round share below all."""
    top, lost = stops[-1].eps, max(100 - 100 * stops[-1].kept / rows, 0.01)
    step = round_steps(lost, 4)[1]
    count = int(np.ceil(lost / step))
    points = [
        (round(100 * s.eps / top, 2), round(100 * (100 - 100 * s.kept / rows) / step / count, 2))
        for s in stops
    ]
    for most in (6, 4, 2):
        across = [(100 * eps / top, decimal(eps)) for eps in round_steps(top, most)]
        longest = max(len(label) for _, label in across)
        if len(across) < 2 or longest + 1 <= _AXIS_CHARACTERS * across[1][0] / 100:
            break
    return Curve(
        points, across, [(100 * n / count, f"{100 - n * step:g}%") for n in range(count + 1)]
    )


def cluster_bars(sizes: Array) -> Bars:
    """A bar for each cluster or, of many, for the mean of each run of them."""
    runs = np.array_split(sizes, min(len(sizes), _MOST_BARS))
    means = np.array([run.mean(axis=0) for run in runs])
    top, width = max(float(means.sum(axis=1).max()), 1.0), 100 / len(runs)
    bars = []
    for at, (run, (kept, removed)) in enumerate(zip(runs, means.tolist(), strict=True)):
        title = f"{kept:,.0f} kept, {removed:,.0f} removed"
        title += f" (the mean of {len(run):,} clusters)" * (len(run) > 1)
        bars.append((at * width, 100 * kept / top, 100 * removed / top, title))
    ticks = [(100 * (1 - n / top), f"{n:,.0f}") for n in round_steps(top, 4) if n == int(n)]
    return Bars(bars, width, ticks)
