"""Every random draw is a function of the run's seed, a purpose and a counter.

So a checkpoint holds counters and no generator state, and work can be done ahead or done again.
"""

import hashlib

import numpy as np


def key(*words: int | str) -> np.ndarray:
    """Two int32 words, as the compiled programs take them."""
    text = "/".join(map(str, words)).encode()
    return np.frombuffer(hashlib.blake2b(text, digest_size=8).digest(), "<i4")


def integer(*words: int | str) -> int:
    """A seed that any environment accepts."""
    return int(key(*words)[0]) % 2**31


def generator(*words: int | str) -> np.random.Generator:
    return np.random.default_rng(key(*words).view("<u4"))
