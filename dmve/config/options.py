"""How one setting is described, and how a typed or parsed value becomes its value."""

import dataclasses
import itertools
import json
import os
import re
import reprlib
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML, YAMLError

from dmve.errors import DmveError

MAX_YAML_BYTES = 32_768
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}


def parse_yaml(text: bytes | str, source: str) -> dict[Any, Any]:
    if len(text) > MAX_YAML_BYTES:
        raise DmveError(f"{source} is over {MAX_YAML_BYTES} bytes. Give a file of settings only.")
    try:
        content = YAML(typ="safe", pure=True).load(text)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise DmveError(f"{source} is not valid YAML. Mend it here:\n{error}") from None
    if not isinstance(content, dict | None):
        raise DmveError(f"{source} must hold `name: value` pairs, with a space after each colon.")
    return content or {}


@dataclasses.dataclass(frozen=True)
class Option:
    """Free text. Subclasses narrow what is accepted."""

    help: str
    # False if a run may resume with another value, which then does not name its folder either.
    affects_results: bool = dataclasses.field(default=True, kw_only=True)
    # For a setting that came after the first release: what the runs from before it did.
    formerly: Any = dataclasses.field(default=None, kw_only=True)

    @property
    def expected(self) -> str:
        return "text"

    def convert(self, name: str, value: Any) -> Any:
        try:
            return self._convert(value)
        except (ValueError, TypeError, KeyError, OverflowError):
            raise DmveError(f"{name} must be {self.expected}, not {reprlib.repr(value)}.") from None

    def _convert(self, value: Any) -> Any:
        return os.fspath(value)


@dataclasses.dataclass(frozen=True)
class Number(Option):
    low: float
    high: float

    @property
    def expected(self) -> str:
        return f"a number from {self.low:g} to {self.high:g}"

    def _convert(self, value: Any) -> float:
        if isinstance(value, bool) or not self.low <= float(value) <= self.high:
            raise ValueError
        return float(value)


class Count(Number):
    @property
    def expected(self) -> str:
        return f"a whole number from {self.low:,.0f} to {self.high:,.0f}"

    def _convert(self, value: Any) -> int:
        if not (number := super()._convert(value)).is_integer():
            raise ValueError
        return int(number)


@dataclasses.dataclass(frozen=True)
class Choice(Option):
    choices: Sequence[Any] = (True, False)

    @property
    def expected(self) -> str:
        return " | ".join(map(str, self.choices))

    def _convert(self, value: Any) -> Any:
        if isinstance(value, list | dict):
            raise TypeError
        text = str(value).strip().lower()
        spelt = {str(choice): choice for choice in self.choices}
        choice = spelt[text] if text in spelt else BOOLEANS[text]
        return self.choices[self.choices.index(choice)]


class Location(Option):
    """A path. Its spellings, as with a slash at the end, are one value."""

    def _convert(self, value: Any) -> str:
        return os.path.normpath(value) if os.fspath(value) else ""


@dataclasses.dataclass(frozen=True)
class Names(Option):
    is_ordered: bool = False

    @property
    def expected(self) -> str:
        return "names with commas between them"

    def _convert(self, value: Any) -> str:
        words = value if isinstance(value, list | tuple) else str(value).strip("[]").split(",")
        if isinstance(value, dict | None) or any(isinstance(x, list | dict) for x in words):
            raise TypeError
        names = [*filter(None, (str(word).strip() for word in words))]
        return ",".join(names if self.is_ordered else sorted(set(names)))


class ClassName(Option):
    @property
    def expected(self) -> str:
        return "module:Class, for a class at the top level of its module"

    def _convert(self, value: Any) -> str:
        text = f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else value
        if not re.fullmatch(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+", text):
            raise ValueError
        return "dmve:Agent" if text == "dmve.agent:Agent" else text


class Mapping(Option):
    @property
    def expected(self) -> str:
        return "a short mapping of plain values, such as '{g: 9.81}'"

    def _convert(self, value: Any) -> dict[str, Any]:
        mapping = parse_yaml(value, repr(value)) if isinstance(value, str) else dict(value or {})
        # Cutting the text short refuses YAML aliases that expand without end.
        pieces = json.JSONEncoder(sort_keys=True).iterencode(mapping)
        return json.loads("".join(itertools.islice(pieces, 10_000)))
