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
from rlcmp.tasks.base import Step, is_built_in
from rlcmp.tasks.spec import Observation, TaskSpec


class Fault(enum.IntEnum):
    """Among several, the highest is reported."""

    NONE = 0
    NAN_ACTION = enum.auto()
    ACTION = enum.auto()
    ILLEGAL_ACTION = enum.auto()
    """Up to here they are the policy's, and from here on the task's."""
    NO_LEGAL_ACTION = enum.auto()
    NO_HORIZON = enum.auto()
    UNDECLARED_OBSERVATION = enum.auto()
    NAN_OBSERVATION = enum.auto()
    DURATION = enum.auto()
    INFINITE_REWARD = enum.auto()
    NAN_REWARD = enum.auto()


_EXPLANATIONS = {
    Fault.NAN_ACTION: (
        "the policy gave a NaN action. A restored policy does so for an observation that its own "
        "task does not have."
    ),
    Fault.ILLEGAL_ACTION: (
        "the policy chose an illegal action. Give it a last parameter, legal_actions, and let it "
        "choose among those."
    ),
    Fault.NO_LEGAL_ACTION: (
        "legal_actions is all false in a state that is not terminal. Allow an action there, or "
        "end the episode with terminated."
    ),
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


def may_be_faulty(task: TaskSpec) -> bool:
    """Our own simulators are tested, and so are spared the time that watching takes."""
    return not is_built_in(task.simulator) or task.simulator._suite is not None


def fault_of_step(
    task: TaskSpec, state: Any, observation: Observation, action: Array, step: Step
) -> Array:
    """The first thing to go wrong in one step. Whatever follows from it is not to blame."""
    checks = _action_checks(task, observation, action)
    if may_be_faulty(task):
        reward, duration = (jnp.asarray(x, jnp.float32) for x in (step.reward, step.duration))
        checks = _state_checks(task, state, terminated=False) + checks
        checks += [
            (jnp.isnan(reward), Fault.NAN_REWARD),
            (jnp.isinf(reward), Fault.INFINITE_REWARD),
            (~jnp.isfinite(duration) | (duration < 0), Fault.DURATION),
        ]
        if task.horizon is None:
            checks.append((jnp.logical_or(step.terminated, step.truncated), Fault.NO_HORIZON))
        else:  # No action follows an episode's last observation, but learners read it.
            checks += _state_checks(task, step.state, step.terminated)
    code = jnp.int32(Fault.NONE)
    for is_wrong, fault in reversed(checks):
        code = jnp.where(is_wrong, jnp.int32(fault), code)
    return code


def worst_fault(tree: Any) -> Array:
    """The highest code of all `FaultRecord`s in `tree`."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, FaultRecord))
    codes = [node.code.max() for node in nodes if isinstance(node, FaultRecord)]
    return jnp.stack([jnp.int32(Fault.NONE), *codes]).max()


def raise_worst(task: TaskSpec, codes: np.ndarray, diverged: Any = False) -> None:
    """Explain the worst fault of some runs. One that has `diverged` may take any action."""
    excused = (codes <= Fault.ILLEGAL_ACTION) & diverged
    if fault := Fault(np.where(excused, Fault.NONE, codes).max(initial=Fault.NONE)):
        last_action = None if task.is_continuous else task.actions - 1
        raise InputError(_EXPLANATIONS[fault].format(last_action=last_action))


def _action_checks(
    task: TaskSpec, observation: Observation, action: Array
) -> list[tuple[Any, Fault]]:
    if task.is_continuous:
        return [(jnp.isnan(action).any(), Fault.NAN_ACTION)]
    checks = [((action < 0) | (action >= task.actions), Fault.ACTION)]
    if observation.legal_actions is not None:
        checks.append((~observation.legal_actions[action], Fault.ILLEGAL_ACTION))
    return checks


def _state_checks(task: TaskSpec, state: Any, terminated: Any) -> list[tuple[Any, Fault]]:
    observation = task.observations.as_arrays(task.simulator.observe(state))
    checks = []
    for _, space, values in task.observations.leaves(observation):
        # A NaN survives the maximum, which vectorises where a reduction of booleans would not.
        checks.append(
            (~jnp.isfinite(abs(values.astype(jnp.float32)).max(initial=0)), Fault.NAN_OBSERVATION)
        )
        if space.size is not None:
            checks.append((~space.admits(values), Fault.UNDECLARED_OBSERVATION))
    if task.has_mask:
        can_go_on = jnp.asarray(task.simulator.legal_actions(state)).any()
        checks.append((~jnp.logical_or(can_go_on, terminated), Fault.NO_LEGAL_ACTION))
    return checks
