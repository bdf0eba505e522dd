"""Flax layers that compute what flax's own do, in forms that are fast on small inputs."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.numerics import noise

KERNEL = 3
_SMALL_LAYER = 512


@jax.jit(static_argnums=(1, 2), inline=True)  # Flax traces it again at every use of a layer.
def lecun_uniform(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
    """Flax's initialiser of that name, on our noise, which compiles several times faster."""
    return ((2 * noise.uniforms(key, shape) - 1) * math.sqrt(3 / math.prod(shape[:-1]))).astype(
        dtype
    )


class Dense(nn.Module):
    """A fully connected layer on all elements of its input, whatever their shape."""

    width: int
    gain: float = 1.0
    """Multiplies the first weights."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = x.size, self.width
        kernel = self.param("kernel", lambda key: self.gain * lecun_uniform(key, shape))
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        if kernel.size > _SMALL_LAYER:
            return x.ravel() @ kernel + bias
        # The same product. Unflattened, it can fuse with whatever makes `x`.
        return jnp.tensordot(x, kernel.reshape(*x.shape, self.width), x.ndim) + bias


class LayerNorm(nn.Module):
    """Normalises over all elements, with a scale and bias for each along the first axis."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (len(x), *[1] * (x.ndim - 1))
        scale = self.param("scale", nn.initializers.ones, (len(x),), jnp.float32).reshape(shape)
        bias = self.param("bias", nn.initializers.zeros, (len(x),), jnp.float32).reshape(shape)
        centred = x - x.mean()
        return centred * jax.lax.rsqrt((centred**2).mean() + 1e-6) * scale + bias


class PatchConvolution(nn.Module):
    """A 3x3 convolution without padding, on [channels, height, width].

    It is a matrix product over patches: `lax.conv` is many times slower once weights are batched.
    """

    channels: int

    @nn.compact
    def __call__(self, image: Array) -> Array:
        height, width = (side - KERNEL + 1 for side in image.shape[1:])
        shifts = [(down, across) for down in range(KERNEL) for across in range(KERNEL)]
        patches = jnp.concatenate([image[:, y : y + height, x : x + width] for y, x in shifts])
        kernel = self.param("kernel", lecun_uniform, (len(patches), self.channels))
        bias = self.param("bias", nn.initializers.zeros, (self.channels,), jnp.float32)
        return jnp.tensordot(kernel, patches, (0, 0)) + bias[:, None, None]
