"""The genetic algorithm and the random search of de Croon, van Dartel and Postma (2005)."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from rlcmp.engine.method import Clock, Method
from rlcmp.methods.finalists import NOISY_FINALISTS, Finalists, first_finalists, keep_best, race
from rlcmp.methods.fitness import FitnessOptions, Ledger
from rlcmp.numerics import noise
from rlcmp.numerics.fusion import settle
from rlcmp.options import option
from rlcmp.search import log_uniform, uniform
from rlcmp.tasks.base import Task


class SearchState(NamedTuple):
    genomes: Array
    """[population, genes], each gene between -1 and 1."""
    finalists: Finalists
    ledger: Ledger


def gene_words(key: Array, shape: tuple[int, ...]) -> noise.Words:
    return noise.words(key, jnp.arange(shape[0] * shape[1]))


def random_genomes(key: Array, shape: tuple[int, ...]) -> Array:
    return (2 * noise.uniform(gene_words(key, shape)[0]) - 1).reshape(shape)


def ranking(fitness: Array) -> Array:
    """Indices from the fittest down, the first of equals first. A sort would split the kernel."""
    places = jnp.arange(len(fitness))
    own, place = fitness[:, None], places[:, None]
    # Sums along the last axis vectorise.
    ranks = settle(
        jnp.where(jnp.where(places < place, fitness >= own, fitness > own), 1.0, 0).sum(1)
    )
    return jnp.where(ranks == place, places, 0).sum(1)


def breed(genomes: Array, fitness: Array, crossover: float, key: Array) -> Array:
    """Two children for each of the better half, crossed at one point with another of that half."""
    chex.assert_equal_shape_prefix([genomes, fitness], 1)
    (size, genes), parents = genomes.shape, (len(genomes) + 1) // 2
    order, own = settle(ranking(fitness)), jnp.arange(size) // 2
    chance, pick = noise.words(key, jnp.arange(size), 0)
    mate = (own + 1 + noise.below(pick, max(parents - 1, 1))) % parents
    point = 1 + noise.below(noise.words(key, jnp.arange(size), 1)[0], max(genes - 1, 1))
    cut = jnp.where(noise.uniform(chance) < crossover, point, genes)
    first, second, cut = settle((order[own], order[mate], cut))
    return jnp.where(jnp.arange(genes) < cut[:, None], *settle((genomes[first], genomes[second])))


def mutate(genomes: Array, rate: float, key: Array) -> Array:
    """Replace each gene, with probability `rate`, by a fresh random one."""
    chance, value = map(noise.uniform, gene_words(key, genomes.shape))
    # Settled before it is flattened too, or the crossover would be redone in the flat layout.
    flat = jnp.where(chance < rate, 2 * value - 1, settle(settle(genomes).ravel()))
    return settle(flat).reshape(genomes.shape)


@dataclass(frozen=True, kw_only=True)
class PopulationSearch(FitnessOptions, Method):
    """Scores a generation, notes its best, and makes the next."""

    result: Literal["best", "last"] = option(
        "best", "The best policy of the whole search, or the fittest of the last generation."
    )

    def steps_per_iteration(self, task: Task) -> int:
        self.network(task)
        finalists = NOISY_FINALISTS if self._races(task) else 0
        return (self.population + finalists) * self.steps_for_each(task)

    def init(self, task: Task, key: Array) -> SearchState:
        genomes = random_genomes(key, (self.population, self.genome_layout(task).genes))
        finalists = first_finalists(genomes, exact=not self._races(task))
        return SearchState(genomes, finalists, self.first_ledger(task, noise.derive(key, 0, 1)))

    def iterate(self, task: Task, state: SearchState, key: Array, clock: Clock) -> SearchState:
        (genomes, finalists, ledger), fitness_key = state, noise.derive(key, 0)
        if not self._races(task):
            fitness, ledger = self.fitness(task, genomes, ledger, fitness_key)
            if self.result == "last":
                finalists = first_finalists(genomes, exact=True)
            finalists = keep_best(finalists, genomes, fitness)
        else:
            everyone = jnp.vstack([genomes, finalists.genomes])
            scores, ledger = self.fitness(task, everyone, ledger, fitness_key)
            fitness, rescored = jnp.split(scores, [self.population])
            finalists = race(finalists, rescored, genomes, fitness)
        children = self.next_generation(genomes, fitness, noise.derive(key, 1))
        return SearchState(children, finalists, ledger)

    def snapshot(self, state: SearchState) -> Array:
        return state.ledger.snapshot(state.finalists.champion)

    def _races(self, task: Task) -> bool:
        return self.result == "best" and not self.is_exact(task)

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
        log_uniform(1e-3, 0.3), "Chance that a gene is drawn anew.", at_least=0, at_most=1
    )

    def next_generation(self, genomes: Array, fitness: Array, key: Array) -> Array:
        children = breed(genomes, fitness, self.crossover, noise.derive(key, 0))
        return mutate(children, self.mutation, noise.derive(key, 1))


@dataclass(frozen=True, kw_only=True)
class RandomSearch(PopulationSearch):
    """Random search: scores policies with random parameters, and keeps the best."""

    def next_generation(self, genomes: Array, fitness: Array, key: Array) -> Array:
        return random_genomes(key, genomes.shape)
