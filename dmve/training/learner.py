"""The agent as the training loop sees it: NumPy arrays in and out, and no TensorFlow."""

from typing import Any, Protocol

import numpy as np

from dmve.backend import devices
from dmve.backend.weights import Layout
from dmve.config.settings import Config
from dmve.envs.spaces import Arrays, Spaces, depth_as_grey
from dmve.errors import Diverged
from dmve.storage.checkpoints import Learning, Model

COUNTERS = ("applied", "skipped", "skipped_in_a_row")
FLOAT16_LOSS_SCALE = 2.0**15


class Programs(Protocol):
    """The compiled `update`, `collect`, `evaluate` and `predict`, and the device they run on."""

    layout: Layout
    hardware: devices.Hardware

    def run(self, name: str, *arguments: Any) -> Any: ...
    def put(self, arrays: Any) -> Any: ...
    def get(self, tensors: Any) -> Any: ...


def tensorflow_programs(config: Config, spaces: Spaces) -> Any:
    chosen = devices.detect(config)
    from dmve.backend.programs import TensorFlowPrograms

    return TensorFlowPrograms(config, spaces, chosen)


class Learner:
    def __init__(self, config: Config, spaces: Spaces, programs: Programs):
        self.config, self.spaces, self.programs = config, spaces, programs
        self.state: dict[str, Any] = {}
        self._totals: Arrays = {}
        self._unread: list[Any] = []  # Metrics stay on the device until they are needed.
        weights = programs.layout.initial(config.seed)
        zeros = {name: np.zeros_like(weight) for name, weight in weights.items()}
        count, blank = np.zeros((), np.int32), self.blank_memory(config.batch_size)
        carried = {name: blank[name] for name in ("stoch", "deter") if config.carry_state}
        self._moments = np.zeros((3, 1 + spaces.state_size + spaces.channels("depth")))
        self.restore(
            Learning(weights, self._moments, zeros, zeros, count, count, count, {}, {}, carried)
        )

    @classmethod
    def of(cls, config: Config, spaces: Spaces, saved: Model) -> "Learner":
        """A trained agent, for acting."""
        learner = cls(config, spaces, tensorflow_programs(config, spaces))
        learner.restore_model(saved)
        return learner

    # Learning

    def updated(self, batch: Any, key: np.ndarray) -> Any:
        """One update's result for `commit`. It changes nothing, so it can be abandoned midway."""
        return self.programs.run("update", self.state, batch, key)

    def commit(self, result: Any) -> None:
        self.state, metrics = result
        self._unread.append(metrics)

    def counter(self, name: str) -> int:
        return int(self.programs.get(self.state[name]))

    def is_finding_its_loss_scale(self) -> bool:
        """float16 skips updates as a matter of course, until a scale has come down to 1."""
        return min(self.programs.get(self.state["loss_scale"]).values()) > 1

    def take_metrics(self) -> dict[str, Any]:
        """The means over the updates applied since the last call."""
        totals, self._totals = self._read_totals(), {}
        count = totals.pop("count", 0)
        return {name: (total / count).tolist() for name, total in totals.items()} if count else {}

    def _read_totals(self) -> Arrays:
        for metrics in self.programs.get(self._unread):
            for name, value in metrics.items():
                self._totals[name] = self._totals.get(name, 0) + np.asarray(value, np.float64)
        self._unread = []
        return dict(sorted(self._totals.items()))

    def track_units(self, episode: Arrays) -> None:
        """Merge an episode into the moments that standardise rewards, states and depths."""
        columns = [episode[name] for name in ("reward", "state") if name in episode]
        tables, rows = [np.column_stack(columns).astype(np.float64)], len(episode["reward"])
        if "depth" in episode:
            tables.append(episode["depth"].reshape(-1, episode["depth"].shape[-1]))
        means = np.concatenate([table.mean(0, np.float64) for table in tables])
        variances = np.concatenate([table.var(0, np.float64) for table in tables])
        count, mean, deviation = self._moments
        total, shift = count + rows, means - mean
        deviation = deviation + rows * (variances + shift**2 * count / total)
        self._moments = np.stack([total, mean + shift * rows / total, deviation])
        self.state = self.state | {"units": self.programs.put(self.units())}

    @property
    def reward_unit(self) -> float:
        return float(self.units()["reward"])

    def units(self) -> Arrays:
        count, mean, deviation = self._moments
        std = np.sqrt(deviation / np.maximum(count, 1))
        reward = np.hypot(mean[0], std[0]) if self.config.scale_rewards else 0
        units = {"reward": reward or 1}
        std, depths = np.where(std > 1e-6 * np.abs(mean), std, 1), 1 + self.spaces.state_size
        for name, columns in (("state", slice(1, depths)), ("depth", slice(depths, None))):
            if name in self.spaces.inputs:
                units |= {f"{name}_mean": mean[columns], f"{name}_std": std[columns]}
        return {name: np.asarray(unit, np.float32) for name, unit in units.items()}

    # Acting

    @property
    def model(self) -> dict[str, Any]:
        return {"weight": self.state["weight"], "units": self.state["units"]}

    def blank_memory(self, count: int) -> Arrays:
        sizes = {"stoch": self.config.stoch_size, "deter": self.config.deter_size}
        sizes["action"] = self.spaces.actions.size
        return {name: np.zeros((count, size), np.float32) for name, size in sizes.items()}

    def act(
        self, program: str, observation: Arrays, memory: Arrays, amount: float, key: np.ndarray
    ) -> Arrays:
        """The next memory, whose `action` is the decision. `program` is collect or evaluate."""
        inputs = {name: observation[name] for name in self.spaces.inputs}
        noise = np.asarray(amount, np.float32)
        memory = self.programs.get(
            self.programs.run(program, self.model, inputs, memory, noise, key)
        )
        if not np.isfinite(memory["action"]).all():
            raise Diverged("The policy gave a non-finite action. Lower the learning rates.")
        return memory

    def predict(self, batch: Arrays, key: np.ndarray) -> np.ndarray:
        return self.programs.get(self.programs.run("predict", self.model, batch, key))

    def in_colour(self, rows: Arrays) -> np.ndarray:
        """What the cameras saw in these rows, for a video."""
        levels = [rows["image"]] if "image" in rows else []
        levels += [depth_as_grey(rows["depth"], self.units())] if "depth" in rows else []
        return self.spaces.in_colour(np.concatenate(levels, -1))

    # Saving

    def saved_model(self) -> Model:
        return Model(self._named("weight"), self._moments)

    def restore_model(self, saved: Model) -> None:
        self._moments, weight = saved.moments, self.programs.layout.join(saved.weight)
        self.state = self.state | self.programs.put({"weight": weight, "units": self.units()})

    def snapshot(self) -> Learning:
        get = self.programs.get
        return Learning(
            weight=self._named("weight"),
            mean=self._named("mean"),
            square=self._named("square"),
            **{name: get(self.state[name]) for name in COUNTERS},
            moments=self._moments,
            loss_scale=get(self.state["loss_scale"]) if self._scales_losses else {},
            total=self._read_totals(),
            carried=get(self.state["carried"]),
        )

    def restore(self, saved: Learning) -> None:
        self.restore_model(saved)
        layout, self._totals = self.programs.layout, dict(saved.total)
        state: dict[str, Any] = {name: getattr(saved, name) for name in COUNTERS}
        state |= {"mean": layout.join(saved.mean), "square": layout.join(saved.square)}
        state["carried"] = saved.carried
        first = np.float32(FLOAT16_LOSS_SCALE if self._scales_losses else 1)
        kept = saved.loss_scale if self._scales_losses else {}
        state["loss_scale"] = {group: kept.get(group, first) for group in layout.sizes}
        self.state = self.state | self.programs.put(state)

    @property
    def _scales_losses(self) -> bool:
        return self.programs.hardware.dtype == "float16"

    def _named(self, slot: str) -> Arrays:
        return self.programs.layout.split(self.programs.get(self.state[slot]))
