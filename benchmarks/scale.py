"""Whether sampling, resuming and memory hold up as a run grows."""

import argparse
import dataclasses
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

from dmve import seeds
from dmve.backend.allocator import keep_freed_memory
from dmve.config import flags
from dmve.config.settling import settle
from dmve.config.stacking import resolve
from dmve.envs.actions import Actions
from dmve.envs.parts import Part, Picture
from dmve.envs.spaces import Spaces
from dmve.storage.packing import Packing
from dmve.storage.replay import Replay
from dmve.storage.rundir import RunDir
from dmve.training.batches import BATCHES_AHEAD
from dmve.training.collector import stack
from dmve.training.learner import Learner, tensorflow_programs


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def episode(spaces: Spaces, rows: int) -> dict[str, np.ndarray]:
    return stack([{name: np.ones(*field) for name, field in spaces.row.items()}] * rows)


def report_sampling(replay: Replay) -> None:
    def sample(number: int) -> None:
        replay.sample(seeds.generator(replay.steps, number), 50, 50)

    def measure(threads: int, numbers: range) -> str:
        began, blocks = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(sample, numbers))
        seconds = (time.perf_counter() - began) / len(numbers)
        read = 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks) / len(numbers)
        return f"{1e3 * seconds:.1f} ms a batch on {threads} ({read / 1e6:.1f} MB from disk)"

    measure(BATCHES_AHEAD, range(200))  # In training, each row is read hundreds of times.
    print(
        f"{replay.steps:,} steps in {len(replay):,} episodes, "
        f"{replay.index['bytes'].sum() / 1e9:.2f} GB: {measure(1, range(600, 800))}, "
        f"{measure(BATCHES_AHEAD, range(800, 1000))}, {resident_megabytes():.0f} MB resident"
    )


def long_run(folder: Path, steps: int) -> None:
    """A real run of default size, whose replay is then grown to the length of a long one."""
    options = ["--logdir", str(folder), "--prefill", "1e9", "--eval_episodes", "0"]
    command = [sys.executable, "-m", "dmve", "train", *options, "--log_images", "False", "--steps"]
    subprocess.run([*command, "1000"], check=True, capture_output=True)
    run = RunDir(folder)
    replay = Replay(run.replay, run.spaces(), run.replay_index())
    rows = next(replay.episodes())
    packed = Packing(run.spaces().row).pack(rows)
    for mark in sorted({min(mark, steps) for mark in (100_000, 1_000_000, 2_000_000, steps)}):
        with mock.patch.object(Packing, "pack", lambda *_: packed):  # Once is enough.
            while replay.steps < mark:
                replay.add(rows, 1000)
        replay.sync(0)
        report_sampling(replay)
        if mark == 2_000_000:
            run.checkpoints.save(dataclasses.replace(run.checkpoints.load(), replay=replay.index))
            for segment in run.replay.iterdir():  # A resumed run starts with a cold cache.
                with segment.open() as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            began = time.perf_counter()
            subprocess.run([*command, "1010"], check=True, capture_output=True)
            print(f"Resuming there and saving: {time.perf_counter() - began:.0f} s")


def short_episodes(folder: Path) -> None:
    spaces = Spaces(Actions.choice(2), (), (Part([], [4]),), sees_state=True)
    replay, rows = Replay(folder, spaces), episode(spaces, 6)
    for mark in (10_000, 1_000_000):
        while len(replay) < mark:
            replay.add(rows, 5)
        report_sampling(replay)


def flat_memory() -> None:
    spaces = Spaces(Actions.box(-np.ones(6), np.ones(6)), (Picture(["image"], [64, 64, 3]),))
    config = settle(resolve("debug"), discrete=False)
    keep_freed_memory(config)
    learner = Learner(config, spaces, tensorflow_programs(config, spaces))
    shape = config.batch_size, config.batch_length
    batch = {name: np.ones((*shape, *size), kind) for name, (size, kind) in spaces.batch.items()}
    for tenth in range(11):  # The first warms up.
        for call in range(1000):
            learner.act("collect", episode(spaces, 1), learner.blank_memory(1), 0, seeds.key(call))
        for update in range(100):
            learner.commit(learner.updated(learner.programs.put(batch), seeds.key(update)))
        learner.take_metrics()
        if tenth % 5 == 0:
            done = f"{1000 * tenth:,} policy calls and {100 * tenth:,} updates"
            print(f"After {done}: {resident_megabytes():.0f} MB resident")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("folder", type=flags.path, help="holds the run until the end")
    parser.add_argument(
        "steps", type=flags.count(1, 1e8), nargs="?", default=5_000_000, help="default: 5e6 (8 GB)"
    )
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So as to clean up.
    args.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        long_run(Path(scratch, "run"), args.steps)
        short_episodes(Path(scratch))
    flat_memory()


if __name__ == "__main__":
    main()
