"""SARSA, which differs from Q-learning only in what it bootstraps on."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from rlcmp.engine.rollout import Transition
from rlcmp.methods.q_learning import QLearning


@dataclass(frozen=True, kw_only=True)
class Sarsa(QLearning):
    """SARSA: learns the values of the policy that the workers follow, exploration included."""

    needs_next_action = True

    def bootstrap_value(self, state: Any, transition: Transition) -> Array:
        """Q(s', a'), for the action a' that the worker takes next."""
        next_values = self.network(state.target_params, transition.next_observation)
        return next_values[transition.next_action]

    def keeps_trace(self, transitions: Transition) -> Array:
        """Exploration is part of the policy that is learned, so it cuts no trace."""
        return jnp.ones_like(transitions.ended)
