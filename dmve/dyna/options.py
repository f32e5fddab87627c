"""The command line of `dyna`. It imports nothing heavy, so --help is instant."""

import argparse
from collections.abc import Callable, Collection
from typing import Any

from dmve.backend.cpu import cores
from dmve.config.flags import Parser, count, number, path
from dmve.dyna.agents import BUDGET, CARTPOLE_AGENTS, GRID_AGENTS, PAPER_NAMES
from dmve.errors import DmveError, nearest

MAX_SIDE = 500
SCORE_EVERY = 500  # CartPole's real steps between scores.
_STEP_SIZE = number(1e-9, 1)
_SEEDS = count(1, 100_000)
REDUCED_GRID: dict[str, list[float]] = {
    "step_sizes": [1e-3, 1e-4],
    "kappas": [2**-6, 2**-8],
    "bins": [10],
}
FULL_GRID: dict[str, list[float]] = {
    "step_sizes": [1e-1, 1e-2, 1e-3, 1e-4],
    "kappas": [2.0**-power for power in range(4, 9)],
    "bins": [6, 8, 10, 15, 20],
}


class _Parser(Parser):
    def flag(self, name: str, help: str, default: Any = None, **settings: Any) -> None:
        if default is not None:
            shown = " ".join(map(str, default)) if isinstance(default, list) else default
            help = f"{help} (default: {shown})"
        self.add_argument(f"--{name}", help=help, default=default, **settings)

    def list_flag(self, name: str, help: str, default: Any, item: Callable[[str], Any]) -> None:
        def items(text: str) -> list[Any]:
            return [item(part) for part in text.strip(",").split(",")]

        self.flag(name, help, default, type=items, nargs="+", action=_Distinct, metavar="X")


class _Distinct(argparse.Action):
    def __call__(self, parser: Any, options: Any, lists: Any, flag: Any = None) -> None:
        setattr(options, self.dest, list(dict.fromkeys(item for each in lists for item in each)))


def _agent(known: Collection[str]) -> Callable[[str], str]:
    def convert(text: str) -> str:
        name = text.lower().replace("-", "_")
        name = PAPER_NAMES.get(name, name)
        if name not in known:
            raise argparse.ArgumentTypeError(f"there is no agent {text!r}. {nearest(text, known)}")
        return name

    return convert


def _add_common(parser: _Parser, task: str, agents: Collection[str]) -> None:
    parser.list_flag("agents", "agents to compare", list(agents), _agent(agents))
    parser.list_flag("lengths", "rollout lengths", [1, 2, 4, 10, 20], count(1, BUDGET))
    parser.flag("zero_share", "forward share at 0 / 0", 0.5, type=number(0, 1))
    parser.flag("outdir", "folder for tables and figures", f"figures/dyna-{task}", type=path)
    parser.flag(
        "workers", "threads; results do not depend on it", len(cores()), type=count(1, 1024)
    )


def _add_gridworld(parser: _Parser) -> None:
    _add_common(parser, "gridworld", GRID_AGENTS)
    halvings = [2.0**-power for power in range(1, 9)]
    parser.list_flag("sides", "sides of open grids", [5, 10, 20, 40, 80], count(2, MAX_SIDE))
    parser.flag(
        "maze", "in place of the grids: a text file of . # S G, or 'dyna' for the textbook's"
    )
    parser.list_flag("step_sizes", "step sizes to tune over", halvings, _STEP_SIZE)
    parser.flag("seeds", "seeds to report (default: 20, 60 from side 40, 160 from 80)", type=_SEEDS)
    parser.flag("steps", "real steps a run", 100_000, type=count(1, 10**7))
    parser.flag("model", "the planner's models", "exact", choices=["exact", "learned"])
    parser.flag("predecessor", "where a backward step goes", "uniform", choices=["uniform", "last"])


def _add_cartpole(parser: _Parser) -> None:
    _add_common(parser, "cartpole", CARTPOLE_AGENTS)
    for name, help, item in [
        ("step_sizes", "step sizes", _STEP_SIZE),
        ("kappas", "limits on an ensemble's deviation", number(1e-9, 1000)),
        ("bins", "bins a dimension for the moving error", count(1, 40)),
    ]:
        shown = " ".join(map(str, REDUCED_GRID[name]))
        parser.list_flag(name, f"{help} to tune over (default: {shown})", None, item)
    parser.flag("full_grid", "tune over the paper's whole grid", action="store_true")
    parser.flag("seeds", "seeds to report", 24, type=_SEEDS)
    parser.flag("steps", "real steps a run", 20_000, type=count(SCORE_EVERY, 10**6))
    parser.flag("pretraining_seed", "seed of features and models", 0, type=count(0, 2**32))
    parser.flag("dqn_updates", "pre-training of the features", 500_000, type=count(1, 10**7))
    parser.flag("model_batches", "pre-training of each model", 50_000, type=count(1, 10**6))


def parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser("dmve dyna", description="The bidirectional Dyna-Q study.")
    tasks = parser.add_subparsers(dest="task", required=True)
    for task, add, text in [
        ("gridworld", _add_gridworld, "Figure 3: tabular agents on grids or a maze"),
        ("cartpole", _add_cartpole, "Figure 4: linear agents with learned models"),
    ]:
        add(tasks.add_parser(task, help=text, description=text))
    options = parser.parse_args(argv)
    if options.task == "gridworld":
        if options.maze is not None and any(word.startswith("--sides") for word in argv):
            raise DmveError("--maze takes the place of --sides. Give one of them.")
    else:
        if options.steps % SCORE_EVERY:
            raise DmveError(f"Make --steps a multiple of {SCORE_EVERY}, the gap between scores.")
        for name, values in (FULL_GRID if options.full_grid else REDUCED_GRID).items():
            setattr(options, name, getattr(options, name) or values)
    return options
