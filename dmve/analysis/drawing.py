"""Panels of curves with one legend."""

import itertools
import math
import textwrap
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dmve.analysis.curves import Curve
from dmve.analysis.statistics import interval_margins
from dmve.analysis.style import PALETTE

VERMILION, BLUE, GREEN, PINK, ORANGE, SKY, WINE, BLACK = PALETTE
METHOD_COLOURS = {
    "dmve": VERMILION,
    "dreamer": BLUE,
    "mve_li": GREEN,
    "dmve_lambda": PINK,
    "planet": WINE,
}
DARKER = {SKY: BLUE, ORANGE: VERMILION}
DASHES: tuple[Any, ...] = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (9, 2)))
PANEL_INCHES = (2.7, 2.3)
LETTERS_PER_INCH = 14
LEGEND_LETTERS = 80


class Look(NamedTuple):
    colour: str
    dashes: Any = "-"
    width: float = 1.5
    title: str = ""  # In the legend, if not its label.


@dataclass(frozen=True)
class Panel:
    title: str
    ylabel: str
    curves: Sequence[Curve]
    levels: Mapping[str, float] = field(default_factory=dict)  # Horizontal lines, by label.


def method_looks(
    curves: Iterable[Curve], choices: Iterable[tuple[str, str]] = ()
) -> dict[str, Look]:
    """A colour for each method, where possible the same in every figure; dashes for variants.

    `choices` are labels with the user's colours, which the other methods avoid.
    """
    chosen = {
        label: to_hex(colour, keep_alpha=True).upper().removesuffix("FF")
        for label, colour in choices
    }
    series = sorted({(curve.method, curve.label) for curve in curves if curve.label not in chosen})
    methods = dict.fromkeys(method for method, _ in series)
    colours = {}
    for family, colour in METHOD_COLOURS.items():  # Without a dmve, dmve-cpu takes its colour.
        members = [name for name in methods if name.partition("-")[0] == family]
        if members and colour not in chosen.values():
            colours[min(members, key=len)] = colour
    for method in methods:
        if method not in colours:
            colours[method] = _spare_colour(method, Counter([*colours.values(), *chosen.values()]))
    series.sort(key=lambda names: list(colours).index(names[0]))
    by_label = chosen | {label: colours[method] for method, label in series}
    dashes = {colour: itertools.cycle(DASHES) for colour in by_label.values()}
    return {label: Look(colour, next(dashes[colour])) for label, colour in by_label.items()}


def _spare_colour(method: str, used: Counter[str]) -> str:
    """The least used colour. Ties go by a hash of the name, to outlast a change of company."""
    return min(
        PALETTE,
        key=lambda colour: (
            used[colour],
            colour in METHOD_COLOURS.values(),
            used[DARKER.get(colour, "")],  # Two shades of one hue are hard to tell apart.
            zlib.crc32(f"{colour}{method}".encode()),
        ),
    )


def level_looks(labels: Iterable[str]) -> dict[str, Look]:
    """Thin grey lines, which cannot be taken for curves."""
    styles = itertools.cycle(itertools.product(("0.35", "0.65"), DASHES[1:]))
    return {
        label: Look(grey, dashes, 1) for label, (grey, dashes) in zip(labels, styles, strict=False)
    }


def draw(
    panels: Sequence[Panel],
    looks: Mapping[str, Look],
    xlabel: str,
    columns: int = 4,
    warning: str = "",
    band: str = "deviation",
    panel_inches: Sequence[float] = PANEL_INCHES,
    xlim: Sequence[float] | None = None,
) -> Figure:
    """A grid of panels above a legend in the order of `looks`."""
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    shown = {curve.label for panel in panels for curve in panel.curves}
    shown.update(*(panel.levels for panel in panels))
    labels = [label for label in looks if label in shown]

    entries = [
        textwrap.wrap(looks[label].title or label, LEGEND_LETTERS) or [""] for label in labels
    ]
    longest = max((len(line) for lines in entries for line in lines), default=0)
    entry_inches = 0.65 + longest / LETTERS_PER_INCH
    width = max(panel_inches[0] * columns, entry_inches, 4.2 * (panel_inches == PANEL_INCHES))
    legend_rows = math.ceil(len(labels) / int(width / entry_inches))
    legend_lines = legend_rows + sum(len(lines) - 1 for lines in entries)
    heading = textwrap.wrap(warning, int(width * LETTERS_PER_INCH))
    height = panel_inches[1] * rows + 0.19 * (1 + legend_lines + len(heading))

    figure = Figure(figsize=(width, height))
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        _draw_panel(axes, panel, looks, band, xlim)
        if index + columns >= len(panels):
            axes.set_xlabel(xlabel)
        if index % columns == 0 or panel.ylabel != panels[index - 1].ylabel:
            axes.set_ylabel(panel.ylabel)
    if labels:
        handles = [Line2D([], [], **_line_style(looks[label])) for label in labels]
        ncols = math.ceil(len(labels) / legend_rows)
        texts = ["\n".join(lines) for lines in entries]
        figure.legend(handles, texts, loc="outside lower center", ncols=ncols, handlelength=2.6)
    if heading:
        figure.suptitle("\n".join(heading), fontsize=8.5, color="#A00000")
    return figure


def _draw_panel(
    axes: Axes, panel: Panel, looks: Mapping[str, Look], band: str, xlim: Sequence[float] | None
) -> None:
    axes.set_title(textwrap.fill(panel.title, 30))
    for curve in panel.curves:
        _draw_curve(axes, curve, looks[curve.label], band, _in_view(curve.xs, xlim))
    if xlim:
        axes.set_xlim(*xlim)
    for label, level in panel.levels.items():
        axes.axhline(level, zorder=1.5, **_line_style(looks[label]))
    axes.autoscale(axis="y")  # Gives the levels the margin that curves have.
    if not panel.curves:
        axes.text(0.5, 0.5, "no runs yet", ha="center", transform=axes.transAxes, color="0.4")
        axes.set(xticks=[], **({} if panel.levels else {"yticks": []}))
        return
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    if axes.get_xlim()[1] >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _in_view(xs: np.ndarray, xlim: Sequence[float] | None) -> slice:
    """The points that the visible line needs. The others must not set the range of y."""
    low, high = sorted(xlim or (-math.inf, math.inf))
    return slice(max(xs.searchsorted(low, "right") - 1, 0), xs.searchsorted(high) + 1)


def _draw_curve(axes: Axes, curve: Curve, look: Look, band: str, view: slice) -> None:
    """The mean in its band. The line is faint where some seeds have no value."""
    xs, mean, std, seeds = (x[view] for x in (curve.xs, curve.mean, curve.std, curve.seeds))
    if band != "none":
        margin = interval_margins(std, seeds) if band == "interval" else std
        axes.fill_between(xs, mean - margin, mean + margin, color=look.colour, alpha=0.15, lw=0)
    style = _line_style(look)
    if xs.size < 10:
        style.update(marker="o", markersize=3)
    complete = seeds == curve.seeds.max()
    axes.plot(xs, np.where(complete, mean, np.nan), **style)
    if not complete.all():
        beside_gap = np.convolve(~complete, [1, 1, 1])[1:-1] > 0
        axes.plot(xs, np.where(beside_gap, mean, np.nan), alpha=0.45, **style)


def _line_style(look: Look) -> dict[str, Any]:
    return {"color": look.colour, "linestyle": look.dashes, "linewidth": look.width}
