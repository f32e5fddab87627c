"""Recognises environments written for `gym`, which came before Gymnasium."""

import inspect
import sys
from typing import Any

from dmve.errors import DmveError

OLD_API = (
    "The environment has the old `gym` API. Make it a gymnasium.Env whose reset(seed, options) "
    "gives (observation, info) and whose step gives five values, or `pip install shimmy` and wrap "
    "it in shimmy.GymV21CompatibilityV0 (GymV26CompatibilityV0 for gym 0.26)."
)
# What Gymnasium's wrappers and our own unpacking say when they meet it.
SYMPTOMS = ("expected 5, got 4", "must inherit from the gymnasium.Env", "Gym is incompatible")


def refuse_id(name: str) -> None:
    registry = getattr(getattr(sys.modules.get("gym"), "envs", None), "registry", ())
    if name in getattr(registry, "env_specs", registry):
        raise DmveError(f"{name} is registered with `gym`, not with `gymnasium`. {OLD_API}")


def refuse_object(env: Any) -> None:
    if not hasattr(env, "reset"):
        return
    from_gym = any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__)
    parameters = inspect.signature(getattr(env, "unwrapped", env).reset).parameters.values()
    if from_gym or not any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters):
        raise DmveError(OLD_API)


def refuse_error(error: Exception) -> None:
    if any(symptom in str(error) for symptom in SYMPTOMS):
        raise DmveError(OLD_API) from error
