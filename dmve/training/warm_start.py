"""Begins a run with the weights of another."""

import logging
from collections.abc import Iterable
from pathlib import Path

from dmve.errors import DmveError
from dmve.storage.checkpoints import Model
from dmve.storage.rundir import RunDir
from dmve.training.learner import Learner

log = logging.getLogger(__name__)

# These change what weights of the same shape compute.
MEANINGS = ("dense_act", "cnn_act", "critic_norm", "head_norm", "value_gain", "action_init_std")
MEANINGS_OF_DATA = ("action_repeat", "scale_rewards", "clip_rewards")


def warm_start(learner: Learner) -> None:
    config, own = learner.config, learner.saved_model()
    path = Path(config.init_from).expanduser()
    is_file = path.name in ("best.npz", "latest.npz")
    source = RunDir(path.absolute().parents[1] if is_file else path)
    theirs, their_spaces = source.config(), source.spaces()
    saved = source.checkpoints.load_model(path.stem if is_file else "latest")
    layout = learner.programs.layout
    wanted = list(layout.weights) if config.init_part == "all" else layout.names("model")
    shapes = {name: weight.shape for name, weight in saved.weight.items()}
    unfit = {_layer(name) for name in wanted if shapes.get(name) != own.weight[name].shape}
    taken = {name: saved.weight[name] for name in wanted if _layer(name) not in unfit}
    if not taken:
        raise DmveError(
            f"No layer of {source.path} fits this agent. Give the --configs and the sizes that it "
            "was trained with."
        )

    # The weights expect their inputs and rewards in the units that they were trained on.
    moments = own.moments.copy()
    moments[:, 0] = saved.moments[:, 0]
    if (size := learner.spaces.state_size) == their_spaces.state_size:
        moments[:, 1 : 1 + size] = saved.moments[:, 1 : 1 + size]
    if 0 < (size := learner.spaces.channels("depth")) == their_spaces.channels("depth"):
        moments[:, -size:] = saved.moments[:, -size:]
    learner.restore_model(Model(own.weight | taken, moments))

    log.info(f"Weights     {len(taken)} of {len(own.weight)} from {source.path}")
    if unfit:
        log.warning(f"These layers did not fit, and begin anew: {_listed(unfit)}.")
    settings = (*MEANINGS, *MEANINGS_OF_DATA)
    unlike = [name for name in settings if getattr(config, name) != getattr(theirs, name)]
    both = learner.spaces, their_spaces
    if len({tuple(part.name for part in x.parts) for x in both}) > 1:
        unlike.append("choice of entries")
    if unlike := unlike + ["action space"] * (not their_spaces.actions.fit(learner.spaces.actions)):
        log.warning(f"The weights were trained with another {_listed(unlike)}.")


def _layer(weight: str) -> str:
    return weight.rpartition("/")[0] or weight


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
