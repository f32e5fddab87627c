"""Every value estimate of a state, made by the agent's own code as an update would make it."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dmve.agent import Agent, selected_mean
from dmve.backend.kernels import Tensor, Tensors
from dmve.distributions import Noise
from dmve.envs.spaces import Arrays
from dmve.training.collector import stack
from dmve.training.learner import Learner

DRAWS = 32  # Of each estimate, which is itself random: it rests on one imagined rollout.
SELECTIONS = ("gap", "noise", "random", "shortest")


def estimates(agent: Agent, batch: Tensors, row: Tensor, noise: Noise) -> tuple[Tensors, Tensors]:
    """At one row of each sequence: the estimates by name, and the gaps by selection."""
    config, (count, length) = agent.config, batch["mask"].shape
    belief, starts = agent.observe(batch, noise), length * tf.range(count, dtype=row.dtype) + row
    states = agent.imagine(belief.state.at(starts), noise.fork("imagination"))
    rollout = agent.rollout(belief, starts, states)
    values = {
        "target": agent.critic_target(rollout, noise).value[0],
        "lambda": rollout.lambda_returns(config.disclam)[0],
        "critic": rollout.value[0],
    }
    gaps = {}
    for selection in SELECTIONS:
        # The paper's rules, whatever the run's method and class, on the run's networks.
        dmve, top_k = copy.copy(agent), min(config.top_k, config.horizon)
        dmve.config = dataclasses.replace(config, method="dmve", selection=selection, top_k=top_k)
        values["expansions"] = Agent.expansions(dmve, rollout)
        weights = Agent.horizon_weights(dmve, rollout, noise)
        values[selection] = selected_mean(values["expansions"], weights)
        if selection in ("gap", "noise"):
            gaps[selection] = Agent.gaps(dmve, rollout, noise)
    return tf.nest.map_structure(lambda x: x * agent.units["reward"], (values, gaps))


def estimator(learner: Learner) -> Callable[[Sequence[Arrays], np.ndarray], tuple[Arrays, Arrays]]:
    """A function from an episode's rows so far, and a key, to `estimates` at the last of them."""
    programs: Any = learner.programs
    length = learner.config.batch_length

    @tf.function(autograph=False)
    def compiled(model: dict, batch: Tensors, row: Tensor, key: Tensor) -> tuple[Tensors, Tensors]:
        return estimates(programs.agent(model), batch, row, Noise(key))

    def estimate(rows: Sequence[Arrays], key: np.ndarray) -> tuple[Arrays, Arrays]:
        recent = rows[1 - length :]
        sequence = stack([*recent, *[recent[-1]] * (length - len(recent))])
        sequence["mask"] = np.ones(length, np.float32)
        batch = {name: np.stack([sequence[name]] * DRAWS) for name in learner.spaces.batch}
        return programs.get(compiled(learner.model, batch, np.array(len(recent) - 1), key))

    return estimate
