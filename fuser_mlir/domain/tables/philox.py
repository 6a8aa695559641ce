"""Implements the counter-based generator Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 10
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)
_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


def philox(seed: Any, offset: Any, block: Any, word: Any) -> NDArray[np.int32]:
    """Returns one of the four words for the 64-bit key `seed` and counter `(offset, block)`."""
    wide = (np.asarray(value).astype(np.uint64) for value in (seed, offset, block))
    k0, k1, c0, c1, c2, c3 = (half for value in wide for half in (value & _LOW, value >> _HALF))
    for _ in range(_ROUNDS):
        first, second = c0 * _MULTIPLIERS[0], c2 * _MULTIPLIERS[1]
        c0, c1, c2, c3 = (
            second >> _HALF ^ c1 ^ k0,
            second & _LOW,
            first >> _HALF ^ c3 ^ k1,
            first & _LOW,
        )
        k0, k1 = (k0 + _KEY_STEPS[0]) & _LOW, (k1 + _KEY_STEPS[1]) & _LOW
    return np.asarray(np.choose(word, (c0, c1, c2, c3))).astype(np.int32)
