"""The DMVE paper's experiments: which runs each figure needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dmve.analysis.labels import METHOD_NAMES

TASKS = ("dmc_finger_spin", "dmc_hopper_hop", "dmc_quadruped_run", "dmc_walker_run")
FINGER, HOPPER, _, WALKER = TASKS
SEEDS = (0, 1, 2, 3, 4)
HORIZON, HORIZONS = 15, (10, 15, 20, 25, 30)
TOP_K, TOP_KS = 3, (1, 3, 5, 7, 9)
EXTRAS = {"planet": 3, "dmve_lambda": 4}  # Optional methods, and the figure that each one joins.

# Final scores as scores/baselines.json of github.com/danijar/dreamer gives them.
PUBLISHED = {
    "D4PG (1e8 steps)": {FINGER: 985.7, HOPPER: 242.0, WALKER: 567.2},
    "A3C (1e8 steps, from states)": {FINGER: 129.4, HOPPER: 0.5, WALKER: 191.8},
    "PlaNet (1e6 steps)": {FINGER: 700.0},
}


class Arm(NamedTuple):
    """What the seeds of one curve share. The fields are named as the training flags are."""

    task: str
    method: str
    horizon: int = HORIZON
    top_k: int = TOP_K

    def __str__(self) -> str:
        horizon = f", H = {self.horizon}" if self.horizon != HORIZON else ""
        top_k = f", K = {self.top_k}" if self.top_k != TOP_K else ""
        return METHOD_NAMES[self.method] + horizon + top_k


@dataclass(frozen=True)
class PaperFigure:
    number: int
    caption: str
    arms: tuple[Arm, ...]
    varies: str = "method"
    published: bool = False


def figures(extras: Iterable[str] = ()) -> list[PaperFigure]:
    def on_every_task(number: int, *methods: str) -> tuple[Arm, ...]:
        added = [method for method in extras if EXTRAS[method] == number]
        return tuple(Arm(task, method) for task in TASKS for method in (*methods, *added))

    def at_every_horizon(method: str) -> tuple[Arm, ...]:
        return tuple(Arm(WALKER, method, horizon) for horizon in HORIZONS)

    return [
        PaperFigure(
            1, "Dreamer at five imagination horizons H.", at_every_horizon("dreamer"), "horizon"
        ),
        PaperFigure(
            3,
            "DMVE and Dreamer. Grey lines are other methods' published final scores.",
            on_every_task(3, "dmve", "dreamer"),
            published=True,
        ),
        PaperFigure(
            4, "DMVE and MVE-LI, whose horizon is fixed.", on_every_task(4, "dmve", "mve_li")
        ),
        PaperFigure(5, "DMVE at five imagination horizons H.", at_every_horizon("dmve"), "horizon"),
        PaperFigure(
            6,
            "DMVE selecting K horizons: the return, and the mean selected horizon.",
            tuple(Arm(WALKER, "dmve", top_k=top_k) for top_k in TOP_KS),
            "top_k",
        ),
    ]


RANDOM_HORIZON = (HORIZON + 1) / 2  # The mean of a uniform choice among 1..H.
