"""The compiled programs that start, train and evaluate a slab of runs.

An accelerator takes all its runs at once, under `vmap`. A CPU core trains one run at a time, with
the workers in its vector lanes, so that the run stays in cache and spare rows cost nothing. Small
runs with too few workers for that go in the lanes themselves.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from rlcmp.cpu import switch
from rlcmp.cpu.kernel import Marker, compile_program
from rlcmp.cpu.lanes import lanewise
from rlcmp.cpu.rewrites import SMALL_ARRAY
from rlcmp.engine.evaluation import Tally
from rlcmp.engine.layout import AXIS, Layout
from rlcmp.engine.trainer import Trainer
from rlcmp.numerics.tracing import equations, size_in_bytes

# An evaluation has too few repeats to fill a CPU's lanes, so small policies share them.
_SHARED_LANES_BYTES = 64 * 1024
_SHARED_LANES_WORKING_BYTES = 2**20
_FEW_WORKERS = range(1, 8)


class Programs:
    """Each program is a future, which begins to compile when it is first named."""

    def __init__(self, trainer: Trainer, layout: Layout, repeats: int, *, many_runs: bool) -> None:
        self.trainer, self.layout, self._repeats = trainer, layout, repeats
        self._on_cpu = layout.platform == "cpu"
        is_small = size_in_bytes(trainer.policy_shapes) <= 4 * SMALL_ARRAY
        self._train_in_lanes = (
            switch.is_on() and many_runs and is_small and trainer.workers in _FEW_WORKERS
        )
        self._runs = layout.shapes(trainer.run_shapes)
        self._identities = layout.shapes(trainer.identity_shapes)
        self._live = jax.ShapeDtypeStruct(
            (len(layout.devices),), jnp.int32, sharding=layout.sharding
        )

    def prepare(self) -> list[Future[Any]]:
        """Begin to compile all that training needs, the slowest first."""
        return [self.advance, self.assess, self.start, self.snapshot]

    @cached_property
    def start(self) -> Future[Any]:
        """`(identities) -> runs`"""
        return self._compile(lambda _: self._each(self.trainer.start), (self._identities,))

    @cached_property
    def snapshot(self) -> Future[Any]:
        """`(runs, identities) -> (snapshots, health)`"""
        body = jax.vmap(self.trainer.snapshot)
        return self._compile(lambda _: body, (self._runs, self._identities))

    @cached_property
    def advance(self) -> Future[Any]:
        """`(runs, identities, live, start, stop, total) -> runs`, which consumes `runs`."""
        slab = self._runs, self._identities, self._live
        return self._compile(self.advance_body, slab, scalars=3, donate=(0,))

    @cached_property
    def assess(self) -> Future[Any]:
        """`(snapshots, identities, live, seed, tick, steps) -> tallies`"""
        snapshots = self.layout.shapes(self.trainer.policy_shapes)
        return self._compile(
            self._assess_body, (snapshots, self._identities, self._live), scalars=3
        )

    def advance_body(self, mark: Marker) -> Callable[..., Any]:
        """What `advance` runs on each device."""

        def body(runs: Any, identities: Any, live: Array, *span: Array) -> Any:
            def advance(run: Any, identity: Any) -> Any:
                return self.trainer.advance(run, identity, *span)

            if not self._on_cpu:
                return jax.vmap(advance)(runs, identities)
            if self._train_in_lanes:
                return _in_lanes(mark(lanewise(advance)), runs, identities)
            return _update_rows(mark(advance), runs, (identities,), live)

        return body

    def _assess_body(self, mark: Marker) -> Callable[..., Any]:
        def body(snapshots: Any, identities: Any, live: Array, *scalars: Array) -> Tally:
            def assess(snapshot: Any, identity: Any) -> Tally:
                seed, tick, steps = scalars
                return self.trainer.assess(snapshot, identity, (seed, tick), steps, self._repeats)

            if not self._on_cpu:
                return jax.vmap(assess)(snapshots, identities)
            if self._policies_share_lanes():
                return _in_lanes(mark(lanewise(assess)), snapshots, identities)
            blank = Tally(*(jnp.zeros(self.layout.width, x) for x in ("f4", "f4", "i4")))
            one = mark(assess)
            return _update_rows(lambda _, *row: one(*row), blank, (snapshots, identities), live)

        return body

    def _policies_share_lanes(self) -> bool:
        """Whether they are small, and need no matrix library, which would take them one by one."""
        trainer, traced = self.trainer, self.trainer.traced_assess(self._repeats)
        return (
            switch.is_on()
            and size_in_bytes(trainer.policy_shapes) <= _SHARED_LANES_BYTES
            and traced.working_bytes <= _SHARED_LANES_WORKING_BYTES
            and not any(x.primitive.name == "dot_general" for x in equations(traced.jaxpr))
        )

    def _each(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return partial(lax.map, function) if self._on_cpu else jax.vmap(function)

    def _compile(
        self,
        body: Callable[[Marker], Callable[..., Any]],
        slab: tuple[Any, ...],
        scalars: int = 0,
        donate: tuple[int, ...] = (),
    ) -> Future[Any]:
        """Compile `body` for each device's part of `slab`, and then `scalars` uint32 values."""
        split, whole = PartitionSpec(AXIS), PartitionSpec()

        def build(mark: Marker) -> Any:
            sharded = jax.shard_map(
                body(mark),
                mesh=self.layout.mesh,
                in_specs=(split,) * len(slab) + (whole,) * scalars,
                out_specs=split,
                check_vma=False,
            )
            return jax.jit(sharded, donate_argnums=donate, out_shardings=self.layout.sharding)

        scalar = jax.ShapeDtypeStruct((), jnp.uint32)
        return compile_program(build, slab + (scalar,) * scalars, self.layout.platform)


def _in_lanes(function: Callable[..., Any], *rows: Any) -> Any:
    """Call `function` with the runs moved from the first axis to the last."""
    results = function(*jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), rows))
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), results)


def _update_rows(function: Callable[..., Any], rows: Any, inputs: Any, live: Array) -> Any:
    """Replace each of the first `live[0]` rows by `function(row, *its inputs)`."""

    def update(index: Array, rows: Any) -> Any:
        row, own = jax.tree.map(lambda x: x[index], (rows, inputs))
        put = partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
        return jax.tree.map(put, rows, function(row, *own))

    return lax.fori_loop(0, live[0], update, rows)
