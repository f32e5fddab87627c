"""Small agents at chosen weights, for the tests of the algorithm."""

from pathlib import Path

import numpy as np

from dmve import config, hardware
from dmve.learner import Learner, prefixed, section, tensorflow_programs
from dmve.spaces import Actions, Part, Spaces

tf = hardware.load_tensorflow()

from dmve.distributions import Noise  # noqa: E402

TINY = dict(cnn_depth=2, deter_size=12, stoch_size=5, num_units=16, horizon=6, free_nats=0.1)
TINY |= dict(action_init_std=1, batch_size=3, batch_length=6, precision=32, jit=False)
KEY = np.array([1, 2], np.int32)


class ConstantNoise(Noise):
    def normal(self, name, shape):
        return tf.fill(shape, 0.3)


def pixel_spaces(actions=2):
    return Spaces(Actions.box(-np.ones(actions), np.ones(actions)), Part(["image"], [64, 64, 3]))


def reference(name):
    with np.load(Path(__file__).parent / "data" / "reference" / f"{name}.npz") as file:
        arrays = dict(file)
    arrays["batch/mask"] = np.ones((3, 6), np.float32)
    return {part: section(arrays, part) for part in ("batch", "weight", "grad", "expect")}


def make_learner(weights=None, spaces=None, **options):
    spaces = spaces or pixel_spaces()
    settings = config.resolve(**TINY | options).for_actions(spaces.actions.discrete)
    learner = Learner(settings, spaces, tensorflow_programs(settings, spaces))
    if weights:
        learner.restore(learner.snapshot() | prefixed("weight", weights))
    return learner


def one_pass(learner, batch, noise=ConstantNoise, compiled=False, key=KEY):
    """The report, and each weight's gradient by name, as NumPy arrays."""
    programs = learner.programs

    def compute(state, batch):
        return programs.gradients(state, batch, noise(tf.constant(key)))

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
