"""The cart and pole of Barto, Sutton and Anderson (1983), with Gym's constants."""

import math

import numpy as np

from dmve.dyna.jit import inlined
from dmve.dyna.planning import Transition
from dmve.dyna.streams import uniform

Cart = tuple[float, float, float, float]  # Position, velocity, angle, angular velocity.

GRAVITY = 9.8
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_POLE = 0.5
FORCE = 10.0
TICK = 0.02
POSITION_LIMIT = 2.4
ANGLE_LIMIT = math.radians(12)
TIME_LIMIT = 200


@inlined
def random_start(stream: np.ndarray) -> Cart:
    return _jitter(stream), _jitter(stream), _jitter(stream), _jitter(stream)


@inlined
def _jitter(stream: np.ndarray) -> float:
    return 0.1 * uniform(stream) - 0.05


@inlined
def fallen(cart: Cart) -> bool:
    return abs(cart[0]) > POSITION_LIMIT or abs(cart[2]) > ANGLE_LIMIT


@inlined
def reward_at(cart: Cart) -> float:
    return -1.0 if fallen(cart) else 1.0


@inlined
def push(cart: Cart, action: int) -> Transition:
    position, velocity, angle, spin = cart
    sine, cosine = math.sin(angle), math.cos(angle)
    thrust = ((2 * action - 1) * FORCE + POLE_MASS * HALF_POLE * spin**2 * sine) / TOTAL_MASS
    inertia = HALF_POLE * (4 / 3 - POLE_MASS * cosine**2 / TOTAL_MASS)
    angular_acceleration = (GRAVITY * sine - cosine * thrust) / inertia
    acceleration = thrust - POLE_MASS * HALF_POLE * angular_acceleration * cosine / TOTAL_MASS
    moved = (
        position + TICK * velocity,
        velocity + TICK * acceleration,
        angle + TICK * spin,
        spin + TICK * angular_acceleration,
    )
    return Transition(cart, action, reward_at(moved), moved, fallen(moved))


@inlined
def read_cart(row: np.ndarray) -> Cart:
    return row[0], row[1], row[2], row[3]


@inlined
def write_cart(row: np.ndarray, cart: Cart) -> None:
    row[0], row[1], row[2], row[3] = cart


@inlined
def new_episode(episode: np.ndarray, stream: np.ndarray) -> None:
    """An episode is five numbers: the cart, then the steps taken."""
    write_cart(episode, random_start(stream))
    episode[4] = 0


@inlined
def advance(episode: np.ndarray, action: int, stream: np.ndarray) -> Transition:
    """One real step. The time limit starts a new episode, but is not a terminal."""
    step = push(read_cart(episode), action)
    write_cart(episode, step.next_state)
    episode[4] += 1
    if step.terminal or episode[4] == TIME_LIMIT:
        new_episode(episode, stream)
    return step


@inlined
def write_transition(row: np.ndarray, step: Transition) -> None:
    """Ten numbers: (state, action), then (next state, reward)."""
    write_cart(row, step.state)
    write_cart(row[5:], step.next_state)
    row[4], row[9] = step.action, step.reward


@inlined
def read_transition(row: np.ndarray) -> Transition:
    return Transition(read_cart(row), int(row[4]), row[9], read_cart(row[5:]), row[9] < 0)
