"""PlaNet's planner: the cross-entropy method on the world model's summed rewards."""

import tensorflow as tf

from dmve.backend.kernels import Tensor
from dmve.config.settings import Config
from dmve.distributions import Noise, nearest_action
from dmve.envs.actions import Actions
from dmve.networks import Networks, State


def plan(
    config: Config, actions: Actions, nets: Networks, state: State, legal: Tensor, noise: Noise
) -> Tensor:
    """The first action of the best plan found from each of E states. Returns [E, actions]."""
    count, horizon, candidates = state.stoch.shape[0], config.plan_horizon, config.plan_candidates
    start = State(*(tf.repeat(x, candidates, 0) for x in state))

    def refit(belief: tuple[Tensor, Tensor], iteration: Tensor) -> tuple[Tensor, Tensor]:
        (mean, std), draws = belief, noise.at(iteration)
        shape = [count, candidates, horizon, actions.size]
        plans = tf.clip_by_value(mean + std * draws.normal("plans", shape), -1, 1)
        state, total = start, 0
        for step, action in enumerate(tf.unstack(tf.reshape(plans, [-1, *shape[2:]]), axis=1)):
            z_draws = draws.fork(step).normal("z", state.stoch.shape)
            action = nearest_action(actions, action, nets.decoder.legal(state.features))
            state = nets.rssm.imagine_step(state, action, z_draws)
            total += nets.reward(state.features)
        best = tf.math.top_k(tf.reshape(total, shape[:2]), config.plan_elites).indices
        elites = tf.gather(plans, best, batch_dims=1)
        return tf.reduce_mean(elites, 1, True), tf.math.reduce_std(elites, 1, True)

    zeros = tf.zeros([count, 1, horizon, actions.size])
    mean, _ = tf.foldl(refit, tf.range(config.plan_iterations), (zeros, zeros + 1))
    return nearest_action(actions, mean[:, 0, 0], legal)
