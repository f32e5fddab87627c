"""The eval command: score a trained agent and film it, without changing its run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmve.options import Count, Parser

if TYPE_CHECKING:
    from dmve.rundir import RunDir
    from dmve.spaces import Arrays


def run_parser(command: str, description: str) -> Parser:
    """The arguments of a command that reads a run and writes elsewhere."""
    parser = Parser(f"tools.py {command}", description=description)
    parser.add_argument("run", type=Path, help="A run folder")
    parser.add_argument("--checkpoint", choices=("latest", "best"), default="latest")
    parser.add_argument("--outdir", type=Path, help=f"Default: under {command}s/<task>/<method>/")
    return parser


def main(argv: list[str]) -> None:
    parser = run_parser("eval", "Report a trained agent's mean return, and write videos of it.")
    add = parser.add_argument
    add("--episodes", help="Default: 10, or 32 with --value_error, which takes a state from each")
    add("--videos", default=5, help="Episodes to film. Default: 5")
    add("--seed", default=0, help="Decides the episodes. Default: 0")
    add("--value_error", action="store_true", help="Compare value estimates with real returns")
    add("--rollouts", default=8, help="Real rollouts per state, for --value_error. Default: 8")
    arguments = parser.parse_args(argv)
    least, usual = (2, 32) if arguments.value_error else (1, 10)
    count = usual if arguments.episodes is None else arguments.episodes
    count = Count("", least, 1e5).convert("episodes", count)
    filmed = Count("", 0, 1e5).convert("videos", arguments.videos)
    seed = Count("", 0, 2**32 - 1).convert("seed", arguments.seed)
    rollouts = Count("", 2, 1e4).convert("rollouts", arguments.rollouts)

    from dmve import trained
    from dmve.progress import Console
    from dmve.rundir import RunDir

    Console.attach()
    run = RunDir(arguments.run)
    config = run.config()
    outdir = arguments.outdir or config.folder("evals") / arguments.checkpoint
    saved = trained.read_checkpoint(run, arguments.checkpoint)
    if arguments.value_error:
        _value_error(run, saved, outdir, count, rollouts, seed)
    else:
        _score(run, saved, outdir, count, filmed, seed)


def _value_error(
    run: "RunDir", saved: "Arrays", outdir: Path, states: int, rollouts: int, seed: int
) -> None:
    from dmve.value_error import measure
    from dmve.value_error.summary import Summary

    outdir.mkdir(parents=True, exist_ok=True)  # Fails now if it must, and not minutes later.
    measurements = []
    for number, measured in enumerate(measure(run, saved, states, rollouts, seed), 1):
        real, estimate = measured.real, measured.estimates["gap"].mean()
        print(
            f"State {number} of {states}: real return {real.mean:.4g} +/- {real.noise:.2g}, "
            f"DMVE's estimate {estimate:.4g}",
            flush=True,
        )
        measurements.append(measured)
    summary, stem = Summary(measurements), outdir / "value_error"
    print(f"\n{summary}\n")
    summary.save(stem)
    print(f"Wrote {stem}.png, .pdf and .csv.")


def _score(
    run: "RunDir", saved: "Arrays", outdir: Path, count: int, filmed: int, seed: int
) -> None:
    from dmve import trained, videos
    from dmve.collector import evaluation_episode
    from dmve.envs import workers
    from dmve.experiments.statistics import mean_interval

    config = run.config()
    returns: list[float] = []
    frames: list[Any] = []
    with workers.started(config, 1, filmed=filmed > 0) as (worker,):
        learner = trained.restored_learner(config, trained.unchanged_spaces(run, worker), saved)

        def watch(row: "Arrays") -> None:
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
