"""Train every combination of some flags: --task a b --method dmve dreamer --seed 0 1 2.

Any flag of `train` takes several values here. Repeat the command to resume.
"""

import argparse
import functools
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dmve.config import flags
from dmve.config.settings import OPTIONS
from dmve.errors import DmveError
from dmve.launch import overview, sweeps
from dmve.launch.finished import FinishedCurves
from dmve.launch.jobs import Job, grid

TRAINING_FLAGS = [name for name in OPTIONS if name != "logdir"]


def main(argv: list[str]) -> int:
    args = parser("dmve sweep", __doc__).parse_args(argv)
    if args.configs or training_flags(args):
        return execute(grid(args.logdir, args.configs, training_flags(args)), args)
    if not args.status:
        raise DmveError("There is nothing to sweep. Give flags such as --task a b --seed 0 1 2.")
    if not (folders := overview.run_folders(args.logdir)):
        raise DmveError(f"{args.logdir} holds no runs. Give the sweep's --logdir.")
    overview.print_status(dict.fromkeys(folders))
    return 0


def parser(prog: str, description: str) -> flags.Parser:
    parser = flags.Parser(prog, "%(prog)s [OPTION ...] [--TRAINING_FLAG VALUE ...]", description)
    add = parser.add_argument
    add_list = functools.partial(add, nargs="+", action="extend")
    add_list("--configs", default=[], help="presets and YAML files, stacked for every run")
    add("--logdir", type=flags.path, default=Path("logdir"), help="root of the run folders")
    add("--jobs", type=flags.count(1, 1e6), help="runs at a time (default: 1 here, all on Slurm)")
    add(
        "--slurm",
        nargs="*",
        type=_sbatch_option,
        metavar="NAME=VALUE",
        help="submit a Slurm array, with sbatch options such as partition=gpu mem=16G",
    )
    add("--detach", action="store_true", help="with --slurm, return once the jobs are submitted")
    add("--drop_replay", action="store_true", help="delete finished runs' replay, for good")
    add("--curves", type=_curves, help="a CSV file that keeps finished runs and stands in for them")
    add("--status", action="store_true", help="show each run's step, score and time left")
    add("--dry_run", action="store_true", help="list the runs, and the time and disk they need")
    add("--hours_per_million", type=flags.number(1e-9), help="the pace to assume, from `bench`")
    for name in TRAINING_FLAGS:
        add_list(f"--{name}", help=argparse.SUPPRESS)
    return parser


def _curves(text: str) -> FinishedCurves:
    return FinishedCurves(flags.path(text))


def _sbatch_option(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w-]+)=(.+)", text)):
        raise argparse.ArgumentTypeError(f"write {text!r} as NAME=VALUE, like partition=gpu")
    return match[1].replace("-", "_"), match[2]


def training_flags(args: argparse.Namespace) -> dict[str, list[str]]:
    return {name: values for name in TRAINING_FLAGS if (values := getattr(args, name))}


def execute(jobs: Sequence[Job], args: argparse.Namespace) -> int:
    """Show the jobs, or train those that are unfinished. Returns the exit status."""
    if args.detach and args.slurm is None:
        raise DmveError("--detach works only with --slurm. Add that, or use nohup.")
    if recorded := [job for job in jobs if args.curves and args.curves.find(job)]:
        print(f"{args.curves} holds {len(recorded)} of the {len(jobs)} runs already.")
        jobs = [job for job in jobs if job not in recorded]
    if args.status or args.dry_run:
        overview.print_status({job.folder: job.config.steps for job in jobs})
        if not args.dry_run:
            return 0
    given: dict[str, Any] = vars(args) | {"slurm": None if args.slurm is None else dict(args.slurm)}
    launch = sweeps.Launch(*(given[name] for name in sweeps.Launch._fields))
    failures = sweeps.train(jobs, launch, args.dry_run, recorded)
    label, outcome = ("Refused", "cannot start") if args.dry_run else ("Failed", "did not finish")
    for job, reason in failures.items():
        print(f"{label} {job}: {reason}", file=sys.stderr)
    if failures:
        print(f"Error: {len(failures)} of {len(jobs)} runs {outcome}.", file=sys.stderr)
    return 1 if failures else 0
