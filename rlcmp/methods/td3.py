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
from rlcmp.engine.learner import Learner
from rlcmp.engine.method import Metrics
from rlcmp.engine.policy import Policy
from rlcmp.engine.rollout import Transition
from rlcmp.methods.parts.criteria import Criterion, CriterionState, td_targets
from rlcmp.methods.parts.critics import TwinCritics
from rlcmp.methods.parts.exploration import WarmUp
from rlcmp.methods.parts.optimizers import LearningRate, Optimizer, adam
from rlcmp.methods.parts.replay import Batch, Replay
from rlcmp.methods.parts.targets import TargetNetwork
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import ActionValue, BoundedPolicy
from rlcmp.models.network import Network, Pair
from rlcmp.numerics.noise import fold_in, normals
from rlcmp.options.declaration import option, part
from rlcmp.options.search import log_uniform, one_minus_log_uniform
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
class Td3(Learner):
    """TD3: a deterministic policy for bounded real-valued actions, learned from a replay buffer."""

    # The options of each part, such as model, gamma and learning_rate, are the learner's own.
    architecture: Architecture = part(Architecture)
    objective: Criterion = part(
        Criterion, gamma=one_minus_log_uniform(5e-3, 0.07), beta=log_uniform(1e-3, 0.1)
    )
    step_size: LearningRate = part(LearningRate, learning_rate=log_uniform(1.5e-3, 1e-2))
    workers: int = option(8, "Copies of the task that share the model.", at_least=1, at_most=2**20)
    rollout: int = option(4, "Steps of each worker between updates.", at_least=1, at_most=2**20)
    replay: Replay = part(Replay)
    target: TargetNetwork = part(TargetNetwork)
    exploration: WarmUp = part(WarmUp)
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

    @cached_property
    def critics(self) -> TwinCritics:
        return TwinCritics(self.architecture.network(ActionValue(self.task)))

    def init(self, key: Array, first: Observation) -> Td3State:
        params = Pair(self.actor.init(fold_in(key, 0)), self.critics.init(fold_in(key, 2)))
        params = self._observing(params, first)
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

    def learn(
        self, state: Td3State, transitions: Transition, key: Array
    ) -> tuple[Td3State, Metrics]:
        state = state._replace(
            params=self._observing(state.params, transitions.observation),
            criterion=self.objective.observing(self.task, state.criterion, transitions),
        )
        return self.replay.fit(self.update, state, transitions, self.clock, key)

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

    def optimizer(self) -> Optimizer:
        return adam(self.step_size.now(self.clock))

    def snapshot(self, state: Td3State) -> Any:
        return state.params.actor

    def policy(self, snapshot: Any) -> Policy:
        return self.actor.greedy_policy(snapshot)

    def check(self) -> None:
        self.critics.network.require_feedforward()
        self.actor.require_feedforward()
        self.replay.check(self.workers, self.rollout)

    def _shifted(self, action: Array, half_widths: Array) -> Array:
        box = self.task.actions
        return jnp.clip(action + half_widths * (box.high - box.low) / 2, box.low, box.high)

    def _observing(self, params: Pair, observations: Observation) -> Pair:
        return Pair(
            self.actor.observing(params.actor, observations),
            self.critics.observing(params.critic, observations),
        )
