"""train.py with NumPy in TensorFlow's place, so that tests can afford many real processes.

Every weight and action depends on every batch, key and moment before it, so a slip shows.
"""

import os
import sys
import time

import numpy as np

from dmve.backend.devices import Hardware
from dmve.backend.weights import Layout, Weight
from dmve.commands import train
from dmve.errors import exit_status


def noise(key, shape):
    return np.random.default_rng(key.view(np.uint32)).normal(size=shape).astype(np.float32)


class NumpyPrograms:
    layout = Layout({"rssm/kernel": Weight((4, 4), "glorot", "model")})
    hardware = Hardware("CPU in NumPy", "float32", xla=False)

    def __init__(self, config, spaces):
        pass

    def run(self, name, *arguments):
        return {"update": self.update, "predict": self.predict}.get(name, self.act)(*arguments)

    def update(self, state, batch, key):
        time.sleep(float(os.environ.get("SECONDS_PER_UPDATE", 0)))
        loss = np.float32(sum(array.mean() for array in batch.values()) / state["units"]["reward"])
        mean = 0.9 * state["mean"]["model"] + loss * noise(key, 16)
        changes = {"mean": {"model": mean}, "applied": state["applied"] + 1}
        changes["weight"] = {"model": state["weight"]["model"] - 1e-3 * mean}
        return state | changes, {"model_loss": loss, "count": np.float32(1)}

    def act(self, model, observation, memory, amount, key):
        seen = sum(array.mean() for array in observation.values())
        deter = np.tanh(memory["deter"] + seen + model["weight"]["model"].sum(), dtype=np.float32)
        action = np.tanh(deter[:, :1] + noise(key, memory["action"].shape))
        return memory | {"deter": deter, "action": action}

    def predict(self, model, batch, key):
        return batch["image"]

    def put(self, arrays):
        return arrays

    get = put


if __name__ == "__main__":
    sys.exit(exit_status(lambda argv: train.main(argv, NumpyPrograms), sys.argv[1:]))
