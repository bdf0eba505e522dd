"""Check a user's task or method for the usual mistakes, and explain them in plain words."""

import numbers
import pickle
from typing import Any

import jax
import jax.numpy as jnp

from rlcmp.custom.random_play import check_random_play
from rlcmp.custom.traces import task_digest
from rlcmp.engine.bound_policy import BoundPolicy
from rlcmp.engine.collector import Collector
from rlcmp.engine.method import Clock, Logged, Method
from rlcmp.engine.policy import Policy, agent_of
from rlcmp.engine.rollout import observe
from rlcmp.engine.trainer import Trainer
from rlcmp.errors import InputError
from rlcmp.system.blame import blaming
from rlcmp.tasks.base import Step, Task, is_built_in
from rlcmp.tasks.spaces import Box, as_space
from rlcmp.tasks.spec import TaskSpec

_passed: set[tuple[Any, ...]] = set()


def check_before_use(task: Task) -> None:
    """`check_task`, unless the task is built in, or has passed in this process."""
    if is_built_in(task):
        task._check_options()
        return
    _check_shapes(task)
    spaces = [*jax.tree.leaves(task.observations), task.actions]
    declared = [
        pickle.dumps([getattr(x, name, None) for name in ("low", "high", "levels")]) for x in spaces
    ]
    if (identity := (_steady_digest(task), *declared)) not in _passed:
        check_random_play(task)
        _passed.add(identity)


def check_task(task: Task) -> None:
    """Raise an `InputError` about the first mistake in `task`, which it plays at random.

    It also checks that the CPU's fast path computes what plain `jax.vmap` does.

    >>> import rlcmp
    >>> check_task(rlcmp.make_task("queue"))
    """
    _check_shapes(task)
    _steady_digest(task)
    check_random_play(task)


def _check_shapes(task: Task) -> None:
    with blaming("the task"):
        _check_declarations(task)
    key, space = jax.random.key(0), as_space(task.observations)
    with blaming("reset"):
        state = jax.eval_shape(task.reset, key)
    with blaming("observe"):
        seen = jax.eval_shape(lambda state: space.as_arrays(task.observe(state)), state)
    if fault := space.misfit(seen):
        raise InputError(
            f"observe gives an observation that does not fit: {fault}. Make them agree."
        )
    with blaming("legal_actions"):
        _check_mask(task, jax.eval_shape(task.legal_actions, state))
    action = TaskSpec.of(task).blank_action()
    with blaming("step"):
        step = jax.eval_shape(task.step, state, action, key)
    if not isinstance(step, Step):
        raise InputError("step must return rlcmp.Step(state, reward), with more fields as needed.")
    for name, value in zip(Step._fields[1:], step[1:], strict=True):
        if getattr(value, "shape", None) != ():
            raise InputError(f"step's {name} must be one number, with the shape [].")
    if jnp.issubdtype(jnp.result_type(step.duration), bool):
        raise InputError(
            "step's third field is its duration, and got true or false. To end an episode, write "
            "rlcmp.Step(state, reward, terminated=done)."
        )
    _check_same_state(state, step.state, "reset", "step")


def _steady_digest(task: Task) -> str:
    with blaming("the task"):
        if (digest := task_digest(task)) != task_digest(task):
            raise InputError(
                "the task computes something else each time that it is traced. Draw random numbers "
                "from `key` with jax.random, and keep all that changes in the state, not in self."
            )
    return digest


def check_method(trainer: Trainer) -> None:
    """The same for a method on a task, with its float options traced."""
    task, key = trainer.task, jax.random.key(0)
    if trainer.cost < 1:
        raise InputError(f"steps_per_iteration gives {trainer.cost}, and must give at least 1.")

    def check(numbers: dict[str, Any]) -> None:
        method: Method = trainer.method(numbers)
        with blaming("init"):
            state = jax.eval_shape(lambda key: method.init(task, key), key)
        with blaming("act or learn" if isinstance(method, Collector) else "iterate"):
            after, metrics = jax.eval_shape(
                lambda *x: Logged.of(method.iterate(task, *x)), state, key, Clock.at_start()
            )
        for name, value in metrics.items():
            if not isinstance(name, str) or not hasattr(value, "shape"):
                raise InputError(
                    f"the metric {name!r} must be a number or an array, named by a string."
                )
        _check_same_state(
            state, after, "init", "learn" if isinstance(method, Collector) else "iterate"
        )

        with blaming("the policy"):
            jax.eval_shape(
                lambda x: check_policy(trainer.spec, method.policy(task, method.snapshot(x))), state
            )

    with blaming("the method, whose float options are traced,"):
        jax.eval_shape(check, trainer.identity_shapes.numbers)


def check_policy(task: TaskSpec, policy: Policy) -> None:
    """The same for a policy, which is only traced."""

    def act(key: Any) -> Any:
        agent = agent_of(task, policy)
        seen = observe(task, task.simulator.reset(key), agent.initial_memory)
        return task.as_action(agent.decide(seen, key).action)

    if isinstance(policy, BoundPolicy):
        policy.check_suits(task)
    with blaming("the policy"):
        jax.eval_shape(act, jax.random.key(0))


def _check_declarations(task: Task) -> None:
    if not isinstance(task, Task):
        raise InputError(f"{type(task).__name__} must be a subclass of rlcmp.Task.")
    for name in ("actions", "observations", "horizon"):
        if callable(getattr(task, name)):
            raise InputError(f"{name} is a method. Put @property above it.")
    actions = task.actions
    if not isinstance(actions, Box) and not (
        isinstance(actions, numbers.Integral) and int(actions) >= 1
    ):
        raise InputError(
            f"actions is {actions!r}. Set it to the number of discrete actions, or to an rlcmp.Box."
        )
    if isinstance(actions, Box) and not (actions.low <= actions.high).all():
        raise InputError("the Box of actions has a low above its high. Swap them.")
    as_space(task.observations)
    horizon = task.horizon
    if horizon is not None and not (isinstance(horizon, numbers.Integral) and 0 < horizon <= 10**9):
        raise InputError(f"horizon is {horizon!r}. Give a whole number of steps, or None.")


def _check_mask(task: Task, mask: Any) -> None:
    if mask is not None and isinstance(task.actions, Box):
        raise InputError("legal_actions is for discrete actions, and this task's are a Box.")
    if mask is not None and (getattr(mask, "shape", None), getattr(mask, "dtype", None)) != (
        (task.actions,),
        bool,
    ):
        raise InputError(
            f"legal_actions must give an array of {task.actions} booleans, one for each action."
        )


def _check_same_state(first: Any, second: Any, made_by: str, changed_by: str) -> None:
    trees: list[Any] = [jax.tree.structure(state) for state in (first, second)]
    if trees[0] != trees[1]:
        raise InputError(
            f"the state changes its structure: {made_by} gives {trees[0]}, and "
            f"{changed_by} gives {trees[1]}. Return the same fields from both."
        )
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            raise InputError(
                f"state{jax.tree_util.keystr(path)} changes its "
                f"{'dtype' if a.shape == b.shape else 'shape'}: {made_by} gives "
                f"{a.dtype}{list(a.shape)}, and {changed_by} gives {b.dtype}{list(b.shape)}. "
                "Make both give the same, as with .astype()."
            )
