"""Methods compared across tasks, and their scores as tables for a paper."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dmve.analysis.labels import task_title
from dmve.analysis.runs import Run, group
from dmve.analysis.scores import decimals, score
from dmve.analysis.statistics import Interval, improvement_interval, iqm_interval, mean_interval

Table = list[list[str]]
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
LATEX |= {"λ": r"$\lambda$", "[": "{[}"} | {sign: f"\\{sign}" for sign in "&%$#_{}"}


def score_table(
    runs: Sequence[Run],
    names: Mapping[str, str],
    titles: Mapping[str, str],
    low: float,
    high: float,
) -> Table:
    """A row for each task and a column for each method, which `names` orders and names.

    The last rows are over the tasks on which every method has a score.
    """
    tasks = {}
    for task, of_task in sorted(group(runs, lambda run: run.task).items()):
        scored = [(run.label, score(run, low, high)) for run in of_task]
        tasks[task] = [[x for of, x in scored if of == label and x is not None] for label in names]
    table = [["Task", *names.values()]]
    for task, methods in tasks.items():
        digits = decimals([x for scores in methods for x in scores])
        table.append(
            [titles.get(task) or task_title(task), *(_mean(scores, digits) for scores in methods)]
        )
    if shared := [methods for methods in tasks.values() if all(methods)]:
        first, *others = by_method = list(zip(*shared, strict=True))
        iqms = [iqm_interval(method) for method in by_method]
        digits = decimals([iqm.mean for iqm in iqms] + [0])
        over = f"{len(shared)} task{'s' * (len(shared) > 1)}"
        table.append([f"IQM, {over}", *(_bounds(iqm, digits) for iqm in iqms)])
        if others:
            chances = (_bounds(improvement_interval(other, first), 2) for other in others)
            table.append([f"P(beats {table[0][1]})", "-", *chances])
    return table


def _mean(scores: Sequence[float], digits: int) -> str:
    if not scores:
        return "-"
    mean, _, high = mean_interval(scores)
    margin = "" if math.isnan(high) else f" ± {high - mean:.{digits}f}"
    return f"{mean:z.{digits}f}{margin} ({len(scores)})"


def _bounds(interval: Interval, digits: int) -> str:
    mean, low, high = (f"{value:z.{digits}f}" for value in interval)
    return mean if math.isnan(interval.low) else f"{mean} [{low}, {high}]"


def write_tables(table: Table, stem: Path) -> None:
    for suffix, lines in ((".md", _markdown(table)), (".tex", _latex(table))):
        stem.with_suffix(suffix).write_text("\n".join(lines) + "\n", "utf-8")


def _markdown(table: Table) -> Iterator[str]:
    for number, row in enumerate(table):
        cells = (re.sub(r"([\\`*_<>|&$~]|\](?=[(\[]))", r"\\\1", " ".join(x.split())) for x in row)
        yield f"| {' | '.join(cells)} |"
        if number == 0:
            yield "|---|" + "--:|" * (len(row) - 1)


def _latex(table: Table) -> Iterator[str]:
    def line(row: Sequence[str]) -> str:
        cells = ("".join(LATEX.get(sign, sign) for sign in " ".join(x.split())) for x in row)
        return " & ".join(cells) + r" \\"

    yield "% Needs \\usepackage{booktabs}. Means with 95% intervals, and (seeds)."
    yield rf"\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}"
    yield from (r"\toprule", line(table[0]), r"\midrule")
    yield from map(line, table[1:])
    yield from (r"\bottomrule", r"\end{tabular}")
