"""Evolution strategies, from evosax."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from evosax import algorithms
from jax import Array

from rlcmp.engine.method import Clock, Logged, Method
from rlcmp.engine.policy import Policy
from rlcmp.errors import InputError
from rlcmp.methods.parts.fitness import Fitness, Ledger, PolicySpace, fitness_metrics
from rlcmp.models.architecture import Architecture
from rlcmp.numerics import noise
from rlcmp.options.declaration import Depends, option, part
from rlcmp.options.search import log_uniform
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
    snapshot: Array


@dataclass(frozen=True, kw_only=True)
class Evolution(Method):
    """An evolution strategy. Its policy is the mean of its distribution, not a lucky sample."""

    architecture: Architecture = part(
        Architecture, model="mlp", hidden=Depends("model", {"gru": (8,)}, (16,)), activation="tanh"
    )
    fitness: Fitness = part(Fitness, population=32)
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
        population, genes = self.fitness.population, PolicySpace(task, self.architecture).genes
        if population < 4 or (population % 2 and self.strategy in ("open_es", "pgpe")):
            raise InputError(f"population is {population}. Give an even number, 4 or more.")
        if self.strategy == "cma_es" and genes > MAX_CMA_GENES:
            raise InputError(
                f'strategy "cma_es" takes at most {MAX_CMA_GENES:,} parameters, and the model has '
                f'{genes:,}. Use "sep_cma_es".'
            )
        return population * self.fitness.steps_for_each(task)

    def init(self, task: Task, key: Array) -> EvolutionState:
        space = PolicySpace(task, self.architecture)
        strategy, settings = self._strategy(space.genes)
        mean, ledger = space.init(noise.fold_in(key, 0))
        search = _in_32_bits(strategy.init(noise.fold_in(key, 1), mean, settings))
        return EvolutionState(search, ledger, space.snapshot(search.mean, ledger))

    def iterate(self, task: Task, state: EvolutionState, key: Array, clock: Clock) -> Logged:
        space = PolicySpace(task, self.architecture)
        strategy, settings = self._strategy(space.genes)
        genomes, search = _in_32_bits(strategy.ask(noise.fold_in(key, 0), state.search, settings))
        fitness, ledger = self.fitness.measure(space, genomes, state.ledger, noise.fold_in(key, 1))
        # evosax minimises.
        search, _ = strategy.tell(noise.fold_in(key, 2), genomes, -fitness, search, settings)
        state = EvolutionState(
            search := _in_32_bits(search), ledger, space.snapshot(search.mean, ledger)
        )
        return Logged(state, fitness_metrics(fitness) | {"sigma": search.std})

    def snapshot(self, state: EvolutionState) -> Array:
        return state.snapshot

    def policy(self, task: Task, snapshot: Array) -> Policy:
        return PolicySpace(task, self.architecture).policy(snapshot)

    def steps_used(self, state: EvolutionState) -> Array | None:
        return state.ledger.steps

    def _strategy(self, genes: int) -> tuple[Any, Any]:
        keywords: dict[str, Any] = {}
        if self.strategy == "snes":
            keywords["optimizer"] = optax.sgd(self.learning_rate)
        elif self.strategy in ("open_es", "pgpe"):
            keywords["optimizer"] = optax.adam(self.learning_rate)
        sigma = jnp.asarray(self.sigma, jnp.float32)
        if self.strategy == "open_es":
            keywords["std_schedule"] = lambda _: sigma
        genome = jnp.zeros(genes, jnp.float32)
        strategy = _STRATEGIES[self.strategy](self.fitness.population, genome, **keywords)
        settings = strategy.default_params
        return strategy, settings if self.strategy == "open_es" else settings.replace(
            std_init=sigma
        )


def _in_32_bits(tree: Any) -> Any:
    """Under `JAX_ENABLE_X64` evosax widens some arrays at each step, and models are float32."""
    return jax.tree.map(
        lambda x: jnp.asarray(x, jnp.float32) if jnp.result_type(x) == jnp.float64 else x, tree
    )
