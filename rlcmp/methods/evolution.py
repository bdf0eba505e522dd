"""Evolution strategies, from evosax."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from evosax import algorithms
from evosax.core.fitness_shaping import identity_fitness_shaping_fn
from jax import Array

from rlcmp.engine.method import Clock, Logged, Method
from rlcmp.engine.policy import Policy
from rlcmp.errors import InputError
from rlcmp.methods.parts.fitness import (
    Fitness,
    Ledger,
    PolicySpace,
    fitness_metrics,
    small_architecture,
)
from rlcmp.methods.parts.optimizers import adam
from rlcmp.models.architecture import Architecture
from rlcmp.numerics import noise
from rlcmp.numerics.scale import RunningScale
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
_BY_GRADIENT = ("open_es", "pgpe")
_LIKE_RANKS = 1 / 3
"""The scale of centred ranks, which the step size of PGPE's sigma is made for."""
MAX_CMA_GENES = 5_000


class EvolutionState(NamedTuple):
    search: Any
    fitness_scale: RunningScale
    ledger: Ledger
    snapshot: Array


@dataclass(frozen=True, kw_only=True)
class Evolution(Method):
    """An evolution strategy. Its policy is the mean of its distribution, not a lucky sample."""

    version = 2

    architecture: Architecture = small_architecture()
    fitness: Fitness = part(Fitness)
    strategy: Literal["open_es", "pgpe", "snes", "cma_es", "sep_cma_es"] = option(
        "open_es", "How the distribution moves."
    )
    sigma: float = option(
        log_uniform(0.1, 2.0), "The first standard deviation of each gene.", above=0
    )
    learning_rate: float = option(
        Depends("strategy", {"snes": 1.0}, log_uniform(0.03, 0.5)),
        "Step size of the mean: of Adam, or of the natural gradient in snes.",
        when={"strategy": ("open_es", "pgpe", "snes")},
        at_least=0,
    )

    def steps_per_iteration(self, task: Task) -> int:
        population, genes = self.fitness.population, PolicySpace(task, self.architecture).genes
        if population < 4 or (population % 2 and self.strategy in _BY_GRADIENT):
            raise InputError(f"population is {population}. Give an even number, 4 or more.")
        if self.strategy == "cma_es" and genes > MAX_CMA_GENES:
            raise InputError(
                f'strategy "cma_es" takes at most {MAX_CMA_GENES:,} parameters, and the model has '
                f'{genes:,}. Use "sep_cma_es".'
            )
        return population * self.fitness.steps_for_each(task)

    def steps_in_init(self, task: Task) -> int:
        return self.fitness.steps_to_start(PolicySpace(task, self.architecture))

    def init(self, task: Task, key: Array) -> EvolutionState:
        space = PolicySpace(task, self.architecture)
        strategy, settings = self._strategy(space.genes)
        mean, ledger = self.fitness.start(space, noise.fold_in(key, 0))
        search = _in_32_bits(strategy.init(noise.fold_in(key, 1), mean, settings))
        return EvolutionState(
            search, RunningScale.zeros(), ledger, space.snapshot(search.mean, ledger)
        )

    def iterate(self, task: Task, state: EvolutionState, key: Array, clock: Clock) -> Logged:
        space = PolicySpace(task, self.architecture)
        strategy, settings = self._strategy(space.genes)
        genomes, asked = _in_32_bits(strategy.ask(noise.fold_in(key, 0), state.search, settings))
        fitness, ledger = self.fitness.measure(space, genomes, state.ledger, noise.fold_in(key, 1))

        lead = _leads(fitness)
        scale = state.fitness_scale.plus(lead)
        # evosax minimises.
        if self.strategy in _BY_GRADIENT:  # Ranks would make a rare disaster a small loss.
            costs = -_LIKE_RANKS * lead / scale.value
        else:  # Its weights assume no ties. Individuals come in random order, which breaks them.
            costs = jnp.argsort(jnp.argsort(-lead)).astype(jnp.float32)
        told = _in_32_bits(strategy.tell(noise.fold_in(key, 2), genomes, costs, asked, settings)[0])
        # Where all are tied there is nothing to learn, and chance alone would move sigma.
        search = optax.tree.where(lead.any(), told, asked)

        state = EvolutionState(search, scale, ledger, space.snapshot(search.mean, ledger))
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
        elif self.strategy in _BY_GRADIENT:
            keywords["optimizer"] = adam(self.learning_rate).transformation
            keywords["fitness_shaping_fn"] = identity_fitness_shaping_fn
        sigma = jnp.asarray(self.sigma, jnp.float32)
        if self.strategy == "open_es":
            keywords["std_schedule"] = lambda _: sigma
        genome = jnp.zeros(genes, jnp.float32)
        strategy = _STRATEGIES[self.strategy](self.fitness.population, genome, **keywords)
        settings = strategy.default_params
        return strategy, settings if self.strategy == "open_es" else settings.replace(
            std_init=sigma
        )


def _leads(fitness: Array) -> Array:
    """Each individual's fitness less the mean, and exactly 0 if all are tied.

    One under which no time passed has no finite fitness, and counts as the worst.
    """
    is_finite = jnp.isfinite(fitness)
    above_worst = jnp.where(is_finite, fitness - fitness.min(where=is_finite, initial=jnp.inf), 0)
    return above_worst - above_worst.mean()


def _in_32_bits(tree: Any) -> Any:
    """Under `JAX_ENABLE_X64` evosax widens some arrays at each step, and models are float32."""
    return jax.tree.map(
        lambda x: jnp.asarray(x, jnp.float32) if jnp.result_type(x) == jnp.float64 else x, tree
    )
