"""A table in place of a network: a row of outputs for each observation."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
from jax import Array, lax

from rlcmp.errors import InputError
from rlcmp.numerics import noise
from rlcmp.tasks.spaces import Space

MAX_CELLS = 2**31 - 1


@dataclass(frozen=True)
class Table:
    """Its parameter `values` [observations, outputs] starts uniformly from 0 to `initial_value`."""

    space: Space
    outputs: int
    initial_value: float

    def __post_init__(self) -> None:
        if self.space.size is None:
            raise InputError(
                'model "table" needs observations that can be numbered, and this task\'s are '
                'real-valued. Use "linear" or "mlp".'
            )
        if (cells := self.space.size * self.outputs) > MAX_CELLS:
            size = (
                f"{cells:,} cells ({cells * 4e-9:,.0f} GB)" if cells < 10**18 else "over 1e18 cells"
            )
            raise InputError(
                f'model "table" would need {size} for one run, and the limit is {MAX_CELLS:,}. '
                'Use "linear" or "mlp", or a smaller task.'
            )

    def __call__(self, network: nn.Module, index: Array) -> Array:
        return self.row(network.param("values", self._draw, (self.space.size, self.outputs)), index)

    @staticmethod
    def row(values: Array, index: Array) -> Array:
        return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)

    @staticmethod
    def values(params: Any) -> Array:
        return params["params"]["values"]

    @staticmethod
    def params(values: Array) -> Any:
        return {"params": {"values": values}}

    def _draw(self, key: Array, shape: tuple[int, int]) -> Array:
        rows, columns = (lax.broadcasted_iota("uint32", shape, axis) for axis in (0, 1))
        return self.initial_value * noise.uniform(noise.words(key, rows, columns)[0])
