"""Small agents at chosen weights, for the tests of the algorithm."""

import collections
import dataclasses
from pathlib import Path

import numpy as np

from dmve.backend.runtime import load_tensorflow
from dmve.config.settling import settle
from dmve.config.stacking import resolve
from dmve.envs.actions import Actions
from dmve.envs.parts import Picture
from dmve.envs.spaces import Spaces
from dmve.storage.checkpoints import section
from dmve.training.learner import Learner, tensorflow_programs

tf = load_tensorflow()

from dmve.distributions import Noise, tfd  # noqa: E402

TINY = dict(cnn_depth=2, deter_size=12, stoch_size=5, num_units=16, horizon=6, free_nats=0.1)
TINY |= dict(action_init_std=1, batch_size=3, batch_length=6, precision=32, jit=False)
Report = collections.namedtuple("Report", "losses metrics details")
KEY = np.array([1, 2], np.int32)


class ConstantNoise(Noise):
    def normal(self, name, shape):
        return tf.fill(shape, 0.3)


def pixel_spaces(actions=2):
    return Spaces(
        Actions.box(-np.ones(actions), np.ones(actions)), (Picture(["image"], [64, 64, 3]),)
    )


def reference(name):
    with np.load(Path(__file__).parents[1] / "data" / "reference" / f"{name}.npz") as file:
        arrays = dict(file)
    arrays["batch/mask"] = np.ones((3, 6), np.float32)
    return {part: section(arrays, part) for part in ("batch", "weight", "grad", "expect")}


def make_learner(weights=None, spaces=None, **options):
    spaces = spaces or pixel_spaces()
    settings = settle(resolve(**TINY | options), spaces.actions.discrete)
    learner = Learner(settings, spaces, tensorflow_programs(settings, spaces))
    if weights:
        learner.restore(dataclasses.replace(learner.snapshot(), weight=weights))
    return learner


def details(agent, batch, noise):
    """The values between the batch and the losses. The same noise gives them as an update has."""
    config, nets, belief = agent.config, agent.nets, agent.observe(batch, noise)
    posterior = nets.rssm.gaussian(belief.posterior)
    prior = nets.rssm.gaussian(nets.rssm.prior(belief.state.deter))
    found = belief.reconstruction | {
        "embed": nets.encoder(agent.preprocess(belief.rows)),
        "deter": belief.state.deter,
        "reward": nets.reward(belief.state.features),
        "posterior": (posterior.mean(), posterior.stddev()),
        "prior": (prior.mean(), prior.stddev()),
        "kl": tf.reduce_mean(tfd.kl_divergence(posterior, prior)),
    }
    starts = agent.starts()
    states = agent.imagine(belief.state.at(starts), noise.fork("imagination"))
    if config.method == "dreamer":
        returns = agent.critic_target(agent.rollout(belief, starts, states[1:]), noise).value
        return found | {"imagined": states, "lambda_returns": returns}
    rollout = agent.rollout(belief, starts, states)
    return found | {
        "imagined": states,
        "expansions": agent.expansions(rollout),
        "gap": agent.gaps(rollout, noise),
        "selected": agent.horizon_weights(rollout, noise),
        "target": agent.critic_target(rollout, noise).value[0],
    }


def one_pass(learner, batch, noise=ConstantNoise, compiled=False, key=KEY, detailed=True):
    """The report, and each weight's gradient by name, as NumPy arrays."""
    programs = learner.programs

    def compute(state, batch):
        draws = noise(tf.constant(key))
        results, gradients, _ = programs.gradients(state, batch, draws)
        losses = {group: result.value for group, result in results.items()}
        metrics = {name: x for result in results.values() for name, x in result.metrics.items()}
        found = details(programs.agent(state, programs.kernels), batch, draws) if detailed else {}
        return Report(losses, metrics, found), gradients

    if compiled:
        compute = tf.function(compute, jit_compile=programs.hardware.xla, autograph=False)
    tf.config.run_functions_eagerly(not compiled)
    try:
        report, gradients = programs.get(compute(learner.state, programs.put(batch)))
    finally:
        tf.config.run_functions_eagerly(False)
    scales = programs.get(learner.state["loss_scale"])
    return report, programs.layout.split({k: g / scales[k] for k, g in gradients.items()})


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)
