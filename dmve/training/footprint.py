"""Estimates of the memory and the disk that a run needs."""

from dmve.config.settings import Config
from dmve.envs.spaces import Spaces
from dmve.storage.packing import row_bytes
from dmve.storage.replay import segment_bytes
from dmve.training.collector import evaluation_lanes

LIBRARY_BYTES, WORKER_BYTES, VIDEO_BYTES = 0.9e9, 0.3e9, 6e6
# A little under what the walker's images give. A real camera's noise may not compress at all.
COMPRESSION = {"dmc": 3, "atari": 3}


def disk_bytes(config: Config, spaces: Spaces, parameters: int, imported: float = 0) -> float:
    """`imported` is the steps of a dataset."""
    sizes = row_bytes(spaces.row)
    sizes["image"] = sizes.get("image", 0) // COMPRESSION.get(config.suite, 1)
    per_step = sum(sizes.values()) / config.action_repeat
    replay = (imported + (config.steps if config.envs else 0)) * per_step
    if kept := config.replay_capacity * per_step:
        # Dropped episodes stay in the oldest segment, and in two more for the checkpoints' sake.
        segment = segment_bytes(kept) + (config.time_limit or 0) * per_step
        replay = min(replay, kept + 3 * segment)
    # The latest, the previous and the next, each with Adam's moments and the best; and best.npz.
    checkpoints = 4 * parameters * (3 * 4 + 1)
    videos = config.steps / config.eval_every if config.log_images and spaces.pictures else 0
    return replay + checkpoints + videos * VIDEO_BYTES


def memory_bytes(config: Config, spaces: Spaces, parameters: int, dtype: str) -> float:
    """It does not depend on the length of the run, since replay stays on disk."""
    per_frame = 1.7 * config.image_size**2 * config.cnn_depth if spaces.pictures else 0
    per_imagined_state = 8 * config.num_units + 10 * config.deter_size
    values = (
        config.batch_size * config.batch_length * (per_frame + config.horizon * per_imagined_state)
    )
    workers = config.envs + evaluation_lanes(config, config.eval_episodes)
    per_worker = WORKER_BYTES if config.parallel == "process" else 0
    activations = values * (4 if dtype == "float32" else 2)
    return LIBRARY_BYTES + 40 * parameters + activations + workers * per_worker
