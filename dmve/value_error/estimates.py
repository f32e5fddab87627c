"""Every value estimate of a state, made by the agent's own code as an update would make it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dmve.agent import (
    Agent,
    Report,
    discount_weights,
    lambda_returns,
    select_horizons,
    selected_mean,
    value_expansions,
)
from dmve.collector import stack
from dmve.distributions import Noise
from dmve.kernels import Tensor
from dmve.learner import Learner
from dmve.networks import State, Tensors
from dmve.spaces import Arrays

DRAWS = 32  # Of each estimate, which is itself random: it rests on one imagined rollout.
SELECTIONS = ("gap", "noise", "random", "shortest")


def estimates(agent: Agent, batch: Tensors, row: Tensor, noise: Noise) -> tuple[Tensors, Tensors]:
    """At one row of each sequence: the estimates by name, and the gaps by selection."""
    config, count = agent.config, batch["mask"].shape[0]

    def at_row(starts: State) -> State:
        return State(*(tf.reshape(x, [count, -1, x.shape[-1]])[:, row] for x in starts))

    posterior, reconstruction = agent.learn_world(batch, noise, Report({}, {}, {}, {}))
    states = agent.imagine(at_row(agent.starts(posterior)), noise.fork("imagination"))
    reward, value = agent.nets.reward(states), agent.nets.critic(states)
    discount = agent.discounts(states)
    weight = discount_weights(discount)
    expansions = value_expansions(reward, value, weight)

    values, gaps = {"expansions": expansions}, {}
    for selection in SELECTIONS:
        settings = dataclasses.replace(config, method="dmve", selection=selection)
        dmve = Agent(settings, agent.spaces, agent.kernels, agent.weights, agent.scales)
        twins = dmve.twin_starts(posterior, reconstruction, batch["action"], noise)
        gap = dmve.gaps(expansions, twins and at_row(twins), weight, noise)
        selected = select_horizons(gap, min(config.top_k, config.horizon))
        values[selection] = selected_mean(expansions, selected)
        if twins:
            gaps[selection] = gap
    values["lambda"] = lambda_returns(reward, value, discount, config.disclam)[0]
    values["critic"] = value[0]
    return tf.nest.map_structure(lambda x: x * agent.scales["reward"], (values, gaps))


def estimator(learner: Learner) -> Callable[[Sequence[Arrays], np.ndarray], tuple[Arrays, Arrays]]:
    """A function from an episode's rows so far, and a key, to `estimates` at the last of them."""
    programs: Any = learner.programs
    length = learner.config.batch_length

    @tf.function(autograph=False)
    def compiled(model: dict, batch: Tensors, row: Tensor, key: Tensor) -> tuple[Tensors, Tensors]:
        return estimates(programs.agent(model), batch, row, Noise(key))

    def estimate(rows: Sequence[Arrays], key: np.ndarray) -> tuple[Arrays, Arrays]:
        recent = rows[1 - length :]  # With `pcont`, a sequence's last row is no start.
        sequence = stack([*recent, *[recent[-1]] * (length - len(recent))])
        sequence["mask"] = np.ones(length, np.float32)
        batch = {name: np.stack([sequence[name]] * DRAWS) for name in learner.spaces.batch}
        return programs.get(compiled(learner.model, batch, np.array(len(recent) - 1), key))

    return estimate
