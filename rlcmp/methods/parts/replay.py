"""Keep past transitions, and learn from random batches of them (Lin 1992)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.engine.budget import Budget
from rlcmp.engine.method import Clock, Metrics
from rlcmp.engine.rollout import Transition
from rlcmp.errors import InputError
from rlcmp.methods.parts.criteria import Terms
from rlcmp.numerics import noise
from rlcmp.options.declaration import Auto, option
from rlcmp.tasks.spec import Observation, TaskSpec

_LARGEST_DEFAULT = 200_000


def _default_gradient_steps(budget: Budget, values: Mapping[str, Any]) -> int:
    """A small budget must get more out of each step."""
    for_each_step = min(max(40 / math.sqrt(budget.steps), 1 / 16), 1)
    return max(round(for_each_step * values["workers"] * values["rollout"]), 1)


class Batch(NamedTuple):
    """Samples [batch_size, ...], each of up to `n_steps` transitions in a row."""

    observation: Observation
    action: Array
    next_observation: Observation
    """After the last transition that counts."""
    steps: Transition
    """Rewards, durations and endings [n_steps, batch_size]. It has no observations or actions."""
    counts: Array
    """[n_steps, batch_size]. A sample stops at the end of its episode or of the record, and before
    an action whose extra `was_greedy` is false."""
    number: Any = 0
    """Of gradient steps before this one, in the whole run."""

    def joined(self, terms: Terms) -> Terms:
        """The terms of each sample's target, from those of its `steps`."""
        total = Terms(*(x[0] for x in terms))
        for counts, *step in zip(self.counts[1:], *(x[1:] for x in terms), strict=True):
            reward, elapsed, discount = step
            longer = Terms(
                total.reward + total.discount * reward,
                total.elapsed + total.discount * elapsed,
                total.discount * discount,
            )
            total = Terms(*(jnp.where(counts, *x) for x in zip(longer, total, strict=True)))
        return total


@dataclass(frozen=True, kw_only=True)
class Replay:
    """A part that keeps a ring of raw transitions [rows, workers, ...], and draws batches from it.

    The ring's position follows from the clock. All runs share that, so under `vmap` a write is
    still a plain slice, where a position in the state would make it a scatter.
    """

    buffer_size: int = option(
        Auto(lambda budget, _: min(budget.steps, _LARGEST_DEFAULT), "steps, up to 200,000"),
        "Transitions that are kept, all workers together.",
        at_least=1,
        at_most=2**31 - 1,
    )
    batch_size: int = option(64, "Samples in one gradient step.", at_least=1, at_most=2**20)
    gradient_steps: int = option(
        Auto(_default_gradient_steps, "40 times the root of steps in all, or one in 16 steps"),
        "After each rollout.",
        at_least=1,
        at_most=10_000,
    )
    n_steps: int = option(1, "Rewards in a target, before it bootstraps.", at_least=1, at_most=100)

    def check(self, workers: int, rollout: int) -> None:
        if self.buffer_size < (least := workers * max(rollout, self.n_steps)):
            raise InputError(
                f"buffer_size is {self.buffer_size:,}, and must hold a rollout, and n_steps of "
                f"each worker: {least:,}. Raise it, or lower workers."
            )

    def init(self, task: TaskSpec, first: Observation, rollout: int) -> Transition:
        """An empty buffer, for workers that see `first` [workers, ...]."""
        workers = len(jax.tree.leaves(first.value)[0])
        action = jnp.stack([task.blank_action()] * workers)
        number, flag = jnp.zeros(workers, jnp.float32), jnp.zeros(workers, bool)
        row = _kept(Transition(first, action, number, number, flag, flag, first))
        rows = rollout * math.ceil(self.buffer_size / (workers * rollout))
        return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), row)

    def add(self, buffer: Transition, transitions: Transition, clock: Clock) -> Transition:
        """With the `transitions` [rollout, workers, ...] of this update in place of the oldest."""
        rollout = len(transitions.reward)
        first = (clock.iteration % (len(buffer.reward) // rollout)).astype(jnp.int32) * rollout
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), first, 0),
            buffer,
            _kept(transitions),
        )

    def sample(self, buffer: Transition, rollout: int, clock: Clock, key: Array) -> Batch:
        """Uniformly, with replacement, from a buffer to which this update has been added."""
        (rows, workers), rollouts = buffer.reward.shape, len(buffer.reward) // rollout
        filled = (jnp.minimum(clock.iteration, rollouts - 1).astype(jnp.int32) + 1) * rollout
        newest = (clock.iteration % rollouts).astype(jnp.int32) * rollout + rollout - 1
        bits = noise.words(key, jnp.arange(self.batch_size))
        age, worker = noise.below(bits[0], filled), noise.below(bits[1], workers)
        offsets = jnp.arange(self.n_steps)[:, None]
        places = (newest - age + offsets) % rows * workers + worker

        def read(arrays: Any, at: Array) -> Any:
            flat = jax.tree.map(lambda x: x.reshape(rows * workers, *x.shape[2:]), arrays)
            return jax.tree.map(lambda x: x.at[at].get(mode="promise_in_bounds"), flat)

        nothing: Any = None
        steps = buffer._replace(observation=nothing, action=nothing, next_observation=nothing)
        steps = read(steps, places)
        counts, last = [jnp.ones(self.batch_size, bool)], places[0]
        for offset in range(1, self.n_steps):
            goes_on = ~steps.ended[offset - 1] & (offset <= age) & steps.extras[offset]
            counts.append(counts[-1] & goes_on)
            last = jnp.where(counts[-1], places[offset], last)
        observation, action = read((buffer.observation, buffer.action), places[0])
        following = read(buffer.next_observation, last)
        return Batch(observation, action, following, steps, jnp.stack(counts))

    def fit(
        self,
        update: Callable[[Any, Batch, Array], tuple[Any, Metrics]],
        state: Any,
        transitions: Transition,
        clock: Clock,
        key: Array,
    ) -> tuple[Any, Metrics]:
        """Add `transitions` to `state.buffer`, and take the gradient steps.

        Each is `state, metrics = update(state, batch, key)`, on a state without its buffer.
        """
        buffer, rollout = self.add(state.buffer, transitions, clock), len(transitions.reward)

        def step(state: Any, number: Array) -> tuple[Any, Metrics]:
            batch = self.sample(buffer, rollout, clock, noise.fold_in(key, number, 0))
            batch = batch._replace(number=clock.iteration * self.gradient_steps + number)
            return update(state, batch, noise.fold_in(key, number, 1))

        numbers = jnp.arange(self.gradient_steps, dtype=jnp.uint32)
        state, metrics = lax.scan(step, state._replace(buffer=None), numbers)
        return state._replace(buffer=buffer), metrics


def _kept(transitions: Transition) -> Transition:
    """What a later update needs. Its `extras` are whether each action was greedy."""
    extras = transitions.extras if isinstance(transitions.extras, dict) else {}
    was_greedy = extras.get("was_greedy", jnp.ones_like(transitions.ended))
    before, after = (
        Observation(x.value, x.legal_actions)
        for x in (transitions.observation, transitions.next_observation)
    )
    return transitions._replace(
        observation=before, next_observation=after, extras=was_greedy, next_action=None
    )
