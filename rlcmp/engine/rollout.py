"""Let an agent act in a task. Training, evaluation and fitness all go through `interact`."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlcmp.accelerator.loops import scan
from rlcmp.cpu.lanes import lanewise, vmap
from rlcmp.engine.faults import FaultRecord, fault_of_step, may_be_faulty
from rlcmp.engine.policy import Agent
from rlcmp.numerics import noise
from rlcmp.tasks.base import EnumerableTask
from rlcmp.tasks.spec import Observation, TaskSpec

_STREAMS = 4
"""For each worker. Another number would change every run, and every stored policy's score."""


class Purpose(enum.IntEnum):
    """The independent random streams that each worker has at each step."""

    STEP = 0
    RESET = 1
    ACT = 2
    START = 3
    LEARN = 3
    """Workers start only in `init`, and learners learn only in `iterate`."""


class Deck(NamedTuple):
    """The starts of an `EnumerableTask`; those before `dealt` have been played in this round."""

    cards: Array
    dealt: Array


class Worker(NamedTuple):
    """One copy of a task, and the memory of the agent in it. Several lie along the last axis."""

    state: Any
    memory: Any
    age: Array | None
    """Steps into the episode; None in a continuing task."""
    deck: Deck | None
    fault: FaultRecord | None = None
    """None if the worker is not watched."""


class Transition(NamedTuple):
    """One step of one worker. A learner gets many, as arrays [steps, workers, ...]."""

    observation: Observation
    action: Array
    """As the agent chose it, before it was clipped to the bounds of a `Box`."""
    reward: Array
    duration: Array
    """How far the task's clock moved."""
    terminated: Array
    """The episode is over, and nothing more can be earned."""
    ended: Array
    """Terminated or truncated. The worker's next step is in a new episode."""
    next_observation: Observation
    """The true one, also where the episode ended."""
    extras: Any = ()
    """Those of the agent's `Decision`."""
    next_action: Array | None = None
    """Only for a learner that `needs_next_action`."""


class StepNoise(NamedTuple):
    """The random bits for one step."""

    act: noise.Words
    step: noise.Words
    reset: noise.Words | None
    """None leaves a worker where it is when its episode ends."""


def stream(key: Array, purpose: Purpose, worker: Any, step: Any = 0) -> noise.Words:
    """Random bits for each `worker` and `step`, which broadcast together."""
    return noise.words(key, worker * _STREAMS + int(purpose), step)


def step_noise(key: Array, worker: Any, step: Any, *, restart: bool = True) -> StepNoise:
    reset = stream(key, Purpose.RESET, worker, step) if restart else None
    act, move = (stream(key, purpose, worker, step) for purpose in (Purpose.ACT, Purpose.STEP))
    return StepNoise(act, move, reset)


def worker_at(task: TaskSpec, agent: Agent, state: Any) -> Worker:
    """A worker whose episode begins at `state`."""
    age = None if task.horizon is None else jnp.int32(0)
    return Worker(jax.tree.map(jnp.asarray, state), agent.initial_memory, age, None)


def start_workers(task: TaskSpec, agent: Agent, key: Array, count: int) -> Worker:
    """`count` fresh workers."""

    def start(bits: noise.Words) -> Worker:
        if not isinstance(task.simulator, EnumerableTask):
            return _restart(task, agent, None, bits)
        # XLA copies the deck at every step, so it is as small as it can be.
        cards = jnp.arange(starts := task.simulator.starts, dtype=np.min_scalar_type(starts))
        return _restart(task, agent, Deck(cards, jnp.int32(0)), bits)

    return watched(task, agent, lanewise(start)(stream(key, Purpose.START, jnp.arange(count))))


def watched(task: TaskSpec, agent: Agent, workers: Worker) -> Worker:
    """`workers` with a blank record of faults each, if the task or the agent could have any."""
    if agent.is_trusted and not may_be_faulty(task):
        return workers
    return workers._replace(fault=FaultRecord(jnp.zeros(count_of(workers), jnp.int32)))


def count_of(workers: Worker) -> int:
    return jax.tree.leaves(workers)[0].shape[-1]


def observe(task: TaskSpec, state: Any, memory: Any = (), worker: Any = None) -> Observation:
    """What an agent with that `memory` has to go on in `state`."""
    legal = None
    if task.has_mask:
        legal = jnp.asarray(task.simulator.legal_actions(state), bool)
        # A terminal state may have none. Its value counts for nothing, but must be a number.
        legal |= ~legal.any()
    value = task.observations.as_arrays(task.simulator.observe(state))
    return Observation(value, legal, memory, worker)


def observe_all(task: TaskSpec, workers: Worker) -> Observation:
    """Arrays [workers, ...]."""
    rows = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), (workers.state, workers.memory))
    return vmap(lambda *x: observe(task, *x))(*rows, jnp.arange(count_of(workers)))


