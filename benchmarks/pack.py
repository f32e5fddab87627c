"""Pack all that a GPU host with JAX, but no TensorFlow and no network, needs to run dmve.

    python -m benchmarks.pack OUT.tar.gz "--task dmc_walker_run" "--method dreamer ..." ...

Each quoted set of flags is one experiment to export. There, unpack it and call `dmve-xla/run`.
"""

import gzip
import importlib.metadata
import json
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.xla_host import programs_file
from dmve import seeds
from dmve.config.flags import Parser, settings_parser
from dmve.config.settings import Config
from dmve.config.settling import settle
from dmve.config.stacking import resolve
from dmve.envs import workers
from dmve.envs.spaces import Fields
from dmve.errors import exit_status
from dmve.training.batches import with_continuations
from dmve.training.films import PREDICTED_SEQUENCES
from dmve.training.learner import Learner, tensorflow_programs

CHECKOUT = Path(__file__).parents[1]
# The host is taken to have NumPy, SciPy, Pillow, lxml, absl, tqdm, cloudpickle,
# protobuf and TensorBoard, as machine-learning images do.
WHEELS: tuple[str, ...] = (
    "dm_control",
    "dm-env",
    "dm-tree",
    "glfw",
    "mujoco-core",
    "PyOpenGL",
    "ruamel.yaml",
)
WHEELS += ("farama-notifications", "gymnasium", "zstandard")
UNUSED = ("dm_control/locomotion", "dm_control/manipulation", "dm_control/suite/dog_assets", "bin")
GL_LOADERS = ("libEGL.so.1", "libGLdispatch.so.0", "libOpenGL.so.0")
LAUNCHER = """#!/bin/sh
# Usage: run train|bench FLAGS...
here=$(dirname "$(readlink -f "$0")")
export PYTHONPATH="$here:$here/site"
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$here/lib"
export MUJOCO_GL="${MUJOCO_GL:-egl}"
exec python3 -P -m benchmarks.xla_host "$here/programs" "$@"
"""


def export(config: Config, root: Path) -> None:
    """Write the product's compiled programs as StableHLO, with the structure of their results."""
    spaces = workers.describe(config)
    config = settle(config, spaces.actions.discrete)
    programs = tensorflow_programs(config, spaces)
    learner, key = Learner(config, spaces, programs), seeds.key(0)
    from dmve.backend.traces import result_places  # Only now is TensorFlow loaded.

    def zeros(fields: Fields, *counts: int) -> dict[str, np.ndarray]:
        return {name: np.zeros((*counts, *shape), kind) for name, (shape, kind) in fields.items()}

    def decision(count: int) -> tuple:
        inputs = zeros(spaces.inputs, count), learner.blank_memory(count)
        return learner.model, *inputs, np.float32(0), key

    batch = zeros(spaces.batch, config.batch_size, config.batch_length)
    examples = {
        "update": (learner.state, with_continuations(batch, False), key),
        "collect": decision(config.envs),
        "evaluate": decision(1),
    }
    if spaces.pictures:
        batch = zeros(spaces.batch, PREDICTED_SEQUENCES, config.batch_length)
        examples["predict"] = learner.model, batch, key

    exported = {}
    for name, example in examples.items():
        function, arguments = programs.compiled[name], programs.put(example)
        exported[name] = {
            "stablehlo": function.experimental_get_compiler_ir(*arguments)(stage="stablehlo"),
            "results": result_places(function.get_concrete_function(*arguments)),
        }
    content = {"weights": programs.layout.weights, "dtype": programs.hardware.dtype}
    root.mkdir(parents=True, exist_ok=True)
    text = json.dumps(content | {"programs": exported})
    programs_file(root, config).write_bytes(gzip.compress(text.encode()))


def add_libraries(bundle: Path, python: str) -> None:
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in WHEELS]
    platforms = [f"--platform=manylinux_2_{glibc}_x86_64" for glibc in (17, 27, 28)]
    options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", *platforms]
    options += ["--platform=manylinux2014_x86_64", f"--python-version={python}"]
    target = f"--target={bundle / 'site'}"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, target, *pins], check=True)
    for folder in UNUSED:
        shutil.rmtree(bundle / "site" / folder, ignore_errors=True)
    (bundle / "lib").mkdir()
    for loader in GL_LOADERS:  # A host's driver comes without these.
        shutil.copy(Path("/usr/lib/x86_64-linux-gnu", loader), bundle / "lib")


def main(argv: list[str]) -> None:
    parser = Parser("python -m benchmarks.pack", description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("experiments", nargs="+", help="Quoted flags of train.py")
    parser.add_argument("--python", default="3.12", help="The host's version. Default: 3.12")
    arguments = parser.parse_args([f" {word}" if " " in word else word for word in argv])
    flags = settings_parser("train.py", "")
    configs = [
        resolve(**vars(flags.parse_args(["--jit", "True", *shlex.split(experiment)])))
        for experiment in arguments.experiments
    ]
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch)
        for config in configs:
            export(config, bundle / "programs")
        add_libraries(bundle, arguments.python)
        for package in ("dmve", "benchmarks"):
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(CHECKOUT / package, bundle / package, ignore=ignore)
        shutil.copy(CHECKOUT / "configs.yaml", bundle)
        (bundle / "run").write_text(LAUNCHER)
        for path in (bundle, bundle / "run"):
            path.chmod(0o755)
        with tarfile.open(arguments.archive, "w:gz", compresslevel=6) as archive:
            archive.add(bundle, "dmve-xla")
    print(f"Wrote {arguments.archive}: {arguments.archive.stat().st_size / 1e6:.0f} MB.")


if __name__ == "__main__":
    sys.exit(exit_status(main, sys.argv[1:]))
