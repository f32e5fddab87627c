"""The policy step as a SavedModel that needs only TensorFlow."""

import functools
import operator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from dmve.envs.parts import Part, Picture
from dmve.envs.spaces import MASK, Spaces


def save(programs: Any, model: dict, blank_memory: dict, folder: Path) -> None:
    """`reset(seed)` gives a memory; `step(encode(entries), memory)`, an action and the next."""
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
    module.encode = _encoder(programs.spaces)
    module.action_repeat = tf.Variable(programs.config.action_repeat, trainable=False)

    def flat_step(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        seen = {name: inputs[name] for name in observation}
        action, kept = module.step(seen, {name: inputs[f"memory_{name}"] for name in memory})
        leaves = zip(
            programs.spaces.actions.controls, _leaves(programs.spaces, action), strict=True
        )
        outputs = {"_".join(map(str, ["action", *x.path])): value for x, value in leaves}
        return _flat(kept) | outputs | {"action_repeat": module.action_repeat.value()}

    def signature(function: Any, specs: dict) -> Any:
        return tf.function(function, autograph=False).get_concrete_function(**specs)

    # Servers and converters take flat tensors by name.
    signatures = {
        "serving_default": signature(flat_step, observation | _flat(memory)),
        "reset": signature(lambda seed: _flat(reset(seed)), {"seed": tf.TensorSpec([], tf.int32)}),
    }
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)


def _leaves(spaces: Spaces, action: Any) -> list[tf.Tensor]:
    return [functools.reduce(operator.getitem, x.path, action) for x in spaces.actions.controls]


def _encoder(spaces: Spaces) -> Any:
    """`Spaces.encode` in TensorFlow, whose resizing may differ from Pillow's by a level of grey."""
    vectors = spaces.vectors if spaces.sees_state else ()

    def picture(part: Picture, array: tf.Tensor) -> tf.Tensor:
        array = tf.experimental.numpy.moveaxis(array, (part.axis, part.axis + 1), (0, 1))
        array = tf.reshape(array, [*tf.unstack(tf.shape(array)[:2]), part.depth])
        array = tf.gather(tf.where(tf.math.is_finite(array), array, 0), part.channels, axis=2)
        if part.white:
            array = tf.clip_by_value(tf.round(array * 255 / part.white), 0, 255)
        array = tf.image.resize(array, [spaces.side] * 2, antialias=True)
        return tf.cast(tf.round(array), tf.uint8) if part.white else array

    def vector(part: Part, array: tf.Tensor) -> tf.Tensor:
        array = tf.reshape(array, [-1])
        options = [np.arange(x, x + n) for x, n in zip(part.first, part.classes, strict=True)]
        if not options:
            return array
        return tf.cast(tf.repeat(array, part.classes) == np.concatenate(options), tf.float32)

    def encode(entries: dict) -> dict:
        columns = {"state": [vector(part, entries[part.name]) for part in vectors]}
        for part in spaces.pictures:
            columns.setdefault(part.field, []).append(picture(part, entries[part.name]))
        columns[MASK] = [tf.cast(entries[MASK] != 0, tf.uint8)] if spaces.mask else []
        return {name: tf.concat(columns[name], -1) for name in spaces.inputs}

    shapes: dict[str, list] = {part.name: list(part.shape) for part in (*spaces.pictures, *vectors)}
    for part in spaces.pictures:  # A rendering comes in any size.
        shapes[part.name][part.axis : part.axis + 2] = None, None
    shapes |= {MASK: [sum(spaces.actions.choices)]} if spaces.mask else {}
    specs = {name: tf.TensorSpec(shape) for name, shape in shapes.items()}
    return tf.function(encode, [specs], autograph=False)


def _flat(memory: dict) -> dict:
    return {f"memory_{name}": value for name, value in memory.items()}
