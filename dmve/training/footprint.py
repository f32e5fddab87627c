"""Estimates of the memory and the disk that a run needs."""

from dmve.config.settings import Config
from dmve.envs.spaces import Spaces
from dmve.storage.replay import row_bytes

LIBRARY_BYTES, WORKER_BYTES, VIDEO_BYTES = 0.9e9, 0.3e9, 3e6


def disk_bytes(config: Config, spaces: Spaces, parameters: int) -> float:
    stored = min(config.steps, config.replay_capacity or config.steps)
    replay = stored / config.action_repeat * sum(row_bytes(spaces.row).values())
    checkpoints = 4 * parameters * (3 * 3 + 1)  # Latest, previous and the next with Adam; the best.
    videos = config.steps / config.eval_every if config.log_images and spaces.image else 0
    return replay + checkpoints + videos * VIDEO_BYTES


def memory_bytes(config: Config, spaces: Spaces, parameters: int, dtype: str) -> float:
    """It does not depend on the length of the run, since replay stays on disk."""
    per_frame = 7000 * config.cnn_depth if spaces.image else 0
    per_imagined_state = 8 * config.num_units + 10 * config.deter_size
    values = (
        config.batch_size * config.batch_length * (per_frame + config.horizon * per_imagined_state)
    )
    workers = config.envs + 1 if config.parallel == "process" else 0
    activations = values * (4 if dtype == "float32" else 2)
    return LIBRARY_BYTES + workers * WORKER_BYTES + 40 * parameters + activations
