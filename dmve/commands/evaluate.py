"""The eval command: score a trained agent and film it, without changing its run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmve.config import flags, names
from dmve.text import readable

if TYPE_CHECKING:
    from dmve.envs.spaces import Arrays
    from dmve.storage.checkpoints import Model
    from dmve.storage.rundir import RunDir


def run_parser(command: str, description: str) -> flags.Parser:
    """The arguments of a command that reads a run and writes elsewhere."""
    parser = flags.Parser(f"tools.py {command}", description=description)
    parser.add_argument("run", type=flags.path, help="A run folder")
    parser.add_argument("--checkpoint", choices=("latest", "best"), default="latest")
    parser.add_argument("--outdir", type=flags.path, help=f"Default: under {command}s/<task>/")
    return parser


def main(argv: list[str]) -> None:
    parser = run_parser("eval", "Report a trained agent's mean return, and write videos of it.")
    add = parser.add_argument
    about = "Default: 10, or 32 with --value_error, which takes a state from each"
    add("--episodes", type=flags.count(1, 1e5), help=about)
    add("--videos", type=flags.count(0, 1e5), default=5, help="Episodes to film. Default: 5")
    add("--seed", type=flags.count(0, 2**32 - 1), default=0, help="Of the episodes. Default: 0")
    add("--value_error", action="store_true", help="Compare value estimates with real returns")
    about = "Real rollouts per state, for --value_error. Default: 8"
    add("--rollouts", type=flags.count(2, 1e4), default=8, help=about)
    args = parser.parse_args(argv)
    if args.value_error and args.episodes == 1:
        parser.error("--value_error needs --episodes of 2 or more for its intervals")

    from dmve.storage.rundir import RunDir
    from dmve.training.progress import Console

    Console.attach()
    run = RunDir(args.run)
    default = names.folder(run.config(), "evals") / args.checkpoint  # Refuses what is no run.
    outdir = args.outdir or default
    run.warn_of_edits()
    saved = run.checkpoints.load_model(args.checkpoint)
    if args.value_error:
        _value_error(run, saved, outdir, args.episodes or 32, args.rollouts, args.seed)
    else:
        _score(run, saved, outdir, args.episodes or 10, args.videos, args.seed)


def _value_error(
    run: "RunDir", saved: "Model", outdir: Path, states: int, rollouts: int, seed: int
) -> None:
    from dmve.analysis.value_error import measure
    from dmve.analysis.value_error.summary import Summary

    outdir.mkdir(parents=True, exist_ok=True)  # Fails now if it must, and not minutes later.
    measurements = []
    for number, measured in enumerate(measure(run, saved, states, rollouts, seed), 1):
        real, estimate = measured.real, measured.estimates["target"].mean()
        print(
            f"State {number} of {states}: real return {real.mean:.4g} +/- {real.noise:.2g}, "
            f"the run's target {estimate:.4g}",
            flush=True,
        )
        measurements.append(measured)
    summary, stem = Summary(measurements), outdir / "value_error"
    print(f"\n{summary}\n")
    summary.save(stem)
    print(f"Wrote {stem}.png, .pdf and .csv.")


def _score(run: "RunDir", saved: "Model", outdir: Path, count: int, filmed: int, seed: int) -> None:
    from dmve.analysis.statistics import mean_interval
    from dmve.envs import workers
    from dmve.storage import videos
    from dmve.training.collector import evaluation_episode
    from dmve.training.learner import Learner

    config = run.config()
    returns: list[float] = []
    frames: list[Any] = []
    with workers.started(config, 1, filmed=filmed > 0) as (worker,):
        run.require_spaces(spaces := worker.call("describe").spaces)
        learner = Learner.of(config, spaces, saved)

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
            print(f"Episode {number + 1}: return {readable(returns[-1])}")
            if frames and frames[0] is not None:
                outdir.mkdir(parents=True, exist_ok=True)
                videos.write(outdir / f"episode{number + 1}.gif", frames)

    if filmed:
        print(f"Videos are in {outdir}." if outdir.exists() else "The environment does not render.")
    mean, low, high = map(readable, mean_interval(returns))
    interval = f", 95% interval {low} to {high}" if count > 1 else ""
    print(f"Mean return of {count} episodes: {mean}{interval}")
