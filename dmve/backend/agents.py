"""From `--agent` and `--agent_kwargs` to a class."""

import difflib
import inspect
from pkgutil import resolve_name
from typing import Any

from dmve.agent import Agent
from dmve.config.imports import search_the_working_folder
from dmve.config.settings import Config
from dmve.errors import DmveError, nearest


def agent_class(config: Config) -> type[Agent]:
    """The named class, with `agent_kwargs` in place of its own class attributes."""
    search_the_working_folder()
    try:
        found = resolve_name(config.agent)
    except (ImportError, AttributeError) as error:
        raise DmveError(
            f"Cannot load the agent {config.agent}: {error}. Put the class in a module, and run "
            "from the folder that holds it."
        ) from None
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise DmveError(f"{config.agent} is not a subclass of dmve.Agent. Make it one.")
    _refuse_misspelt_overrides(found)
    options = {name: getattr(found, name) for name in dir(found) if not name.startswith("_")}
    options = {name: default for name, default in options.items() if not callable(default)}
    for name, value in config.agent_kwargs.items():
        if name not in options:
            raise DmveError(
                f"--agent_kwargs sets class attributes, and {config.agent} has no {name!r}. "
                f"{nearest(name, options)}"
            )
        if not _can_replace(options[name], value):
            raise DmveError(
                f"Give {name} a value like its default {options[name]!r}, not {value!r}."
            )
    return type(found.__name__, (found,), config.agent_kwargs)


def _refuse_misspelt_overrides(found: type) -> None:
    """They would train the plain agent under the idea's name."""
    methods = dict(inspect.getmembers(found, inspect.isfunction))
    called = {name for method in methods.values() for name in method.__code__.co_names}
    for name in methods.keys() - called - set(dir(Agent)):
        if name[0] != "_" and (meant := difflib.get_close_matches(name, dir(Agent), 1, 0.8)):
            raise DmveError(
                f"{found.__name__}.{name} overrides nothing. Name it {meant[0]}, or begin its name "
                "with an underscore if it is a helper."
            )


def _can_replace(default: Any, value: Any) -> bool:
    kinds = {float: (float, int), int: (float, int), tuple: (list,)}.get(
        type(default), (type(default),)
    )
    return default is None or value is None or type(value) in kinds
