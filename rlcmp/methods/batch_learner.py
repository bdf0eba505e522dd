"""What PQN and PPO share: gather a rollout, work out its lambda-returns, and fit minibatches."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from rlcmp.engine.method import Clock, Method
from rlcmp.engine.policy import Agent
from rlcmp.engine.rollout import (
    Experience,
    Purpose,
    Worker,
    collect,
    observe_all,
    start_workers,
    stream,
)
from rlcmp.errors import InputError
from rlcmp.methods import criteria
from rlcmp.methods.criteria import CriterionOptions
from rlcmp.models.choice import ModelName, ModelOptions, model_option
from rlcmp.models.variables import filled_in, trainable, trainable_gradient
from rlcmp.numerics import noise
from rlcmp.numerics.lanes import lanewise, stepwise
from rlcmp.options import Depends, option
from rlcmp.search import log_uniform, one_minus_log_uniform
from rlcmp.tasks.base import Task


class BatchState(NamedTuple):
    params: Any
    optimizer: Any
    gain: Array
    workers: Worker
    reference: Array | None
    """The workers' first observations, for the criterion "rvi"."""
    exploration: Any


class Notes(NamedTuple):
    """What an agent records at each step."""

    memory: Any
    """Before the step."""
    next_memory: Any
    taken: Array
    """The action's value or log-probability."""


class Samples(NamedTuple):
    """Arrays [..., steps, workers] to fit."""

    observation: Array
    memory: Any
    ended: Array
    action: Array
    taken: Array
    value: Array
    """Of the observation or action, when it was gathered."""
    target: Array


