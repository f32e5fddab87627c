"""How far an agent's value estimates lie from the returns that its policy really collects."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dmve import seeds
from dmve.analysis.value_error.returns import MAX_DISCOUNT, Returns, real_returns
from dmve.envs import workers
from dmve.envs.spaces import Arrays
from dmve.errors import DmveError
from dmve.storage.checkpoints import Model
from dmve.storage.rundir import RunDir
from dmve.training.collector import Episode, evaluation_episodes, evaluation_lanes
from dmve.training.learner import Learner

ROLLOUTS_AT_ONCE = 8


class Measurement(NamedTuple):
    """At one state, in the environment's units of reward."""

    real: Returns
    estimates: Arrays  # By name, [draws] or [H, draws].
    gaps: Arrays  # By selection, [H, draws].


def measure(
    run: RunDir, saved: Model, states: int, rollouts: int, seed: int
) -> Iterator[Measurement]:
    """Each state comes from an episode of its own, so measurements are independent."""
    # The actor's own samples and no more: the policy that imagination follows.
    config = dataclasses.replace(run.config(), expl="additive_gaussian", eval_noise=0)
    if config.method == "planet":
        raise DmveError("PlaNet has no critic, so it has no value error. Leave out --value_error.")
    if config.discount > MAX_DISCOUNT:
        raise DmveError(f"--value_error needs a run with a discount of at most {MAX_DISCOUNT}.")
    # The critic looks past the time limit, so the real rollouts do too.
    endless = dataclasses.replace(config, time_limit=2**31)
    known = run.known_spaces()
    with (
        workers.started(config, evaluation_lanes(config, states), saved=known) as players,
        workers.started(endless, min(rollouts, ROLLOUTS_AT_ONCE), saved=known) as branches,
    ):
        learner = Learner.of(config, players[0].call("describe").spaces, saved)
        from dmve.analysis.value_error.estimates import estimator  # Only now is TensorFlow loaded.

        estimate = estimator(learner)

        def at_one_state(episode: Episode) -> Measurement:
            row = int(seeds.generator(episode.seed, "state").integers(len(episode.rows) - 1))
            estimates, gaps = estimate(episode.rows[: row + 1], seeds.key(episode.seed, "estimate"))
            if not all(np.isfinite(values).all() for values in estimates.values()):
                raise DmveError("The value estimates are not finite. Try the other --checkpoint.")
            real = real_returns(learner, branches, episode, row, rollouts)
            return Measurement(real, estimates, gaps)

        for first in range(0, states, len(players)):
            names = ((seed, number) for number in range(first, states))
            episodes = evaluation_episodes(learner, players, names, program="collect")
            yield from map(at_one_state, episodes)
