"""One self-contained HTML page: the claims, the scores and the figures."""

import base64
import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np

from dmve.analysis.curves import write_rows
from dmve.analysis.labels import METHOD_NAMES, task_title
from dmve.analysis.statistics import Interval, iqm_interval
from dmve.paper import experiments
from dmve.paper.claims import RULE, claims
from dmve.paper.experiments import Arm, PaperFigure
from dmve.paper.figures import save_figure
from dmve.paper.study import Study


def write_report(study: Study, outdir: Path, width: float) -> Path:
    """Write the figures, scores.csv and the page. `width` is that of the curves' bins."""
    outdir.mkdir(parents=True, exist_ok=True)
    _write_scores(study, outdir / "scores.csv")
    steps = study.config.steps
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = Template(template).substitute(
        caveat=_caveat(study),
        rule=escape(RULE),
        claims=_claims_table(study),
        window=f"after step {max(steps - study.window, 0):,}, up to step {steps:,}",
        scores=_scores_table(study),
        iqm=_iqm_table(study),
        width=f"{width:,.10g}",
        figures="\n".join(_figure(study, figure, outdir, width) for figure in study.figures),
        remarks=_remarks(study),
    )
    path = outdir / "report.html"
    path.write_text(page, "utf-8")
    return path


def _write_scores(study: Study, path: Path) -> None:
    rows = [(*arm, *item) for arm in study.jobs for item in study.scores(arm).items()]
    write_rows(path, [*Arm._fields, "seed", "score"], rows)


def _caveat(study: Study) -> str:
    if not study.caveat:
        return ""
    text = f"{study.caveat} The verdicts below speak only of these runs."
    return f'<p class="caveat">{escape(text)}</p>'


def _claims_table(study: Study) -> str:
    found = list(claims(study))
    rows = [(claim.text, *_interval_cells(claim.difference), claim.verdict) for claim in found]
    header = ("Claim", "Difference", "95% interval", "Verdict")
    return _table(header, rows, [claim.verdict for claim in found])


def _scores_table(study: Study) -> str:
    def cell(arm: Arm) -> str:
        if scores := list(study.scores(arm).values()):
            spread = f" ± {np.std(scores):.1f}" if len(scores) > 1 else ""
            return f"{np.mean(scores):.1f}{spread} ({len(scores)})"
        return "no finished run" if arm in study.jobs else ""

    tasks = _tasks(study)
    arms = sorted(
        {arm._replace(task="") for arm in study.jobs},
        key=lambda arm: (
            arm != Arm("", arm.method),
            arm.method,
            arm.top_k != experiments.TOP_K,
            arm,
        ),
    )
    rows = [(str(arm), *(cell(arm._replace(task=task)) for task in tasks)) for arm in arms]
    return _table(("Method", *map(task_title, tasks)), rows)


def _iqm_table(study: Study) -> str:
    tasks, rows = _tasks(study), []
    for method, name in METHOD_NAMES.items():
        if any(Arm(task, method) in study.jobs for task in tasks):
            scores = [list(study.scores(Arm(task, method)).values()) for task in tasks]
            interval = iqm_interval(scores) if all(scores) else None
            rows.append((name, *_interval_cells(interval), str(sum(map(len, scores)))))
    return _table(("Method", "Interquartile mean", "95% interval", "Runs"), rows)


def _tasks(study: Study) -> list[str]:
    return sorted({arm.task for arm in study.jobs})


def _interval_cells(interval: Interval | None) -> tuple[str, str]:
    if interval is None:
        return "", "runs missing"
    mean, low, high = interval
    digits = 2 if abs(mean) < 10 else 1
    bounds = "too few seeds" if math.isnan(low) else f"{low:z.{digits}f} to {high:z.{digits}f}"
    return f"{mean:z.{digits}f}", bounds


def _figure(study: Study, figure: PaperFigure, outdir: Path, width: float) -> str:
    png = base64.b64encode(save_figure(study, figure, outdir, width).read_bytes()).decode()
    caption = escape(figure.caption)
    return (
        f'<figure><img alt="{caption}" srcset="data:image/png;base64,{png} 1.8x">'
        f"<figcaption><b>Figure {figure.number}.</b> {caption}</figcaption></figure>"
    )


def _remarks(study: Study) -> str:
    changed = ", ".join(f"{name} {value}" for name, value in study.changed_settings().items())
    unfinished = ", ".join(str(job) for job in study.all_jobs if not study.is_finished(job))
    seeds = sorted({job.config.seed for job in study.all_jobs})
    remarks = [
        f"Seeds: {', '.join(map(str, seeds))}.",
        f"Settings that differ from the paper's: {changed or 'none'}.",
        f"Unfinished, and so not scored: {unfinished or 'none'}.",
        *study.notes(),
    ]
    return "\n".join(f"<li>{escape(remark)}</li>" for remark in remarks)


def _table(
    header: Sequence[str], rows: Sequence[Sequence[str]], classes: Sequence[str] = ()
) -> str:
    def cells(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    kinds = classes or [""] * len(rows)
    body = (f'<tr class="{k}">{cells("td", row)}</tr>' for row, k in zip(rows, kinds, strict=True))
    return "\n".join(["<table>", f"<tr>{cells('th', header)}</tr>", *body, "</table>"])
