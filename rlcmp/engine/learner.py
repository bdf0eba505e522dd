"""One run of a method on a task, as functions of plain arrays."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.engine.evaluation import Tally, evaluate
from rlcmp.engine.faults import worst_fault
from rlcmp.engine.method import Clock, Method
from rlcmp.engine.packing import Packed, pack, unpack
from rlcmp.engine.policy import agent_of
from rlcmp.engine.tracing import Traced
from rlcmp.numerics import noise
from rlcmp.tasks.base import Task

MAX_TICKS = 2**32 - 1
_INIT, _TRAIN, _EVALUATE = range(3)


class Identity(NamedTuple):
    """All that sets a run apart from others of its structure."""

    key: noise.Words
    numbers: dict[str, Any]
    """Its float hyperparameters."""


class Run(NamedTuple):
    ticks: Array
    """The budget spent, in units of `Learner.tick` steps."""
    iterations: Array
    state: Packed


class Health(NamedTuple):
    diverged: Array
    """Whether the policy's arrays are no longer finite."""
    fault: Array
    """The code of a `Fault` met in training."""


class Learner:
    """A task, and a method of one structure whose float options vary from run to run.

    Args:
        build: makes the method from its float options, which may be tracers.
        example: valid values for those options.
    """

    def __init__(
        self, task: Task, build: Callable[[Mapping[str, Any]], Method], example: Mapping[str, float]
    ) -> None:
        self.task, self.build, self._example = task, build, example
        self.example_method = build(example)
        self.cost = int(self.example_method.steps_per_iteration(task))
        """The most steps that an iteration takes."""
        self.workers: int | None = getattr(self.example_method, "workers", None)
        self.traced_assess = cache(self._trace_assess)

    @cached_property
    def tick(self) -> int:
        """The steps in one unit of budget: a whole iteration, unless their lengths vary."""
        return 1 if self._varies else self.cost

    @cached_property
    def state_shapes(self) -> Any:
        return jax.eval_shape(self._init, self.identity_shapes)

    @cached_property
    def run_shapes(self) -> Run:
        counter: Any = jax.ShapeDtypeStruct((), jnp.uint32)
        return Run(counter, counter, jax.eval_shape(pack, self.state_shapes))

    @cached_property
    def _snapshot_shapes(self) -> Any:
        return jax.eval_shape(self.example_method.snapshot, self.state_shapes)

    @cached_property
    def policy_shapes(self) -> Packed:
        """Of a packed snapshot."""
        return jax.eval_shape(pack, self._snapshot_shapes)

    @cached_property
    def training_bytes(self) -> int:
        """An estimate of the temporaries of one run's iteration."""
        return self._traced_advance.working_bytes

    def evaluation_bytes(self, repeats: int) -> int:
        """The same for one run's evaluation."""
        return self.traced_assess(repeats).working_bytes

    @property
    def identity_shapes(self) -> Identity:
        word, number = (jax.ShapeDtypeStruct((), dtype) for dtype in (jnp.uint32, jnp.float32))
        return Identity((word, word), dict.fromkeys(self._example, number))  # type: ignore[arg-type]

    def start(self, identity: Identity) -> Run:
        return Run(jnp.uint32(0), jnp.uint32(0), pack(self._init(identity)))

    def advance(self, run: Run, identity: Identity, start: Array, stop: Array, total: Array) -> Run:
        """Train on from tick `start` as far as possible without passing `stop`, out of `total`."""
        return self._traced_advance(run, identity, start, stop, total)

    @cached_property
    def _traced_advance(self) -> Traced:
        span = [self.run_shapes.ticks] * 3
        return Traced(self._advance, self.run_shapes, self.identity_shapes, *span)

    def _advance(
        self, run: Run, identity: Identity, start: Array, stop: Array, total: Array
    ) -> Run:
        method, key = self.build(identity.numbers), _stream(identity, _TRAIN)
        most = jnp.uint32(self.cost // self.tick)

        def iterate(run: Run) -> Run:
            clock = Clock(run.iterations, run.ticks.astype(jnp.float32) / total.astype(jnp.float32))
            state = unpack(run.state, self.state_shapes)
            state = method.iterate(self.task, state, noise.derive(key, run.iterations), clock)
            used = jnp.maximum(jnp.asarray(method.steps_used(state)), 1) if self._varies else 1
            return Run(run.ticks + jnp.uint32(used), run.iterations + 1, pack(state))

        if not self._varies:
            # Counters that all runs share stay unbatched under vmap, so branches on them stay real.
            run = Run(start, start, run.state)
        return lax.while_loop(lambda run: stop - run.ticks >= most, iterate, run)

    def snapshot(self, run: Run, identity: Identity) -> tuple[Packed, Health]:
        """The arrays of the run's policy, and how training has gone."""
        state = unpack(run.state, self.state_shapes)
        snapshot = pack(self.build(identity.numbers).snapshot(state))
        # The rest of the state is no guide: a task or method may keep NaNs there on purpose.
        is_finite = jnp.array([jnp.isfinite(x).all() for x in snapshot.values()], bool).all()
        return snapshot, Health(~is_finite, worst_fault(state))

    def policy(self, snapshot: Packed, numbers: Mapping[str, Any]) -> Any:
        return self.build(numbers).policy(self.task, unpack(snapshot, self._snapshot_shapes))

    def assess(
        self, snapshot: Packed, identity: Identity, salt: noise.Words, steps: Array, repeats: int
    ) -> Tally:
        """Play the greedy policy, on a random stream that `salt` picks and training never uses."""
        return self.traced_assess(repeats)(snapshot, identity, salt, jnp.uint32(steps))

    def _trace_assess(self, repeats: int) -> Traced:
        def assess(snapshot: Packed, identity: Identity, salt: noise.Words, steps: Array) -> Tally:
            key = noise.derive(_stream(identity, _EVALUATE), *salt)
            agent = agent_of(self.policy(snapshot, identity.numbers))
            return evaluate(self.task, agent, key, steps, repeats)

        word = self.run_shapes.ticks
        return Traced(assess, self.policy_shapes, self.identity_shapes, (word, word), word)

    @cached_property
    def _varies(self) -> bool:
        return jax.eval_shape(self.example_method.steps_used, self.state_shapes) is not None

    def _init(self, identity: Identity) -> Any:
        return self.build(identity.numbers).init(self.task, _stream(identity, _INIT))


def _stream(identity: Identity, purpose: int) -> Array:
    return noise.derive(noise.as_key(identity.key), purpose)
