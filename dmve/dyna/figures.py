"""Our versions of the poster's Figures 3 and 4."""

import math
from argparse import Namespace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dmve.analysis.runs import group
from dmve.analysis.statistics import mean_interval
from dmve.analysis.style import PALETTE, save
from dmve.dyna.agents import BUDGET, CARTPOLE_AGENTS, GRID_AGENTS, Planner
from dmve.dyna.options import SCORE_EVERY
from dmve.dyna.study import Results, Trial

AGENTS = GRID_AGENTS | CARTPOLE_AGENTS
COLOURS = {
    Planner.BIDIRECTIONAL: PALETTE[0],
    Planner.FORWARD: PALETTE[1],
    Planner.BACKWARD: PALETTE[2],
    Planner.HALF: PALETTE[3],
    Planner.REPLAY: PALETTE[5],
    Planner.NONE: PALETTE[7],
}
ZERO_SHARE_COLOURS = {0.0: PALETTE[4], 1.0: PALETTE[6]}


def draw(results: Results, options: Namespace) -> None:
    figure = (_gridworld if options.task == "gridworld" else _cartpole)(results, options)
    handles = [Line2D([], [], label=name, **_look(name)) for name in options.agents]
    figure.legend(handles=handles, loc="outside lower center", ncols=min(5, len(handles)))
    save(figure, options.outdir / f"dyna-{options.task}")


def _look(name: str) -> dict[str, Any]:
    agent = AGENTS[name]
    if agent.zero_share is not None:
        return {"color": ZERO_SHARE_COLOURS[agent.zero_share], "linestyle": ":"}
    return {"color": COLOURS[agent.planner], "linestyle": "--" if agent.ensemble else "-"}


def _gridworld(results: Results, options: Namespace) -> Figure:
    sides = group(results.reported, lambda trial: trial.side)
    columns = min(3, len(sides))
    rows = math.ceil(len(sides) / columns)
    figure = Figure(figsize=(max(7, 3.7 * columns), 0.8 + 3 * rows))
    figure.suptitle(f"GridWorld, {options.model} models: means and 95% intervals")
    for number, (side, trials) in enumerate(sides.items(), start=1):
        axes = figure.add_subplot(rows, columns, number)
        place = "Maze" if options.maze else f"Side {side}"
        axes.set_title(f"{place}, {len(results.reported[trials[0]])} seeds")
        axes.set_ylabel(f"Goals in {options.steps:,} steps")
        _by_length(axes, results, trials, sorted(options.lengths))
    return figure


def _cartpole(results: Results, options: Namespace) -> Figure:
    figure = Figure(figsize=(11, 4.2))
    figure.suptitle(f"CartPole, {options.seeds} seeds: means and 95% intervals")
    single, ensemble, curves = figure.subplots(1, 3, sharey=True)
    for axes, title, wanted in (single, "One model", False), (ensemble, "Ensembles", True):
        trials = [
            trial
            for trial in results.reported
            if not trial.length or AGENTS[trial.agent].ensemble == wanted
        ]
        _by_length(axes, results, trials, sorted(options.lengths))
        axes.set_title(f"{title}: mean over the run")
    single.set_ylabel("Greedy return")
    for trial in results.best:
        points = np.transpose([outcome.curve for outcome in results.reported[trial]])
        mean, low, high = np.transpose([mean_interval(scores) for scores in points])
        steps, look = SCORE_EVERY * np.arange(1, len(mean) + 1), _look(trial.agent)
        curves.plot(steps, mean, linewidth=1, **look)
        curves.fill_between(steps, low, high, color=look["color"], alpha=0.08, linewidth=0)
    curves.set(title="At each agent's tuned length", xlabel="Real steps")
    curves.locator_params("x", nbins=5)
    return figure


def _by_length(axes: Axes, results: Results, trials: list[Trial], lengths: list[int]) -> None:
    agents = group(trials, lambda trial: trial.agent)
    for number, (name, own) in enumerate(agents.items()):
        mean, low, high = np.transpose([mean_interval(results.scores(trial)) for trial in own])
        look = _look(name)
        if AGENTS[name].rolls_out:
            places = np.arange(len(lengths)) + 0.04 * (number - len(agents) / 2)
            axes.errorbar(places, mean, high - mean, marker="o", ms=3, elinewidth=0.8, **look)
        else:
            axes.axhline(mean[0], linewidth=1, **look)
            axes.axhspan(low[0], high[0], color=look["color"], alpha=0.12, linewidth=0)
    axes.set_xticks(range(len(lengths)), map(str, lengths))
    axes.set(xlim=(-0.5, len(lengths) - 0.5), xlabel=f"Rollout length ({BUDGET} steps in all)")
