"""A copy of a run's metrics, videos and settings in Weights & Biases."""

import importlib.util
import logging
import queue
import threading
from pathlib import Path
from typing import Any

import numpy as np

from dmve.config import names
from dmve.config.settings import OPTIONS, Config
from dmve.errors import DmveError
from dmve.storage.rundir import RunDir

log = logging.getLogger(__name__)

SECONDS_TO_FINISH = 60


def require_wandb(config: Config) -> None:
    if config.wandb and not importlib.util.find_spec("wandb"):
        raise DmveError("--wandb needs its client. Run `pip install wandb`.")


class Dashboard:
    """The client has a thread of its own, so that neither its failures nor its waits stop a run."""

    def __init__(self, run: RunDir, config: Config):
        self._rows: queue.SimpleQueue = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, args=(run, config), daemon=True)
        if config.wandb:
            self._thread.start()

    def send(self, row: dict[str, Any]) -> None:
        """A path stands for the video in it."""
        if self._thread.is_alive():
            self._rows.put(row)

    def close(self, wait: bool) -> None:
        if self._thread.is_alive():
            self._rows.put(None)
            self._thread.join(SECONDS_TO_FINISH if wait else 5)

    def _serve(self, run: RunDir, config: Config) -> None:
        try:
            import wandb

            def shown(value: Any) -> Any:
                if isinstance(value, list):  # The shares of 1, 2, 3 and so on.
                    edges = np.arange(len(value) + 1) + 0.5
                    return wandb.Histogram(np_histogram=(np.array(value), edges))
                return wandb.Video(str(value), format="gif") if isinstance(value, Path) else value

            entity, _, project = config.wandb.rpartition("/")
            group = f"{config.task}/{names.label(config)}"
            remote = wandb.init(
                entity or None,
                project,
                dir=run.path,
                id=run.record()["id"],
                name=f"{group}/{config.seed}",
                group=group[:128],
                config={name: getattr(config, name) for name in OPTIONS},
                allow_val_change=True,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(silent=True, console="off", login_timeout=30),
            )
            log.info(f"W&B         {remote.dir if remote.offline else remote.url}")
            # W&B's own steps may never go back, as ours do when a killed run redoes some work.
            remote.define_metric("*", step_metric="step")
            for row in iter(self._rows.get, None):
                remote.log({name: shown(value) for name, value in row.items()})
            remote.finish()
        except (Exception, SystemExit) as error:
            log.warning(f"Weights & Biases has failed, and training goes on without it: {error}")
