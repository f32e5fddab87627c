"""The eval command: score a trained agent and film it, without changing its run."""

from pathlib import Path
from typing import Any

from dmve.errors import DmveError
from dmve.options import Count, Parser

FILMED_EPISODES = 5


def run_parser(command: str, description: str) -> Parser:
    """The arguments of a command that reads a run and writes elsewhere."""
    parser = Parser(f"tools.py {command}", description=description)
    parser.add_argument("run", type=Path, help="A run folder")
    parser.add_argument("--checkpoint", choices=("latest", "best"), default="latest")
    parser.add_argument("--outdir", type=Path, help=f"Default: under {command}s/<task>/<method>/")
    return parser


def main(argv: list[str]) -> None:
    parser = run_parser("eval", "Report a trained agent's mean return, and write videos of it.")
    parser.add_argument("--episodes", default=10, help="Default: 10")
    parser.add_argument("--videos", default=FILMED_EPISODES, help="Episodes to film. Default: 5")
    parser.add_argument("--seed", default=0, help="Decides the episodes. Default: 0")
    arguments = parser.parse_args(argv)
    count = Count("", 1, 1e5).convert("episodes", arguments.episodes)
    filmed = Count("", 0, 1e5).convert("videos", arguments.videos)
    seed = Count("", 0, 2**32 - 1).convert("seed", arguments.seed)

    import numpy as np

    from dmve import trained, videos
    from dmve.collector import evaluation_episode
    from dmve.envs import workers
    from dmve.experiments.statistics import mean_interval
    from dmve.progress import Console
    from dmve.rundir import RunDir

    Console.attach()
    run = RunDir(arguments.run)
    config = run.config()
    saved = trained.read_checkpoint(run, arguments.checkpoint)
    outdir = arguments.outdir or config.folder("evals") / arguments.checkpoint
    returns: list[float] = []
    frames: list[Any] = []
    with workers.started(config, 1, filmed=filmed > 0) as (worker,):
        spaces, _ = worker.call("describe")
        if run.exists() and spaces != run.spaces():
            raise DmveError(
                f"The observations or actions of {config.task} have changed. Undo that."
            )
        learner = trained.restored_learner(run, spaces, saved)

        def watch(row: dict[str, np.ndarray]) -> None:
            if len(returns) < filmed and len(frames) < videos.MAX_FRAMES:
                frame = (
                    row["image"]
                    if config.suite == "dmc" and "image" in row
                    else worker.call("render")
                )
                frames.append(row.get("image") if frame is None else frame)

        for number in range(count):
            frames.clear()
            returns.append(evaluation_episode(learner, worker, (seed, number), watch).total_reward)
            print(f"Episode {number + 1}: return {returns[-1]:.1f}")
            if frames and frames[0] is not None:
                outdir.mkdir(parents=True, exist_ok=True)
                videos.write(outdir / f"episode{number + 1}.gif", frames)

    if filmed:
        print(f"Videos are in {outdir}." if outdir.exists() else "The environment does not render.")
    mean, low, high = mean_interval(returns)
    interval = f", 95% interval {low:.1f} to {high:.1f}" if count > 1 else ""
    print(f"Mean return of {count} episodes: {mean:.1f}{interval}")
