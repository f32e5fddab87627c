"""The two studies: which trials a command line asks for, and how one of them is run."""

import itertools
from argparse import Namespace

from dmve.dyna import cartpole, gridworld, maze, pretraining
from dmve.dyna.agents import BUDGET, CARTPOLE_AGENTS, GRID_AGENTS, Agent, Planner
from dmve.dyna.cache import cache_folder
from dmve.dyna.planning import Rules
from dmve.dyna.study import Outcome, Study, Trial, check_size
from dmve.dyna.workers import Workers


def _lengths(agent: Agent, options: Namespace) -> list[int]:
    return sorted(options.lengths) if agent.rolls_out else [0]


def _rules(agent: Agent, trial: Trial, options: Namespace) -> Rules:
    zero_share = options.zero_share if agent.zero_share is None else agent.zero_share
    return Rules(agent.planner, trial.length, trial.step_size, float(zero_share))


def _grid_seeds(side: int) -> int:
    """On a large grid the first goal comes by luck, so scores scatter."""
    return 20 if side < 40 else 60 if side < 80 else 160


def gridworld_study(options: Namespace) -> Study:
    mazes = (
        map(maze.open_grid, options.sides) if options.maze is None else [maze.load(options.maze)]
    )
    by_side: dict[int | None, maze.Maze] = {max(each.symbols.shape): each for each in mazes}
    seeds = {side: options.seeds or _grid_seeds(side or 0) for side in by_side}
    trials = [
        Trial(name, side, length, step_size)
        for side, name in itertools.product(by_side, options.agents)
        for length in _lengths(GRID_AGENTS[name], options)
        for step_size in options.step_sizes
    ]
    check_size(len(trials), max(seeds.values()))

    def run(trial: Trial, seed: int) -> Outcome:
        grid = gridworld.new_grid(
            by_side[trial.side], options.model == "learned", options.predecessor == "last"
        )
        rules = _rules(GRID_AGENTS[trial.agent], trial, options)
        return Outcome(int(gridworld.run(grid, rules, options.steps, seed).sum()))

    return Study(trials, seeds, run)


def cartpole_study(options: Namespace) -> Study:
    trials = []
    for name in options.agents:
        agent = CARTPOLE_AGENTS[name]
        kappas = options.kappas if agent.ensemble else [None]
        bins = options.bins if agent.planner == Planner.BIDIRECTIONAL else [None]
        settings = itertools.product(_lengths(agent, options), options.step_sizes, kappas, bins)
        trials += [Trial(name, None, *setting) for setting in settings]
    check_size(len(trials), options.seeds)
    recipe = pretraining.Recipe(
        options.pretraining_seed, options.dqn_updates, options.model_batches
    )
    networks = pretraining.pretrained(recipe, cache_folder(), Workers(options.workers))

    def run(trial: Trial, seed: int) -> Outcome:
        agent = CARTPOLE_AGENTS[trial.agent]
        # Taking turns keeps one lucky member from standing for all single models.
        turn = seed % pretraining.MEMBERS
        members = slice(None) if agent.ensemble else slice(turn, turn + 1)
        task = cartpole.new_cartpole(
            networks, members, trial.kappa or float("inf"), trial.bins or 1
        )
        curve = cartpole.run(task, _rules(agent, trial, options), options.steps, seed)
        dropped = int(task.dropped[0]) / (BUDGET * options.steps)
        return Outcome(float(curve.mean()), tuple(curve.tolist()), cartpole.diverged(task), dropped)

    return Study(trials, {None: options.seeds}, run)
