"""Counter-based random numbers: a draw depends on its key and counter, never on earlier draws."""

import math

from twin.jit import I16, Record, inline, kernel, remainder, shift_right
from twin.jit.intrinsics import wrapping_multiply_add

# What a draw is for, so that two uses never share a key.
LINK_LOSS, ECN_MARK, TRIM_CHOICE, EV_SET, JITTER, MOE_LOAD, PAYLOAD = range(7)
ECMP_HASH, FIRST_WAIT, CLOSE_UP = 16, 17, 18

_PASSES_PER_SHUFFLE = 8
_ROUNDING = 1e-9

# SplitMix64's constants, as signed words.
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64


@inline
def draw(key: int, counter: int) -> int:
    """64 random bits, which can serve as a key in turn."""
    bits = wrapping_multiply_add(counter + 1, _GOLDEN, key)
    bits = wrapping_multiply_add(bits ^ shift_right(bits, 30), _FIRST, 0)
    bits = wrapping_multiply_add(bits ^ shift_right(bits, 27), _SECOND, 0)
    return bits ^ shift_right(bits, 31)


@inline
def key_for(seed: int, purpose: int, entity: int) -> int:
    return draw(draw(seed, purpose), entity)


@inline
def below(key: int, counter: int, limit: int) -> int:
    return remainder(draw(key, counter), limit)


@inline
def uniform(key: int, counter: int) -> float:
    """From 0 up to, but never, 1."""
    return shift_right(draw(key, counter), 11) / 2.0**53


@kernel
def normal(key: int, counter: int) -> float:
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(key, 2 * counter)))
    return radius * math.cos(2.0 * math.pi * uniform(key, 2 * counter + 1))


@inline
def normal_square_bound(key: int, counter: int) -> float:
    """More than the square of the same draw of `normal`, if that is positive, and close to it.

    It calls no library, so a loop over it is vectorised. With t the fourth root of u, -ln u is at
    most 4 (1 - t) / sqrt t; and a cosine is at most its series up to the eighth power.
    """
    root = math.sqrt(math.sqrt(1.0 - uniform(key, 2 * counter)))
    x = (math.pi * (1 - abs(2 * uniform(key, 2 * counter + 1) - 1))) ** 2
    cosine = max(0.0, 1 + x * (-1 / 2 + x * (1 / 24 + x * (-1 / 720 + x * (1 / 40320)))))
    return 8 * (1 - root) / math.sqrt(root) * cosine * cosine + _ROUNDING


@kernel
def coprime(key: int, counter: int, modulus: int) -> int:
    """A stride that visits all of 0 to modulus - 1 before it repeats."""
    stride = 1 + below(key, counter, modulus)
    while math.gcd(stride, modulus) != 1:
        stride = stride % modulus + 1
    return stride


class Shuffle(Record):
    """An order of 0 to count - 1 in constant space: a random start, and a coprime stride."""

    last: I16
    stride: I16
    turns_left: I16
    """The order is shuffled again after this many more numbers."""


@kernel
def _shuffle(order: Shuffle, count: int, key: int) -> None:
    order.last = below(key, 0, count)
    order.stride = coprime(key, 1, count)
    order.turns_left = _PASSES_PER_SHUFFLE * count


@inline
def coming_shuffled(order: Shuffle, count: int) -> int:
    """The next number, unless a new order is due."""
    number = order.last + order.stride
    return number - count if number >= count else number


@inline
def next_shuffled(order: Shuffle, count: int, key: int, counter: int) -> int:
    """Return the next number. The key and the counter matter only when a new order is due."""
    if order.turns_left == 0:
        _shuffle(order, count, draw(key, counter))
    order.turns_left -= 1
    order.last = coming_shuffled(order, count)
    return order.last
