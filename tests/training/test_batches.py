"""Sequences that go on from one batch to the next."""

import numpy as np
import pytest
from numpy_train import NumpyPrograms
from run_support import assert_same_run, train_in_numpy
from toy_envs import Counting

from dmve.config.stacking import resolve
from dmve.training.startup import run_training

OPTIONS = dict(configs="debug", task="gym_count", obs="state", carry_state=0.7, train_steps=30)


class Numbered(Counting):
    """Its state is the time, and a number for the episode."""

    def reset(self, seed=None, options=None):
        self.number = seed % 1000
        return super().reset(seed)

    def observe(self, action):
        return super().observe(self.number)


@pytest.mark.parametrize(("terminates", "capacity"), [(False, 0), (True, 0), (False, 150)])
def test_a_continued_sequence_begins_at_the_row_after_the_last(tmp_path, terminates, capacity):
    seen = []

    class Recording(NumpyPrograms):
        def update(self, state, batch, key):
            seen.append(batch)
            return super().update(state, batch, key)

    options = OPTIONS | dict(env_kwargs=dict(length=40, terminates=terminates), steps=1000)
    run_training(resolve(logdir=tmp_path, replay_capacity=capacity, **options), Numbered, Recording)
    states, masks, continues = (
        np.array([batch[name] for batch in seen]) for name in ("state", "mask", "continues")
    )
    follows = (states[1:, :, 0] == states[:-1, :, -1] + [1, 0]).all(-1)
    assert follows[continues[1:] == 1].all() and not continues[0].any()
    has_room = states[:-1, :, -1, 0] * masks[:-1, :, -1] + 6 <= 40
    has_room &= masks[:-1, :, -1] == 1
    assert continues[1:][has_room].mean() == pytest.approx(0.7, abs=0.07)
    assert masks[:, :, :2].all() and masks.all() != terminates


def test_a_resumed_run_goes_on_with_the_same_sequences(tmp_path):
    options = OPTIONS | dict(env_kwargs={"length": 40}, replay_capacity=150)
    for steps in (300, 500):
        train_in_numpy(Numbered, logdir=tmp_path / "cut", steps=steps, **options)
    whole = train_in_numpy(Numbered, logdir=tmp_path / "whole", steps=500, **options)
    assert_same_run(tmp_path / "cut", whole)
