"""Time each feature as users call it, at a small size and at ten times that.

    python -m benchmarks.features [WORD ...]

It prints a Markdown table. Words choose the rows whose names hold one of them.
"""

import argparse
import functools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dmve
from dmve.backend.cpu import cpu_has_bfloat16

CHECKOUT = Path(__file__).parents[1]
STATES = "--task dmc_hopper_hop --obs state"
PIXELS = "--task dmc_hopper_hop"
TRAINING = {
    "from states": STATES,
    "from pixels": PIXELS,
    "`--method planet`, from states": f"{STATES} --method planet",
    "Atari": "--task atari_boxing",
    "two cameras": f"{PIXELS} --cameras 0,1",
    "128-pixel images": f"{PIXELS} --image_size 128",
    "`--envs 8`, from pixels": f"{PIXELS} --envs 8",
}
# Short episodes and blocks, so that a few hundred steps have the preset's mix of work.
BRIEF = "--configs cpu --time_limit 48 --prefill 384 --pretrain 1 --eval_episodes 0"
PREFILL, BLOCK = 384, 200
ACTING = {
    "`dmve.load`, `policy.act`": """
import dmve
policy = dmve.load(run)
seen = {k: x[0] for k, x in next(dmve.episodes(run)).items()}
for _ in range(size):
    policy.act(seen)
""",
    "The exported policy": """
import tensorflow as tf
model = tf.saved_model.load(exported)
inputs, memory = {"state": tf.zeros(15)}, model.reset(0)
for _ in range(size):
    _, memory = model.step(inputs, memory)
""",
}


class Feature(NamedTuple):
    name: str
    small: int
    unit: str
    command: Callable[[int], list[str]]  # From a size. It prepares what the command reads.
    learns: bool = False  # Only updates depend on the precision.


def command(text: str) -> list[str]:
    return [sys.executable, "-m", "dmve", *shlex.split(text)]


def seconds(words: list[str]) -> float:
    began = time.perf_counter()
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(words)} failed:\n{done.stderr}")
    return time.perf_counter() - began


def features(precision: str) -> Iterator[Feature]:
    def train(flags: str, size: int) -> list[str]:
        rate = 40 if "atari" in flags else 100 if "--obs state" in flags else 80
        schedule = f"--train_every {BLOCK} --train_steps {rate * BLOCK // 1000}"
        place = f"--logdir {tempfile.mkdtemp(dir='.')} --precision {precision}"
        return command(f"train {BRIEF} {schedule} {place} --steps {PREFILL + size} {flags}")

    @functools.cache
    def trained(flags: str) -> str:
        seconds(words := train(f"{flags} --time_limit 1000 --prefill 1000 --steps 1000", 0))
        return words[words.index("--logdir") + 1]

    def from_python(size: int) -> list[str]:
        words = train("--task gym_Pendulum-v1", size)[4:]
        options = {key[2:]: text for key, text in zip(words[::2], words[1::2], strict=True)}
        return [sys.executable, "-c", f"import dmve; dmve.train(**{options})"]

    def importing(size: int) -> list[str]:
        (folder := Path(f"dataset{size}")).mkdir(exist_ok=True)
        np.savez_compressed(first := folder / "0.npz", **next(dmve.episodes(trained(PIXELS))))  # type: ignore[arg-type]
        for number in range(1, size):
            (folder / f"{number}.npz").unlink(missing_ok=True)
            (folder / f"{number}.npz").hardlink_to(first)
        return train(f"{PIXELS} --time_limit 1000 --dataset {folder} --envs 0 --steps 1", 0)

    def acting(code: str, size: int) -> list[str]:
        if not Path("policy").exists():
            seconds(command(f"export {trained(STATES)} --outdir policy"))
        names = f"run, exported, size = {trained(STATES)!r}, 'policy', {size}"
        return [sys.executable, "-c", names + code]

    def evaluating(flags: str, options: str, size: int) -> list[str]:
        return command(f"eval {trained(flags)} {options} --episodes {size}")

    for name, flags in TRAINING.items():
        yield Feature(f"`train`, {name}", BLOCK, "steps", functools.partial(train, flags), True)
    yield Feature("`dmve.train` on Gymnasium", BLOCK, "steps", from_python)
    yield Feature("`--dataset` of .npz files with images", 20, "episodes", importing)
    for name, small, flags, options in (
        ("`eval`, from states", 10, STATES, "--videos 0"),
        ("`eval`, from pixels", 2, PIXELS, "--videos 0"),
        ("`eval --value_error`, from states", 3, STATES, "--value_error"),
    ):
        yield Feature(name, small, "episodes", functools.partial(evaluating, flags, options))
    for name, code in ACTING.items():
        yield Feature(name, 2000, "decisions", functools.partial(acting, code))
    yield Feature("`plot` of runs with 2e6 steps", 12, "runs", plotting)


def plotting(size: int) -> list[str]:
    losses = {f"loss{number}": 1 / 3 for number in range(25)}
    for run in range(size):
        rows = (
            {"step": step} | (losses if step % 10_000 else {"test/return": run + step / 3e3})
            for step in range(0, 2_000_000, 1000)
        )
        folder = Path(f"runs{size}", f"task{run % 4}", f"method{run // 4 % 3}", str(run // 12))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return command(f"plot --indir runs{size}")


def timed(feature: Feature) -> list[str]:
    """With an empty cache, again, at ten times the size, and the cost of each further unit."""
    sizes = feature.small, feature.small, 10 * feature.small
    _, again, large = times = [seconds(feature.command(size)) for size in sizes]
    each = 1e3 * (large - again) / (9 * feature.small)
    return [*(f"{time:.0f} s" for time in times), f"{float(f'{each:.2g}'):,g} ms"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.features", description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    args = parser.parse_args()
    names = [feature.name for feature in features("auto")]
    chosen = [name for name in names if any(word.lower() in name.lower() for word in args.words)]
    if not chosen:
        parser.error(f"No row has such a word. The rows are: {'; '.join(names)}.")
    columns = ["Feature", "Size", "First time", "Again", "At 10x the size", "Each more"]
    columns += ["In float32"] * cpu_has_bfloat16()  # Elsewhere, all of them are.
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"PYTHONPATH": str(CHECKOUT), "XDG_CACHE_HOME": scratch}
        os.chdir(scratch)
        for feature, in_float32 in zip(features("auto"), features("32"), strict=True):
            if feature.name in chosen:
                cells = [feature.name, f"{feature.small:,} {feature.unit}", *timed(feature)]
                if cpu_has_bfloat16():
                    cells.append(timed(in_float32)[-1] if feature.learns else "")
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
