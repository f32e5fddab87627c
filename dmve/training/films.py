"""The videos of an evaluation: its first episode, and what the world model foresees."""

import logging
from collections.abc import Iterator

import numpy as np

from dmve import seeds
from dmve.envs.spaces import PICTURES
from dmve.storage import videos
from dmve.storage.replay import Replay
from dmve.training.collector import Episode
from dmve.training.learner import Learner

log = logging.getLogger(__name__)

PREDICTED_SEQUENCES = 6


def films(learner: Learner, episode: Episode, replay: Replay, step: int) -> Iterator[tuple]:
    """Each one's name and frames."""
    rows = episode.rows[: videos.MAX_FRAMES]
    seen = {name: np.stack([row[name] for row in rows]) for name in PICTURES if name in rows[0]}
    yield "episode", learner.in_colour(seen)
    if not len(replay):
        return
    moment = learner.config.seed, "video", step
    count = max(PREDICTED_SEQUENCES // len(learner.spaces.pictures), 1)
    batch = replay.sample(
        seeds.generator(*moment), PREDICTED_SEQUENCES, learner.config.batch_length
    )
    try:
        predicted = learner.spaces.in_colour(learner.predict(batch, seeds.key(*moment)))
    except Exception as error:
        log.warning("Could not make the prediction video: %s", error)
    else:
        pair = np.stack([learner.in_colour(batch), predicted])
        pair[:, batch["mask"] == 0] = 0  # Past the episode's end.
        yield "prediction", videos.comparison(*pair[:, :count])
