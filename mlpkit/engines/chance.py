"""Example order and dropout as pure functions of seed, epoch and position.

Nothing here has state, so every engine and device draws the same. The functions use only integer operators
and keep 31 bits, so they give the same in wrapping int32 as in int64, and run unchanged on Python integers,
NumPy arrays and tensors, and in Numba and Triton.
"""

from typing import Any

Integers = Any


def mix(h: Integers) -> Integers:
    """A hash: a bijection of the low 31 bits."""
    h = h & 0x7FFFFFFF
    h = ((h ^ (h >> 16)) * 0x21F0AAAD) & 0x7FFFFFFF
    h = ((h ^ (h >> 15)) * 0x735A2D97) & 0x7FFFFFFF
    return h ^ (h >> 15)


def epoch_key(seed: Integers, epoch: Integers) -> Integers:
    """All that an epoch's order and dropout depend on. Seeds are int64."""
    return mix(mix(mix(seed) + (seed >> 31) + 1) + epoch)


def scramble(x: Integers, key: Integers, bits: Integers) -> Integers:
    """Permute the numbers below 2^bits, and leave larger ones."""
    mask = (1 << bits) - 1
    y = ((x ^ key) * ((key >> 7) | 1) + (key >> 13)) & mask
    y = y ^ (y >> ((bits + 1) >> 1))
    return x + (x <= mask) * (y - x)


def stir(x: Integers, count: Integers, key: Integers, bits: Integers) -> Integers:
    """Rotate, then scramble from each end. Together the two ends cover all `count` numbers."""
    x = x + key % count
    x = x - (x >= count) * count
    x = scramble(x, mix(key + 1), bits)
    return scramble(count - 1 - x, mix(key + 2), bits)


def shuffled(position: Integers, count: Integers, key: Integers, bits: Integers) -> Integers:
    """Which of a member's `count` rows comes at `position`. `bits` is `count.bit_length() - 1`."""
    return stir(stir(position, count, key, bits), count, mix(key + 3), bits)


def draw(key: Integers, layer: Integers, position: Integers, unit: Integers) -> Integers:
    """An even draw below 2^31. Input `unit` of `layer` is dropped if it is below `drop_below(share)`."""
    return mix(mix(mix(key + 4 + layer) + position) + unit)


def drop_below(share: float) -> int:
    return int(share * 2**31)
