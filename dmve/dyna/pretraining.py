"""What CartPole agents are given before they start: a DQN's features and two model ensembles."""

import functools
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from dmve.dyna import networks, physics
from dmve.dyna.agents import Planner
from dmve.dyna.jit import inlined, kernel, single
from dmve.dyna.networks import ROWS, ZERO, ZEROS, aligned, aligned_zeros, five, predict
from dmve.dyna.planning import Rules, epsilon_at, epsilon_greedy, largest, td_error
from dmve.dyna.streams import Purpose, below, new_stream
from dmve.dyna.workers import Workers
from dmve.errors import DmveError
from dmve.storage.atomic import atomic_write

LEARNING_RATE = 1e-4
FEATURES, DQN_BATCH, DQN_REPLAY, TARGET_REFRESH = 32, 32, 10_000, 100
MEMBERS, MODEL_HIDDEN, MODEL_BATCH, MODEL_TRANSITIONS = 6, 512, 256, 1_000_000

# A model's inputs and then its targets, as columns of a written transition.
FORWARD_COLUMNS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9)
BACKWARD_COLUMNS = (5, 6, 7, 8, 9, 0, 1, 2, 3, 4)


class Recipe(NamedTuple):
    seed: int
    dqn_updates: int
    model_batches: int


class Pretrained(NamedTuple):
    features: np.ndarray  # A network whose hidden layer gives them.
    forward: np.ndarray  # [member]: (state, action) to (next state, reward).
    backward: np.ndarray  # [member]: (state, reward) to (previous state, action).


class _Training(NamedTuple):
    network: np.ndarray
    gradient: np.ndarray
    moments: np.ndarray
    inputs: np.ndarray
    errors: np.ndarray
    stream: np.ndarray


def pretrained(recipe: Recipe, folder: Path, workers: Workers) -> Pretrained:
    """Trains the networks, unless `folder` has them."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"cartpole-{'-'.join(map(str, recipe))}.npz"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            networks = _pretrain(recipe, workers)
            with atomic_write(path) as file:
                np.savez(file, **networks._asdict())
    try:
        with path.open("rb") as file, np.load(file) as saved:
            return Pretrained(*(aligned(saved[name]) for name in Pretrained._fields))
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
        raise DmveError(f"The cache {path} is damaged. Delete it to pre-train again.") from None


def _pretrain(recipe: Recipe, workers: Workers) -> Pretrained:
    data = random_transitions(MODEL_TRANSITIONS, recipe.seed)
    directions = [FORWARD_COLUMNS] * MEMBERS + [BACKWARD_COLUMNS] * MEMBERS
    jobs = [functools.partial(train_features, recipe)] + [
        functools.partial(train_model, data, columns, recipe, index)
        for index, columns in enumerate(directions, start=2)
    ]
    features, *models = workers.run(jobs, "Pre-training")
    return Pretrained(features, np.stack(models[:MEMBERS]), np.stack(models[MEMBERS:]))


def _new_training(hidden: int, batch: int, seed: int, index: int) -> _Training:
    stream = new_stream(seed, Purpose.PRETRAINING, index)
    return _Training(
        network=networks.new_network(hidden, np.random.default_rng(stream)),
        gradient=aligned_zeros(ROWS, hidden),
        moments=aligned_zeros(2, ROWS, hidden),
        inputs=aligned_zeros(5, batch),
        errors=aligned_zeros(5, batch),
        stream=stream,
    )


@inlined
def _descend(training: _Training, count: int) -> None:
    networks.backpropagate(training.network, training.inputs, training.errors, training.gradient)
    networks.adam(training.network, training.gradient, training.moments, count, LEARNING_RATE)


def random_transitions(count: int, seed: int) -> np.ndarray:
    data = np.zeros((count, 10), np.float32)
    _act_at_random(data, np.zeros(5), new_stream(seed, Purpose.PRETRAINING, 0))
    return data


@kernel
def _act_at_random(data: np.ndarray, episode: np.ndarray, stream: np.ndarray) -> None:
    physics.new_episode(episode, stream)
    for row in data:
        physics.write_transition(row, physics.advance(episode, below(stream, 2), stream))


def train_model(
    data: np.ndarray, columns: tuple[int, ...], recipe: Recipe, index: int
) -> np.ndarray:
    training = _new_training(MODEL_HIDDEN, MODEL_BATCH, recipe.seed, index)
    examples = aligned_zeros(10, MODEL_BATCH)
    _regress(training._replace(inputs=examples[:5]), examples, data, columns, recipe.model_batches)
    return training.network


@kernel
def _regress(
    training: _Training,
    examples: np.ndarray,
    data: np.ndarray,
    columns: tuple[int, ...],
    batches: int,
) -> None:
    for count in range(1, batches + 1):
        # Drawn in a loop of their own, the rows' cache misses overlap.
        for example in range(MODEL_BATCH):
            row = data[below(training.stream, len(data))]
            for index in range(10):
                examples[index, example] = row[columns[index]]
        for example in range(MODEL_BATCH):
            outputs = predict(training.network, networks.column(examples, 0, example))
            for index in range(5):
                error = outputs[index] - examples[5 + index, example]
                training.errors[index, example] = error * single(2 / (5 * MODEL_BATCH))
        _descend(training, count)


def train_features(recipe: Recipe) -> np.ndarray:
    """A DQN, rescaled so that its features have a mean square of 1 over its last replay buffer."""
    training = _new_training(FEATURES, DQN_BATCH, recipe.seed, 1)
    network, replay = training.network, np.zeros((DQN_REPLAY, 10))
    rules = Rules(Planner.NONE, 0, LEARNING_RATE)
    _train_dqn(training, aligned(network), replay, np.zeros(5), rules, recipe.dqn_updates)
    states = replay[: recipe.dqn_updates, :4]
    features = np.maximum(states @ network[:4] + network[networks.HIDDEN_BIAS], 0)
    network[: networks.OUTPUT] /= np.sqrt(np.mean(features**2))
    return network


@inlined
def _dqn_values(network: np.ndarray, cart: physics.Cart) -> tuple[float, ...]:
    return predict(network, five(cart, ZERO))[:2]


@kernel
def _train_dqn(
    training: _Training,
    target: np.ndarray,
    replay: np.ndarray,
    episode: np.ndarray,
    rules: Rules,
    updates: int,
) -> None:
    network, stream = training.network, training.stream
    physics.new_episode(episode, stream)
    for update in range(updates):
        values = _dqn_values(network, physics.read_cart(episode))
        action = epsilon_greedy(values, epsilon_at(update, rules), stream)
        physics.write_transition(
            replay[update % len(replay)], physics.advance(episode, action, stream)
        )
        for example in range(DQN_BATCH):
            step = physics.read_transition(replay[below(stream, min(update + 1, len(replay)))])
            value = _dqn_values(network, step.state)[step.action]
            next_value = largest(_dqn_values(target, step.next_state))
            error = td_error(step, value, next_value, rules.discount)
            networks.set_column(training.inputs, 0, example, five(step.state, ZERO))
            networks.set_column(training.errors, 0, example, ZEROS)
            training.errors[step.action, example] = -2 * error / DQN_BATCH
        _descend(training, update + 1)
        if (update + 1) % TARGET_REFRESH == 0:
            for index in range(network.size):
                target.flat[index] = network.flat[index]
