"""Notice what a task or policy does wrong while compiled code runs, which cannot raise an error.

Each worker keeps the code of its first fault. The host reads it at the next evaluation.
"""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.errors import InputError
from rlcmp.tasks.base import Step, Task, is_built_in


class Fault(enum.IntEnum):
    """Among several, the highest is reported."""

    NONE = 0
    ACTION = enum.auto()
    """The only one that is not the task's."""
    NO_HORIZON = enum.auto()
    UNDECLARED_OBSERVATION = enum.auto()
    NAN_OBSERVATION = enum.auto()
    DURATION = enum.auto()
    INFINITE_REWARD = enum.auto()
    NAN_REWARD = enum.auto()


_EXPLANATIONS = {
    Fault.ACTION: (
        "the policy gave an action outside 0 to {last_action}. Keep it in that range. A restored "
        "policy gives -1 for an observation that its own task does not have."
    ),
    Fault.NO_HORIZON: (
        "step ends an episode, but the task has no horizon, which makes it continuing. "
        "Set horizon to the most steps that an episode may last."
    ),
    Fault.UNDECLARED_OBSERVATION: (
        "the task gave an observation that `observations` does not declare. Widen that, or clip "
        "the observation in observe."
    ),
    Fault.NAN_OBSERVATION: "the task gave a NaN or infinite observation. They must be finite.",
    Fault.DURATION: "the task's step gave a duration below 0, or not finite. Time must move on.",
    Fault.INFINITE_REWARD: "the task's step gave an infinite reward. Rewards must be finite.",
    Fault.NAN_REWARD: "the task's step gave a NaN reward. Rewards must be finite.",
}


class FaultRecord(NamedTuple):
    """The first `Fault` so far. `worst_fault` finds it anywhere in a method's state."""

    code: Array

    @classmethod
    def blank(cls) -> "FaultRecord":
        return cls(jnp.int32(Fault.NONE))

    def then(self, code: Array) -> "FaultRecord":
        return FaultRecord(jnp.where(self.code == Fault.NONE, code, self.code))


def may_be_faulty(task: Task) -> bool:
    """Our own simulators are tested, and so are spared the time that watching takes."""
    return not is_built_in(task) or task._suite is not None


def fault_of_step(task: Task, observation: Array, action: Array, step: Step) -> Array:
    """The first thing to go wrong in one step. Whatever follows from it is not to blame."""
    checks: list[tuple[Any, Fault]] = [((action < 0) | (action >= task.actions), Fault.ACTION)]
    if may_be_faulty(task):
        reward, duration = (jnp.asarray(x, jnp.float32) for x in (step.reward, step.duration))
        checks = _observation_checks(task, observation) + checks
        checks += [
            (jnp.isnan(reward), Fault.NAN_REWARD),
            (jnp.isinf(reward), Fault.INFINITE_REWARD),
            (~jnp.isfinite(duration) | (duration < 0), Fault.DURATION),
        ]
        if task.horizon is None:
            checks.append((jnp.logical_or(step.terminated, step.truncated), Fault.NO_HORIZON))
        else:  # No action follows an episode's last observation, but learners read it.
            checks += _observation_checks(task, task.observe(step.state))
    code = jnp.int32(Fault.NONE)
    for is_wrong, fault in reversed(checks):
        code = jnp.where(is_wrong, jnp.int32(fault), code)
    return code


def worst_fault(tree: Any) -> Array:
    """The highest code of all `FaultRecord`s in `tree`."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, FaultRecord))
    codes = [node.code.max() for node in nodes if isinstance(node, FaultRecord)]
    return jnp.stack([jnp.int32(Fault.NONE), *codes]).max()


def raise_worst(task: Task, codes: np.ndarray, diverged: Any = False) -> None:
    """Explain the worst fault of some runs. One that has `diverged` may take any action."""
    excused = (codes == Fault.ACTION) & diverged
    if fault := Fault(np.where(excused, Fault.NONE, codes).max(initial=Fault.NONE)):
        raise InputError(_EXPLANATIONS[fault].format(last_action=task.actions - 1))


def _observation_checks(task: Task, observation: Array) -> list[tuple[Any, Fault]]:
    observation = jnp.asarray(observation)
    return [
        (~jnp.isfinite(observation).all(), Fault.NAN_OBSERVATION),
        (~task.observations.admits(observation), Fault.UNDECLARED_OBSERVATION),
    ]
