"""The agent as compiled, pure TensorFlow functions of nested dictionaries of arrays."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from dmve.agent import Agent, Belief, Result
from dmve.backend import optimizer, traces, xla
from dmve.backend.agents import agent_class
from dmve.backend.devices import Hardware
from dmve.backend.kernels import Kernels, Tensor, Tensors, float32
from dmve.backend.layers import Layers
from dmve.backend.runtime import tracing
from dmve.backend.weights import UPSTREAM_NAMES, Layout, Weight
from dmve.config.settings import Config
from dmve.distributions import Noise
from dmve.envs.spaces import Spaces
from dmve.errors import DmveError
from dmve.networks import State
from dmve.storage import cache

# Casting the weights would cost a decision more than 16 bits save it.
FOR_ACTING = Kernels(tf.float32, xla=True)
LOGGED_BY_THE_LOOP = {"step", "count", "episodes", "expl_amount", "fps"}
LOGGED_BY_THE_LOOP |= {"updates", "skipped_updates"}


class TensorFlowPrograms:
    """`model` is always the `weight` and `units` parts of a learner's state."""

    def __init__(self, config: Config, spaces: Spaces, hardware: Hardware):
        self.config, self.spaces, self.hardware = config, spaces, hardware
        self.kernels = Kernels(tf.as_dtype(hardware.dtype), hardware.xla, hardware.emulated)
        self._agent_class = agent_class(config)
        self.layout = self._declared_weights()
        # A single decision is all overhead, which XLA removes on a CPU too. Planning is not.
        self.policy_xla = hardware.xla or (config.jit == "auto" and config.method != "planet")
        functions: dict[str, tuple[Callable, bool]] = {
            "update": (self.update, hardware.xla),
            "collect": (lambda *inputs: self.policy(True, *inputs), self.policy_xla),
            "evaluate": (lambda *inputs: self.policy(False, *inputs), self.policy_xla),
            "predict": (self.predict, hardware.xla),
        }
        self.compiled = {
            name: tf.function(function, jit_compile=is_compiled, autograph=False)
            for name, (function, is_compiled) in functions.items()
        }
        self._traced: dict[tuple, Any] = {}

    def _declared_weights(self) -> Layout:
        declared: dict[str, Weight] = {}

        def declare(name: str, weight: Weight) -> Tensor:
            if declared.setdefault(name, weight) is not weight:
                raise DmveError(f"{self.config.agent} has two weights named {name}. Rename one.")
            return tf.zeros(weight.shape)

        with tf.Graph().as_default(), tracing(self):
            self._agent_class(Layers(self.config, self.spaces, self.kernels, declare), {})
        return Layout(declared)

    def run(self, name: str, *arguments: Any) -> Any:
        # A tf.function would spend several times a decision's work on matching its arguments.
        inputs = [traces.as_tensor(leaf) for leaf in tf.nest.flatten(arguments)]
        kind = name, *((x.dtype, *x.shape) for x in inputs)
        try:
            if kind not in self._traced:
                self._traced[kind] = self._trace(name, tf.nest.pack_sequence_as(arguments, inputs))
            return self._traced[kind](inputs)
        except tf.errors.ResourceExhaustedError:
            raise DmveError(
                f"The {self.hardware.device} ran out of memory. Free some and repeat the command, "
                "or start a run with a smaller --batch_size or --horizon."
            ) from None
        except tf.errors.OpError as error:
            xla.refuse_a_damaged_cache(error.message)
            raise

    def _trace(self, name: str, arguments: Any) -> Callable[[Sequence[Tensor]], Any]:
        def trace() -> Any:
            with tracing(self):
                return self.compiled[name].get_concrete_function(*arguments)

        # A subclass may depend on anything at all, so only the plain agent's trace is kept.
        code = self.config.agent == "dmve:Agent" and cache.package_digest()
        if code and (folder := cache.writable_folder("traces")):
            settings = vars(dataclasses.replace(self.config, seed=0, steps=0, logdir=""))
            inputs = tf.nest.map_structure(tf.TensorSpec.from_tensor, arguments)
            libraries = [x.__version__ for x in (tf, tfp, np)]
            facts = code, libraries, settings, self.spaces, self.hardware, name, inputs
            path = folder / cache.digest(*facts)
            return traces.as_function(traces.remembered(path, lambda: traces.portable(trace())))
        traced = trace()
        return lambda inputs: tf.nest.pack_sequence_as(
            traced.structured_outputs,
            list(traced.inference_fn.call_flat(*inputs, *traced.captured_inputs)),
        )

    def put(self, arrays: Any) -> Any:
        return tf.nest.map_structure(lambda array: tf.identity(tf.constant(array)), arrays)

    def get(self, tensors: Any) -> Any:
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), tensors)

    def gradients(
        self, state: dict, batch: Tensors, noise: Noise
    ) -> tuple[dict[str, Result], Tensors, Belief]:
        """Each optimizer's loss, and its flat gradient by its own weights, times the loss scale."""
        rows, before = {name: batch[name] for name in self.spaces.batch}, None
        if carried := state["carried"]:
            kept = batch["continues"][:, None]
            before = State(**{name: self.kernels.cast(kept * x) for name, x in carried.items()})
        weights, tape = self._weights(state), tf.GradientTape(persistent=True)

        def differentiate(group: str) -> list[Tensor]:
            own = {name: weights[name] for name in self.layout.names(group)}
            found = tape.gradient(losses[group].value, own, state["loss_scale"][group])
            if unused := [name for name in own if found[name] is None]:
                raise DmveError(
                    f"The {group}'s loss does not depend on its weight {unused[0]}. Use it there, "
                    "or declare it with the right layers.trained_by()."
                )
            return [tf.reshape(found[name], [-1]) for name in own]

        with tape:
            tape.watch(weights)
            agent = self._agent(weights, state["units"], self.kernels)
            belief, loss = agent.learn_world(rows, noise, before)
        losses = {"model": loss}
        gradients = {"model": differentiate("model")}
        if self.config.method != "planet":
            # With large batches, waiting for the model's gradient frees its activations first.
            awaited = [] if self.config.has_small_batches else gradients["model"]
            with tf.control_dependencies(awaited):
                belief = tf.nest.map_structure(tf.stop_gradient, belief)
            with tape:
                losses["actor"], losses["critic"] = agent.learn_behaviour(belief, noise)
            gradients |= {group: differentiate(group) for group in ("actor", "critic")}
        return losses, {group: tf.concat(parts, 0) for group, parts in gradients.items()}, belief

    def update(self, state: dict, batch: Tensors, key: Tensor) -> tuple[dict, Tensors]:
        """The next state, and this update's metrics, which are zero if it was skipped."""
        losses, gradients, belief = self.gradients(state, batch, Noise(key))
        finite = tf.math.is_finite(sum(loss.value for loss in losses.values()))
        changes, norms, applied = optimizer.step(
            self.config, self.layout, state, gradients, finite, self.kernels.dtype
        )
        if self.kernels.dtype != tf.float16:
            del changes["loss_scale"]  # It stays 1: only float16 lacks the range.
        length, changes["carried"] = self.config.batch_length, {}
        for name in state["carried"]:
            last = float32(getattr(belief.state, name)[length - 1 :: length])
            changes["carried"][name] = tf.where(applied, last, 0.0)
        log = Result(0, {})
        for group, loss in losses.items():
            name = UPSTREAM_NAMES[group]
            log = log.logging(**{f"{name}_loss": loss.value, f"{name}_grad_norm": norms[group]})
            log = log.logging(**loss.metrics)
        metrics = {name: tf.cast(value, tf.float32) for name, value in log.metrics.items()}
        for name, value in metrics.items():
            if name in LOGGED_BY_THE_LOOP or name.startswith(("train/", "test/", "time/")):
                raise DmveError(f"There is a metric named {name} already. Choose another name.")
            if value.shape.rank != name.endswith("_histogram"):
                raise DmveError(
                    f"The metric {name} has the shape {list(value.shape)}. Log a scalar, or a "
                    "vector under a name that ends in _histogram."
                )
        metrics = {
            name: tf.where(applied, x, 0.0) for name, x in (metrics | {"count": 1.0}).items()
        }
        return state | changes, metrics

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
        return self._agent(self._weights(model), model["units"], kernels)

    def _agent(self, weights: Tensors, units: Tensors, kernels: Kernels) -> Agent:
        layers = Layers(self.config, self.spaces, kernels, lambda name, _: weights[name])
        return self._agent_class(layers, units)

    def _weights(self, model: dict) -> Tensors:
        return {
            name: tf.reshape(model["weight"][optimizer][self.layout.spans[name]], shape)
            for name, (shape, _, optimizer) in self.layout.weights.items()
        }
