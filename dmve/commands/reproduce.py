"""Run what is missing of the DMVE paper's experiments, then draw its figures and judge its claims.

--task, --method, --horizon and --top_k choose among the paper's runs. Any other flag of `train`
applies to all of them.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from dmve.commands import sweep
from dmve.config import flags
from dmve.config.settings import OPTIONS
from dmve.config.tasks import task_key
from dmve.errors import DmveError
from dmve.launch.jobs import check_count, make_job
from dmve.paper import experiments
from dmve.paper.experiments import Arm
from dmve.paper.study import Study


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    study = plan(args)
    if args.status or args.dry_run or args.detach:
        return sweep.execute(study.all_jobs, args)
    if args.plot_only and not study.begun:
        places = " or ".join(str(place) for place in (args.logdir, args.curves) if place)
        raise DmveError(
            f"None of these runs is in {places}. Check the path, and repeat the flags that made "
            "them, such as --configs."
        )
    args.outdir.mkdir(parents=True, exist_ok=True)  # If this fails, let it be before the training.
    status = 0 if args.plot_only else sweep.execute(study.all_jobs, args)
    if study.curves and args.plot_only:
        study.curves.add(study.all_jobs)

    from dmve.paper.report import write_report  # Matplotlib would slow down --help.

    report = write_report(study, args.outdir, args.bins or study.config.eval_every)
    for note in study.notes():
        print(f"Note: {note}.", file=sys.stderr)
    print(f"Wrote {report} and the figures beside it. {study.caveat}".strip())
    return status


def _parser() -> flags.Parser:
    parser = sweep.parser("dmve reproduce", __doc__)
    add = parser.add_argument
    numbers = [figure.number for figure in experiments.figures()]
    add("--figures", nargs="+", type=int, choices=numbers, default=numbers, help="default: all")
    add("--seeds", nargs="+", dest="seed", help="which seeds, not how many (default: 0 1 2 3 4)")
    add("--extras", nargs="+", choices=experiments.EXTRAS, default=[], help="methods to add")
    add("--outdir", type=flags.path, default=Path("figures"), help="default: figures")
    add("--bins", type=flags.number(1e-9), help="steps to average over (default: eval_every)")
    add("--plot_only", action="store_true", help="draw the runs as they are, and train nothing")
    return parser


def plan(args: argparse.Namespace) -> Study:
    given = sweep.training_flags(args)
    seeds = sorted(
        {OPTIONS["seed"].convert("seed", s) for s in given.pop("seed", experiments.SEEDS)}
    )
    choices = {name: given.pop(name) for name in Arm._fields if name in given}
    for name, values in given.items():
        if len(values) > 1:
            raise DmveError(f"reproduce takes one value for --{name}. Use `sweep` for several.")
    shared = {name: value for name, (value,) in given.items()}

    figures = [
        figure for figure in experiments.figures(args.extras) if figure.number in args.figures
    ]
    arms = _choose(list(dict.fromkeys(arm for figure in figures for arm in figure.arms)), choices)
    check_count(len(arms) * len(seeds))
    jobs = {
        arm: [
            make_job(args.logdir, args.configs, {**shared, **arm._asdict(), "seed": seed})
            for seed in seeds
        ]
        for arm in arms
    }
    return Study([figure for figure in figures if jobs.keys() & figure.arms], jobs, args.curves)


def _task(name: str) -> str:
    return task_key(name)[1]


def _choose(arms: list[Arm], choices: Mapping[str, Sequence[str]]) -> list[Arm]:
    for name, values in choices.items():
        key = _task if name == "task" else str.lower
        known = dict.fromkeys(str(getattr(arm, name)) for arm in arms)
        if unknown := [value for value in values if key(value) not in map(key, known)]:
            raise DmveError(
                f"The chosen runs of the paper have no {name} {unknown[0]}. "
                f"Choose among {', '.join(known)}, or use `sweep`."
            )
        arms = [arm for arm in arms if key(str(getattr(arm, name))) in map(key, values)]
    return arms
