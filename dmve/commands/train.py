"""Train an agent. Repeat the command to resume it."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING

from dmve.config.flags import settings_parser
from dmve.config.stacking import resolve
from dmve.training.interrupts import Interrupted

if TYPE_CHECKING:
    from dmve.training.startup import ProgramMaker


def main(argv: list[str], make_programs: "ProgramMaker | None" = None) -> None:
    config = resolve(**vars(settings_parser("train.py", __doc__).parse_args(argv)))
    from dmve.training.startup import run_training

    try:
        run_training(config, make_programs=make_programs)
    except Interrupted as interruption:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(128 + interruption.number)  # All is saved. Do not wait for an abandoned update.
