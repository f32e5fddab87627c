"""Anyone's results side by side: which runs are drawn, under which names and in which bins."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dmve.analysis.curves import Curve, automatic_width, pool, published_spacing, smoothed
from dmve.analysis.readers import Results
from dmve.analysis.runs import Baseline, Run, group, tell_apart, without_copies
from dmve.config.tasks import is_same_task, task_names
from dmve.errors import DmveError
from dmve.storage.sources import edited

MAX_TASKS, MAX_METHODS = 100, 40
SKIPPED_SHOWN = 5

Patterns = Sequence[re.Pattern[str]]


@dataclass(frozen=True)
class Comparison:
    runs: list[Run]
    curves: list[Curve]
    baselines: list[Baseline]
    notes: list[str]  # Everything that was left out or changed on the way.


def compare(
    results: Results,
    tasks: Patterns,
    methods: Patterns,
    baselines: Patterns,
    width: float | None,
    smoothing: float = 0,
) -> Comparison:
    names = task_names([run.task for run in results.runs] + [b.task for b in results.baselines])
    wanted = {name for spelling, name in names.items() if _matches_task(tasks, spelling)}
    chosen = without_copies(
        replace(run, task=names[run.task])
        for run in results.runs
        if names[run.task] in wanted and _matches(methods, run.method)
    )
    chosen = tell_apart(chosen)
    notes, others = results.skipped[:SKIPPED_SHOWN], results.skipped[SKIPPED_SHOWN:]
    notes += [f"{len(others)} more files could not be read, and are left out"] * bool(others)
    notes += _run_notes(chosen)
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
        for _, seeds in sorted(group(runs, lambda run: run.label).items()):
            automatic = automatic_width(seeds) if width is None else 0
            shown = [smoothed(run, smoothing) for run in seeds] if smoothing else seeds
            curves.append(pool(shown, width or automatic))
            notes += _binning_notes(seeds, automatic, len(seeds) < len(runs))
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
    return _matches(patterns, task) or any(is_same_task(task, p.pattern) for p in patterns)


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
        if modules := edited(*(version for run in seeds for version in run.code)):
            yield f"{task}, {label}: trained by differing code, in {', '.join(modules)}"


def _remarks(run: Run, seeds: Sequence[Run]) -> Iterator[str]:
    if not run.xs.size:
        yield f"left out, as {'; '.join(run.notes) or 'it has no values'}"
        return
    yield from run.notes
    if sum(other.seed == run.seed for other in seeds) > 1:
        yield "these runs have the same seed, and each is counted"
    end = max(other.xs.max(initial=0) for other in seeds)
    if run.xs.max() < 0.95 * end:
        yield f"stops short, at {run.xs.max() / end:.0%} of the longest seed's length"


def _binning_notes(seeds: Sequence[Run], chosen: float, beside_others: bool) -> Iterator[str]:
    label = seeds[0].label
    if chosen:
        yield f"{label} was logged at uneven points, so bins of {chosen:,.10g} are used"
    if beside_others and (spacing := published_spacing(seeds)):
        yield (
            f"{label} has a published point every {spacing:,.10g} steps. If each is the mean of "
            f"the steps before it, as Dreamer's are, the curve lags by {spacing / 2:,.10g}"
        )
