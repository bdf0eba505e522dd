"""One run of a method on a task, as functions of plain arrays."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.accelerator.loops import while_any
from rlcmp.accelerator.target import traced_platform
from rlcmp.cpu.fusion import materialise
from rlcmp.cpu.traced import Traced
from rlcmp.engine.collector import as_method
from rlcmp.engine.evaluation import WHOLE, Outcome, Play, Segment, evaluate, first_sitting
from rlcmp.engine.faults import worst_fault
from rlcmp.engine.method import Clock, Logged, Method
from rlcmp.engine.metrics import STRETCHES, Stretch, mean_of
from rlcmp.engine.packing import Packed, blanks, pack, unpack
from rlcmp.numerics import noise
from rlcmp.numerics.tracing import size_in_bytes
from rlcmp.tasks.base import Task
from rlcmp.tasks.spec import TaskSpec

MAX_TICKS = 2**32 - 1
_DIVERGED_SIZE = 1e35
"""Parameters may stall just short of float32's limit, once all that is done with them overflows."""
_TINY_STATE_BYTES, _TINY_UPDATES = 4096, 8
_INIT, _TRAIN, _EVALUATE = range(3)
_WORD: Any = jax.ShapeDtypeStruct((), jnp.uint32)
_STEP: Any = jax.ShapeDtypeStruct((), jnp.int32)
_NUMBER: Any = jax.ShapeDtypeStruct((), jnp.float32)


class Identity(NamedTuple):
    """All that sets a run apart from others of its structure."""

    key: noise.Words
    numbers: dict[str, Any]
    """Its float hyperparameters."""


class Run(NamedTuple):
    ticks: Array
    """The budget spent, in units of `Trainer.tick` steps."""
    iterations: Array
    expected_ticks: Array
    """What the next iteration is taken to cost: as much as the last."""
    state: Packed
    log: Any
    """A `Stretch`, with a row for each."""


class Health(NamedTuple):
    diverged: Array
    """Whether the policy's arrays are no longer finite."""
    fault: Array
    """The code of a `Fault` met in training."""


