"""The optimizers against plain NumPy."""

import collections

import numpy as np
from agent_support import KEY, make_learner, one_pass, reference, relative_error

from dmve.distributions import Noise

FILE = reference("dreamer")
WEIGHTS, BATCH = FILE["weight"], FILE["batch"]


def eager_update(learner, batch):
    learner.commit(learner.programs.update(learner.state, learner.programs.put(batch), KEY))
    return learner.snapshot().weight


def test_two_adam_steps_with_clipping_and_decay():
    options = dict(grad_clip=2, weight_decay=0.1, weight_decay_pattern="value/.*kernel")
    learner = make_learner(WEIGHTS, actor_lr=1e-2, value_lr=2e-2, **options)
    weights, mean, square = dict(WEIGHTS), *(collections.defaultdict(float) for _ in range(2))
    clipped = set()
    for count in (1, 2):
        _, gradients = one_pass(learner, BATCH, Noise)
        for group, rate in {"model": 6e-4, "actor": 1e-2, "critic": 2e-2}.items():
            names = learner.programs.layout.names(group)
            norm = np.sqrt(sum(np.square(gradients[name], dtype=float).sum() for name in names))
            clipped.add(norm > 2)
            for name in names:
                gradient = gradients[name] * min(1, 2 / norm)
                mean[name] = 0.9 * mean[name] + 0.1 * gradient
                square[name] = 0.999 * square[name] + 0.001 * gradient**2
                size = rate * np.sqrt(1 - 0.999**count) / (1 - 0.9**count)
                kept = 0.9 if group == "critic" and "kernel" in name else 1
                weights[name] = kept * weights[name] - size * mean[name] / (
                    square[name] ** 0.5 + 1e-7
                )
        for name, weight in eager_update(learner, BATCH).items():
            np.testing.assert_allclose(weight, weights[name], atol=2e-5, err_msg=name)
    assert clipped == {True, False}
    assert (
        relative_error(learner.snapshot().mean["rssm/gru/kernel"], mean["rssm/gru/kernel"]) < 1e-3
    )


def test_a_non_finite_update_is_skipped_and_counted():
    learner = make_learner(WEIGHTS)
    before = eager_update(learner, BATCH)
    after = eager_update(learner, BATCH | {"reward": BATCH["reward"] * np.nan})
    np.testing.assert_equal(after, before)
    assert [learner.counter(n) for n in ("applied", "skipped", "skipped_in_a_row")] == [1, 1, 1]
    assert np.isfinite(learner.take_metrics()["model_loss"])
    eager_update(learner, BATCH)
    assert [learner.counter(n) for n in ("applied", "skipped", "skipped_in_a_row")] == [2, 1, 0]
