"""Random streams for kernels: SplitMix64 (Steele, Lea and Flood, 2014), one word of state each."""

import enum

import numpy as np

from dmve.dyna.jit import inlined, signed


class Purpose(enum.IntEnum):
    ACTING = 0
    PLANNING = 1
    SCORING = 2
    PRETRAINING = 3


def new_stream(seed: int, purpose: Purpose, index: int = 0) -> np.ndarray:
    # Padded to cache lines of its own, or threads would slow each other down.
    words = np.random.SeedSequence(seed, spawn_key=(purpose, index)).generate_state(16, np.uint64)
    return words[8:9]


@inlined
def _bits32(stream: np.ndarray) -> int:
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    word = stream[0]
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return signed(word >> np.uint64(32))


@inlined
def uniform(stream: np.ndarray) -> float:
    return _bits32(stream) * 2.0**-32


@inlined
def below(stream: np.ndarray, bound: int) -> int:
    return (_bits32(stream) * bound) >> 32
