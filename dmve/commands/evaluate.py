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
    parser = flags.Parser(f"dmve {command}", description=description)
    parser.add_argument("run", type=flags.path, help="A run folder")
    parser.add_argument("--checkpoint", choices=("latest", "best"), default="latest")
    parser.add_argument("--outdir", type=flags.path, help=f"Default: under {command}s/<task>/")
    return parser


def main(argv: list[str]) -> None:
    parser = run_parser("eval", "Report a trained agent's mean return, and write videos of it.")
    add = parser.add_argument
    about = "Default: 10, or 32 with --value_error, which takes a state from each"
    add("--episodes", type=flags.count(1, 1e5), help=about)
    add("--videos", type=flags.count(0, 1e5), default=1, help="Episodes to film. Default: 1")
    add("--video_size", type=flags.count(16, 2048), default=480, help="In pixels. Default: 480")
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
        _score(run, saved, outdir, args)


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


def _score(run: "RunDir", saved: "Model", outdir: Path, args: Any) -> None:
    from dmve.analysis.statistics import mean_interval
    from dmve.envs import workers
    from dmve.storage import videos
    from dmve.training.collector import evaluation_episodes, evaluation_lanes
    from dmve.training.learner import Learner

    config, count, size = run.config(), args.episodes or 10, args.video_size if args.videos else 0
    returns: list[float] = []
    successes: list[float | None] = []
    stills: dict[Any, list] = {}  # By worker, for the episodes that are being filmed.
    has_filmed = False
    lanes = evaluation_lanes(config, count)
    with workers.started(config, lanes, film_size=size, saved=run.known_spaces()) as started:
        learner = Learner.of(config, workers.opened(config, started).spaces, saved)

        def watch(worker: workers.Worker, row: "Arrays") -> None:
            if worker in stills and len(stills[worker]) < videos.MAX_FRAMES:
                if (frame := worker.call("render")) is None and learner.spaces.pictures:
                    frame = learner.in_colour(row)
                stills[worker] += [] if frame is None else [videos.still(frame, size)]

        while (first := len(returns)) < count:
            stills = {worker: [] for worker in started[: max(args.videos - first, 0)]}
            names = ((args.seed, number) for number in range(first, count))
            episodes = evaluation_episodes(learner, started, names, watch)
            for worker, episode in zip(started, episodes, strict=False):
                returns.append(episode.total_reward)
                successes.append(episode.outcome.get("success"))
                success = ", success" if successes[-1] else ""
                print(f"Episode {len(returns)}: return {readable(returns[-1])}{success}")
                if stills.get(worker):
                    outdir.mkdir(parents=True, exist_ok=True)
                    videos.write(outdir / f"episode{len(returns)}.gif", stills[worker])
                    has_filmed = True

    if args.videos:
        print(f"Videos are in {outdir}." if has_filmed else "The environment does not render.")
    if any(success is not None for success in successes):
        print(f"Success rate: {successes.count(1) / count:.0%}, in {successes.count(1)} of {count}")
    mean, low, high = map(readable, mean_interval(returns))
    interval = f", 95% interval {low} to {high}" if count > 1 else ""
    print(f"Mean return of {count} episodes: {mean}{interval}")
