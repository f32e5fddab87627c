"""Write a trained policy as a TensorFlow SavedModel."""

import tempfile
from pathlib import Path

from dmve.commands.evaluate import run_parser
from dmve.config import names
from dmve.errors import DmveError


def main(argv: list[str]) -> None:
    arguments = run_parser("export", __doc__).parse_args(argv)

    from dmve import api
    from dmve.storage.rundir import RunDir
    from dmve.training.progress import Console

    Console.attach()
    outdir = arguments.outdir or names.folder(RunDir(arguments.run).config(), "exports")
    if outdir.exists() and any(outdir.iterdir()):
        raise DmveError(f"{outdir} is not empty. Remove it, or choose another --outdir.")
    learner = api.load(arguments.run, arguments.checkpoint).learner
    from dmve.backend.saved_model import save  # Only now is TensorFlow loaded.

    outdir.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=outdir.parent) as scratch:
        save(learner.programs, learner.model, learner.blank_memory(1), Path(scratch, "model"))
        Path(scratch, "model").replace(outdir)
    print(f"Wrote {outdir}. Its step takes {', '.join(learner.spaces.inputs)}.")
