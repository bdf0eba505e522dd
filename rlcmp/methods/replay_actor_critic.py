"""What SAC and TD3 share: an actor and twin critics, which learn from a replay buffer."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jax import Array

from rlcmp.engine.learner import Learner
from rlcmp.engine.method import Metrics
from rlcmp.engine.policy import Policy
from rlcmp.engine.rollout import Transition
from rlcmp.methods.parts.criteria import Criterion
from rlcmp.methods.parts.critics import TwinCritics
from rlcmp.methods.parts.exploration import WarmUp
from rlcmp.methods.parts.optimizers import LearningRate, Optimizer, adam
from rlcmp.methods.parts.replay import Batch, Replay
from rlcmp.methods.parts.targets import TargetNetwork
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import ActionValue
from rlcmp.models.network import Network, Pair
from rlcmp.numerics.noise import fold_in
from rlcmp.options.declaration import option, part
from rlcmp.options.search import log_uniform, one_minus_log_uniform
from rlcmp.tasks.spec import Observation


@dataclass(frozen=True, kw_only=True)
class ReplayActorCritic(Learner):
    """Its state has a `criterion`, a `buffer`, and `params` of the actor and both critics."""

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

    @cached_property
    @abstractmethod
    def actor(self) -> Network: ...

    @cached_property
    def critics(self) -> TwinCritics:
        return TwinCritics(self.architecture.network(ActionValue(self.task)))

    @abstractmethod
    def update(self, state: Any, batch: Batch, key: Array) -> tuple[Any, Metrics]:
        """One gradient step."""

    def first_params(self, key: Array, first: Observation) -> Pair:
        params = Pair(self.actor.init(fold_in(key, 0)), self.critics.init(fold_in(key, 2)))
        return self._observing(params, first)

    def learn(self, state: Any, transitions: Transition, key: Array) -> tuple[Any, Metrics]:
        state = state._replace(
            params=self._observing(state.params, transitions.observation),
            criterion=self.objective.observing(self.task, state.criterion, transitions),
        )
        return self.replay.fit(self.update, state, transitions, self.clock, key)

    def optimizer(self) -> Optimizer:
        return adam(self.step_size.now(self.clock))

    def snapshot(self, state: Any) -> Any:
        return state.params.actor

    def policy(self, snapshot: Any) -> Policy:
        return self.actor.greedy_policy(snapshot)

    def check(self) -> None:
        self.actor.require_feedforward()
        self.replay.check(self.workers, self.rollout)

    def _observing(self, params: Pair, observations: Observation) -> Pair:
        return Pair(
            self.actor.observing(params.actor, observations),
            self.critics.observing(params.critic, observations),
        )
