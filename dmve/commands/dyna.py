"""`dyna gridworld` and `dyna cartpole`."""

import tempfile

from dmve.dyna.options import parse
from dmve.errors import DmveError


def main(argv: list[str]) -> None:
    options = parse(argv)
    try:
        from dmve.dyna import designs
    except ModuleNotFoundError as error:
        raise DmveError(
            f"The Dyna-Q study needs {error.name}. Run `pip install {error.name}`."
        ) from None
    from dmve.dyna import study, tables
    from dmve.dyna.workers import Workers

    # Better to learn now than after the runs that their results have nowhere to go.
    options.outdir.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=options.outdir).close()

    design = designs.gridworld_study if options.task == "gridworld" else designs.cartpole_study
    results = study.conduct(design(options), Workers(options.workers))
    tables.write(results, options)
    print(tables.overview(results, options.task))

    from dmve.dyna import figures

    figures.draw(results, options)
    print(f"Tables and the figure are in {options.outdir}")
