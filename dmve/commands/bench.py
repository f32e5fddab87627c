"""The bench command: time each part of training, with the code that training runs."""

import dataclasses
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmve.config import flags, names
from dmve.config.settling import settle
from dmve.config.stacking import resolve

if TYPE_CHECKING:
    from dmve.training.startup import ProgramMaker


def seconds_per_call(function: Callable[[], Any], budget: float, calls: int = 1) -> float:
    """The median over rounds of `calls` calls. The first round warms up and is left out."""
    rounds: list[float] = []
    while len(rounds) < 4 or sum(rounds[1:]) < budget:
        began = time.perf_counter()
        for _ in range(calls):
            function()
        rounds.append(time.perf_counter() - began)
    return statistics.median(rounds[1:]) / calls


def main(argv: list[str], make_programs: "ProgramMaker | None" = None) -> None:
    began = time.perf_counter()
    parser = flags.settings_parser("dmve bench", "Time training on this machine, with any flags.")
    about = "About how long to time updates. Default: 10"
    parser.add_argument("--seconds", type=flags.number(0, 3600), default=10, help=about)
    arguments = vars(parser.parse_args(argv))
    budget = arguments.pop("seconds")
    config = resolve(**arguments)
    config = dataclasses.replace(config, envs=config.envs or 1)

    from dmve import seeds
    from dmve.backend.allocator import keep_freed_memory
    from dmve.envs import workers
    from dmve.envs.spaces import MASK
    from dmve.storage.packing import BLOCK_ROWS
    from dmve.storage.replay import Replay
    from dmve.training.batches import BATCHES_AHEAD, with_continuations
    from dmve.training.collector import Collector, stack
    from dmve.training.interrupts import Interrupts
    from dmve.training.learner import Learner, tensorflow_programs

    with (
        workers.started(config.for_collection(), config.envs) as environments,
        tempfile.TemporaryDirectory() as scratch,
    ):
        spaces, renderer, *_ = workers.opened(config, environments)
        config = settle(config, spaces.actions.discrete)
        keep_freed_memory(config)
        programs = (make_programs or tensorflow_programs)(config, spaces)
        learner, key = Learner(config, spaces, programs), seeds.key(config.seed)
        print(f"{config.task}, {names.label(config)}, on {programs.hardware}; renderer: {renderer}")

        # Pictures are compressed in blocks, so a few real blocks stand for a whole replay.
        replay, generator = Replay(Path(scratch), spaces), seeds.generator(config.seed)
        rows = [row := environments[0].call("reset", 0)]
        while len(rows) < 5 * BLOCK_ROWS:
            action = spaces.actions.random(generator, 1, stack(rows[-1:]).get(MASK))[0]
            new, _, done, _ = environments[0].call("step", action)
            rows.append(environments[0].call("reset", len(rows)) if done else new)
        for _ in range(4):
            replay.add(stack(rows * 11), 1000)

        def sample() -> Any:
            batch = replay.sample(generator, config.batch_size, config.batch_length)
            return programs.put(with_continuations(batch, False))

        def updates(count: int) -> None:
            for _ in range(count):
                learner.commit(learner.updated(batch, key))
            learner.take_metrics()  # Waits for the device.

        batch = sample()
        updates(1)
        _show("Start to first update", time.perf_counter() - began, "s")
        block = 1 if programs.hardware.is_cpu else 50
        update = seconds_per_call(lambda: updates(block), budget) / block
        _show("Update", 1e3 * update, "ms")
        _show("Sampling a batch", 1e3 * (sampling := seconds_per_call(sample, budget / 10)), "ms")

        observation, memory = stack([row] * config.envs), learner.blank_memory(config.envs)
        policy = seconds_per_call(
            lambda: learner.act("collect", observation, memory, 0, key), budget / 10
        )
        _show("Policy step", 1e3 * policy, "ms")
        collector = Collector(learner, environments, Interrupts())
        stepping = seconds_per_call(lambda: collector.advance(random=True), budget / 5, 10)
        _show("Environment step", 1e3 * stepping, "ms")
        decision = seconds_per_call(lambda: collector.advance(random=False), budget / 5, 10)
        _show("Collection", (rate := config.envs * config.action_repeat / decision), "steps/s")

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    _show("Peak memory", peak / (1e9 if sys.platform == "darwin" else 2**-10 * 1e9), "GB")
    if make_programs is None:
        from dmve.backend import flops

        work = flops.operations(programs, learner.state, batch, key)
        product, product_work = flops.large_product(programs.hardware)
        limit = product_work / seconds_per_call(product, budget / 10)
        _show("Arithmetic per update", work / 1e9, "GFLOP")
        _show("Matrix-product rate", limit / 1e9, "GFLOP/s")
        _show("Share of it reached", 100 * work / update / limit, "%")

    # On a GPU, batches are drawn during updates. An episode is taken to last 1,000 steps if untold.
    per_update = update + sampling if block == 1 else max(update, sampling / BATCHES_AHEAD)
    tested = config.eval_episodes * (config.time_limit or 1000) / config.eval_every
    per_step = (
        per_update * config.train_steps / config.train_every + (1 + config.envs * tested) / rate
    )
    _show("1M steps, extrapolated", per_step * 1e6 / 3600, "hours")


def _show(name: str, value: float, unit: str) -> None:
    print(f"{name:24}{value:10.2f} {unit}", flush=True)
