"""Evolution strategies, from evosax."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from evosax import algorithms
from jax import Array
from jax.flatten_util import ravel_pytree

from rlcmp.engine.method import Clock, Method
from rlcmp.errors import InputError
from rlcmp.methods.fitness import FitnessOptions, Ledger, population_option
from rlcmp.models.choice import (
    ActivationName,
    ModelName,
    activation_option,
    hidden_option,
    model_option,
)
from rlcmp.models.variables import trainable
from rlcmp.numerics import noise
from rlcmp.options import Depends, option
from rlcmp.search import log_uniform
from rlcmp.tasks.base import Task

_STRATEGIES = {
    "open_es": algorithms.Open_ES,
    "pgpe": algorithms.PGPE,
    "snes": algorithms.SNES,
    "cma_es": algorithms.CMA_ES,
    "sep_cma_es": algorithms.Sep_CMA_ES,
}
MAX_CMA_GENES = 5_000


class EvolutionState(NamedTuple):
    search: Any
    ledger: Ledger


@dataclass(frozen=True, kw_only=True)
class Evolution(FitnessOptions, Method):
    """An evolution strategy. Its policy is the mean of its distribution, not a lucky sample."""

    model: ModelName = model_option("mlp")
    hidden: tuple[int, ...] = hidden_option(mlp=(16,), gru=(8,))
    activation: ActivationName = activation_option("tanh")
    population: int = population_option(32)
    strategy: Literal["open_es", "pgpe", "snes", "cma_es", "sep_cma_es"] = option(
        "open_es", "How the distribution moves."
    )
    sigma: float = option(
        log_uniform(0.03, 1.0), "The first standard deviation of each gene.", above=0
    )
    learning_rate: float = option(
        Depends("strategy", {"snes": 1.0}, log_uniform(0.01, 0.3)),
        "Step size of the mean: of Adam, or of the natural gradient in snes.",
        when={"strategy": ("open_es", "pgpe", "snes")},
        at_least=0,
    )

    def steps_per_iteration(self, task: Task) -> int:
        if self.population < 4 or (self.population % 2 and self.strategy in ("open_es", "pgpe")):
            raise InputError(f"population is {self.population}. Give an even number, 4 or more.")
        if self.strategy == "cma_es" and (genes := self.genome_layout(task).genes) > MAX_CMA_GENES:
            raise InputError(
                f'strategy "cma_es" takes at most {MAX_CMA_GENES:,} parameters, and the model has '
                f'{genes:,}. Use "sep_cma_es".'
            )
        return self.population * self.steps_for_each(task)

    def init(self, task: Task, key: Array) -> EvolutionState:
        strategy, settings = self._strategy(task)
        model_key = noise.derive(key, 0)
        mean = ravel_pytree(trainable(self.initial_parameters(task, model_key)))[0]
        search = strategy.init(noise.derive(key, 1), mean, settings)
        return EvolutionState(_in_32_bits(search), self.first_ledger(task, model_key))

    def iterate(
        self, task: Task, state: EvolutionState, key: Array, clock: Clock
    ) -> EvolutionState:
        strategy, settings = self._strategy(task)
        genomes, search = _in_32_bits(strategy.ask(noise.derive(key, 0), state.search, settings))
        fitness, ledger = self.fitness(task, genomes, state.ledger, noise.derive(key, 1))
        # evosax minimises.
        search, _ = strategy.tell(noise.derive(key, 2), genomes, -fitness, search, settings)
        return EvolutionState(_in_32_bits(search), ledger)

    def snapshot(self, state: EvolutionState) -> Array:
        return state.ledger.snapshot(state.search.mean)

    def _strategy(self, task: Task) -> tuple[Any, Any]:
        keywords: dict[str, Any] = {}
        if self.strategy == "snes":
            keywords["optimizer"] = optax.sgd(self.learning_rate)
        elif self.strategy in ("open_es", "pgpe"):
            keywords["optimizer"] = optax.adam(self.learning_rate)
        sigma = jnp.asarray(self.sigma, jnp.float32)
        if self.strategy == "open_es":
            keywords["std_schedule"] = lambda _: sigma
        genome = jnp.zeros(self.genome_layout(task).genes, jnp.float32)
        strategy = _STRATEGIES[self.strategy](self.population, genome, **keywords)
        settings = strategy.default_params
        return strategy, settings if self.strategy == "open_es" else settings.replace(
            std_init=sigma
        )


def _in_32_bits(tree: Any) -> Any:
    """Under `JAX_ENABLE_X64` evosax widens some arrays at each step, and models are float32."""
    return jax.tree.map(
        lambda x: jnp.asarray(x, jnp.float32) if jnp.result_type(x) == jnp.float64 else x, tree
    )