@dataclass(frozen=True, kw_only=True)
class BatchLearner(CriterionOptions, ModelOptions, Method):
    takes_memory = True

    model: ModelName = model_option("mlp")
    gamma: float = criteria.gamma_option(one_minus_log_uniform(2e-3, 0.1))
    learning_rate: float = option(
        Depends(
            "model",
            {"table": log_uniform(3e-3, 0.3), "linear": log_uniform(1e-3, 0.1)},
            log_uniform(2e-4, 1e-2),
        ),
        "Step size of Adam.",
        at_least=0,
    )
    anneal: bool = option(True, "Lower the learning rate linearly to 0 over the budget.")
    workers: int = option(16, "Copies of the task that share the model.", at_least=1, at_most=2**20)
    rollout: int = option(32, "Steps of each worker in one batch.", at_least=1, at_most=2**20)
    epochs: int = option(2, "Passes over each batch.", at_least=1, at_most=1000)
    minibatches: int = option(4, "Updates in each pass.", at_least=1)
    lambda_: float = option(0.9, "How far returns look past one step.", at_least=0, at_most=1)
    max_gradient_norm: float = option(0.5, "Longer gradients are scaled down to this.", above=0)

    def steps_per_iteration(self, task: Task) -> int:
        self.network(task)
        # A memory runs along a worker's steps, which must then stay together.
        what, count = (
            ("workers", self.workers)
            if self.model == "gru"
            else ("workers x rollout", self.workers * self.rollout)
        )
        if count % self.minibatches:
            raise InputError(
                f"minibatches is {self.minibatches}, and must divide {what}, which is {count}."
            )
        return self.workers * self.rollout

    def init(self, task: Task, key: Array) -> BatchState:
        params = self.first_parameters(task, noise.derive(key, 0))
        workers = start_workers(task, self.agent(task, params), noise.derive(key, 1), self.workers)
        return BatchState(
            params=params,
            optimizer=self._optimizer(0.0).init(trainable(params)),
            gain=jnp.float32(0),
            workers=workers,
            reference=observe_all(task, workers) if self.criterion == "rvi" else None,
            exploration=self.first_exploration(noise.derive(key, 2)),
        )

    def iterate(self, task: Task, state: BatchState, key: Array, clock: Clock) -> BatchState:
        agent, cues = self.agent(task, state.params), self.cues(task, state, key, clock)
        workers, seen = collect(task, agent, state.workers, cues, key)
        samples, gain = self.samples(task, state, seen)
        optimizer = self._optimizer(clock.progress)

        def update(carry: Any, chosen: Array) -> tuple[Any, None]:
            params, memory = carry
            minibatch = jax.tree.map(lambda x: jnp.moveaxis(x[chosen], 0, -1), rows)
            gradient = trainable_gradient(lambda params: self.loss(task, params, minibatch))(params)
            changes, memory = optimizer.update(gradient, memory)
            params = filled_in(optax.apply_updates(trainable(params), changes), params)
            return (params, memory), None

        rows = jax.tree.map(self._as_rows, samples)
        orders = shuffles(
            noise.as_key(stream(key, Purpose.SHUFFLE, 0)), self.epochs, len(rows.action)
        )
        minibatches = orders.reshape(self.epochs * self.minibatches, -1)
        params, memory = lax.scan(update, (state.params, state.optimizer), minibatches)[0]
        return state._replace(params=params, optimizer=memory, gain=gain, workers=workers)

    def samples(self, task: Task, state: BatchState, seen: Experience) -> tuple[Samples, Array]:
        """What to fit, and the next gain."""
        worth, gain = self.worth(task, state.params), state.gain
        if state.reference is not None:
            blank = self.agent(task, state.params).blank_memory
            gain = lanewise(lambda x: worth(blank, x))(state.reference).mean()
        terms = self.terms(task, seen, gain)
        values = self.values(task, state.params, seen)
        next_values = stepwise(worth)(seen.notes.next_memory, seen.next_observation)
        targets = criteria.lambda_returns(terms, next_values, seen.ended, self.lambda_)
        if self.learns_gain:
            gain = criteria.gain_after_mean(
                gain, self.beta, criteria.td_error(values, terms, next_values)
            )
        notes = seen.notes
        return Samples(
            seen.observation, notes.memory, seen.ended, seen.action, notes.taken, values, targets
        ), gain

    def replay(self, forward: Callable[..., Any], memory: Any, samples: Samples) -> Array:
        """The outputs [outputs, steps, workers] of a model, from its recorded `memory` on."""
        if self.model != "gru":
            return stepwise(lambda seen: forward((), seen)[1])(samples.observation)

        # Else the gradient stores, for each step, small weights spread over all the lanes.
        @partial(jax.checkpoint, prevent_cse=False)
        def step(memory: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            memory, outputs = lanewise(forward)(memory, now[0])
            return jnp.where(now[1], 0, memory), outputs

        steps = jnp.moveaxis(samples.observation, -2, 0), samples.ended
        return jnp.moveaxis(lax.scan(step, memory[:, 0], steps)[1], 0, -2)

    @abstractmethod
    def first_parameters(self, task: Task, key: Array) -> Any: ...

    def first_exploration(self, key: Array) -> Any:
        return ()

    @abstractmethod
    def agent(self, task: Task, params: Any) -> Agent:
        """Who gathers the experience. It records `Notes`."""

    @abstractmethod
    def cues(self, task: Task, state: BatchState, key: Array, clock: Clock) -> Any:
        """The agent's cues [steps, workers]."""

    @abstractmethod
    def worth(self, task: Task, params: Any) -> Callable[[Any, Array], Array]:
        """What returns bootstrap on, from the agent's memory and an observation."""

    @abstractmethod
    def values(self, task: Task, params: Any, seen: Experience) -> Array:
        """The present estimate [steps, workers] of what the returns are targets for."""

    @abstractmethod
    def loss(self, task: Task, params: Any, samples: Samples) -> Array: ...

    def _as_rows(self, x: Array) -> Array:
        """The units that are shuffled, along the first axis: whole workers, or single steps."""
        return jnp.moveaxis(x if self.model == "gru" else x.reshape(*x.shape[:-2], 1, -1), -1, 0)

    def _optimizer(self, progress: Any) -> optax.GradientTransformation:
        rate = self.learning_rate * (1 - progress) if self.anneal else self.learning_rate
        return optax.chain(
            optax.clip_by_global_norm(self.max_gradient_norm), optax.adam(rate, eps=1e-5)
        )


def shuffles(key: Array, count: int, size: int) -> Array:
    """`count` random orders [count, size]."""
    return jnp.argsort(
        noise.words(key, jnp.arange(count)[:, None], jnp.arange(size))[0], stable=False
    )


def at_actions(outputs: Array, actions: Array) -> Array:
    """`outputs` [actions, steps, workers] at `actions` [steps, workers]."""
    return jnp.where(jnp.arange(len(outputs))[:, None, None] == actions, outputs, 0).sum(0)
