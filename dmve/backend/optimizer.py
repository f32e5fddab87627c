"""Adam and Muon, with clipping, decay and loss scaling, as pure functions of flat vectors."""

import math
import re

import numpy as np
import tensorflow as tf

from dmve.backend.kernels import Tensor, Tensors, compiled
from dmve.backend.weights import UPSTREAM_NAMES, Layout
from dmve.config.settings import Config

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-7
SCALE_GROWS_EVERY, MAX_LOSS_SCALE = 2000, 2.0**24
# Jordan et al.'s Newton-Schulz polynomial. Each round lifts small singular values 3.4-fold.
POLYNOMIAL, ROUNDS = (3.4445, -4.775, 2.0315), 3
ADAM_STEP = 0.2  # The root mean square of a usual Adam step, in learning rates. Muon matches it.


@compiled
def adam(slots: Tensors, gradient: Tensor, correction: Tensor) -> Tensors:
    """The two moments, and the direction to step against."""
    mean = BETA1 * slots["mean"] + (1 - BETA1) * gradient
    square = BETA2 * slots["square"] + (1 - BETA2) * tf.square(gradient)
    direction = correction * mean / (tf.sqrt(square) + EPSILON)
    return {"mean": mean, "square": square, "direction": direction}


@compiled
def descend(slots: Tensors, new: Tensors, rate: Tensor, kept: Tensor, apply: Tensor) -> Tensors:
    new = new | {"weight": kept * slots["weight"] - rate * new["direction"]}
    return {name: tf.where(apply, new[name], slots[name]) for name in slots}


def orthogonalised(matrix: Tensor, dtype: tf.DType) -> Tensor:
    """With the same singular vectors, and all but the faintest singular values near 1."""
    is_wide, (a, b, c) = matrix.shape[0] <= matrix.shape[1], POLYNOMIAL
    x = tf.cast(matrix * tf.math.rsqrt(2 * tf.nn.l2_loss(matrix) + 1e-30), dtype)
    eye = tf.eye(min(matrix.shape), dtype=dtype)
    for _ in range(ROUNDS):
        gram = tf.matmul(x, x, transpose_a=not is_wide, transpose_b=is_wide)
        factor = a * eye + b * gram + c * (gram @ gram)
        x = factor @ x if is_wide else x @ factor
    return tf.cast(x, tf.float32)


def muon(layout: Layout, momentum: Tensor, direction: Tensor, dtype: tf.DType) -> Tensor:
    """The model's direction: each matrix's orthogonalised momentum, and Adam's for the rest."""
    parts = []
    for name in layout.names("model"):
        (shape, init, _), span = layout.weights[name], layout.spans[name]
        rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        if init in ("glorot", "orthogonal") and min(rows, columns) > 1:
            matrix = orthogonalised(tf.reshape(momentum[span], [rows, columns]), dtype)
            parts.append(ADAM_STEP * math.sqrt(max(rows, columns)) * tf.reshape(matrix, [-1]))
        else:
            parts.append(direction[span])
    return tf.concat(parts, 0)


def step(
    config: Config,
    layout: Layout,
    state: dict,
    gradients: Tensors,
    finite_loss: Tensor,
    dtype: tf.DType,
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
        new, kept = adam(slots, gradient, correction), _kept_share(config, layout, group)
        if group == "model" and config.model_optimizer == "muon":
            momentum = BETA1 * new["mean"] + (1 - BETA1) * gradient  # Nesterov's.
            new["direction"] = muon(layout, momentum, new["direction"], dtype)
        for slot, value in descend(slots, new, tf.constant(rates[group]), kept, apply).items():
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
