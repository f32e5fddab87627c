"""The names of tasks: which exist, which spell the same one, and which blocks apply to one."""

import contextlib
import difflib
import importlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from dmve.config.imports import search_the_working_folder
from dmve.errors import DmveError, nearest

SUITES = ("dmc", "gym", "atari")
# Listed here because importing dm_control loads a GL driver, which must stay apart from TensorFlow.
DOMAINS = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "dog": "stand walk trot run fetch",
    "finger": "spin turn_easy turn_hard",
    "fish": "upright swim",
    "hopper": "stand hop",
    "humanoid": "stand walk run run_pure_state",
    "humanoid_CMU": "stand walk run",
    "lqr": "lqr_2_1 lqr_6_2",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}
CONTROL_SUITE = {f"dmc_{d}_{t}": (d, t) for d, tasks in DOMAINS.items() for t in tasks.split()}
CONTROL_SUITE["dmc_cup_catch"] = CONTROL_SUITE["dmc_ball_in_cup_catch"]  # Upstream's spelling.
TWO_PLAYER_GAMES = {"combat", "joust", "maze_craze", "warlords"}
SUITE_PATTERNS = {
    "dmc": (r"dmc (.+)", r"dm control (.+?)(?: v\d)?"),
    "atari": (r"atari (.+)", r"ale (.+?)(?: v\d)?", r"(.+?) ?noframeskip v\d"),
    "gym": (r"gym (.+)",),
}


def atari_games() -> dict[str, str]:
    try:
        from ale_py import roms
    except ImportError:
        raise DmveError("Atari needs ale-py. Run `pip install ale-py`.") from None
    return {f"atari_{x}": x for x in roms.get_all_rom_ids() if x not in TWO_PLAYER_GAMES}


def module_and_id(task: str) -> tuple[str, str]:
    """Of a Gymnasium task. The module is empty if it names none."""
    module, _, name = task.removeprefix("gym_").rpartition(":")
    return module, name


def task_key(name: str) -> tuple[str, str]:
    """The suite, if the name tells it, and what all spellings of the task share.

    Case and the joints between words do not count. Signs do, and so does all between two digits.
    """
    words = re.sub(r"(?<=[^\W_])[-/:](?=[^\W\d_])|[\s_]+", " ", name.casefold()).strip()
    matches = ((s, re.fullmatch(p, words)) for s, ps in SUITE_PATTERNS.items() for p in ps)
    suite, words = next(((suite, match[1]) for suite, match in matches if match), ("", words))
    return suite, re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"^ball in cup\b", "cup", words))


def is_same_task(one: str, other: str) -> bool:
    return len(set(task_names([one, other]).values())) == 1


def task_names(spellings: Iterable[str]) -> dict[str, str]:
    """Each spelling's common name: the one in the style of --task, if there is one."""
    keys = {name: task_key(name) for name in set(spellings)}
    suites: dict[str, set[str]] = defaultdict(set)
    tasks = defaultdict(list)
    for suite, words in keys.values():
        suites[words] |= {suite} - {""}
    for name, (suite, words) in keys.items():
        tasks[suite if len(suites[words]) > 1 else "", words].append(name)

    def rank(name: str) -> tuple[bool, str]:
        return name.partition("_")[0] not in SUITES, name

    return {name: min(names, key=rank) for names in tasks.values() for name in names}


def is_block(key: object) -> bool:
    return re.split(r"[_\W]", str(key).lower())[0] in SUITES


def blocks_for(task: str, blocks: Collection[str]) -> list[str]:
    """Those of a file's blocks that apply, the widest first. A misspelt one is refused."""
    scopes = [task_key(name) for name in _scopes(task)]
    applied = [block for block in blocks if task_key(block) in scopes]
    has_its_own = any(block.lower() not in SUITES for block in applied)
    for block in blocks:
        if block not in applied and (known := _names_to_check(block, task, has_its_own)):
            names = {name for other in known for name in _scopes(other)}
            if task_key(block) not in map(task_key, names):
                raise DmveError(
                    f"The block {block!r} names no suite, domain or task. {nearest(block, names)}"
                )
    return sorted(applied, key=lambda block: scopes.index(task_key(block)))


def _scopes(task: str) -> list[str]:
    """The names that cover a task, from its suite's to its own."""
    suite, (module, name) = task.partition("_")[0], module_and_id(task)
    if task in CONTROL_SUITE:
        return [suite, f"dmc_{CONTROL_SUITE[task][0]}", task]
    if suite != "gym":
        return [suite, task]
    ids = re.sub(r"-v\d+$", "", name), name
    homes = ["", f"{module}:"] if module else [""]
    return [suite, *[f"gym_{module}"] * bool(module), *(f"gym_{h}{x}" for x in ids for h in homes)]


def _names_to_check(block: str, task: str, has_its_own: bool) -> Collection[str]:
    """The tasks that a block for another task may name, or none if it may name any."""
    suite, words = task_key(block)
    if suite == "dmc":
        return CONTROL_SUITE
    if suite != task_key(task)[0]:
        return ()
    if suite == "atari":
        return atari_games()
    # Users name Gymnasium tasks freely, so only what looks like a slip for this one is suspect.
    own = [task_key(name)[1] for name in _scopes(task)[1:]]
    if has_its_own or not difflib.get_close_matches(words, own, cutoff=0.8):
        return ()
    from gymnasium import registry

    module, _ = module_and_id(task)
    if module:
        search_the_working_folder()
        with contextlib.suppress(Exception, SystemExit):  # Making the environment reports it.
            importlib.import_module(module)
    return [task, *(f"gym_{module}:{name}" if module else f"gym_{name}" for name in registry)]
