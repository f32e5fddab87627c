"""The DMVE paper's claims, each as a difference that the paper says is positive."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dmve.analysis.labels import task_title
from dmve.analysis.statistics import Interval, contrast_interval
from dmve.paper import experiments
from dmve.paper.experiments import FINGER, HOPPER, WALKER, Arm
from dmve.paper.study import LEAST_GAIN, Study

RULE = (
    "Each claim is a difference that the paper says is positive. It is supported if the 95% "
    "interval of that difference lies above 0, contradicted if it lies below 0, and otherwise "
    "undecided. Intervals are Welch's t intervals over the finished seeds, need two seeds on "
    "each side, and are not corrected for the number of claims. A claim gets no verdict while its "
    "runs are missing, or unless one of the methods in it has learned: it scores at least "
    f"{LEAST_GAIN} above the task's first evaluations, with each seed or with an interval above 0."
)


@dataclass(frozen=True)
class Claim:
    text: str
    difference: Interval | None  # None until each run that it compares has a finished seed.
    learned: bool = True

    @property
    def verdict(self) -> str:
        if self.difference is None or not self.learned:
            return "no verdict"
        if self.difference.low > 0:
            return "supported"
        if self.difference.high < 0:
            return "contradicted"
        return "undecided"


def claims(study: Study) -> Iterator[Claim]:
    def on_scores(text: str, weights: Mapping[Arm, int]) -> Claim:
        terms = [(weight, list(study.scores(arm).values())) for arm, weight in weights.items()]
        difference = contrast_interval(terms) if all(s for _, s in terms) else None
        return Claim(text, difference, any(map(study.has_learned, weights)))

    for task in experiments.TASKS:
        yield on_scores(
            f"DMVE beats Dreamer on {task_title(task)}",
            {Arm(task, "dmve"): 1, Arm(task, "dreamer"): -1},
        )
    for task in experiments.TASKS:
        verb, sign = ("beats", 1) if task in (FINGER, HOPPER) else ("loses to", -1)
        yield on_scores(
            f"MVE-LI {verb} Dreamer on {task_title(task)}",
            {Arm(task, "mve_li"): sign, Arm(task, "dreamer"): -sign},
        )
    yield on_scores(
        "Going from H = 15 to 30 costs Dreamer more than DMVE",
        {
            Arm(WALKER, "dreamer", 15): 1,
            Arm(WALKER, "dreamer", 30): -1,
            Arm(WALKER, "dmve", 15): -1,
            Arm(WALKER, "dmve", 30): 1,
        },
    )
    for top_k in experiments.TOP_KS:
        arm = Arm(WALKER, "dmve", top_k=top_k)
        horizons = study.selected_horizons(arm).values()
        margins = [experiments.RANDOM_HORIZON - horizon for horizon in horizons]
        yield Claim(
            f"At K = {top_k}, the mean selected horizon is below a random choice's "
            f"{experiments.RANDOM_HORIZON:g}",
            contrast_interval([(1, margins)]) if margins else None,
            study.has_learned(arm),
        )
