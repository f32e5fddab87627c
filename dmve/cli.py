"""The commands. Each is a function of its arguments, imported only when it is called."""

import pkgutil
import sys

from dmve.errors import DmveError, nearest

COMMANDS = {
    "train": ("dmve.training:main", "train an agent, or resume its run"),
    "eval": ("dmve.evaluation:main", "score a trained agent and write videos"),
    "export": ("dmve.export:main", "write a trained policy as a SavedModel"),
    "bench": ("dmve.bench:main", "time each part of training on this machine"),
    "sweep": ("dmve.experiments.sweep:main", "train every combination of some flags"),
    "reproduce": ("dmve.experiments.reproduce:main", "run and draw the DMVE paper's figures"),
    "plot": ("dmve.experiments.plot:main", "draw our runs beside anyone's"),
    "dyna": ("dmve.dyna.command:main", "run the bidirectional Dyna-Q study"),
}


def main(argv: list[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: python tools.py COMMAND [--help]   (installed: dmve COMMAND)\n")
        print(*(f"  {command:11}{text}" for command, (_, text) in COMMANDS.items()), sep="\n")
        return 0
    try:
        if name not in COMMANDS:
            raise DmveError(f"There is no command {name!r}. {nearest(name, COMMANDS)}")
        return pkgutil.resolve_name(COMMANDS[name][0])(arguments) or 0
    except (DmveError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
