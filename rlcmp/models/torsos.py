"""Torsos: from an observation's scaled features, and a memory, to a network's last hidden layer.

They are not flax modules themselves. They add their layers to the network that calls them, and so
all layers of a network are numbered in one row: `Dense_0`, `Dense_1` and so on.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.errors import InputError
from rlcmp.models.layers import KERNEL, Dense, LayerNorm, PatchConvolution
from rlcmp.tasks.spaces import Space


class Torso:
    """The empty torso of a linear model, and the base of all others."""

    def __call__(self, network: nn.Module, features: Any, memory: Any) -> tuple[Any, Any]:
        """The hidden layer and the next memory. `features` is an array, or a dict of them."""
        return _joined(features), memory

    def initial_memory(self, features: Any) -> Any:
        """A torso that is not recurrent has none."""
        return ()

    def is_image(self, space: Space) -> bool:
        """Whether it is [height, width, channels], with the same finite bounds everywhere."""
        is_bounded_image = len(space.shape) == 3 and np.all(space.finite_bounds())
        return bool(is_bounded_image and np.ptp(space.low) == np.ptp(space.high) == 0)


@dataclass(frozen=True)
class Mlp(Torso):
    """Dense layers of the widths `hidden`."""

    hidden: tuple[int, ...]
    activation: str = "relu"
    layer_norm: bool = False

    def __call__(self, network: nn.Module, features: Any, memory: Any) -> tuple[Any, Any]:
        return self.dense_layers(_joined(features), self.hidden), memory

    def dense_layers(self, x: Array, widths: tuple[int, ...]) -> Array:
        for width in widths:
            x = self.activated(Dense(width)(x))
        return x

    def activated(self, x: Array) -> Array:
        return (jnp.tanh if self.activation == "tanh" else nn.relu)(self.normalised(x))

    def normalised(self, x: Array) -> Array:
        return LayerNorm()(x) if self.layer_norm else x


@dataclass(frozen=True)
class Cnn(Mlp):
    """Convolutions on each image ([height, width], or with channels last), then dense layers."""

    channels: tuple[int, ...] = ()

    def __call__(self, network: nn.Module, features: Any, memory: Any) -> tuple[Any, Any]:
        convolved = jax.tree.map(lambda x: self._convolve(x) if x.ndim in (2, 3) else x, features)
        return super().__call__(network, convolved, memory)

    def is_image(self, space: Space) -> bool:
        return len(space.shape) in (2, 3)

    def check(self, features: Any) -> None:
        shapes = [list(x.shape) for x in jax.tree.leaves(features)]
        if not (images := [shape for shape in shapes if len(shape) in (2, 3)]):
            raise InputError(
                f'model "cnn" needs images, and this task\'s observations have the shape '
                f'{" and ".join(map(str, shapes))}. Use "linear" or "mlp".'
            )
        if min((smallest := min(images, key=lambda x: min(x[:2])))[:2]) <= (KERNEL - 1) * len(
            self.channels
        ):
            raise InputError(
                f"{len(self.channels)} convolutions leave nothing of an image of {smallest}. "
                "List fewer channels."
            )

    def _convolve(self, image: Array) -> Array:
        x = image[None] if image.ndim == 2 else jnp.moveaxis(image, -1, 0)
        for channels in self.channels:
            x = self.activated(PatchConvolution(channels)(x))
        return x


@dataclass(frozen=True)
class Gru(Mlp):
    """Dense layers, and then a gated recurrent unit (Cho et al. 2014) of the last width."""

    def __call__(self, network: nn.Module, features: Any, memory: Any) -> tuple[Any, Any]:
        x, width = self.dense_layers(_joined(features), self.hidden[:-1]), self.hidden[-1]
        # As flax's cell, but with two matrix products in place of six, and a bias for both.
        from_input, from_memory = (Dense(3 * width)(each).reshape(3, width) for each in (x, memory))
        reset, update = nn.sigmoid(from_input[:2] + from_memory[:2])
        memory = (1 - update) * nn.tanh(from_input[2] + reset * from_memory[2]) + update * memory
        return self.normalised(memory), memory

    def initial_memory(self, features: Any) -> Any:
        return jnp.zeros(self.hidden[-1])


@dataclass(frozen=True)
class UsersModule(Torso):
    """A user's flax module, or its class. One that has `initialize_carry` is a recurrent cell."""

    module: Any
    name: str
    outputs: int
    """For a field `actions`, if the module has one."""

    def __post_init__(self) -> None:
        cls = self.module if isinstance(self.module, type) else type(self.module)
        if not issubclass(cls, nn.Module):
            raise InputError(f"{cls.__name__} must be a flax.linen.Module.")

    def __call__(self, network: nn.Module, features: Any, memory: Any) -> tuple[Any, Any]:
        module = self._built(network)
        if not hasattr(module, "initialize_carry"):
            return module(features), memory
        memory, hidden = module(memory, features)
        return hidden, memory

    def initial_memory(self, features: Any) -> Any:
        if not hasattr(self.module, "initialize_carry"):
            return ()
        return self._built(None).initialize_carry(
            jax.random.key(0), jax.eval_shape(_joined, features).shape
        )

    def _built(self, parent: nn.Module | None) -> Any:
        has_field = "actions" in {field.name for field in dataclasses.fields(self.module)}
        make = self.module if isinstance(self.module, type) else self.module.clone
        return make(parent=parent, name=self.name, **{"actions": self.outputs} if has_field else {})


def _joined(features: Any) -> Array:
    """One array as it is, or all arrays of a dict in one vector."""
    if not isinstance(features, Mapping):
        return jnp.atleast_1d(features)
    return jnp.concatenate([x.ravel() for x in jax.tree.leaves(features)])
