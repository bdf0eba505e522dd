"""Twin delayed deep deterministic policy gradients (Fujimoto et al. 2018).

`update` moves both critics toward one target. After every `policy_delay` of those, it also moves
the actor up the first critic's slope.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rlcmp.cpu.lanes import vmap
from rlcmp.engine.method import Metrics
from rlcmp.engine.rollout import Transition
from rlcmp.methods.parts.criteria import CriterionState, td_targets
from rlcmp.methods.parts.replay import Batch
from rlcmp.methods.replay_actor_critic import ReplayActorCritic
from rlcmp.models.heads import BoundedPolicy
from rlcmp.models.network import Network, Pair
from rlcmp.numerics.noise import normals
from rlcmp.options.declaration import option
from rlcmp.tasks.spec import Observation

_SATURATED = 2.5
"""Its tanh is 0.987."""


class Td3State(NamedTuple):
    params: Pair
    """`.actor`, and both critics as `.critic`. So are the next two."""
    target: Pair
    opt_state: Pair
    criterion: CriterionState
    buffer: Transition


@dataclass(frozen=True, kw_only=True)
class Td3(ReplayActorCritic):
    """TD3: a deterministic policy for bounded real-valued actions, learned from a replay buffer."""

    noise: float = option(0.2, "Its deviation in exploring, in half-widths of the box.", at_least=0)
    target_noise: float = option(0.2, "The same in targets, where it is cut at 2.5.", at_least=0)
    saturation: float = option(
        0.01, "Weight of a cost that keeps tanh from saturating.", at_least=0
    )
    policy_delay: int = option(2, "Steps of the critics for each of the actor.", at_least=1)

    @cached_property
    def actor(self) -> Network:
        """`actor(params, observation)` has an `action`, and what that was before the tanh."""
        return self.architecture.network(BoundedPolicy(self.task))

    def init(self, key: Array, first: Observation) -> Td3State:
        params = self.first_params(key, first)
        return Td3State(
            params=params,
            target=self.target.init(params),
            opt_state=Pair(*map(self.optimizer().init, params)),
            criterion=self.objective.init(first),
            buffer=self.replay.init(self.task, first, self.rollout),
        )

    def act(self, state: Td3State, observation: Observation, key: Array) -> Array:
        action = self.actor(state.params.actor, observation).action
        action = self._shifted(action, self.noise * normals(key, action.shape))
        return self.exploration.action(self.task, action, self.clock, key)

    def bootstrap_value(self, state: Td3State, observation: Observation, normal: Any = 0) -> Array:
        """The lower of the target critics, near the target actor's action by a `normal` draw."""
        actor, critics = self.target.params(state.target, state.params)
        shift = self.target_noise * jnp.clip(normal, -2.5, 2.5)
        action = self._shifted(self.actor(actor, observation).action, shift)
        return self.critics(critics, observation, action).min()

    def actor_loss(self, params: Pair, observation: Observation) -> Array:
        """For one observation."""
        action, unsquashed = self.actor(params.actor, observation)
        # Far out, tanh has no slope, and an actor that an early critic sent there would stay.
        excess = jnp.maximum(abs(unsquashed) - _SATURATED, 0)
        value = self.critics.network(params.critic[0], observation, action)
        return self.saturation * (excess**2).sum() / 2 - value

    def update(self, state: Td3State, batch: Batch, key: Array) -> tuple[Td3State, Metrics]:
        criterion, terms = self.objective.replayed(
            self.task, state.criterion, batch, lambda x: self.bootstrap_value(state, x)
        )
        bootstrap = vmap(lambda *x: self.bootstrap_value(state, *x))
        normal = normals(key, batch.action.shape)
        targets = td_targets(terms, bootstrap(batch.next_observation, normal))
        gradient, values, metrics = self.critics.gradient(state.params.critic, batch, targets)
        critics, critics_state = self.optimizer().step(
            state.params.critic, state.opt_state.critic, gradient
        )

        def improved_actor() -> tuple[Any, Any]:
            def mean_loss(actor: Any) -> Array:
                return vmap(lambda x: self.actor_loss(Pair(actor, critics), x))(
                    batch.observation
                ).mean()

            gradient = jax.grad(mean_loss, allow_int=True)(state.params.actor)
            return self.optimizer().step(state.params.actor, state.opt_state.actor, gradient)

        actor, actor_state = lax.cond(
            (batch.number + 1) % self.policy_delay == 0,
            improved_actor,
            lambda: (state.params.actor, state.opt_state.actor),
        )
        state = state._replace(
            params=(params := Pair(actor, critics)),
            target=self.target.follow(state.target, params),
            opt_state=Pair(actor_state, critics_state),
            criterion=self.objective.update_gain(self.task, criterion, terms, targets - values),
        )
        return state, metrics | self.objective.metrics(state.criterion, values.mean())

    def _shifted(self, action: Array, half_widths: Array) -> Array:
        box = self.task.actions
        return jnp.clip(action + half_widths * (box.high - box.low) / 2, box.low, box.high)
