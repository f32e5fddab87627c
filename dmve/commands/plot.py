"""Draw any metric from our runs, upstream's, published score files and CSV tables."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from dmve.analysis import readers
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
    comparison = compare(results, args.tasks, args.methods, baselines, args.bins)
    for note in comparison.notes:
        print(f"Note: {note.removesuffix('.')}.", file=sys.stderr)
    args.outdir.mkdir(parents=True, exist_ok=True)
    write_csv(comparison.curves, args.outdir / "curves.csv", args.xaxis)
    _save_figure(comparison, args)
    print(f"Wrote {len(comparison.curves)} curves to {args.outdir / 'curves'}.png, .pdf and .csv.")
    if args.table:
        from dmve.analysis.records import write_table

        write_table(comparison.runs, args.table, args.xaxis, args.yaxis)
        print(f"Wrote each seed's curve to {args.table}.")
    if args.score:
        from dmve.analysis.scores import score_lines

        print("", *score_lines(comparison.runs, *args.score), sep="\n")


def _parser() -> argparse.ArgumentParser:
    parser = flags.Parser(prog="dmve plot", description=__doc__)
    add = parser.add_argument
    regexes: dict[str, Any] = {"nargs": "+", "type": _regex, "metavar": "REGEX"}
    limits: dict[str, Any] = {"nargs": 2, "type": flags.number(), "metavar": ("LOW", "HIGH")}
    add("--indir", nargs="+", type=flags.path, required=True, help="folders and files to read")
    add("--outdir", type=flags.path, default=Path("figures"), help="default: figures")
    add("--table", type=flags.path, help="also write each seed's curve and origin to this CSV file")
    add("--score", **limits, help="print each seed's mean over these xs, and 95%% intervals")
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


def _save_figure(comparison: Comparison, args: argparse.Namespace) -> None:
    from dmve.analysis import (
        drawing,  # Matplotlib would slow down --help.
        style,  # Matplotlib would slow down --help.
    )

    panels = [
        drawing.Panel(
            task,
            args.ylabel or args.yaxis,
            curves,
            {f"{b.method} (final)": b.score for b in comparison.baselines if b.task == task},
        )
        for task, curves in group(comparison.curves, lambda curve: curve.task).items()
    ]
    looks = drawing.method_looks(comparison.curves)
    looks |= drawing.level_looks(sorted({label for panel in panels for label in panel.levels}))
    xlabel = args.xlabel or drawing.AXIS_LABELS.get(args.xaxis, args.xaxis)
    figure = drawing.draw(panels, looks, xlabel, args.cols)
    for axes in figure.axes:
        axes.set_xlim(args.xlim)
        axes.set_ylim(args.ylim)
    style.save(figure, args.outdir / "curves")
