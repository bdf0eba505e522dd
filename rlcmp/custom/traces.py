"""What a user's code computes, as text: the same for the same function, however it is written."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rlcmp.cpu import switch
from rlcmp.engine.learner import Learner
from rlcmp.tasks.base import Task


def task_digest(task: Task) -> str:
    def everything(key: Any, action: Any, state: Any, clock: Any) -> Any:
        space, seen = task.observations, task.observe(state)
        row = None if space.size is None else space.index(jnp.asarray(seen))
        step = task.step(state, action, key)
        return (
            task.reset(key),
            step,
            seen,
            space.features(jnp.asarray(seen)),
            row,
            task.score(clock, clock + 1),
        )

    key = jax.random.key(0)
    with switch.turned_off():
        state = jax.eval_shape(task.reset, key)
        traced = _lowered(everything, key, jnp.int32(0), state, jnp.float32(1))
    return _hash(f"{task.actions} {task.horizon} {task.observations.size} {traced}")


def learner_digest(learner: Learner) -> str:
    def everything(identity: Any, tick: Any) -> Any:
        run = learner.advance(learner.start(identity), identity, tick, tick + 1, tick + 2)
        return run, learner.assess(
            learner.snapshot(run, identity)[0], identity, (tick, tick), tick, 1
        )

    return _hash(f"{learner.cost} {_lowered(everything, learner.identity_shapes, jnp.uint32(0))}")


def _lowered(function: Callable[..., Any], *arguments: Any) -> str:
    """Constants are part of it, so it covers the data files and globals that the code reads."""
    return jax.jit(function).lower(*arguments).as_text()


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
