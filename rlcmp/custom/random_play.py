"""Play a task at random: check what it gives, and that the CPU's fast path gives the same."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlcmp.accelerator.devices import on_the_cpu
from rlcmp.cpu import switch
from rlcmp.cpu.kernel import compile_program
from rlcmp.cpu.lanes import lanewise
from rlcmp.engine.faults import fault_of_step, raise_worst
from rlcmp.engine.packing import pack
from rlcmp.engine.rollout import observe
from rlcmp.errors import InputError
from rlcmp.numerics import noise
from rlcmp.numerics.tracing import size_in_bytes
from rlcmp.system.blame import blaming
from rlcmp.tasks.base import Step, Task
from rlcmp.tasks.spaces import Discrete, Levels, Space
from rlcmp.tasks.spec import TaskSpec

_COPIES, _STEPS = 16, 500
_MOST_RECORDED_BYTES = 5 * 10**7
_ROUNDED_APART = 1e-3
"""The share of steps in which rounding may have tipped a comparison in the task."""


class Played(NamedTuple):
    """All that a task computes from one state and key."""

    reset: Any
    observe: Any
    """Before and after the step."""
    legal_actions: Array | None
    step: Step
    fault: Array


def check_random_play(task: Task) -> None:
    spec = TaskSpec.of(task)
    with blaming("the task"), on_the_cpu():
        states, keys, played = play_at_random(spec)
        for place, space, values in spec.observations.leaves(played.observe):
            _check_observations(
                f"observation{place}", space, np.reshape(values, (-1, *space.shape))
            )
        _check_steps(played.step)
        raise_worst(spec, np.asarray(played.fault))
        check_fast_path(spec, states, keys, played)


def check_fast_path(task: TaskSpec, states: Any, keys: Array, played: Played) -> None:
    """Redo each step with plain `jax.vmap`, from the same state, so that no rounding builds up."""
    if not switch.is_on():
        return
    with switch.turned_off():
        plain = pack(jax.jit(jax.vmap(partial(_one_step, task)))(states, keys))
    for name, ours in pack(played).items():
        ours, expected = (np.asarray(x).reshape(len(keys), -1) for x in (ours, plain[name]))
        if (apart := _differ(ours, expected)).any(1).mean() > _ROUNDED_APART:
            raise InputError(
                f"rlcmp's fast path computes {ours[apart][0]} for the task's "
                f"{name.replace('-', '.')}, where plain jax.vmap gives {expected[apart][0]}. "
                f"Turn it off, by setting {switch.VARIABLE}=0 in the environment."
            )


def _one_step(task: TaskSpec, state: Any, key: Array) -> Played:
    before = observe(task, state)
    action = task.random_action(noise.words(key)[0], before.legal_actions)
    step = task.simulator.step(state, action, noise.fold_in(key, 1))
    return Played(
        reset=task.simulator.reset(noise.fold_in(key, 2)),
        observe=jax.tree.map(
            lambda *x: jnp.stack(x), before.value, observe(task, step.state).value
        ),
        legal_actions=before.legal_actions,
        step=step,
        fault=fault_of_step(task, state, before, action, step),
    )


def play_at_random(task: TaskSpec) -> tuple[Any, Array, Played]:
    """States, keys and what came of them, as arrays [steps, ...], compiled as training is."""

    def play_step(carry: Any, key: Array) -> Any:
        state, age = carry
        played = _one_step(task, state, key)
        step = played.step
        over = jnp.logical_or(step.terminated, step.truncated) | (
            age + 1 >= (task.horizon or np.inf)
        )
        carry = lax.cond(over, lambda: (played.reset, 0), lambda: (step.state, age + 1))
        return carry, (state, key, played)

    def play_copy(number: Array, steps: int) -> Any:
        key = noise.fold_in(jax.random.key(0), number)
        start = task.simulator.reset(noise.fold_in(key, 0, 1)), 0
        return lax.scan(lambda x, t: play_step(x, noise.fold_in(key, t)), start, jnp.arange(steps))

    def play_all(numbers: Array) -> Any:
        (_, ages), record = lanewise(partial(play_copy, steps=steps))(numbers)
        return ages, jax.tree.map(
            lambda x: jnp.moveaxis(x, -1, 0).reshape(_COPIES * steps, *x.shape[1:-1]), record
        )

    state = jax.eval_shape(task.simulator.reset, jax.random.key(0))
    step_bytes = 3 * size_in_bytes(state) + 2 * size_in_bytes(task.observations.example())
    steps = int(np.clip(_MOST_RECORDED_BYTES // (_COPIES * max(step_bytes, 1)), 10, _STEPS))
    copies = np.arange(_COPIES, dtype=np.int32)
    program = compile_program(lambda mark: jax.jit(mark(play_all)), (copies,))
    return program.result()(copies)[1]


def _differ(ours: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if not jnp.issubdtype(expected.dtype, jnp.inexact):
        return ours != expected
    tolerance = max(1e-4, 16 * float(jnp.finfo(expected.dtype).eps))
    ours, expected = ours.astype(complex), expected.astype(complex)
    typical = np.abs(np.where(np.isfinite(expected), expected, 0)).mean(0)
    return ~np.isclose(
        ours, expected, tolerance, tolerance * max(typical.max(initial=0), 1e-2), True
    )


def _check_steps(step: Step) -> None:
    rewards, durations = (np.asarray(x, float) for x in (step.reward, step.duration))
    if not np.isfinite(rewards).all():
        raise InputError(
            f"step gave the reward {rewards[~np.isfinite(rewards)][0]}. Rewards must be finite."
        )
    if not (good := np.isfinite(durations) & (durations >= 0)).all() or not durations.any():
        raise InputError(f"step gave the duration {durations[good.argmin()]}. Time must move on.")


def _check_observations(name: str, space: Space, seen: np.ndarray) -> None:
    seen = np.asarray(seen)
    slack = 1e-5 * np.abs(np.nan_to_num(seen.astype(float), posinf=0, neginf=0))
    inside = np.isfinite(seen) & (seen + slack >= space.low) & (seen - slack <= space.high)
    if not inside.all():
        sample, *element = np.argwhere(~inside)[0].tolist()
        at = tuple(element)
        raise InputError(
            f"{name}{element or ''} was {seen[sample][at]:g}, outside its bounds "
            f"{space.low[at]:g} to {space.high[at]:g}. Widen the bounds, or clip it in observe."
        )
    if isinstance(space, Discrete) and (seen != seen.round()).any():
        raise InputError("an observation of a Discrete space must be a whole number.")
    for place, levels in enumerate(space.levels if isinstance(space, Levels) else ()):
        values = np.unique(seen[:, place])
        if not (listed := np.isclose(values[:, None], levels).any(1)).all():
            raise InputError(
                f"{name}[{place}] was {values[~listed][0]:g}, which is not among its levels. "
                "Add it."
            )
