"""Adam with clipping, weight decay and loss scaling, as pure functions of flat vectors."""

import re

import numpy as np
import tensorflow as tf

from dmve.config import Config
from dmve.kernels import Tensor, compiled
from dmve.layout import UPSTREAM_NAMES, Layout
from dmve.networks import Tensors

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-7
SCALE_GROWS_EVERY, MAX_LOSS_SCALE = 2000, 2.0**24


@compiled
def adam(slots: Tensors, gradient: Tensor, rate: Tensor, kept: Tensor, apply: Tensor) -> Tensors:
    mean = BETA1 * slots["mean"] + (1 - BETA1) * gradient
    square = BETA2 * slots["square"] + (1 - BETA2) * tf.square(gradient)
    weight = kept * slots["weight"] - rate * mean / (tf.sqrt(square) + EPSILON)
    updated = {"weight": weight, "mean": mean, "square": square}
    return {name: tf.where(apply, updated[name], slots[name]) for name in slots}


def step(
    config: Config, layout: Layout, state: dict, gradients: Tensors, finite_loss: Tensor
) -> tuple[dict, Tensors, Tensor]:
    """Apply all gradients, or none if one is not finite. They come times their loss scale.

    Returns the parts of `state` that change, the gradient norms, and whether they were applied.
    """
    gradients = {group: gradients[group] / state["loss_scale"][group] for group in gradients}
    norms = {group: tf.sqrt(2 * tf.nn.l2_loss(gradient)) for group, gradient in gradients.items()}
    finite = {group: tf.math.is_finite(norm) for group, norm in norms.items()}
    apply = finite_loss & tf.reduce_all(list(finite.values()))
    count = tf.cast(state["applied"] + 1, tf.float32)
    correction = tf.sqrt(1 - BETA2**count) / (1 - BETA1**count)
    grow = apply & (state["applied"] % SCALE_GROWS_EVERY == SCALE_GROWS_EVERY - 1)
    rates = {"model": config.model_lr, "actor": config.actor_lr, "critic": config.value_lr}

    changes: dict = {"weight": {}, "mean": {}, "square": {}, "loss_scale": {}}
    for group, gradient in gradients.items():
        if config.grad_clip:
            gradient *= config.grad_clip / tf.maximum(norms[group], config.grad_clip)
        slots = {slot: state[slot][group] for slot in ("weight", "mean", "square")}
        kept = _kept_share(config, layout, group)
        for slot, value in adam(slots, gradient, rates[group] * correction, kept, apply).items():
            changes[slot][group] = value
        factor = tf.where(finite[group], tf.where(grow, 2.0, 1.0), 0.5)
        scale = tf.clip_by_value(factor * state["loss_scale"][group], 1, MAX_LOSS_SCALE)
        changes["loss_scale"][group] = scale
    changes["applied"] = state["applied"] + tf.cast(apply, tf.int32)
    changes["skipped"] = state["skipped"] + tf.cast(~apply, tf.int32)
    changes["skipped_in_a_row"] = tf.where(apply, 0, state["skipped_in_a_row"] + 1)
    return changes, norms, apply


def _kept_share(config: Config, layout: Layout, group: str) -> Tensor:
    if not config.weight_decay:
        return tf.ones([])
    kept = np.ones(layout.sizes[group], np.float32)
    for name in layout.names(group):
        if re.search(config.weight_decay_pattern, f"{UPSTREAM_NAMES[group]}/{name}"):
            kept[layout.spans[name]] -= config.weight_decay
    return tf.constant(kept)
