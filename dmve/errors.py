"""The failures that a user can mend. Commands print them without a traceback."""

import difflib
from collections.abc import Iterable


class DmveError(Exception):
    """Its message names the cause and the remedy."""


class Diverged(DmveError):
    """Training has left the finite numbers, so its state is not worth saving."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known names closest to a misspelt one."""
    spellings = {option.lower(): option for option in known}
    matches = difflib.get_close_matches(name.lower(), spellings, n=3, cutoff=0.3)
    return f"Nearest: {', '.join(spellings[match] for match in matches) or 'none'}."
