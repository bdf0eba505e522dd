"""Drive a `Learner` on a task written in JAX, which makes a `Method` of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.cpu.lanes import vmap
from rlcmp.engine import rollout
from rlcmp.engine.learner import Learner
from rlcmp.engine.method import Clock, Logged, Method
from rlcmp.engine.policy import Agent, Policy
from rlcmp.engine.rollout import Purpose, Transition, Worker, stream
from rlcmp.errors import InputError
from rlcmp.numerics import noise
from rlcmp.tasks.base import Task
from rlcmp.tasks.spec import Decision, Observation, TaskSpec


class CollectorState(NamedTuple):
    learner: Any
    workers: Worker
    next_actions: tuple[Array, Array] | None
    """Each worker's next action and whether it is held to it, if the learner has asked for that."""


class Collector(Method):
    def __init__(self, learner: Learner, task: Task) -> None:
        self.learner, self.version = learner.bound_to(TaskSpec.of(task)), learner.version
        self.workers = self.learner.workers

    def steps_per_iteration(self, task: Task) -> int:
        self.learner.check()
        return self.workers * self.learner.rollout

    def init(self, task: Task, key: Array) -> CollectorState:
        learner, spec = self.learner, self.learner.task
        workers = rollout.start_workers(
            spec, _agent(learner, None), noise.fold_in(key, 1), self.workers
        )
        next_actions = None
        if learner.needs_next_action:
            next_actions = (
                jnp.stack([spec.blank_action()] * self.workers),
                jnp.zeros(self.workers, bool),
            )
        state = learner.init(key, rollout.observe_all(spec, workers))
        return CollectorState(state, workers, next_actions)

    def iterate(self, task: Task, state: CollectorState, key: Array, clock: Clock) -> Logged:
        learner = self.learner.bound_to(spec := self.learner.task, clock)
        agent, next_actions = _agent(learner, state.learner), state.next_actions
        workers, transitions = rollout.collect(
            spec, agent, state.workers, key, learner.rollout, next_actions
        )
        if learner.needs_next_action:
            transitions = transitions._replace(
                next_action=_next_actions(spec, agent, transitions, key)
            )
            next_actions = transitions.next_action[-1], ~transitions.ended[-1]  # type: ignore[index]
        learned = learner.learn(
            state.learner, transitions, noise.as_key(stream(key, Purpose.LEARN, 0))
        )
        if not (type(learned) is tuple and len(learned) == 2 and isinstance(learned[1], dict)):
            raise InputError("learn must return the state and a dict of metrics, which may be {}.")
        elapsed = transitions.duration if spec.horizon is None else transitions.ended
        earnings = {"training_reward": transitions.reward, "training_clock": elapsed}
        if taken := {*earnings, "training_score"} & set(learned[1]):
            raise InputError(f"rlcmp logs {min(taken)} itself. Give your metric another name.")
        return Logged(CollectorState(learned[0], workers, next_actions), earnings | learned[1])

    def snapshot(self, state: CollectorState) -> Any:
        return self.learner.snapshot(state.learner)

    def policy(self, task: Task, snapshot: Any) -> Policy:
        return self.learner.policy(snapshot)


def as_method(candidate: Any, task: Task) -> Method:
    if isinstance(candidate, Learner):
        return Collector(candidate, task)
    if not isinstance(candidate, Method):
        raise InputError(
            f"{type(candidate).__name__} must be a subclass of rlcmp.Method or rlcmp.Learner."
        )
    return candidate


def _agent(learner: Learner, state: Any) -> Agent:
    def decide(observation: Observation, key: Array) -> Decision:
        chosen = learner.act(state, observation, key)
        chosen = chosen if isinstance(chosen, Decision) else Decision(chosen)
        if not jax.tree.leaves(chosen.memory):
            if jax.tree.leaves(observation.memory):
                raise InputError(
                    "act must pass the next memory on, in rlcmp.Decision(action, memory)."
                )
            chosen = chosen._replace(memory=observation.memory)
        return chosen._replace(action=learner.task.as_action(chosen.action))

    is_ours = learner.act.__module__.startswith("rlcmp.")
    return Agent(decide, learner.initial_memory(), is_trusted=is_ours)


def _next_actions(task: TaskSpec, agent: Agent, transitions: Transition, key: Array) -> Array:
    """What the agent does at each next observation, with the key that the next step has."""
    steps, workers = transitions.reward.shape
    # It is on record, except after the last step and where an episode ends.
    known = steps - 1 if task.horizon is None else 0
    bits = stream(key, Purpose.ACT, jnp.arange(workers), jnp.arange(known + 1, steps + 1)[:, None])
    later = jax.tree.map(lambda x: x[known:], transitions.next_observation)
    choose = vmap(lambda seen, bits: agent.decide(seen, noise.as_key(bits)).action, leading_axes=2)
    return jnp.concatenate([transitions.action[1 : known + 1], choose(later, bits)])
