"""The genetic algorithm and the random search of de Croon, van Dartel and Postma (2005)."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from rlcmp.cpu.sorting import descending_order
from rlcmp.engine.method import Clock, Logged, Method
from rlcmp.engine.policy import Policy
from rlcmp.methods.parts.finalists import (
    NOISY_FINALISTS,
    Finalists,
    first_finalists,
    keep_best,
    race,
)
from rlcmp.methods.parts.fitness import (
    Fitness,
    Ledger,
    PolicySpace,
    fitness_metrics,
    small_architecture,
)
from rlcmp.models.architecture import Architecture
from rlcmp.numerics import noise
from rlcmp.options.declaration import option, part
from rlcmp.options.search import log_uniform, uniform
from rlcmp.tasks.base import Task


class SearchState(NamedTuple):
    genomes: Array
    """[population, genes], each gene between -1 and 1."""
    finalists: Finalists
    ledger: Ledger
    snapshot: Array


def random_genomes(key: Array, shape: tuple[int, ...]) -> Array:
    return 2 * noise.uniforms(key, shape) - 1


def breed(genomes: Array, fitness: Array, crossover: float, key: Array) -> Array:
    """Two children for each of the better half, crossed at one point with another of that half."""
    chex.assert_equal_shape_prefix([genomes, fitness], 1)
    (size, genes), parents = genomes.shape, (len(genomes) + 1) // 2
    order, own = descending_order(fitness), jnp.arange(size) // 2
    chance, pick = noise.words(key, jnp.arange(size), 0)
    mate = (own + 1 + noise.below(pick, max(parents - 1, 1))) % parents
    point = 1 + noise.below(noise.words(key, jnp.arange(size), 1)[0], max(genes - 1, 1))
    cut = jnp.where(noise.uniform(chance) < crossover, point, genes)
    first, second, cut = (order[own], order[mate], cut)
    return jnp.where(jnp.arange(genes) < cut[:, None], *(genomes[first], genomes[second]))


def mutate(genomes: Array, rate: float, key: Array) -> Array:
    """Replace each gene, with probability `rate`, by a fresh random one."""
    chance, value = map(noise.uniform, noise.words(key, jnp.arange(genomes.size)))
    return jnp.where(chance < rate, 2 * value - 1, genomes.ravel()).reshape(genomes.shape)


@dataclass(frozen=True, kw_only=True)
class PopulationSearch(Method):
    """Scores a generation, notes its best, and makes the next."""

    version = 2

    architecture: Architecture = small_architecture()
    fitness: Fitness = part(Fitness)
    result: Literal["best", "last"] = option(
        "best", "The best policy of the whole search, or the fittest of the last generation."
    )

    def steps_per_iteration(self, task: Task) -> int:
        PolicySpace(task, self.architecture)  # It refuses a model that does not suit the task.
        finalists = NOISY_FINALISTS if self._races(task) else 0
        return (self.fitness.population + finalists) * self.fitness.steps_for_each(task)

    def steps_in_init(self, task: Task) -> int:
        return self.fitness.steps_to_start(PolicySpace(task, self.architecture))

    def init(self, task: Task, key: Array) -> SearchState:
        space = PolicySpace(task, self.architecture)
        genomes = random_genomes(key, (self.fitness.population, space.genes))
        finalists = first_finalists(genomes, exact=not self._races(task))
        ledger = self.fitness.start(space, noise.fold_in(key, 0, 1))[1]
        return SearchState(genomes, finalists, ledger, space.snapshot(finalists.champion, ledger))

    def iterate(self, task: Task, state: SearchState, key: Array, clock: Clock) -> Logged:
        space, (genomes, finalists, ledger, _) = PolicySpace(task, self.architecture), state
        players = jnp.vstack([genomes, finalists.genomes]) if self._races(task) else genomes
        scores, ledger = self.fitness.measure(space, players, ledger, noise.fold_in(key, 0))
        fitness, rescored = jnp.split(scores, [len(genomes)])
        if self._races(task):
            finalists = race(finalists, rescored, genomes, fitness)
        elif self.result == "last":
            finalists = keep_best(first_finalists(genomes, exact=True), genomes, fitness)
        else:
            finalists = keep_best(finalists, genomes, fitness)
        children = self.next_generation(genomes, fitness, noise.fold_in(key, 1))
        state = SearchState(children, finalists, ledger, space.snapshot(finalists.champion, ledger))
        return Logged(state, fitness_metrics(fitness))

    def snapshot(self, state: SearchState) -> Array:
        return state.snapshot

    def policy(self, task: Task, snapshot: Array) -> Policy:
        return PolicySpace(task, self.architecture).policy(snapshot)

    def steps_used(self, state: SearchState) -> Array | None:
        return state.ledger.steps

    def _races(self, task: Task) -> bool:
        return self.result == "best" and not self.fitness.is_exact(task)

    @abstractmethod
    def next_generation(self, genomes: Array, fitness: Array, key: Array) -> Array:
        """The genomes to score next."""


@dataclass(frozen=True, kw_only=True)
class Genetic(PopulationSearch):
    """A genetic algorithm: the better half breeds, with one-point crossover and mutation."""

    crossover: float = option(
        uniform(0.0, 1.0), "Chance that a child has two parents.", at_least=0, at_most=1
    )
    mutation: float = option(
        log_uniform(5e-3, 0.5), "Chance that a gene is drawn anew.", at_least=0, at_most=1
    )

    def next_generation(self, genomes: Array, fitness: Array, key: Array) -> Array:
        children = breed(genomes, fitness, self.crossover, noise.fold_in(key, 0))
        return mutate(children, self.mutation, noise.fold_in(key, 1))


@dataclass(frozen=True, kw_only=True)
class RandomSearch(PopulationSearch):
    """Random search: scores policies with random parameters, and keeps the best."""

    def next_generation(self, genomes: Array, fitness: Array, key: Array) -> Array:
        return random_genomes(key, genomes.shape)
