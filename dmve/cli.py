"""The commands. Each is a function of its arguments, imported only when it is called."""

import importlib
import sys

from dmve.errors import DmveError, exit_status, nearest
from dmve.storage import cache

COMMANDS = {
    "train": ("train", "train an agent, or resume its run"),
    "eval": ("evaluate", "score a trained agent and write videos"),
    "export": ("export", "write a trained policy as a SavedModel"),
    "bench": ("bench", "time each part of training on this machine"),
    "sweep": ("sweep", "train every combination of some flags"),
    "reproduce": ("reproduce", "run and draw the DMVE paper's figures"),
    "plot": ("plot", "draw our runs beside anyone's"),
    "dyna": ("dyna", "run the bidirectional Dyna-Q study"),
}


def main(argv: list[str] | None = None) -> int:
    cache.is_command = argv is None
    return exit_status(_dispatch, sys.argv[1:] if argv is None else argv)


def _dispatch(argv: list[str]) -> int | None:
    name, *arguments = argv or ["--help"]
    if name in ("-h", "--help"):
        print("usage: dmve COMMAND [--help]   (or in a clone: python tools.py COMMAND)\n")
        print(*(f"  {command:11}{text}" for command, (_, text) in COMMANDS.items()), sep="\n")
        print("\n`dmve --version` prints the commit and the libraries' versions.")
        return 0
    if name == "--version":
        from dmve.storage import provenance

        facts = {"commit": provenance.commit() or "unknown"} | provenance.versions()
        print(*(f"{label} {fact}" for label, fact in facts.items()), sep="\n")
        return 0
    if name not in COMMANDS:
        raise DmveError(f"There is no command {name!r}. {nearest(name, COMMANDS)}")
    return importlib.import_module(f"dmve.commands.{COMMANDS[name][0]}").main(arguments)
