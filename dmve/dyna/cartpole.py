"""CartPole as a task: values linear in fixed features, and learned models."""

import math
from typing import Any, NamedTuple

import numpy as np

from dmve.dyna import physics
from dmve.dyna.jit import double, inlined_methods, kernel, single
from dmve.dyna.networks import ZERO, ZEROS, Five, activation, add_scaled, five, predict
from dmve.dyna.options import SCORE_EVERY
from dmve.dyna.physics import Cart
from dmve.dyna.planning import Rules, Transition, epsilon_greedy, learn
from dmve.dyna.pretraining import FEATURES, MEMBERS, Pretrained
from dmve.dyna.streams import Purpose, new_stream

CAPACITY = 10_000
BIN_LIMITS = (2.4, 3.0, 0.21, 3.5)
SCORED_EPISODES = 3
# True values lie within 1,000 and features are about 1, so no sound weight comes near this.
DIVERGED_WEIGHT = 1e5


@inlined_methods
class CartPole(NamedTuple):
    features: np.ndarray
    forward_models: np.ndarray
    backward_models: np.ndarray
    kappa: float
    bins: int
    episode: np.ndarray
    weights: np.ndarray  # [action, feature]
    moving_error: np.ndarray  # [action, bin]
    buffer: np.ndarray
    predictions: np.ndarray  # [member, coordinate]: scratch space.
    dropped: np.ndarray  # One counter.

    def observe(self) -> Cart:
        return physics.read_cart(self.episode)

    def step(self, action: int, stream: np.ndarray) -> Transition:
        return physics.advance(self.episode, action, stream)

    def values(self, state: Cart) -> tuple[float, ...]:
        left = right = 0.0
        for unit in range(FEATURES):
            feature = activation(self.features, unit, five(state, ZERO))
            left += self.weights[0, unit] * feature
            right += self.weights[1, unit] * feature
        return left, right

    def value(self, state: Cart, action: int) -> float:
        return self.values(state)[action]

    def adjust(self, state: Cart, action: int, amount: float) -> None:
        weights = self.weights[action]
        for unit in range(FEATURES):
            weights[unit] += amount * activation(self.features, unit, five(state, ZERO))

    def normaliser(self, state: Cart, action: int, error: float) -> float:
        index = 0
        for axis in range(4):
            fraction = (state[axis] / BIN_LIMITS[axis] + 1) / 2
            index = index * self.bins + min(max(int(fraction * self.bins), 0), self.bins - 1)
        self.moving_error[action, index] = 0.99 * self.moving_error[action, index] + 0.01 * error
        return self.moving_error[action, index]

    def capacity(self) -> int:
        return CAPACITY

    def store(self, slot: int, real: Transition) -> None:
        physics.write_transition(self.buffer[slot], real)

    def recall(self, slot: int) -> Transition:
        return physics.read_transition(self.buffer[slot])

    def step_forward(self, state: Cart, action: int) -> tuple[Transition, bool]:
        next_state, reward, trusted = self.consult(self.forward_models, five(state, action))
        self.dropped[0] += not trusted
        return Transition(state, action, reward, next_state, reward < 0), trusted

    def step_backward(self, state: Cart, stream: np.ndarray) -> tuple[Transition, bool]:
        reward = physics.reward_at(state)
        previous, action, trusted = self.consult(self.backward_models, five(state, reward))
        trusted = trusted and not physics.fallen(previous)  # No step leaves a terminal state.
        self.dropped[0] += not trusted
        step = Transition(previous, int(action > 0.5), reward, state, physics.fallen(state))
        return step, trusted

    def consult(self, members: np.ndarray, inputs: Five) -> tuple[Cart, float, bool]:
        """The members' mean state and fifth output, and whether they agree within kappa."""
        mean: Five = ZEROS
        for member in range(len(members)):
            outputs = predict(members[member], inputs)
            physics.write_cart(self.predictions[member], outputs[:4])
            mean = add_scaled(mean, single(1 / len(members)), outputs)
        deviation = 0.0
        for axis in range(4):
            squares = 0.0
            for member in range(len(members)):
                squares += (self.predictions[member, axis] - mean[axis]) ** 2
            deviation += math.sqrt(squares / len(members)) / 4
        state = (double(mean[0]), double(mean[1]), double(mean[2]), double(mean[3]))
        return state, double(mean[4]), deviation <= self.kappa


def new_cartpole(networks: Pretrained, members: slice, kappa: float, bins: int) -> CartPole:
    return CartPole(
        features=networks.features,
        forward_models=networks.forward[members],
        backward_models=networks.backward[members],
        kappa=kappa,
        bins=bins,
        episode=np.zeros(5),
        weights=np.zeros((2, FEATURES)),
        moving_error=np.zeros((2, bins**4)),
        buffer=np.zeros((CAPACITY, 10)),
        predictions=np.zeros((MEMBERS, 4)),
        dropped=np.zeros(1, np.int64),
    )


@kernel
def _greedy_return(task: CartPole, stream: np.ndarray) -> float:
    cart, total = physics.random_start(stream), 0.0
    for _ in range(physics.TIME_LIMIT):
        step = physics.push(cart, epsilon_greedy(task.values(cart), 0.0, stream))
        cart, total = step.next_state, total + step.reward
        if step.terminal:
            break
    return total


@kernel
def _learn(*arguments: Any) -> None:
    learn(*arguments)


_new_episode = kernel(physics.new_episode)


def run(task: CartPole, rules: Rules, steps: int, seed: int) -> np.ndarray:
    """Trains the agent in `task`, and returns its greedy return after every 500 real steps."""
    acting, planning = new_stream(seed, Purpose.ACTING), new_stream(seed, Purpose.PLANNING)
    scoring = new_stream(seed, Purpose.SCORING)
    _new_episode(task.episode, acting)
    curve = []
    for first_step in range(0, steps, SCORE_EVERY):
        _learn(task, rules, first_step, np.zeros(SCORE_EVERY), acting, planning)
        curve.append(np.mean([_greedy_return(task, scoring) for _ in range(SCORED_EPISODES)]))
    return np.array(curve)


def diverged(task: CartPole) -> bool:
    return not np.all(np.abs(task.weights) < DIVERGED_WEIGHT)
