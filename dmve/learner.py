"""The agent as the training loop sees it: NumPy arrays in and out, and no TensorFlow."""

from typing import Any, Protocol

import numpy as np

from dmve import hardware
from dmve.config import Config
from dmve.errors import Diverged
from dmve.layout import Layout
from dmve.spaces import Arrays, Spaces

COUNTERS = ("applied", "skipped", "skipped_in_a_row")
SLOTS = ("weight", "mean", "square")  # The weights, and Adam's two moments of their gradients.
FLOAT16_LOSS_SCALE = 2.0**15


class Programs(Protocol):
    """The compiled `update`, `collect`, `evaluate` and `predict`, and the device they run on."""

    layout: Layout
    hardware: hardware.Hardware

    def run(self, name: str, *arguments: Any) -> Any: ...
    def put(self, arrays: Any) -> Any: ...
    def get(self, tensors: Any) -> Any: ...


def tensorflow_programs(config: Config, spaces: Spaces) -> Any:
    chosen = hardware.detect(config)
    from dmve.programs import TensorFlowPrograms

    return TensorFlowPrograms(config, spaces, chosen)


def section(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays named `prefix/...`, without the prefix."""
    return {
        k.removeprefix(f"{prefix}/"): v for k, v in arrays.items() if k.startswith(f"{prefix}/")
    }


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


class Learner:
    def __init__(self, config: Config, spaces: Spaces, programs: Programs):
        self.config, self.spaces, self.programs = config, spaces, programs
        self.state: dict[str, Any] = {}
        self._totals: Arrays = {}
        self._unread: list[Any] = []  # Metrics stay on the device until they are needed.
        weights = programs.layout.initial(config.seed)
        zeros = {name: np.zeros_like(weight) for name, weight in weights.items()}
        # Row count, mean and summed squared deviation of every stored reward and state.
        self._moments = np.zeros((3, 1 + spaces.state_size))
        self.restore(
            {**prefixed("weight", weights), "moments": self._moments}
            | prefixed("mean", zeros)
            | prefixed("square", zeros)
            | {name: np.zeros((), np.int32) for name in COUNTERS}
        )

    # Learning

    def updated(self, batch: Any, key: np.ndarray) -> Any:
        """One update's result for `commit`. It changes nothing, so it can be abandoned midway."""
        return self.programs.run("update", self.state, batch, key)

    def commit(self, result: Any) -> None:
        self.state, metrics = result
        self._unread.append(metrics)

    def counter(self, name: str) -> int:
        return int(self.programs.get(self.state[name]))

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

    def track_scales(self, episode: Arrays) -> None:
        """Merge an episode into the moments that standardise rewards and states."""
        columns = [episode[name] for name in ("reward", "state") if name in episode]
        values = np.column_stack(columns).astype(np.float64)
        count, mean, deviation = self._moments
        total, shift = count + len(values), values.mean(0) - mean
        deviation = deviation + len(values) * (values.var(0) + shift**2 * count / total)
        self._moments = np.stack([total, mean + shift * len(values) / total, deviation])
        self.state = self.state | {"scale": self.programs.put(self._scales())}

    @property
    def reward_scale(self) -> float:
        return float(self._scales()["reward"])

    def _scales(self) -> Arrays:
        count, mean, deviation = self._moments
        std = np.sqrt(deviation / np.maximum(count, 1))
        reward = np.hypot(mean[0], std[0]) if self.config.scales_rewards else 0
        scales = {"reward": reward or 1}
        if self.spaces.sees_state:
            varies = std > 1e-6 * np.abs(mean)
            scales |= {"state_mean": mean[1:], "state_std": np.where(varies, std, 1)[1:]}
        return {name: np.asarray(scale, np.float32) for name, scale in scales.items()}

    # Acting

    @property
    def model(self) -> dict[str, Any]:
        return {"weight": self.state["weight"], "scale": self.state["scale"]}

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

    # Saving

    def snapshot(self, model_only: bool = False) -> Arrays:
        state, layout = self.programs.get(self.state), self.programs.layout
        arrays = {"moments": self._moments}
        for slot in SLOTS[:1] if model_only else SLOTS:
            arrays |= prefixed(slot, layout.split(state[slot]))
        if model_only:
            return arrays
        if self.programs.hardware.dtype == "float16":
            arrays |= prefixed("loss_scale", state["loss_scale"])
        return arrays | {n: state[n] for n in COUNTERS} | prefixed("total", self._read_totals())

    def restore(self, arrays: Arrays) -> None:
        """Take a snapshot's arrays. What a model-only snapshot lacks stays as it is."""
        layout = self.programs.layout
        self._moments, self._totals = arrays["moments"], section(arrays, "total")
        state: dict[str, Any] = {name: arrays[name] for name in COUNTERS if name in arrays}
        state |= {slot: layout.join(part) for slot in SLOTS if (part := section(arrays, slot))}
        scales = dict.fromkeys(layout.sizes, np.float32(1))
        if self.programs.hardware.dtype == "float16":
            scales = dict.fromkeys(layout.sizes, np.float32(FLOAT16_LOSS_SCALE))
            scales |= section(arrays, "loss_scale")  # type: ignore[arg-type]
        state |= {"loss_scale": scales, "scale": self._scales()}
        self.state = self.state | self.programs.put(state)
