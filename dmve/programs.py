"""The agent as compiled, pure TensorFlow functions of nested dictionaries of arrays."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from dmve import optimizer
from dmve.agent import Agent, Report
from dmve.config import Config
from dmve.distributions import Noise
from dmve.errors import DmveError
from dmve.hardware import Hardware, no_garbage_collection
from dmve.kernels import Kernels, Tensor
from dmve.layout import UPSTREAM_NAMES, Layout, owner
from dmve.networks import Networks, Tensors
from dmve.spaces import Spaces

# Casting the weights would cost a decision more than 16 bits save it.
FOR_ACTING = Kernels(tf.float32, xla=True)


class TensorFlowPrograms:
    """`model` is always the `weight` and `scale` parts of a learner's state."""

    def __init__(self, config: Config, spaces: Spaces, hardware: Hardware):
        self.config, self.spaces, self.hardware = config, spaces, hardware
        self.kernels = Kernels(tf.as_dtype(hardware.dtype), hardware.xla)
        shapes: dict[str, tuple[int, ...]] = {}
        with tf.Graph().as_default():
            Networks(config, spaces, self.kernels, lambda n, s: tf.zeros(shapes.setdefault(n, s)))
        self.layout = Layout(shapes)
        # A single decision is all overhead, which XLA removes on a CPU too. Planning is not.
        self.policy_xla = hardware.xla or (config.jit == "auto" and config.method != "planet")
        functions: dict[str, tuple[Callable, bool]] = {
            "update": (self.update, hardware.xla),
            "collect": (lambda *inputs: self.policy(True, *inputs), self.policy_xla),
            "evaluate": (lambda *inputs: self.policy(False, *inputs), self.policy_xla),
            "predict": (self.predict, hardware.xla),
        }
        self.compiled = {
            name: tf.function(function, jit_compile=xla, autograph=False)
            for name, (function, xla) in functions.items()
        }

    def run(self, name: str, *arguments: Any) -> Any:
        try:
            with no_garbage_collection():
                return self.compiled[name](*arguments)
        except tf.errors.ResourceExhaustedError:
            raise DmveError(
                f"The {self.hardware.device} ran out of memory. Free some and repeat the command, "
                "or start a run with a smaller --batch_size or --horizon."
            ) from None

    def put(self, arrays: Any) -> Any:
        return tf.nest.map_structure(lambda array: tf.identity(tf.constant(array)), arrays)

    def get(self, tensors: Any) -> Any:
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), tensors)

    def gradients(self, state: dict, batch: Tensors, noise: Noise) -> tuple[Report, Tensors]:
        """Each loss's gradient by its own weights, flat, and times the loss scale."""
        report = self.agent(state, self.kernels).learn(batch, noise, state["loss_scale"])
        flat = {name: tf.reshape(gradient, [-1]) for name, gradient in report.gradients.items()}
        groups = {group: self.layout.names(group) for group in report.losses}
        return report, {g: tf.concat([flat[n] for n in names], 0) for g, names in groups.items()}

    def update(self, state: dict, batch: Tensors, key: Tensor) -> tuple[dict, Tensors]:
        """The next state, and this update's metrics, which are zero if it was skipped."""
        report, gradients = self.gradients(state, batch, Noise(key))
        finite = tf.math.is_finite(sum(report.losses.values()))
        changes, norms, applied = optimizer.step(self.config, self.layout, state, gradients, finite)
        if self.kernels.dtype != tf.float16:
            del changes["loss_scale"]  # It stays 1: only float16 lacks the range.
        metrics = dict(report.metrics)
        for group, loss in report.losses.items():
            metrics[f"{UPSTREAM_NAMES[group]}_loss"] = loss
            metrics[f"{UPSTREAM_NAMES[group]}_grad_norm"] = norms[group]
        metrics = {name: tf.where(applied, value, 0.0) for name, value in metrics.items()}
        return state | changes, metrics | {"count": tf.cast(applied, tf.float32)}

    def policy(
        self,
        training: bool,
        model: dict,
        observation: Tensors,
        memory: Tensors,
        amount: Tensor,
        key: Tensor,
    ) -> Tensors:
        return self.agent(model).policy(observation, memory, amount, Noise(key), training)

    def predict(self, model: dict, batch: Tensors, key: Tensor) -> Tensor:
        return self.agent(model).predict(batch, Noise(key))

    def agent(self, model: dict, kernels: Kernels = FOR_ACTING) -> Agent:
        weights = {
            name: tf.reshape(model["weight"][owner(name)][self.layout.spans[name]], shape)
            for name, shape in self.layout.shapes.items()
        }
        return Agent(self.config, self.spaces, kernels, weights, model["scale"])
