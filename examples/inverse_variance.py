"""Weigh each horizon by the inverse of its variance, after STEVE (Buckman et al., 1807.01675).

    python train.py --configs cpu --agent examples.inverse_variance:InverseVariance

STEVE takes that variance over an ensemble. Here it is over rollouts of the one stochastic model.
"""

import tensorflow as tf

import dmve


class InverseVariance(dmve.Agent):
    rollouts = 4  # --agent_kwargs '{rollouts: 8}' sets it.

    def horizon_weights(self, rollout, noise):
        belief, starts = rollout.belief, rollout.starts
        # The update's own rollout is left out, so that its luck does not pick its own weights.
        draws = []
        for number in range(self.rollouts):
            states = self.imagine(belief.state.at(starts), noise.fork(f"variance {number}"))
            draws.append(self.expansions(self.rollout(belief, starts, states)))
        return 1 / (tf.math.reduce_variance(tf.stack(draws), 0) + 1e-8)
