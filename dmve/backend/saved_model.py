"""The policy step as a SavedModel that needs only TensorFlow."""

from pathlib import Path
from typing import Any

import tensorflow as tf


def save(programs: Any, model: dict, blank_memory: dict, folder: Path) -> None:
    """`reset(seed)` gives a memory; `step(observation, memory)`, an action and the next."""
    module = tf.Module()
    module.model = tf.nest.map_structure(tf.Variable, model)

    def reset(seed: tf.Tensor = 0) -> dict[str, tf.Tensor]:
        return programs.put(blank_memory) | {"key": tf.stack([seed, 0])}

    def step(observation: dict, memory: dict) -> tuple[tf.Tensor, dict]:
        model = {
            part: {k: v.value() for k, v in module.model[part].items()} for part in module.model
        }
        inputs = {name: array[None] for name, array in observation.items()}
        key, amount = memory["key"], programs.config.eval_noise
        memory = programs.policy(False, model, inputs, memory, amount, key)
        action = programs.spaces.actions.decode(memory["action"][0], tf.experimental.numpy)
        return action, memory | {"key": key + tf.constant([0, 1])}

    observation = {name: tf.TensorSpec(*field) for name, field in programs.spaces.inputs.items()}
    memory = tf.nest.map_structure(tf.TensorSpec.from_tensor, reset())
    module.reset = tf.function(reset, [tf.TensorSpec([], tf.int32)], autograph=False)
    module.step = tf.function(
        step, [observation, memory], autograph=False, jit_compile=programs.policy_xla
    )
    module.action_repeat = tf.Variable(programs.config.action_repeat, trainable=False)

    def flat_step(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        seen = {name: inputs[name] for name in observation}
        action, kept = module.step(seen, {name: inputs[f"memory_{name}"] for name in memory})
        return _flat(kept) | {"action": action, "action_repeat": module.action_repeat.value()}

    def signature(function: Any, specs: dict) -> Any:
        return tf.function(function, autograph=False).get_concrete_function(**specs)

    # Servers and converters take flat tensors by name.
    signatures = {
        "serving_default": signature(flat_step, observation | _flat(memory)),
        "reset": signature(lambda seed: _flat(reset(seed)), {"seed": tf.TensorSpec([], tf.int32)}),
    }
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)


def _flat(memory: dict) -> dict:
    return {f"memory_{name}": value for name, value in memory.items()}
