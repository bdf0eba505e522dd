"""Check a user's task or method for the usual mistakes, and explain them in plain words."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp

from rlcmp.custom.blame import blaming
from rlcmp.custom.random_play import check_random_play
from rlcmp.custom.traces import task_digest
from rlcmp.engine.bound_policy import BoundPolicy
from rlcmp.engine.learner import Learner
from rlcmp.engine.method import Clock, Method
from rlcmp.engine.policy import Policy, agent_of, as_action
from rlcmp.errors import InputError
from rlcmp.tasks.base import Step, Task, is_built_in
from rlcmp.tasks.spaces import Space

_passed: set[tuple[Any, ...]] = set()


def check_before_use(task: Task) -> None:
    """`check_task`, unless the task is built in, or has passed in this process."""
    if is_built_in(task):
        task._check_options()
        return
    _check_shapes(task)
    space = task.observations
    declared = space.low.tobytes(), space.high.tobytes(), str(getattr(space, "levels", ""))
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
    key, action = jax.random.key(0), jnp.int32(0)
    with blaming("reset"):
        state = jax.eval_shape(task.reset, key)
    with blaming("observe"):
        seen = jax.eval_shape(lambda state: jnp.asarray(task.observe(state)), state)
    if seen.shape != task.observations.shape:
        raise InputError(
            f"observe gives the shape {list(seen.shape)}, and observations declares "
            f"{list(task.observations.shape)}. Make them agree."
        )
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


def check_learner(learner: Learner) -> None:
    """The same for a method on a task, with its float options traced."""
    task, key = learner.task, jax.random.key(0)
    if learner.cost < 1:
        raise InputError(f"steps_per_iteration gives {learner.cost}, and must give at least 1.")

    def check(numbers: dict[str, Any]) -> None:
        method: Method = learner.build(numbers)
        with blaming("init"):
            state = jax.eval_shape(lambda key: method.init(task, key), key)
        with blaming("iterate"):
            clock = Clock(jnp.uint32(0), jnp.float32(0))
            after = jax.eval_shape(lambda *x: method.iterate(task, *x), state, key, clock)
        _check_same_state(state, after, "init", "iterate")

        with blaming("the policy"):
            jax.eval_shape(
                lambda x: check_policy(task, method.policy(task, method.snapshot(x))), state
            )

    with blaming("the method, whose float options are traced,"):
        jax.eval_shape(check, learner.identity_shapes.numbers)


def check_policy(task: Task, policy: Policy) -> None:
    """The same for a policy, which is only traced."""

    def act(key: Any) -> Any:
        agent = agent_of(policy)
        return agent.decide(agent.blank_memory, task.observe(task.reset(key)), None)[1]

    if isinstance(policy, BoundPolicy):
        policy.check_suits(task)
    with blaming("the policy"):
        jax.eval_shape(lambda key: as_action(act(key)), jax.random.key(0))


def _check_declarations(task: Task) -> None:
    if not isinstance(task, Task):
        raise InputError(f"{type(task).__name__} must be a subclass of rlcmp.Task.")
    for name in ("actions", "observations", "horizon"):
        if callable(getattr(task, name)):
            raise InputError(f"{name} is a method. Put @property above it.")
    if not isinstance(task.actions, numbers.Integral) or task.actions < 1:
        raise InputError(f"actions is {task.actions!r}. Set it to the number of discrete actions.")
    if not isinstance(task.observations, Space):
        raise InputError("observations must be an rlcmp.Box, rlcmp.Discrete or rlcmp.Levels.")
    horizon = task.horizon
    if horizon is not None and not (isinstance(horizon, numbers.Integral) and 0 < horizon <= 10**9):
        raise InputError(f"horizon is {horizon!r}. Give a whole number of steps, or None.")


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
