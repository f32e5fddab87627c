"""Train or bench with exported XLA programs on JAX's runtime, for hosts without TensorFlow.

    python -m benchmarks.xla_host PROGRAMS train|bench FLAGS...

PROGRAMS is a folder that `benchmarks.pack` filled. The loop, replay and logs are the product's own.
"""

import functools
import gzip
import json
import os
import sys
from pathlib import Path
from typing import Any

from dmve.backend.devices import Hardware
from dmve.backend.weights import Layout, Weight
from dmve.commands import bench, train
from dmve.config import names
from dmve.config.settings import Config
from dmve.envs.spaces import Spaces
from dmve.errors import DmveError, exit_status


def programs_file(root: Path, config: Config) -> Path:
    """Programs depend on the settings, and not on the seed or the number of steps."""
    return root / f"{names.task_folder(config.task)}.{names.label(config)}.json.gz"


class JaxPrograms:
    def __init__(self, root: Path, config: Config, spaces: Spaces):
        path = programs_file(root, config)
        if not path.exists():
            raise DmveError(f"{path} is missing. Give these flags to benchmarks.pack as well.")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", str(not config.gpu_growth).lower())
        import jax

        jax.config.update("jax_enable_x64", True)  # TensorFlow's programs use 64-bit indices.
        self._jax, self._device = jax, jax.devices()[0]
        self._exported = json.loads(gzip.decompress(path.read_bytes()))
        self.layout = Layout({name: Weight(*x) for name, x in self._exported["weights"].items()})
        name = "CPU" if self._device.platform == "cpu" else self._device.device_kind
        self.hardware = Hardware(f"{name} through JAX", self._exported["dtype"], xla=True)
        self._executables: dict[str, Any] = {}

    def run(self, name: str, *arguments: Any) -> Any:
        program = self._exported["programs"][name]
        if name not in self._executables:
            client = self._device.client
            self._executables[name] = client.compile_and_load(program["stablehlo"], [self._device])
        # TensorFlow and JAX both flatten dictionaries in the order of their keys.
        results = self._executables[name].execute(self._jax.tree.leaves(self.put(arguments)))
        return self._jax.tree.map(results.__getitem__, program["results"])

    def put(self, arrays: Any) -> Any:
        def place(array: Any) -> Any:
            is_placed = isinstance(array, self._jax.Array)
            return array if is_placed else self._jax.device_put(array, self._device)

        return self._jax.tree.map(place, arrays)

    def get(self, tensors: Any) -> Any:
        return self._jax.device_get(tensors)


def main(argv: list[str]) -> None:
    commands = {"train": train.main, "bench": bench.main}
    if len(argv) < 2 or argv[1] not in commands:
        sys.exit(__doc__)
    commands[argv[1]](argv[2:], functools.partial(JaxPrograms, Path(argv[0])))


if __name__ == "__main__":
    sys.exit(exit_status(main, sys.argv[1:]))
