"""From format 1 of run.json to format 2. `replay.upgraded_index` does the same for the index."""

from typing import Any

from dmve.envs.actions import Actions, Control
from dmve.envs.parts import Part, Picture
from dmve.envs.spaces import Spaces


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one array of actions, and one camera that was always read as RGB."""
    if record["format"] > 1:
        return record
    old, pictures = record["spaces"], []
    if image := old["image"]:
        shape = image["shape"]
        axis = int(len(shape) == 3 and shape[-1] > 4)
        is_grey = len(shape) == 2 or shape[0 if axis else 2] == 1
        channels = (0, 0, 0) if is_grey else (0, 1, 2)
        pictures.append(
            Picture(image["path"], shape, (), (), axis, channels, image["white"], False)
        )
    shape, low, high, dtype, choices, first = (
        old["actions"][key] for key in ("shape", "low", "high", "dtype", "choices", "first")
    )
    actions = Actions((Control((), shape, (), (), low, high, dtype),))
    actions = Actions.choice(choices, first) if choices else actions
    vectors = tuple(Part(x["path"], x["shape"], x["classes"], x["first"]) for x in old["vectors"])
    spaces = Spaces(actions, tuple(pictures), vectors, old["sees_state"])
    return record | {"format": 2, "spaces": spaces.to_json()}
