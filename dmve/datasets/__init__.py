"""Episodes from elsewhere, as the rows that replay stores. Nothing in them is unpickled."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from dmve.config.settings import Config
from dmve.datasets.minari import MinariEpisodes
from dmve.datasets.runs import RunEpisodes
from dmve.datasets.upstream import UpstreamEpisodes
from dmve.envs.spaces import Arrays, Spaces
from dmve.errors import DmveError


class Dataset(Protocol):
    count: int  # Of episodes.

    def spaces(self) -> Spaces:
        """How to read it where there is no environment."""

    def misfits(self, spaces: Spaces) -> list[str]:
        """What it lacks of a run's needs, or has in another form."""

    def episodes(self, spaces: Spaces, skipped: int) -> Iterator[Arrays]: ...


def open_dataset(config: Config) -> Dataset:
    path = Path(config.dataset).expanduser()
    minaris = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    path = minaris / path if not path.exists() and (minaris / path).exists() else path
    if not path.exists():
        raise DmveError(
            f"--dataset {path} does not exist, here or among Minari's in {minaris}. Give its path."
        )
    dataset: Dataset
    if (path / "run.json").exists():
        dataset = RunEpisodes(path, config)
    elif data := next((x for x in (path / "data", path) if (x / "metadata.json").exists()), None):
        dataset = MinariEpisodes(data, config)
    else:
        dataset = UpstreamEpisodes(path, config)
    if not dataset.count:
        raise DmveError(
            f"--dataset {path} holds no episodes. Give a run of ours, a folder of upstream's .npz "
            "files, or a Minari dataset."
        )
    return dataset


def checked_size(dataset: Dataset, spaces: Spaces, config: Config) -> int:
    """Refuses a dataset that does not fit. Returns its steps, as its first episode suggests."""
    if misfits := dataset.misfits(spaces):
        raise DmveError(
            f"--dataset {config.dataset} does not fit {config.task}: {'; '.join(misfits)}. Give "
            "the --task and the settings that it was collected with."
        )
    first = next(dataset.episodes(spaces, 0))
    steps = dataset.count * (len(first["reward"]) - 1) * config.action_repeat
    if steps > config.replay_capacity > 0:
        raise DmveError(
            f"--dataset has about {steps:,} steps, and --replay_capacity would drop some at once. "
            "Raise it, or leave it out."
        )
    return steps
