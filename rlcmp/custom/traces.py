"""What a user's code computes, as text: the same for the same function, however it is written."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rlcmp.cpu import switch
from rlcmp.engine.evaluation import Play
from rlcmp.engine.trainer import Trainer
from rlcmp.tasks.base import Task
from rlcmp.tasks.spec import TaskSpec


def task_digest(task: Task) -> str:
    """Stored experiments hold these, so what is hashed for a given task must not change."""
    spec = TaskSpec.of(task)
    space = spec.observations

    def everything(key: Any, action: Any, state: Any, clock: Any) -> Any:
        seen = task.observe(state)
        row = None if space.size is None else space.index(space.as_arrays(seen))
        step = task.step(state, action, key)
        return (
            task.reset(key),
            step,
            seen,
            space.features(space.as_arrays(seen)),
            row,
            task.score(clock, clock + 1),
            task.legal_actions(state),
        )

    key = jax.random.key(0)
    with switch.turned_off():
        state = jax.eval_shape(task.reset, key)
        traced = _lowered(everything, key, spec.blank_action(), state, jnp.float32(1))
    actions = (
        (task.actions.low.tolist(), task.actions.high.tolist())
        if spec.is_continuous
        else task.actions
    )
    return _hash(f"{actions} {task.horizon} {space.size} {traced}")


def method_digest(trainer: Trainer) -> str:
    def everything(identity: Any, tick: Any) -> Any:
        run = trainer.advance(trainer.start(identity), identity, tick, tick + 1, tick + 2)
        return run, trainer.assess(
            trainer.snapshot(run, identity)[0], identity, (tick, tick), tick, Play()
        )

    return _hash(f"{trainer.cost} {_lowered(everything, trainer.identity_shapes, jnp.uint32(0))}")


def _lowered(function: Callable[..., Any], *arguments: Any) -> str:
    """Constants are part of it, so it covers the data files and globals that the code reads."""
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