def interact(
    task: TaskSpec, agent: Agent, worker: Worker, number: Array, bits: StepNoise
) -> tuple[Worker, Transition]:
    """One step of worker `number`, after which a new episode begins if this one has ended.

    In the transition, each observation's `value` is the task's whole state. It must go through
    `completed` before use.
    """
    observation = observe(task, worker.state, worker.memory, number)
    decision = agent.decide(observation, noise.as_key(bits.act))
    action = task.as_action(decision.action)
    step = task.simulator.step(
        worker.state, _safe(task, action, observation), noise.as_key(bits.step)
    )
    fault = worker.fault and worker.fault.then(
        fault_of_step(task, worker.state, observation, action, step)
    )
    after = worker._replace(state=step.state, memory=decision.memory, fault=None)
    terminated: Any = None
    ended: Any = None
    if task.horizon is not None and worker.age is not None:
        terminated = jnp.asarray(step.terminated, bool)
        ended = terminated | jnp.asarray(step.truncated, bool) | (worker.age + 1 >= task.horizon)
        going = after = after._replace(age=worker.age + 1)
        if (reset := bits.reset) is not None:
            after = lax.cond(ended, lambda: _restart(task, agent, going.deck, reset), lambda: going)
    is_unit = isinstance(step.duration, int | float) and step.duration == 1
    duration: Any = None if is_unit else jnp.asarray(step.duration, jnp.float32)
    return after._replace(fault=fault), Transition(
        observation=Observation(worker.state, memory=worker.memory),
        action=action,
        reward=jnp.asarray(step.reward, jnp.float32),
        duration=duration,
        terminated=terminated,
        ended=ended,
        next_observation=Observation(step.state, memory=decision.memory),
        extras=decision.extras,
    )


def completed(transition: Transition) -> Transition:
    """With the fields that `interact` leaves None, as constants that XLA can fold away."""
    never = jnp.zeros_like(transition.reward, bool)
    usual: Any = {"duration": jnp.ones_like(transition.reward), "terminated": never, "ended": never}
    return transition._replace(**{k: v for k, v in usual.items() if getattr(transition, k) is None})


def collect(
    task: TaskSpec, agent: Agent, workers: Worker, key: Array, steps: int, first: Any = None
) -> tuple[Worker, Transition]:
    """Step `workers` in lockstep, and give their transitions [steps, workers, ...].

    Args:
        first: arrays [workers, ...] of actions, and of whether the first step must take them.
    """
    numbers, times = jnp.arange(count_of(workers)), jnp.arange(steps)
    first = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), first)

    def step_all(workers: Worker, now: tuple[Array, StepNoise]) -> tuple[Worker, Transition]:
        def step(worker: Worker, number: Array, bits: StepNoise, first: Any) -> Any:
            acting = (
                agent if first is None else _overruled(agent, first[0], first[1] & (now[0] == 0))
            )
            return interact(task, acting, worker, number, bits)

        return lanewise(step)(workers, numbers, now[1], first)

    inputs = times, step_noise(key, numbers, times[:, None])
    workers, recorded = scan(step_all, workers, inputs)
    recorded = completed(jax.tree.map(lambda x: jnp.moveaxis(x, -1, 1), recorded))

    # Observing all steps again at once is faster than recording each: states are smaller.
    def observed(raw: Observation) -> Observation:
        everyone = jnp.broadcast_to(numbers, recorded.reward.shape)
        return vmap(lambda *x: observe(task, *x), leading_axes=2)(raw.value, raw.memory, everyone)

    return workers, recorded._replace(
        observation=observed(recorded.observation),
        next_observation=observed(recorded.next_observation),
    )


def _overruled(agent: Agent, action: Array, applies: Array) -> Agent:
    def decide(observation: Observation, key: Array) -> Any:
        observation = observation._replace(committed=(action, applies))
        decision = agent.decide(observation, key)
        return decision._replace(action=observation.honouring_commitment(decision.action))

    return agent._replace(decide=decide)


def _safe(task: TaskSpec, action: Array, observation: Observation) -> Array:
    """The action that the task is given, which is never illegal. If this was, that is a `Fault`."""
    if task.is_continuous:
        return jnp.clip(jnp.nan_to_num(action), task.actions.low, task.actions.high)
    if (legal := observation.legal_actions) is None:
        return action
    is_legal = (legal & (jnp.arange(task.actions) == action)).any()
    return jnp.where(is_legal, action, legal.argmax().astype(jnp.int32))


def _restart(task: TaskSpec, agent: Agent, deck: Deck | None, bits: noise.Words) -> Worker:
    simulator = task.simulator
    if deck is None or not isinstance(simulator, EnumerableTask):
        return worker_at(task, agent, simulator.reset(noise.as_key(bits)))
    # One step of a Fisher-Yates shuffle.
    drawn = deck.dealt + noise.below(bits[0], simulator.starts - deck.dealt)
    card, displaced = deck.cards[drawn], deck.cards[deck.dealt]
    places = jnp.arange(simulator.starts)
    cards = jnp.where(places == deck.dealt, card, jnp.where(places == drawn, displaced, deck.cards))
    deck = Deck(cards, jnp.where(deck.dealt + 1 < simulator.starts, deck.dealt + 1, 0))
    return worker_at(task, agent, simulator.start(card.astype(jnp.int32)))._replace(deck=deck)
