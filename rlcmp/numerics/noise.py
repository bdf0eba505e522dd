"""Cheap random numbers: hash a counter under a 64-bit key, and keep no generator state.

The hash is Threefry-2x32 with 13 rounds, which passes BigCrush (Salmon et al. 2011, "Parallel
random numbers: as easy as 1, 2, 3"). Written out as integer arithmetic, it fuses with the code
that uses it. Keys are ordinary JAX keys, so `jax.random` works on anything derived here.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Words = tuple[Array, Array]
"""64 random bits for each element, as two uint32 arrays."""

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA


def threefry(key: Words, counter: Words, rounds: int = 13) -> Words:
    """The Threefry-2x32 block cipher, elementwise on arrays of one shape."""
    schedule = (*key, lax.bitwise_xor(lax.bitwise_xor(*key), np.uint32(_KEY_PARITY)))
    left, right = lax.add(counter[0], key[0]), lax.add(counter[1], key[1])
    for done in range(1, rounds + 1):
        bits = np.uint32(_ROTATIONS[(done - 1) % 8])
        left = lax.add(left, right)
        rotated = lax.bitwise_or(
            lax.shift_left(right, bits), lax.shift_right_logical(right, np.uint32(32) - bits)
        )
        right = lax.bitwise_xor(rotated, left)
        if done % 4 == 0:
            turn = done // 4
            left = lax.add(left, schedule[turn % 3])
            right = lax.add(lax.add(right, schedule[(turn + 1) % 3]), np.uint32(turn))
    return left, right


@jax.jit(static_argnames="rounds")
def threefry_block(*words: Array, rounds: int = 13) -> Words:
    """`threefry` as one named call, which is traced once however often it is used."""
    return threefry((words[0], words[1]), (words[2], words[3]), rounds)


def words(key: Array, first: ArrayLike = 0, second: ArrayLike = 0) -> Words:
    """Random bits that are independent for each pair of counters, in their broadcast shape."""
    counters = (jnp.asarray(counter).astype(jnp.uint32) for counter in (first, second))
    return threefry_block(*jnp.broadcast_arrays(*bits(key), *counters))


def as_key(bits: Words) -> Array:
    """The JAX key made of two scalar words."""
    return jax.random.wrap_key_data(jnp.stack(bits), impl="threefry2x32")


def fold_in(key: Array, first: ArrayLike, second: ArrayLike = 0) -> Array:
    """A new key for each pair of scalar counters: a cheaper `jax.random.fold_in`."""
    return as_key(words(key, first, second))


def bits(key: Array) -> Words:
    """The key's own words. They are random if it was derived, and not made from a small seed."""
    data = jax.random.key_data(key)
    return data[-2], data[-1]


def uniforms(key: Array, shape: tuple[int, ...]) -> Array:
    """Independent draws in the open interval (0, 1)."""
    return uniform(words(key, jnp.arange(math.prod(shape)))[0]).reshape(shape)


def normals(key: Array, shape: tuple[int, ...]) -> Array:
    """Independent standard normal draws."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniforms(key, shape) - 1)


def uniform(word: Array) -> Array:
    """A float32 in the open interval (0, 1), from the word's top 23 bits."""
    return ((word >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def below(word: Array, count: ArrayLike) -> Array:
    """An int32 in [0, count), with a bias of at most count / 2**32."""
    # The high word of the product, by halves.
    factor: Any = count if isinstance(count, int) else jnp.asarray(count, jnp.uint32)
    high, low = word >> 16, word & 0xFFFF
    middle = high * (factor & 0xFFFF) + (low * (factor & 0xFFFF) >> 16)
    if isinstance(count, int) and count <= 0xFFFF:
        return (middle >> 16).astype(jnp.int32)
    carry = (low * (factor >> 16) + (middle & 0xFFFF)) >> 16
    return (high * (factor >> 16) + (middle >> 16) + carry).astype(jnp.int32)
