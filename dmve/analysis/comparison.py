"""Anyone's results side by side: which runs are drawn, under which names and in which bins."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dmve.analysis.curves import Bins, Curve, published_bins, task_curves
from dmve.analysis.readers import Results
from dmve.analysis.runs import Baseline, Run, group, task_key, task_names, tell_apart
from dmve.errors import DmveError

MAX_TASKS, MAX_METHODS = 100, 40

Patterns = Sequence[re.Pattern[str]]


@dataclass(frozen=True)
class Comparison:
    runs: list[Run]
    curves: list[Curve]
    baselines: list[Baseline]
    notes: list[str]  # Everything that was left out or changed on the way.


def compare(
    results: Results, tasks: Patterns, methods: Patterns, baselines: Patterns, width: float | None
) -> Comparison:
    names = task_names([run.task for run in results.runs] + [b.task for b in results.baselines])
    wanted = {name for spelling, name in names.items() if _matches_task(tasks, spelling)}
    chosen = tell_apart(
        replace(run, task=names[run.task])
        for run in results.runs
        if names[run.task] in wanted and _matches(methods, run.method)
    )
    notes = [*results.skipped, *_run_notes(chosen)]
    drawn = group((run for run in chosen if run.xs.size), lambda run: run.task)
    if not drawn:
        raise DmveError("\n  ".join([f"Nothing to plot. {_remedy(results, chosen)}", *notes[:10]]))
    if len(drawn) > MAX_TASKS or len({run.label for run in chosen}) > MAX_METHODS:
        raise DmveError(
            f"One figure holds at most {MAX_TASKS} tasks and {MAX_METHODS} methods. "
            "Choose some with --tasks and --methods."
        )
    curves = []
    for _, runs in sorted(drawn.items()):
        pooled, bins = task_curves(runs, width)
        curves += pooled
        notes += _binning_notes(runs, bins, width)
    levels = [
        replace(baseline, task=names[baseline.task])
        for baseline in results.baselines
        if _matches(baselines, baseline.method)
    ]
    kept = [run for runs in drawn.values() for run in runs]
    return Comparison(kept, curves, levels, list(dict.fromkeys(notes)))


def _matches(patterns: Patterns, name: str) -> bool:
    return any(pattern.search(name) for pattern in patterns)


def _matches_task(patterns: Patterns, task: str) -> bool:
    return _matches(patterns, task) or task_key(task) in (task_key(p.pattern) for p in patterns)


def _remedy(results: Results, chosen: Sequence[Run]) -> str:
    if chosen:
        return "No run has values for --xaxis and --yaxis."
    if not results.runs:
        return "--indir holds no metrics.jsonl, score curves or CSV tables."
    tasks = ", ".join(sorted({run.task for run in results.runs}))
    methods = ", ".join(sorted({run.method for run in results.runs}))
    return f"No run matches --tasks and --methods. Tasks: {tasks}. Methods: {methods}."


def _run_notes(runs: Sequence[Run]) -> Iterator[str]:
    for (task, label), seeds in group(runs, lambda run: (run.task, run.label)).items():
        remarks = [(run.seed, remark) for run in seeds for remark in _remarks(run, seeds)]
        for remark, pairs in group(remarks, lambda pair: pair[1]).items():
            yield f"{task}, {label}, seed {' '.join(seed for seed, _ in pairs)}: {remark}"


def _remarks(run: Run, seeds: Sequence[Run]) -> Iterator[str]:
    if not run.xs.size:
        yield f"left out, as {'; '.join(run.notes) or 'it has no values'}"
        return
    yield from run.notes
    if sum(other.seed == run.seed for other in seeds) > 1:
        yield "these runs have the same seed, and each is counted"
    end = max(other.xs.max(initial=0) for other in seeds)
    if run.xs.max() < 0.95 * end:
        yield f"stops short of the longest seed's {end:,.10g}"


def _binning_notes(runs: Sequence[Run], bins: Bins, asked: float | None) -> Iterator[str]:
    widths = {
        label: own.width
        for label, seeds in group(runs, lambda run: run.label).items()
        if (own := published_bins(seeds))
    }
    for label, width in widths.items():
        if width == bins.width:
            yield (
                f"{label} was published in bins of {width:,.10g} steps. It keeps them, and "
                f"unbinned curves beside it get the same{', whatever --bins says' if asked else ''}"
            )
        else:
            yield (
                f"{label} keeps its published bins of {width:,.10g} steps, so it looks about "
                f"{(bins.width - width) / 2:,.10g} steps ahead of the curves in wider bins"
            )
    if not widths and asked is None and bins.width:
        yield f"seeds were logged at different points, so bins of {bins.width:,.10g} are used"
