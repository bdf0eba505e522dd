"""Spread any number of runs over the devices, in slabs of one shape that share one compilation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "runs"


class Slab(NamedTuple):
    """Arrays [devices * width, ...] of which each device's first `live` rows are real runs."""

    arrays: Any
    live: jax.Array


@dataclass(frozen=True)
class Layout:
    """Each of `devices` takes `width` runs of a slab."""

    devices: tuple[Any, ...]
    width: int
    platform: str = "cpu"

    @property
    def slab_size(self) -> int:
        return len(self.devices) * self.width

    def narrowed(self, width: int) -> "Layout":
        return replace(self, width=min(width, self.width))

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,))

    @cached_property
    def sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(AXIS))

    def shapes(self, one_run: Any) -> Any:
        """The shapes of a slab's arrays, from those of one run."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (self.slab_size, *x.shape), x.dtype, sharding=self.sharding
            ),
            one_run,
        )

    def scatter(self, arrays: Any, runs: int) -> Iterator[Slab]:
        """Put host arrays [runs, ...] on the devices, slab by slab, dealing the runs out evenly."""
        for first in range(0, runs, self.slab_size):
            rows = first + np.arange(self.slab_size).reshape(self.width, -1).T
            live: Any = (rows < runs).sum(1, dtype=np.int32)
            # Spare rows repeat a real run, so that they hold nothing that could stall a loop.
            taken = np.where(rows < runs, rows, first).ravel()
            slab = Slab(jax.tree.map(itemgetter(taken), arrays), live)
            yield jax.device_put(slab, self.sharding)

    def gather(self, slabs: list[Any], runs: int) -> Any:
        """The host arrays [runs, ...] that the arrays of `slabs` hold."""
        order = np.arange(self.slab_size).reshape(-1, self.width).T.ravel()
        return jax.tree.map(
            lambda *parts: np.concatenate([np.asarray(x)[order] for x in parts])[:runs], *slabs
        )
