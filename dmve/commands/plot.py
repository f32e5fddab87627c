"""Draw any metric from our runs, upstream's, published score files and CSV tables."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from dmve.analysis import labels, readers
from dmve.analysis.comparison import Comparison, compare
from dmve.analysis.curves import write_csv
from dmve.analysis.runs import RETURN, STEP, TIME, group
from dmve.config import flags
from dmve.errors import DmveError


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    if args.table and args.table.exists():
        raise DmveError(f"{args.table} exists. Remove it, or give --table another name.")
    if args.score and args.score[0] > args.score[1]:
        raise DmveError("--score takes the lower end first. Swap its two numbers.")
    results = readers.read(args.indir, args.xaxis, args.yaxis)
    baselines = args.baselines or args.methods
    comparison = compare(results, args.tasks, args.methods, baselines, args.bins, args.smooth)
    for note in comparison.notes:
        print(f"Note: {note.removesuffix('.')}.", file=sys.stderr)
    figure = _figure(comparison, legend := _legend(comparison, args), args)
    from dmve.analysis import style

    args.outdir.mkdir(parents=True, exist_ok=True)
    write_csv(comparison.curves, args.outdir / "curves.csv", args.xaxis)
    style.save(figure, args.outdir / "curves")
    print(f"Wrote the curves to {args.outdir / 'curves'}.png, .pdf and .csv.")
    if args.table:
        from dmve.analysis.records import table

        args.table.parent.mkdir(parents=True, exist_ok=True)
        with args.table.open("xb") as file:
            file.write(table(comparison.runs, args.xaxis, args.yaxis))
        print(f"Wrote each seed's curve to {args.table}.")
    if args.score:
        from dmve.analysis.aggregate import score_table, write_tables
        from dmve.analysis.scores import score_lines

        write_tables(
            score_table(comparison.runs, legend, dict(args.titles), *args.score),
            args.outdir / "scores",
        )
        print(f"Wrote the scores, and those across tasks, to {args.outdir / 'scores'}.md and .tex.")
        print("", *score_lines(comparison.runs, legend, *args.score), sep="\n")


def _parser() -> argparse.ArgumentParser:
    parser = flags.Parser(prog="dmve plot", description=__doc__)
    add = parser.add_argument
    regexes: dict[str, Any] = {"nargs": "+", "type": _regex, "metavar": "REGEX"}
    limits: dict[str, Any] = {"nargs": 2, "type": flags.number(), "metavar": ("LOW", "HIGH")}
    add("--indir", nargs="+", type=flags.path, required=True, help="folders and files to read")
    add("--outdir", type=flags.path, default=Path("figures"), help="default: figures")
    add("--table", type=flags.path, help="also write each seed's curve and origin to this CSV file")
    add("--score", **limits, help="score each seed by its mean over these xs, and write tables")
    add("--xaxis", default=STEP, help=f"{STEP} (default), {TIME} for hours, or any logged key")
    add("--yaxis", default=RETURN, help=f"any logged key or CSV column (default: {RETURN})")
    add(
        "--bins",
        type=flags.number(0),
        help="bin width in the x axis's unit; 0 for none (default: as needed)",
    )
    add("--tasks", **regexes, default=[re.compile("")], help="draw only these tasks")
    add("--methods", **regexes, default=[re.compile("")], help="draw only these methods")
    add("--baselines", **regexes, help="final scores to draw as lines (default: as --methods)")
    add("--smooth", type=flags.number(0), default=0, help="width of a moving mean, in x's unit")
    about = "the shading: seeds' standard deviation (default), or their mean's 95%% interval"
    add("--band", choices=("deviation", "interval", "none"), default="deviation", help=about)
    pairs: dict[str, Any] = {"nargs": "+", "type": _pair, "default": []}
    add("--labels", **pairs, metavar="METHOD=TEXT", help="names in the legend and the tables")
    add("--titles", **pairs, metavar="TASK=TEXT", help="titles of panels, which then come first")
    add("--colors", **pairs, metavar="METHOD=COLOR", help="names or #RRGGBB")
    add("--order", nargs="+", default=[], metavar="METHOD", help="those to come first")
    about = "of each panel, in inches (default: 2.7 2.3)"
    add("--size", nargs=2, type=flags.number(1, 20), metavar=("WIDTH", "HEIGHT"), help=about)
    add("--cols", type=flags.count(1, 1e6), default=4, help="panels in a row (default: 4)")
    add("--xlim", **limits, help="range of the x axis")
    add("--ylim", **limits, help="range of the y axis")
    add("--xlabel", help="text under the x axis")
    add("--ylabel", help="text beside the y axis")
    return parser


def _regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _pair(text: str) -> tuple[str, str]:
    """A label may hold an equals sign in its brackets, and so may the text after it."""
    if not (match := re.fullmatch(r"((?:[^=(]|\([^)]*\))+)=(.+)", text, re.S)):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return match[1], match[2]


def _legend(comparison: Comparison, args: argparse.Namespace) -> dict[str, str]:
    """Each method's name for the reader, in the order to show them in."""
    drawn = sorted({curve.label for curve in comparison.curves})
    for flag in ("order", "labels", "colors"):
        given = getattr(args, flag)
        labels.require_known(f"--{flag}", given if flag == "order" else dict(given), drawn)
    defaults = {label: labels.method_title(label) for label in drawn}
    return labels.titles([*args.order, *drawn], defaults, dict(args.labels))


def _figure(comparison: Comparison, legend: dict[str, str], args: argparse.Namespace) -> Any:
    from matplotlib.colors import is_color_like  # Matplotlib would slow down --help.

    from dmve.analysis import drawing

    by_task = group(comparison.curves, lambda curve: curve.task)
    labels.require_known("--titles", dict(args.titles), by_task)
    defaults = {task: labels.task_title(task) for task in by_task}
    titles = labels.titles([*dict(args.titles), *by_task], defaults, dict(args.titles))
    panels = [
        drawing.Panel(
            title,
            args.ylabel or labels.AXES.get(args.yaxis, args.yaxis),
            by_task[task],
            {f"{b.method} (final)": b.score for b in comparison.baselines if b.task == task},
        )
        for task, title in titles.items()
    ]
    for _, colour in args.colors:
        if not is_color_like(colour):
            raise DmveError(f"{colour!r} is no colour. Give a name such as teal, or #0072B2.")
    looks = drawing.method_looks(comparison.curves, args.colors)
    looks = {label: looks[label]._replace(title=title) for label, title in legend.items()}
    looks |= drawing.level_looks(sorted({label for panel in panels for label in panel.levels}))
    xlabel = args.xlabel or labels.AXES.get(args.xaxis, args.xaxis)
    inches = args.size or drawing.PANEL_INCHES
    figure = drawing.draw(
        panels, looks, xlabel, args.cols, band=args.band, panel_inches=inches, xlim=args.xlim
    )
    for axes in figure.axes:
        axes.set_ylim(args.ylim)
    return figure
