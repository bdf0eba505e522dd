"""The compiled programs that start, train and evaluate a slab of runs.

An accelerator takes all its runs at once, under `vmap`. For a CPU, see `rlcmp.cpu.runs`.
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from rlcmp.cpu.kernel import Marker, compile_program
from rlcmp.cpu.runs import evaluates_in_lanes, in_lanes, one_by_one, trains_in_lanes
from rlcmp.engine.evaluation import Outcome, Play, Segment
from rlcmp.engine.layout import AXIS, Layout
from rlcmp.engine.trainer import Trainer


class Programs:
    """Each program is a future, which begins to compile when it is first named.

    Args:
        snapshots: how many of each run's are evaluated together.
    """

    def __init__(
        self, trainer: Trainer, layout: Layout, play: Play, *, many_runs: bool, snapshots: int = 1
    ) -> None:
        self.trainer, self.layout, self._play = trainer, layout, play
        self.evaluation_layout = replace(layout, width=layout.width * snapshots)
        self._on_cpu = layout.platform == "cpu"
        self._train_in_lanes = many_runs and trains_in_lanes(trainer.policy_shapes, trainer.workers)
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
        return self._compile("start", lambda _: self._each(self.trainer.start), (self._identities,))

    @cached_property
    def snapshot(self) -> Future[Any]:
        """`(runs, identities) -> (snapshots, health)`"""
        body = jax.vmap(self.trainer.snapshot)
        return self._compile("snapshot", lambda _: body, (self._runs, self._identities))

    @cached_property
    def advance(self) -> Future[Any]:
        """`(runs, identities, live, start, stop, total) -> runs`, which consumes `runs`."""
        slab = self._runs, self._identities, self._live
        return self._compile("advance", self.advance_body, slab, scalars=3, donate=(0,))

    @cached_property
    def assess(self) -> Future[Any]:
        """`(outcomes, (snapshots, identities, ticks), live, seed, steps, first, until) -> outcomes`

        It plays one segment, on the `evaluation_layout`.
        """
        trainer = self.trainer
        rows = trainer.policy_shapes, trainer.identity_shapes, trainer.run_shapes.ticks
        slab = (
            *self.evaluation_layout.shapes((trainer.outcome_shapes(self._play), rows)),
            self._live,
        )
        return self._compile("assess", self._assess_body, slab, scalars=4)

    def peak_bytes(self) -> int:
        """What the largest program takes on each device, by the compiler's own analysis."""
        analyses = filter(None, (x.result().memory_analysis() for x in self.prepare()))
        sizes = (
            x.argument_size_in_bytes
            + x.output_size_in_bytes
            + x.temp_size_in_bytes
            - x.alias_size_in_bytes
            for x in analyses
        )
        return max(sizes, default=0)

    def advance_body(self, mark: Marker) -> Callable[..., Any]:
        """What `advance` runs on each device."""

        def body(runs: Any, identities: Any, live: Array, *span: Array) -> Any:
            def advance(run: Any, identity: Any) -> Any:
                return self.trainer.advance(run, identity, *span)

            if not self._on_cpu:
                return jax.vmap(advance)(runs, identities)
            if self._train_in_lanes:
                return in_lanes(advance, mark, runs, identities)
            return one_by_one(mark(advance), runs, (identities,), live)

        return body

    def _assess_body(self, mark: Marker) -> Callable[..., Any]:
        def body(outcomes: Outcome, rows: Any, live: Array, *scalars: Array) -> Outcome:
            def assess(before: Outcome, snapshot: Any, identity: Any, tick: Array) -> Outcome:
                seed, steps, first, until = scalars
                segment, salt = Segment(first, until, before.sitting), (seed, tick)
                return self.trainer.assess(snapshot, identity, salt, steps, self._play, segment)

            if not self._on_cpu:
                return jax.vmap(assess)(outcomes, *rows)
            traced = self.trainer.traced_assess(self._play)
            if evaluates_in_lanes(self.trainer.policy_shapes, traced):
                return in_lanes(assess, mark, outcomes, *rows)
            return one_by_one(mark(assess), outcomes, rows, live)

        return body

    def _each(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return partial(lax.map, function) if self._on_cpu else jax.vmap(function)

    def _compile(
        self,
        name: str,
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
            sharded.__name__ = name  # As profiles and XLA's dumps will show it.
            return jax.jit(sharded, donate_argnums=donate, out_shardings=self.layout.sharding)

        scalar = jax.ShapeDtypeStruct((), jnp.uint32)
        arguments, is_brief = slab + (scalar,) * scalars, name == "start"
        return compile_program(build, arguments, self.layout.platform, is_brief=is_brief)
