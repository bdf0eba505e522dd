"""Remember the best individual of a search, without being fooled by luck.

With exact fitness that is the best one seen. With noisy fitness the best score ever seen is
mostly luck. So each generation's best joins a few finalists, who play again in every later
generation, and only those later scores count.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

NOISY_FINALISTS = 4
_TENURE = 1 / 8
"""Unless it is clearly beaten, a finalist stays for this share of the generations so far."""


class Finalists(NamedTuple):
    genomes: Array
    """[finalists, genes]"""
    means: Array
    """Each one's mean score since it joined."""
    rounds: Array
    champion: Array
    """The genome that the search would return now."""
    variance: Array
    """A moving estimate of the noise in one score."""
    generations: Array


def first_finalists(genomes: Array, *, exact: bool) -> Finalists:
    chosen = genomes[jnp.arange(1 if exact else NOISY_FINALISTS) % len(genomes)]
    means = jnp.full(len(chosen), -jnp.inf if exact else 0.0, jnp.float32)
    zero = jnp.float32(0)
    return Finalists(chosen, means, jnp.zeros_like(means), genomes[0], zero, zero)


def keep_best(finalists: Finalists, genomes: Array, fitness: Array) -> Finalists:
    """After a generation with exact `fitness` [individuals]."""
    best = fitness.max()
    champion = jnp.where(best > finalists.means[0], genomes[fitness.argmax()], finalists.champion)
    return finalists._replace(means=jnp.maximum(finalists.means, best), champion=champion)


def race(finalists: Finalists, rescored: Array, genomes: Array, fitness: Array) -> Finalists:
    """After a generation with noisy `fitness`, in which the finalists scored `rescored`.

    The champion is the finalist whose mean is highest after taking off its uncertainty, and the
    generation's best takes the place of the one with the lowest mean, if that has had its chance.
    """
    rounds = finalists.rounds + 1
    means = finalists.means + (rescored - finalists.means) / rounds
    # Pooling all finalists overstates the noise. That errs toward those with more rounds behind
    # them, where a variance of each one's own would trust a short lucky streak.
    spread = rescored.var(ddof=1) + ((rescored - means) ** 2).mean()
    variance = jnp.where(finalists.generations > 0, 0.9 * finalists.variance + 0.1 * spread, 0)
    doubt = jnp.sqrt(variance / rounds)
    leader, places = jnp.argmax(means - doubt), jnp.arange(len(means))
    last = places == jnp.where(places == leader, jnp.inf, means).argmin()
    had_its_chance = (rounds >= _TENURE * finalists.generations) | (
        means + 2 * doubt < means[leader]
    )
    leaving, newcomer = last & had_its_chance, genomes[fitness.argmax()]
    return Finalists(
        genomes=jnp.where(leaving[:, None], newcomer, finalists.genomes),
        means=jnp.where(leaving, 0, means),
        rounds=jnp.where(leaving, 0, rounds),
        # The first finalists are arbitrary, so the first generation's best is a better guess.
        champion=jnp.where(finalists.generations > 0, finalists.genomes[leader], newcomer),
        variance=variance,
        generations=finalists.generations + 1,
    )
