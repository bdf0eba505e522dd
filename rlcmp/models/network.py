"""A torso and a head as one network, and how to run it: on a step, a rollout or as a policy."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.cpu.fusion import materialise
from rlcmp.cpu.lanes import vmap
from rlcmp.errors import InputError
from rlcmp.models.heads import ActionValue, Head, StochasticPolicy
from rlcmp.models.layers import Dense
from rlcmp.models.normaliser import Normaliser
from rlcmp.models.table import Table
from rlcmp.models.torsos import Torso, UsersModule
from rlcmp.models.variables import filled_in, frozen
from rlcmp.numerics import noise
from rlcmp.tasks.spaces import Discrete, Space
from rlcmp.tasks.spec import Decision, Observation

# Up to this many cells, every row's best action is found once, and not at each step.
_SMALL_TABLE = 100_000
_STATISTICS = "observation_statistics"


class _Runnable(ABC):
    initial_memory: Any

    @abstractmethod
    def step(self, params: Any, observation: Observation) -> tuple[Any, Any]:
        """What the head gives for one observation, and the memory for the next."""

    def __call__(self, params: Any, observation: Observation) -> Any:
        """What the head gives for one observation."""
        return self.step(params, observation)[0]

    @property
    def is_recurrent(self) -> bool:
        return bool(jax.tree.leaves(self.initial_memory))

    def unroll(self, params: Any, observations: Observation, ended: Array) -> Any:
        """What the head gives for `observations` [steps, workers, ...].

        A recurrent network starts from the first step's memory and makes the rest anew, so that
        gradients flow through time. It forgets where an episode has `ended`.
        """
        if not self.is_recurrent:
            return vmap(partial(self, params), leading_axes=2)(observations)

        def step_and_forget(observation: Observation, ended: Array) -> tuple[Any, Any]:
            result, memory = self.step(params, observation)
            return jax.tree.map(partial(jnp.where, ended), self.initial_memory, memory), result

        # Recomputing each step for the gradient is faster than storing all that it computed.
        @partial(jax.checkpoint, prevent_cse=False)
        def step_all(memory: Any, now: tuple[Observation, Array]) -> tuple[Any, Any]:
            return vmap(step_and_forget)(now[0]._replace(memory=memory), now[1])

        first_memory = jax.tree.map(lambda x: x[0], observations.memory)
        return lax.scan(step_all, first_memory, (observations._replace(memory=()), ended))[1]


class Network(_Runnable):
    """Pure functions of parameters and one `Observation`. `Architecture.network` builds one.

    Args:
        last_layer: from the torso to the head's outputs. By default it is linear, and a `Torso()`
            passes on what the torso gives.
        normalise: whether `observing` gathers statistics.
    """

    def __init__(
        self,
        torso: Torso | Table,
        head: Head,
        last_layer: Torso | None = None,
        *,
        normalise: bool = False,
    ) -> None:
        self.torso, self.head, self.task = torso, head, head.task
        spaces = jax.tree.leaves(self.task.observations.map(lambda space: space))
        self.normalises = (
            normalise and not self.is_table and not all(isinstance(x, Discrete) for x in spaces)
        )
        self._module = _Module(torso, head, last_layer)

    @property
    def is_table(self) -> bool:
        return isinstance(self.torso, Table)

    @cached_property
    def initial_memory(self) -> Any:
        if isinstance(self.torso, Table):
            return ()
        space = self.task.observations
        # Concrete, since it outlives the trace that first asks for it.
        with jax.ensure_compile_time_eval():
            return self.torso.initial_memory(space.feature_shapes())

    def init(self, key: Array) -> Any:
        """Fresh parameters, beside any other flax variables, which are never trained."""
        example = Observation(self.task.observations.example(), memory=self.initial_memory)
        inputs = self._with_action(self._inputs({}, example.value), self.task.blank_action())
        return self._module.init(key, inputs, example)

    def observing(self, params: Any, observations: Observation, key: Array | None = None) -> Any:
        """`params` with `observations` [..., *shape] added to the statistics that normalise inputs.

        Call it in `init`, and after each update. Without it, inputs are scaled by their bounds.

        Args:
            key: take only a random one of `observations` [steps, ...]. That is faster, and enough
                where updates are many.
        """
        if not self.normalises:
            return params
        values = observations.value
        if key is not None:
            step = noise.below(noise.bits(key)[0], len(jax.tree.leaves(values)[0]))
            values = materialise(jax.tree.map(lambda x: x[step], values))
        torso: Any = self.torso

        def blank(space: Space) -> Normaliser | None:
            if isinstance(space, Discrete):
                return None
            # The pixels of a channel share a unit, and so their statistics.
            return Normaliser.blank(space.shape[2:] if torso.is_image(space) else space.shape)

        space = self.task.observations
        before = params[_STATISTICS] if _STATISTICS in params else space.map(blank)
        after = space.map(lambda _, own, seen: own and own.plus(seen), before, values)
        return params | {_STATISTICS: after}

    def __call__(self, params: Any, observation: Observation, action: Any = None) -> Any:
        """What the head gives for one observation. An `ActionValue` takes an `action` too."""
        return self.step(params, observation, action)[0]

    def step(self, params: Any, observation: Observation, action: Any = None) -> tuple[Any, Any]:
        if self.is_recurrent and not jax.tree.leaves(observation.memory):
            raise InputError(
                "the network is recurrent, and the observation has no memory. Let the learner's "
                "initial_memory give the network's, or choose a model without memory."
            )
        # No gradient reaches a user's `constants` or `batch_stats`.
        variables = filled_in(lax.stop_gradient(frozen(params)), params)
        inputs = self._with_action(self._inputs(variables, observation.value), action)
        variables.pop(_STATISTICS, None)
        result: Any = self._module.apply(variables, inputs, observation)
        return result

    def require_feedforward(self) -> None:
        """For the `check` of a learner that cannot train a recurrent network."""
        if self.is_recurrent:
            raise InputError(
                "a model with memory works with pqn, ppo and the searches of policies. "
                'Use one of those, or model "mlp".'
            )

    def greedy_policy(self, params: Any) -> Any:
        """The `Policy` that takes the best legal action. A stochastic one can also `sample`."""

        def sample(observation: Observation, key: Array) -> Decision:
            distribution, memory = self.step(params, observation)
            return Decision(distribution.sample(key), memory)

        def step(memory: Any, value: Any, legal_actions: Any = None) -> tuple[Any, Array]:
            result, memory = self.step(params, Observation(value, legal_actions, memory))
            return memory, self.head.greedy(result)

        def act(value: Any, legal_actions: Any = None) -> Array:
            if best is not None and legal_actions is None:
                return Table.row(best, self.task.observations.index(value))
            return step((), value, legal_actions)[1]

        is_small = self.is_table and Table.values(params).size <= _SMALL_TABLE
        is_plain = not (self.task.has_mask or self.task.is_continuous)
        best = vmap(jnp.argmax)(Table.values(params)) if is_small and is_plain else None
        policy: Any = (
            SimpleNamespace(init=lambda: self.initial_memory, step=step)
            if self.is_recurrent
            else act
        )
        if isinstance(self.head, StochasticPolicy):
            policy.sample = sample
        return policy

    def _with_action(self, inputs: Any, action: Any) -> Any:
        if not isinstance(self.head, ActionValue):
            return inputs
        return {"observation": inputs, "action": self.head.features(action)}

    def _inputs(self, variables: Any, value: Any) -> Any:
        """A table's row, or a torso's features."""
        space = self.task.observations
        if self.is_table:
            return space.index(value)
        if _STATISTICS not in variables:
            return space.features(value)
        return space.map(
            lambda own, normaliser, x: (normaliser or own.features)(x),
            variables[_STATISTICS],
            value,
        )


class Pair(NamedTuple):
    actor: Any
    critic: Any


class ActorCritic(_Runnable):
    """Two networks that share nothing. Parameters, results and memories all come as a `Pair`."""

    def __init__(self, actor: Network, critic: Network) -> None:
        self.actor, self.critic = actor, critic
        self.initial_memory = Pair(actor.initial_memory, critic.initial_memory)

    def init(self, key: Array) -> Pair:
        return Pair(self.actor.init(noise.fold_in(key, 0)), self.critic.init(noise.fold_in(key, 1)))

    def observing(self, params: Pair, observations: Observation, key: Array | None = None) -> Pair:
        """As `Network.observing`."""
        return Pair(
            self.actor.observing(params.actor, observations, key),
            self.critic.observing(params.critic, observations, key),
        )

    def step(self, params: Pair, observation: Observation) -> tuple[Pair, Pair]:
        each = zip((self.actor, self.critic), params, observation.memory or ((), ()), strict=True)
        steps = [net.step(own, observation._replace(memory=memory)) for net, own, memory in each]
        results, memories = zip(*steps, strict=True)
        return Pair(*results), Pair(*memories) if self.is_recurrent else observation.memory


class _Module(nn.Module):
    torso: Torso | Table
    head: Head
    last_layer: Torso | None

    @nn.compact
    def __call__(self, inputs: Any, observation: Observation) -> tuple[Any, Any]:
        count = self.head.outputs
        if isinstance(self.torso, Table):
            outputs, memory = self.torso(self, inputs), observation.memory
        else:
            hidden, memory = self.torso(self, inputs, observation.memory)
            outputs = (
                self.last_layer(self, hidden, ())[0]
                if self.last_layer
                else Dense(count, self.head.initial_gain)(hidden)
            )
        if getattr(outputs, "shape", None) != (count,):
            raise InputError(
                f"the {'head' if isinstance(self.last_layer, UsersModule) else 'model'} must give "
                f"one value for each action (for sac, two), in the shape [{count}], for one "
                "observation. Give the "
                "module a field `actions`, which is then filled in."
            )
        return self.head(self, outputs, observation.legal_actions), memory
