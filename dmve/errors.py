"""The failures that a user can mend. Commands print them without a traceback."""

import difflib
import sys
from collections.abc import Callable, Iterable


class DmveError(Exception):
    """Its message names the cause and the remedy."""


class Diverged(DmveError):
    """Training has left the finite numbers, so its state is not worth saving."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known names closest to a misspelt one."""
    spellings = {option.lower(): option for option in known}
    matches = difflib.get_close_matches(name.lower(), spellings, n=3, cutoff=0.3)
    return f"Nearest: {', '.join(spellings[match] for match in matches) or 'none'}."


def exit_status(command: Callable[[list[str]], int | None], argv: list[str]) -> int:
    try:
        return command(argv) or 0
    except (DmveError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
