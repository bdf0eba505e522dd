"""Let an agent act in a task. Training, evaluation and fitness all go through `interact`."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlcmp.engine.faults import FaultRecord, fault_of_step, may_be_faulty
from rlcmp.engine.policy import Agent, as_action
from rlcmp.numerics import noise
from rlcmp.numerics.fusion import settle
from rlcmp.numerics.lanes import lanewise, stepwise
from rlcmp.tasks.base import EnumerableTask, Task

_STREAMS = 4
"""For each worker. Another number would change every run, and every stored policy's score."""


class Purpose(enum.IntEnum):
    """The independent random streams that each worker has at each step."""

    STEP = 0
    RESET = 1
    CUE = 2
    START = 3
    SHUFFLE = 3
    """Workers start only in `init`, and batches are shuffled only in `iterate`."""


class Deck(NamedTuple):
    """The starts of an `EnumerableTask`; those before `dealt` have been played in this round."""

    cards: Array
    dealt: Array


class Worker(NamedTuple):
    """One copy of a task, and the memory of the agent in it."""

    state: Any
    memory: Any
    age: Array | None
    """Steps into the episode; None in a continuing task."""
    deck: Deck | None
    fault: FaultRecord | None = None
    """None if the worker is not watched."""


class Outcome(NamedTuple):
    """What happened in one step."""

    state: Any
    action: Array
    reward: Array
    duration: Array
    terminated: Array
    ended: Array
    """Terminated or truncated."""
    next_state: Any
    """The true one, also where the episode ended."""
    notes: Any

    def completed(self) -> "Outcome":
        """With the fields that `interact` leaves None, as constants that XLA can fold away."""
        never = jnp.zeros_like(self.reward, bool)
        usual = {"duration": jnp.ones_like(self.reward), "terminated": never, "ended": never}
        return self._replace(**{k: v for k, v in usual.items() if getattr(self, k) is None})


class Experience(NamedTuple):
    """`Outcome`s as a learner may see them, in arrays [..., steps, workers]."""

    observation: Array
    action: Array
    reward: Array
    duration: Array
    terminated: Array
    ended: Array
    next_observation: Array
    notes: Any


def stream(key: Array, purpose: Purpose, worker: Any, step: Any = 0) -> noise.Words:
    """Random bits for each `worker` and `step`, which broadcast together."""
    return noise.words(key, worker * _STREAMS + int(purpose), step)


def worker_at(task: Task, agent: Agent, state: Any) -> Worker:
    """A worker whose episode begins at `state`."""
    age = None if task.horizon is None else jnp.int32(0)
    return Worker(jax.tree.map(jnp.asarray, state), agent.blank_memory, age, None)


def start_workers(task: Task, agent: Agent, key: Array, count: int) -> Worker:
    """`count` fresh workers, along the last axis."""

    def start(bits: noise.Words) -> Worker:
        if not isinstance(task, EnumerableTask):
            return _restart(task, agent, None, bits)
        # XLA copies the deck at every step, so it is as small as it can be.
        cards = jnp.arange(task.starts, dtype=np.min_scalar_type(task.starts))
        return _restart(task, agent, Deck(cards, jnp.int32(0)), bits)

    return watched(task, agent, lanewise(start)(stream(key, Purpose.START, jnp.arange(count))))


def watched(task: Task, agent: Agent, workers: Worker) -> Worker:
    """`workers` with a blank record of faults each, if the task or the agent could have any."""
    if agent.is_trusted and not may_be_faulty(task):
        return workers
    count = jax.tree.leaves(workers)[0].shape[-1]
    return workers._replace(fault=FaultRecord(jnp.zeros(count, jnp.int32)))


def observe_all(task: Task, workers: Worker) -> Array:
    """What each of `workers` sees now: [..., workers]."""
    return lanewise(task.observe)(workers.state)


def interact(
    task: Task,
    agent: Agent,
    worker: Worker,
    cue: Any,
    step_bits: noise.Words,
    reset_bits: noise.Words | None,
) -> tuple[Worker, Outcome]:
    """One step of one worker. If it ends the episode the next begins, given `reset_bits`.

    The outcome must be `completed` before use.
    """
    state, observation = worker.state, task.observe(worker.state)
    memory, action, notes = agent.decide(worker.memory, observation, cue)
    action = as_action(action)
    step = task.step(state, action, noise.as_key(step_bits))
    fault = worker.fault and worker.fault.then(fault_of_step(task, observation, action, step))
    worker = worker._replace(state=step.state, memory=memory, fault=None)
    terminated: Any = None
    ended: Any = None
    if task.horizon is not None and worker.age is not None:
        terminated = jnp.asarray(step.terminated, bool)
        ended = terminated | jnp.asarray(step.truncated, bool) | (worker.age + 1 >= task.horizon)
        going = worker = worker._replace(age=worker.age + 1)
        if reset_bits is not None:
            worker = lax.cond(
                ended, lambda: _restart(task, agent, going.deck, reset_bits), lambda: going
            )
    reward = jnp.asarray(step.reward, jnp.float32)
    is_unit = isinstance(step.duration, int | float) and step.duration == 1
    duration: Any = None if is_unit else jnp.asarray(step.duration, jnp.float32)
    outcome = Outcome(state, action, reward, duration, terminated, ended, step.state, notes)
    return worker._replace(fault=fault), outcome


def collect(
    task: Task, agent: Agent, workers: Worker, cues: Any, key: Array
) -> tuple[Worker, Experience]:
    """Step `workers` [..., workers] in lockstep, once for each row of `cues` [steps, workers]."""
    shape = jax.tree.leaves(cues)[0].shape
    steps, lanes = jnp.arange(shape[0])[:, None], jnp.arange(shape[1])
    bits = [stream(key, purpose, lanes, steps) for purpose in (Purpose.STEP, Purpose.RESET)]
    step_all = lanewise(lambda worker, inputs: interact(task, agent, worker, *inputs))
    workers, outcomes = lax.scan(step_all, workers, (cues, *bits), unroll=shape[0] == 1)
    outcomes = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -2), outcomes).completed()
    # Observing all steps again at once is faster than recording each: states are smaller.
    before, after = map(stepwise(task.observe), (outcomes.state, outcomes.next_state))
    return workers, Experience._make((before, *outcomes[1:-2], after, outcomes.notes))


def _restart(task: Task, agent: Agent, deck: Deck | None, bits: noise.Words) -> Worker:
    if deck is None or not isinstance(task, EnumerableTask):
        return worker_at(task, agent, task.reset(noise.as_key(bits)))
    # One step of a Fisher-Yates shuffle.
    drawn = deck.dealt + noise.below(bits[0], task.starts - deck.dealt)
    card, displaced = settle((deck.cards[drawn], deck.cards[deck.dealt]))
    places = jnp.arange(task.starts)
    cards = jnp.where(places == deck.dealt, card, jnp.where(places == drawn, displaced, deck.cards))
    deck = Deck(cards, jnp.where(deck.dealt + 1 < task.starts, deck.dealt + 1, 0))
    return worker_at(task, agent, task.start(card.astype(jnp.int32)))._replace(deck=deck)
