"""The environments of gymnax, which is an optional extra."""

import dataclasses
import inspect
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.errors import InputError, located, match_name
from rlcmp.options.declaration import Option
from rlcmp.system.blame import blaming
from rlcmp.system.imports import import_without_drawing
from rlcmp.tasks.base import Step, Task
from rlcmp.tasks.spaces import Box, Discrete, Space

_COMPANIONS = {
    ("CartPole-v1", "length"): ("polemass_length",),
    ("CartPole-v1", "masspole"): ("polemass_length", "total_mass"),
    ("DeepSea-bsuite", "sample_action_map"): ("deterministic",),
}
"""Parameters that have their full effect only if others are set with them."""


class Gymnax(Task):
    """Any gymnax environment. Further keys are its own parameters.

    Args:
        id: The environment's name in gymnax, such as "CartPole-v1".
    """

    _suite = "gymnax"

    def __init__(self, id: str, **parameters: Any) -> None:
        try:
            gymnax = import_without_drawing("gymnax")
        except ImportError as error:
            raise InputError(f'{error}. Run pip install ".[gymnax]" in rlcmp\'s folder.') from None
        with located("id"):
            id = match_name(id, gymnax.registered_envs, "gymnax environment")
        self._id, self._given = id, _checked(gymnax, id, parameters)
        theirs = f"gymnax's own code for {id}, with these parameters,"
        with blaming(theirs):
            self._env, self._params = _make(gymnax, id, self._given)
        actions = self._env.action_space(self._params)
        is_discrete = hasattr(actions, "n")
        self._actions = int(actions.n) if is_discrete else _space(actions, tuple(actions.shape))
        self._blank_action = np.int32(0) if is_discrete else np.zeros(actions.shape, np.float32)
        key = jax.random.key(0)
        # Some environments change a field's dtype between reset and step. We keep step's.
        with blaming(theirs):
            self._like = jax.eval_shape(
                lambda: self._step(
                    self._env.reset_env(key, self._params)[1], jnp.asarray(self._blank_action), key
                )[:2]
            )
        self._space = _space(self._env.observation_space(self._params), self._like[0].shape)

    @property
    def actions(self) -> Any:
        return self._actions

    @property
    def observations(self) -> Space:
        return self._space

    @property
    def horizon(self) -> int:
        return int(self._params.max_steps_in_episode)

    def reset(self, key: Array) -> Any:
        return self._conform(self._env.reset_env(key, self._params))

    def observe(self, state: Any) -> Array:
        return state[0]

    def step(self, state: Any, action: Array, key: Array) -> Step:
        observation, inner, reward, done, _ = self._step(state[1], action, key)
        terminated = done
        if not hasattr(self._env, "is_truncated"):
            # Before gymnax 1.0 `done` includes the time limit, so ask again without one.
            endless = self._params.replace(max_steps_in_episode=2**30)
            terminated = self._env.step_env(key, state[1], action, endless)[3]
        reward, terminated, done = (jnp.reshape(x, ()) for x in (reward, terminated, done))
        return Step(self._conform((observation, inner)), reward, 1.0, terminated, done)

    def _check_options(self) -> None:
        """gymnax takes parameters that it never reads, and works none out from another."""
        for name, value in self._given.items():
            without = Gymnax(self._id, **{k: x for k, x in self._given.items() if k != name})
            if np.array_equal(value, vars(without._params).get(name, ())):
                continue
            if without._computation == self._computation and name in vars(self._params):
                hint = "Set total_mass instead." if name == "masscart" else "Leave it out."
                raise InputError(f"{name}: it has no effect on {self._id} in gymnax. {hint}")
            for other in _COMPANIONS.get((self._id, name), ()):
                if other in vars(self._params) and other not in self._given:
                    raise InputError(
                        f"{name}: in gymnax it has its effect only together with {other}. Set both."
                    )

    @cached_property
    def _computation(self) -> str:
        def play(key: Array, action: Array) -> Any:
            return self.step(self.reset(key), action, key)

        return (
            f"{self.horizon} {jax.jit(play).lower(jax.random.key(0), self._blank_action).as_text()}"
        )

    def _step(self, state: Any, action: Array, key: Array) -> Any:
        return self._env.step_env(key, state, action, self._params)

    def _conform(self, state: Any) -> Any:
        return jax.tree.map(
            lambda x, like: jnp.asarray(x, like.dtype).reshape(like.shape), state, self._like
        )


def _checked(gymnax: Any, id: str, given: dict[str, Any]) -> dict[str, Any]:
    """`given`, with the names and types that gymnax has for them."""
    env, params = gymnax.make(id)
    built = {name: x.default for name, x in inspect.signature(type(env)).parameters.items()}
    defaults = {
        field.name: getattr(params, field.name) for field in dataclasses.fields(params)
    } | built
    values = {}
    for key, value in given.items():
        with located(key):
            name = match_name(key, defaults, f"parameter of {id}")
            kind = (
                type(defaults[name])
                if isinstance(defaults[name], bool | int | float | str)
                else Any
            )
            bounds = {"at_least": 1} if name == "max_steps_in_episode" else {}
            values[name] = Option(name, kind, None, bounds=bounds).check(value)
    return values


def _make(gymnax: Any, id: str, values: dict[str, Any]) -> tuple[Any, Any]:
    """The environment and its parameters, with each value put where gymnax takes it."""
    built = inspect.signature(type(gymnax.make(id)[0])).parameters
    env, params = gymnax.make(id, **{name: x for name, x in values.items() if name in built})
    return env, params.replace(**{name: x for name, x in values.items() if name not in built})


def _space(declared: Any, shape: tuple[int, ...]) -> Space:
    if hasattr(declared, "n") and shape == ():
        return Discrete(declared.n)
    try:
        return Box(np.asarray(declared.low), np.asarray(declared.high), shape)
    except (AttributeError, ValueError):  # Some declare a shape that they do not have.
        return Box(-np.inf, np.inf, shape)
