"""A trained world model, in its environment's own units."""

import dataclasses
from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np
import tensorflow as tf

from dmve import seeds
from dmve.backend.kernels import Tensor, Tensors
from dmve.distributions import Noise
from dmve.envs.parts import Picture, nested
from dmve.envs.spaces import Arrays, grey_as_depth
from dmve.errors import DmveError
from dmve.networks import State
from dmve.training.learner import Learner


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What the model says of each state of a sequence."""

    actions: list[Any]  # That led to each. The first of an observed sequence is None.
    observations: list[Any]
    rewards: np.ndarray  # For entering it.
    values: np.ndarray  # The discounted return from it, its reward included. NaN under PlaNet.
    continues: np.ndarray  # The chance that the episode goes on from it.
    features: np.ndarray  # [T, z + h]


class WorldModel:
    def __init__(self, learner: Learner):
        self._learner, self._spaces = learner, learner.spaces
        self._step = tf.function(self._traced_step, autograph=False)

    def observe(
        self,
        observations: Sequence[Any],
        actions: Sequence[Any],
        infos: Sequence[Any] | None = None,
        seed: int = 0,
    ) -> Prediction:
        """Filter an episode from its beginning. Each action lies between two observations."""
        if infos is not None and len(infos) != len(observations):
            raise DmveError("Give an info for each observation.")
        if len(actions) != len(observations) - 1:
            raise DmveError(
                f"Give one action fewer than observations, not {len(actions)} for "
                f"{len(observations)}."
            )
        spaces, infos = self._spaces, infos or [None] * len(observations)
        pairs = zip(observations, infos, strict=True)
        seen = [spaces.encode_all(*pair, None, inputs_only=True) for pair in pairs]
        blank = self._learner.blank_memory(1)
        vectors = [blank["action"], *map(spaces.actions.encode, actions)]
        features = np.concatenate([blank["stoch"], blank["deter"]], 1)
        prediction = self._roll(features, vectors, seen, seed)
        return dataclasses.replace(prediction, actions=[None, *actions])

    def imagine(
        self, past: Prediction, actions: Sequence[Any] | None = None, steps: int = 0, seed: int = 0
    ) -> Prediction:
        """Go on from the last state of `past`, under these actions or for `steps` of the actor."""
        if (actions is None) == (steps < 1) or not (
            steps or (isinstance(actions, Sized) and len(actions))
        ):
            raise DmveError("Give either a sequence of actions, or steps=N for the policy.")
        if actions is None and self._learner.config.method == "planet":
            raise DmveError("PlaNet has no actor to imagine with. Give the actions.")
        encode: Callable[[Any], Any] = self._spaces.actions.encode
        vectors = [None] * steps if actions is None else [*map(encode, actions)]
        return self._roll(past.features[-1:], vectors, [None] * len(vectors), seed)

    def _roll(self, features: Any, actions: list[Any], seen: list[Any], seed: int) -> Prediction:
        steps, model = [], self._learner.model
        for time, inputs in enumerate(zip(actions, seen, strict=True)):
            key = seeds.key("world model", seed, time)
            step = self._learner.programs.get(self._step(model, features, *inputs, key))
            features = step["features"]
            steps.append({name: array[0] for name, array in step.items()})
        rewards, values, continues, features = (
            np.stack([step[name] for step in steps])
            for name in ("reward", "value", "continues", "features")
        )
        if self._learner.config.clip_rewards == "tanh":
            rewards = np.arctanh(np.clip(rewards, -0.999, 0.999))
        unit, decode = self._learner.reward_unit, self._spaces.actions.decode
        actions = [decode(step["action"]) for step in steps]
        observations = [self._observation(step) for step in steps]
        return Prediction(actions, observations, unit * rewards, unit * values, continues, features)

    def _traced_step(
        self, model: dict, features: Tensor, action: Any, seen: Tensors | None, key: Tensor
    ) -> Tensors:
        programs: Any = self._learner.programs
        agent, noise = programs.agent(model), Noise(key)
        config, nets = agent.config, agent.nets
        state = State(*tf.split(features, [config.stoch_size, config.deter_size], -1))
        action = agent.act(features).sample(noise) if action is None else action
        draws = noise.normal("z", state.stoch.shape)
        if seen is None:
            state = nets.rssm.imagine_step(state, action, draws)
        else:
            state = agent.infer(state, action, seen, draws)
        features, ones = state.features, tf.ones([1])
        discount = tf.sigmoid(nets.continuation(features)) if config.pcont else ones
        return nets.decoder(features) | {
            "features": features,
            "action": action,
            "reward": nets.reward(features),
            "value": np.nan * ones if config.method == "planet" else nets.critic(features),
            "continues": tf.minimum(discount / max(config.discount, 1e-6), 1),
        }

    def _observation(self, step: Arrays) -> Any:
        """The entries that the agent sees, in the observation's own structure and shapes."""
        spaces, units = self._spaces, self._learner.units()
        rows: Arrays = {}
        if spaces.pictures:
            image, depth = np.split(255 * (step["image"] + 0.5), [spaces.channels("image")], -1)
            rows |= {"image": image} if image.size else {}
            rows |= {"depth": grey_as_depth(depth, units)} if depth.size else {}
        if spaces.sees_state:
            rows["state"] = units["state_mean"] + units["state_std"] * step["state"]
        return nested(
            (part.path, part.restored(x) if isinstance(part, Picture) else part.decode(x))
            for part, x in spaces.split(rows)
        )