class Trainer:
    """A task, and a method of one structure whose float options vary from run to run.

    Args:
        build: makes the `Method` or `Learner` from its float options, which may be tracers.
        example: valid values for those options.
    """

    def __init__(
        self, task: Task, build: Callable[[Mapping[str, Any]], Any], example: Mapping[str, float]
    ) -> None:
        self.task, self.spec, self._build = task, TaskSpec.of(task), build
        self.example_method = self.method(example)
        self.cost = int(self.example_method.steps_per_iteration(task))
        """The most steps that an iteration takes."""
        self.setup_cost = int(self.example_method.steps_in_init(task))
        self.workers: int | None = getattr(self.example_method, "workers", None)
        self.identity_shapes = Identity((_WORD, _WORD), dict.fromkeys(example, _NUMBER))
        self.traced_assess = cache(self._trace_assess)

    def method(self, numbers: Mapping[str, Any]) -> Method:
        return as_method(self._build(numbers), self.task)

    @cached_property
    def tick(self) -> int:
        """The steps in one unit of budget: a whole iteration, unless their lengths vary."""
        return 1 if self.varies else self.cost

    @cached_property
    def varies(self) -> bool:
        return jax.eval_shape(self.example_method.steps_used, self.state_shapes) is not None

    def ticks_within(self, steps: int) -> int:
        return (steps - self.setup_cost) // self.tick

    def steps_after(self, ticks: Any) -> Any:
        return self.setup_cost + ticks * self.tick

    @cached_property
    def state_shapes(self) -> Any:
        return jax.eval_shape(self._init, self.identity_shapes)

    @cached_property
    def run_shapes(self) -> Run:
        return jax.eval_shape(self._first_run, self.state_shapes)

    @cached_property
    def policy_shapes(self) -> Packed:
        """Of a packed snapshot."""
        return jax.eval_shape(pack, self._snapshot_shapes)

    @property
    def metric_names(self) -> list[str]:
        return sorted(self.traced_iterate.results[2])

    @cached_property
    def traced_iterate(self) -> Traced:
        """`(state, identity, clock) -> (state, ticks used, metrics)`"""

        def iterate(packed: Packed, identity: Identity, clock: Clock) -> Any:
            method = self.method(identity.numbers)
            key = noise.fold_in(_stream(identity, _TRAIN), clock.iteration)
            state = unpack(packed, self.state_shapes)
            state, metrics = Logged.of(method.iterate(self.task, state, key, clock))
            used = jnp.maximum(jnp.asarray(method.steps_used(state)), 1) if self.varies else 1
            means = {name: mean_of(x) for name, x in metrics.items()}
            return pack(state), jnp.uint32(used), materialise(means)

        state_shapes = jax.eval_shape(pack, self.state_shapes)
        return Traced(iterate, state_shapes, self.identity_shapes, Clock(_WORD, _NUMBER))

    def start(self, identity: Identity) -> Run:
        return self._first_run(self._init(identity))

    def advance(self, run: Run, identity: Identity, start: Array, stop: Array, total: Array) -> Run:
        """Train on from tick `start` while the next iteration should end by `stop`.

        One that turns out to pass `total` is dropped, so no run gains by passing its budget.
        """
        length, together = (total - 1) // STRETCHES + 1, self.updates_together(traced_platform())

        def has_room(run: Run) -> Array:
            return stop - jnp.minimum(run.ticks, stop) >= run.expected_ticks

        def iterate(run: Run, is_due: Array) -> Run:
            """With the sums of one stretch for its log."""
            clock = Clock(run.iterations, run.ticks.astype(jnp.float32) / total.astype(jnp.float32))
            state, used, metrics = self.traced_iterate(run.state, identity, clock)
            row = jnp.array([metrics[name] for name in self.metric_names], jnp.float32)
            used = used if self.varies else jnp.uint32(1)
            after = Run(run.ticks + used, run.iterations + 1, used, state, run.log.plus(row))
            if self.varies:
                run = run._replace(expected_ticks=jnp.where(is_due, used, run.expected_ticks))
                is_due &= used <= total - run.ticks
            elif together == 1:
                return after
            return jax.tree.map(partial(jnp.where, is_due), after, run)

        def finish_stretch(run: Run) -> Run:
            number = (run.ticks // length).astype(jnp.int32)
            begins = run.ticks - run.ticks % length

            def is_due(run: Run) -> Array:
                return has_room(run) & (run.ticks - begins < length)

            def iterate_group(run: Run) -> Run:
                # Each place may round in its own way, so a tick's must not depend on the segment.
                for place in range(together):
                    run = iterate(run, is_due(run) & (run.ticks % together == place))
                return run

            before = jax.tree.map(lambda x: x[number], run.log)
            ended = while_any(is_due, iterate_group, run._replace(log=before.sums))
            added = ended.iterations - run.iterations
            last_tick = jnp.where(added > 0, ended.ticks, before.last_tick)
            stretch = Stretch(ended.log, before.iterations + added, last_tick)
            put = partial(lax.dynamic_update_index_in_dim, index=number, axis=0)
            return ended._replace(log=jax.tree.map(put, run.log, stretch))

        if not self.varies:
            # Counters that all runs share stay unbatched under vmap, so branches on them stay real.
            run = run._replace(ticks=start, iterations=start, expected_ticks=jnp.uint32(1))
        return while_any(has_room, finish_stretch, run)

    def updates_together(self, platform: str) -> int:
        """An accelerator fuses the updates of a learner that takes a single step for each."""
        is_tiny = self.cost == 1 and size_in_bytes(self.state_shapes) <= _TINY_STATE_BYTES
        return _TINY_UPDATES if platform != "cpu" and is_tiny and not self.varies else 1

    def snapshot(self, run: Run, identity: Identity) -> tuple[Packed, Health]:
        """The arrays of the run's policy, and how training has gone."""
        state = unpack(run.state, self.state_shapes)
        snapshot = pack(self.method(identity.numbers).snapshot(state))
        # The rest of the state is no guide: a task or method may keep NaNs there on purpose.
        sizes = [jnp.abs(x.astype(jnp.float32)) for x in snapshot.values()]
        is_sound = jnp.array([(size < _DIVERGED_SIZE).all() for size in sizes], bool).all()
        return snapshot, Health(~is_sound, worst_fault(state))

    def policy(self, snapshot: Packed, numbers: Mapping[str, Any]) -> Any:
        return self.method(numbers).policy(self.task, unpack(snapshot, self._snapshot_shapes))

    def assess(
        self,
        snapshot: Packed,
        identity: Identity,
        salt: noise.Words,
        steps: Array,
        play: Play,
        segment: Segment = WHOLE,
    ) -> Outcome:
        """Play the policy, on a random stream that `salt` picks and training never uses.

        The sittings that go in and come out are packed.
        """
        sitting = segment.sitting or blanks(self.outcome_shapes(play).sitting)
        segment = Segment(jnp.int32(segment.first), jnp.int32(segment.until), sitting)
        return self.traced_assess(play)(snapshot, identity, salt, jnp.uint32(steps), segment)

    def outcome_shapes(self, play: Play) -> Outcome:
        return self.traced_assess(play).results

    def _trace_assess(self, play: Play) -> Traced:
        def sit_down(snapshot: Packed, identity: Identity) -> Any:
            policy = self.policy(snapshot, identity.numbers)
            return first_sitting(self.spec, policy, _stream(identity, _EVALUATE), play)

        def assess(
            snapshot: Packed, identity: Identity, salt: noise.Words, steps: Array, segment: Any
        ) -> Outcome:
            key = noise.fold_in(_stream(identity, _EVALUATE), *salt)
            policy = self.policy(snapshot, identity.numbers)
            segment = segment._replace(sitting=unpack(segment.sitting, sitting))
            outcome: Any = evaluate(self.spec, policy, key, steps, play, segment)
            return outcome._replace(sitting=pack(outcome.sitting))

        run = self.policy_shapes, self.identity_shapes
        sitting = jax.eval_shape(sit_down, *run)
        segment = Segment(_STEP, _STEP, jax.eval_shape(pack, sitting))
        return Traced(assess, *run, (_WORD, _WORD), _WORD, segment)

    @cached_property
    def _snapshot_shapes(self) -> Any:
        return jax.eval_shape(self.example_method.snapshot, self.state_shapes)

    def _init(self, identity: Identity) -> Any:
        return self.method(identity.numbers).init(self.task, _stream(identity, _INIT))

    def _first_run(self, state: Any) -> Run:
        log = Stretch.blank_log(len(self.metric_names))
        return Run(jnp.uint32(0), jnp.uint32(0), jnp.uint32(1), pack(state), log)


def _stream(identity: Identity, purpose: int) -> Array:
    return noise.fold_in(noise.as_key(identity.key), purpose)
