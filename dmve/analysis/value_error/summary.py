"""Value errors over many states, as a table, a file and a figure."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import rankdata

from dmve.analysis import style
from dmve.analysis.statistics import Interval, mean_interval
from dmve.analysis.value_error import Measurement
from dmve.text import aligned

LABELS = {
    "target": "the run's target",
    "gap": "DMVE",
    "noise": "noise selection",
    "random": "random selection",
    "shortest": "shortest selection",
    "lambda": "lambda-return",
    "critic": "critic",
}
GAP_LABELS = {"gap": "the gap of Eq. 10", "noise": "the noise control's gap"}


class Accuracy(NamedTuple):
    rmse: float  # Of a single draw.
    systematic: float  # The RMSE of a state's mean draw.
    bias: float
    change: Interval  # Of the mean squared error from the run's target's, in percent.
    change_noise: float  # The standard error that the real rollouts alone give that change.


def rank_correlation(a: np.ndarray, b: np.ndarray, axis: int) -> np.ndarray:
    """Spearman's, or 0 where one side is constant."""
    a, b = (rankdata(x, axis=axis) - (x.shape[axis] + 1) / 2 for x in (a, b))
    spread = np.sqrt((a**2).sum(axis) * (b**2).sum(axis))
    return (a * b).sum(axis) / np.where(spread, spread, 1)


class Summary:
    def __init__(self, measurements: Sequence[Measurement]):
        self.real = mean_interval([m.real.mean for m in measurements])
        self.unseen = np.mean([m.real.unseen for m in measurements])
        self._noises = np.array([m.real.noise for m in measurements])
        self.noise = np.sqrt(np.mean(self._noises**2))
        errors = {
            name: np.array([m.estimates[name].astype(float) - m.real.mean for m in measurements])
            for name in ("expansions", *LABELS)
        }
        self._own = errors["target"]
        self.methods = {label: self._accuracy(errors[name]) for name, label in LABELS.items()}
        expansions = errors["expansions"]  # [states, H, draws]
        self.horizons = {
            f"V_{h}": self._accuracy(error) for h, error in enumerate(expansions.swapaxes(0, 1), 1)
        }

        # Selection compares the horizons of one rollout, so that is where a gap must predict.
        self.correlations, self.rmse_by_rank = {}, {}
        for name, label in GAP_LABELS.items():
            gaps = np.array([m.gaps[name] for m in measurements])
            by_state = rank_correlation(gaps, np.abs(expansions), 1).mean(1)
            self.correlations[label] = mean_interval(by_state)
            ordered = np.take_along_axis(expansions, np.argsort(gaps, 1, kind="stable"), 1)
            self.rmse_by_rank[label] = np.sqrt(np.mean(ordered**2, (0, 2)))

    def _accuracy(self, errors: np.ndarray) -> Accuracy:
        """`errors` is [states, draws].

        A noisy real return adds the same to every squared error on average, so it biases no change.
        """
        percent = 100 / (np.mean(self._own**2) or 1)
        change = percent * (errors**2 - self._own**2).mean(1)
        slope = percent * 2 * (errors - self._own).mean(1)
        return Accuracy(
            float(np.sqrt(np.mean(errors**2))),
            float(np.sqrt(np.mean(errors.mean(1) ** 2))),
            float(errors.mean()),
            mean_interval(change),
            float(np.linalg.norm(slope * self._noises)) / len(errors),
        )

    def __str__(self) -> str:
        lines = [
            f"The real return is {self.real.mean:.4g} on average, and "
            f"known to {self.noise:.3g} per state (one standard error).",
            f"Extrapolated rewards carry {self.unseen:.1%} of it.",
            "",
        ]
        against = "Squared error against the run's target: 95% interval, rollout noise"
        rows = [("", "RMSE", "Systematic", "Bias", against)]
        for label, (rmse, systematic, bias, change, noise) in (
            self.methods | self.horizons
        ).items():
            versus = "{:+7.1f}%: {:+.1f} to {:+.1f}, {:.1f}".format(*change, noise)
            versus = "" if label == LABELS["target"] else versus
            rows.append((label, f"{rmse:.4g}", f"{systematic:.4g}", f"{bias:+.3g}", versus))
        lines += aligned(rows)
        lines += ["", "Rank correlation with the true error, across a rollout's horizons:"]
        for label, (mean, low, high) in self.correlations.items():
            verdict = (
                "predicts it" if low > 0 else "points the wrong way" if high < 0 else "undecided"
            )
            lines.append(
                f"  {label}: {mean:+.2f}, 95% interval {low:+.2f} to {high:+.2f}: {verdict}"
            )
        return "\n".join(lines)

    def save(self, stem: Path) -> None:
        """Write STEM.pdf, STEM.png and STEM.csv."""
        style.save(self._figure(), stem)
        rows: list[tuple] = [("real return", "mean", *self.real)]
        rows.append(("real return", "noise", self.noise))
        for label, accuracy in (self.methods | self.horizons).items():
            rows += [(label, k, *np.ravel(value)) for k, value in accuracy._asdict().items()]
        rows += [(label, "correlation", *value) for label, value in self.correlations.items()]
        with stem.with_suffix(".csv").open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["estimate", "quantity", "value", "low", "high"])
            for label, quantity, *numbers in rows:
                writer.writerow([label, quantity, *[*(f"{n:.5g}" for n in numbers), "", ""][:3]])

    def _figure(self) -> Figure:
        figure = Figure(figsize=(7.5, 3))
        by_horizon, by_gap = figure.subplots(1, 2, sharey=True)
        places, dots = np.arange(len(self.horizons)) + 1, {"marker": "o", "markersize": 3}
        rmse = [accuracy.rmse for accuracy in self.horizons.values()]
        by_horizon.plot(places, rmse, color="black", label="V_h", **dots)
        for colour, (label, accuracy) in zip(style.PALETTE, self.methods.items(), strict=False):
            by_horizon.axhline(accuracy.rmse, color=colour, label=label, linewidth=1)
        figure.legend(loc="outside right center")
        by_horizon.set(xlabel="Horizon h", ylabel="RMSE against the real return")
        for label, rmse_by_rank in self.rmse_by_rank.items():
            by_gap.plot(places, rmse_by_rank, label=label, **dots)
        by_gap.set(xlabel="Horizons ranked by gap, smallest first")
        by_gap.legend()
        for axes in (by_horizon, by_gap):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return figure
