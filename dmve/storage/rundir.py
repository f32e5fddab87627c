"""A run folder: the only code that knows its files. docs/runs.md describes the format."""

import contextlib
import dataclasses
import fcntl
import json
import logging
import shlex
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from dmve.config.options import parse_yaml
from dmve.config.settings import OPTIONS, Config
from dmve.config.settling import settle, settle_alone
from dmve.config.stacking import FORMER_VALUES, resolve, stack
from dmve.envs.spaces import Spaces
from dmve.errors import DmveError
from dmve.storage import migration, sources
from dmve.storage.atomic import atomic_write
from dmve.storage.checkpoints import Checkpoints
from dmve.storage.provenance import provenance
from dmve.storage.rows import latest_rows

log = logging.getLogger(__name__)

FORMAT = 2
# What a shell or a scheduler may put in a folder before the run starts.
BYSTANDERS = (".*", "*.log", "*.out", "*.err", "*.txt", "lost+found")


@dataclasses.dataclass(frozen=True)
class Status:
    step: int = 0
    score: float | None = None  # The mean return of the latest evaluation.
    pace: float | None = None  # Seconds a step, lately.
    time_left: float | None = None  # In seconds.
    finished: bool = False
    running: bool = False


class RunDir:
    def __init__(self, path: str | Path):
        self.path = Path(path).expanduser()
        self.metrics = self.path / "metrics.jsonl"
        self.events = self.path / "events.out.tfevents.0.dmve"
        self.replay = self.path / "replay"
        self.videos = self.path / "videos"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self._config, self._record = self.path / "config.yaml", self.path / "run.json"
        self._lock = self.path / ".lock"
        self._holds_lock = False

    # Reading

    def exists(self) -> bool:
        return self._record.exists() and self._config.exists()

    def finished_at(self) -> int:
        """The step at which the run last reached its goal, or 0."""
        return self.record()["finished_at"] if self.exists() else 0

    def has_begun(self) -> bool:
        """The first checkpoint is written before the first row of metrics."""
        return self.checkpoints.exist() or self.has_logged()

    def has_logged(self) -> bool:
        return self.metrics.exists() and self.metrics.stat().st_size > 0

    def record(self) -> dict[str, Any]:
        if not self._record.exists():
            fault = "is not a dmve run" if self.path.exists() else "does not exist"
            near = [*self.path.glob("*/run.json"), *(x / "run.json" for x in self.path.parents)]
            hint = next((f", such as {path.parent}" for path in near if path.exists()), "")
            raise DmveError(f"{self.path} {fault}. Give the folder that holds run.json{hint}.")
        try:
            record = json.loads(self._record.read_bytes())
            newer = record["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            record, newer = {}, False
        if newer:
            raise DmveError(f"{self.path} was written by a newer dmve. Upgrade to open it.")
        if not {"spaces", "finished_at", "replay_dropped", "starts"} <= record.keys():
            raise DmveError(f"{self._record} is damaged or not dmve's. Restore it.")
        return migration.upgraded(record)

    def config(self) -> Config:
        if self._record.exists() or not self._config.exists():
            self.record()  # Refuses a newer format, and a folder that is no run.
        if not self._config.exists():
            raise DmveError(f"{self._config} is missing. Restore it.")
        return settle_alone(resolve(self._config))

    def _lacking(self) -> set[str]:
        """The settings that came after this run began."""
        if not (self._config.exists() and self.has_begun()):
            return set()
        return (
            FORMER_VALUES.keys() - parse_yaml(self._config.read_bytes(), str(self._config)).keys()
        )

    def spaces(self) -> Spaces:
        return Spaces.from_json(self.record()["spaces"])

    def known_spaces(self) -> Spaces | None:
        """None for a new run, and for checkpoints that were copied without their run.json."""
        return self.spaces() if self.exists() and self.has_begun() else None

    def replay_index(self) -> np.ndarray:
        if self.record()["replay_dropped"]:
            raise DmveError(f"{self.path} has dropped its replay, so it has no episodes.")
        return self.checkpoints.load().replay

    def code(self) -> list[dict[str, str]]:
        """The digests of its modules at each start."""
        return [start.get("code", {}) for start in self.record()["starts"]] if self.exists() else []

    def warn_of_edits(self, is_its_script: bool = False) -> None:
        for then in self.code()[-1:]:
            now = sources.digests(name for name in then if name != "__main__" or is_its_script)
            if edited := sources.edited(then, now):
                log.warning(
                    f"The code differs from what last trained {self.path}, in {', '.join(edited)}. "
                    "If that changes the algorithm or the task, train anew with another --logdir."
                )

    def status(self) -> Status:
        if not self.exists():
            return Status()
        rows = latest_rows(self.metrics)
        step, goal = rows[-1]["step"] if rows else 0, self.config().steps
        finished = self.finished_at() >= goal
        tests = [row for row in rows if "test/return" in row]
        scores = [row["test/return"] for row in tests if row["step"] == tests[-1]["step"]]
        score = sum(scores) / len(scores) if scores else None
        pace = _pace(rows)
        time_left = 0.0 if finished else pace and pace * max(goal - step, 0)
        return Status(step, score, pace, time_left, finished, self._is_locked())

    # Claiming. A refusal leaves the folder as it was.

    def check(self, config: Config) -> Config:
        """Refuse a folder that is in use, is someone else's, or holds another experiment.

        Returns the settings to go on with: those newer than the run keep their old meaning.
        """
        if not self._holds_lock and self._is_locked():
            raise self._in_use()
        if not self._record.exists():
            entries = self.path.iterdir() if self.path.exists() else ()
            others = sorted(p.name for p in entries if not any(map(p.match, BYSTANDERS)))
            if others:
                raise DmveError(
                    f"{self.path} holds files that are not a dmve run's ({', '.join(others[:3])}). "
                    "Choose another --logdir."
                )
        elif self._config.exists() and self.has_begun():
            return self._as_begun(config)
        elif self.checkpoints.exist():
            raise DmveError(f"{self._config} is missing. Restore it, or choose another --logdir.")
        return config

    def _as_begun(self, config: Config) -> Config:
        saved = self.config()
        asked_for = config.differences(
            stack([*config.configs, {"task": config.task, "obs": config.obs}])
        )
        kept = {name: getattr(saved, name) for name in self._lacking() if name not in asked_for}
        config = dataclasses.replace(config, **kept)
        with contextlib.suppress(DmveError):  # Then action_dist is listed below.
            config = settle(config, saved.action_dist == "onehot")
        if differing := config.differences(saved):
            lines = (
                f"{n} ({getattr(saved, n)} there, {getattr(config, n)} now)" for n in differing
            )
            resume = ["python", "train.py", "--configs", self._config, "--logdir", self.path]
            resume += ["--steps", config.steps] if config.steps > saved.steps else []
            raise DmveError(
                f"{self.path} holds a run with other settings: {', '.join(lines)}.\nEither the "
                "flags differ, or a preset has changed since. Choose another --logdir for a new "
                f"run, or resume this one with:\n{shlex.join(map(str, resume))}"
            )
        record = self.record()
        if record["replay_dropped"] and config.steps > record["finished_at"]:
            raise DmveError(
                f"{self.path} has dropped its replay, so it cannot go past step "
                f"{record['finished_at']:,}. Start a longer run with another --logdir."
            )
        return config

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock.open("a") as file:
            # Someone who only looks at the status holds the lock for an instant.
            if not any(_try_lock(file, fcntl.LOCK_EX, pause) for pause in (0, 0.1, 0.3)):
                raise self._in_use()
            self._holds_lock = True
            try:
                yield
            finally:
                self._holds_lock = False

    def _is_locked(self) -> bool:
        if not self._lock.exists():
            return False
        with self._lock.open() as file:
            return not _try_lock(file, fcntl.LOCK_SH)

    def _in_use(self) -> DmveError:
        return DmveError(f"Another process is using {self.path}. Stop it, or use another --logdir.")

    # Writing, under the lock

    def begin(
        self, config: Config, spaces: Spaces, hardware: str, modules: Iterable[str] = ()
    ) -> None:
        """Record the run's settings, and what it starts or resumes with. Its goal only rises."""
        if self.has_begun():
            config = dataclasses.replace(config, steps=max(config.steps, self.config().steps))
        record: dict[str, Any] = {
            "format": FORMAT,
            "finished_at": 0,
            "replay_dropped": False,
            "starts": [],
            "id": uuid.uuid4().hex[:12],  # Its name on a dashboard.
        }
        record |= self.record() if self.has_begun() else {}
        record["starts"] = [*record["starts"], provenance(hardware, modules)]
        self._write_record(record | {"spaces": spaces.to_json()})
        left_out = {"logdir", *self._lacking()}
        settings = {name: getattr(config, name) for name in OPTIONS if name not in left_out}
        with atomic_write(self._config) as file:
            YAML().dump({"configs": list(config.configs), **settings}, file)
        for folder in (self.replay, self.videos, self.checkpoints.folder):
            folder.mkdir(exist_ok=True)

    def finish(self, step: int) -> None:
        self._write_record(self.record() | {"finished_at": step})

    def drop_replay(self) -> None:
        with self.locked():
            if self.finished_at() < (goal := self.config().steps):
                raise DmveError(
                    f"{self.path} keeps its replay, which it needs to reach its goal of {goal:,} "
                    "steps. To give that goal up, lower `steps` in its config.yaml."
                )
            self._write_record(self.record() | {"replay_dropped": True})
            if self.replay.exists():
                shutil.rmtree(self.replay)

    def _write_record(self, record: dict[str, Any]) -> None:
        with atomic_write(self._record) as file:
            file.write(json.dumps(record, indent=1).encode())


def _pace(rows: list[dict[str, Any]]) -> float | None:
    """Over whole blocks of steps and updates: the prefill, or steps alone, are far quicker."""
    blocks = {row["updates"]: row for row in reversed(rows) if "updates" in row}
    if len(blocks) < 2:
        return None
    first, last = blocks[min(blocks)], blocks[max(blocks)]
    return (last["time/elapsed"] - first["time/elapsed"]) / max(last["step"] - first["step"], 1)


def _try_lock(file: Any, kind: int, pause: float = 0) -> bool:
    time.sleep(pause)
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
