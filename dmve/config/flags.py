"""Command lines: one parser for every command, the settings as flags, and types for the others."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from dmve.config.options import Count, Number, Option
from dmve.config.settings import OPTIONS
from dmve.config.stacking import preset_names, presets
from dmve.config.tasks import SUITES
from dmve.errors import DmveError, nearest

HUGE = 1e15


class Parser(argparse.ArgumentParser):
    """Takes dashes for underscores, and answers a misspelt flag with the nearest ones."""

    on_several_values = ""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **{"allow_abbrev": False, **kwargs})

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Subcommands come this way too, so each suggests its own flags."""

        def respell(word: str) -> str:
            flag, equals, value = word.partition("=")
            return "--" + flag[2:].replace("-", "_") + equals + value if flag[:2] == "--" else word

        parsed, unknown = super().parse_known_args([respell(word) for word in args], namespace)
        if unknown:
            flag = unknown[0].partition("=")[0]
            if not flag.startswith("-"):
                advice = self.on_several_values or f"See `{self.prog} --help`."
                raise DmveError(f"{flag!r} follows no flag that takes it. {advice}")
            raise DmveError(f"Unknown flag {flag}. {nearest(flag, self._option_string_actions)}")
        return parsed, []

    def error(self, message: str) -> NoReturn:
        raise DmveError(f"{message.rstrip('.')}. See `{self.prog} --help`.")


def settings_parser(prog: str, description: str) -> Parser:
    """A parser with a flag for every setting. Only the flags given appear in its result."""
    parser = Parser(prog, "%(prog)s [--configs NAME ...] [--FLAG VALUE ...]", description)
    parser.on_several_values = "Use `sweep` to try several values, and commas in a list of names."
    about = f"Presets ({preset_names()}) and YAML files. Later ones win, and flags win over all."
    parser.add_argument("--configs", nargs="+", action="extend", default=[], help=about)
    defaults = presets()["defaults"]
    for name, option in OPTIONS.items():
        values = [repr(option.convert(name, defaults[name]))]
        values += [f"{s} {defaults[s][name]}" for s in SUITES if name in defaults[s]]
        about = f"{option.help}. Takes {option.expected} (default {'; '.join(values)})."
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, metavar="X", help=about)
    return parser


def path(text: str) -> Path:
    return Path(text).expanduser()


def number(low: float = -HUGE, high: float = HUGE) -> Callable[[str], float]:
    return _as_type(Number("", low, high))


def count(low: float, high: float) -> Callable[[str], int]:
    return _as_type(Count("", low, high))


def _as_type(option: Option) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return option.convert("it", text)
        except DmveError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
