"""The fitness of a population of policies, for every method that searches in policy space."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from rlcmp.engine import rollout
from rlcmp.engine.budget import Budget
from rlcmp.engine.evaluation import play_population
from rlcmp.engine.faults import FaultRecord, may_be_faulty, worst_fault
from rlcmp.engine.method import Metrics
from rlcmp.engine.policy import Policy, random_agent
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import DeterministicPolicy
from rlcmp.models.normaliser import unclipped
from rlcmp.models.variables import filled_in, frozen, trainable
from rlcmp.numerics import noise
from rlcmp.options.declaration import Auto, Depends, option, part
from rlcmp.tasks.base import EnumerableTask, Task
from rlcmp.tasks.spec import Observation, TaskSpec

_SURVEY_WORKERS, _SURVEY_STEPS = 8, 256
_FEWEST_GENERATIONS = 20


class Ledger(NamedTuple):
    """What a search keeps beside its genomes."""

    constants: Any
    """The model's variables that are no parameters, and so no genes."""
    steps: Array | None
    """That the last generation took. None in a continuing task, where they never vary."""
    fault: FaultRecord | None


def small_architecture() -> Architecture:
    """The part with the searches' default model. They learn slowly with many genes."""
    return part(Architecture, hidden=Depends("model", {"gru": (8,)}, (16,)), activation="tanh")


class PolicySpace:
    """The policies of one architecture on one task. A genome is their parameters, in one vector."""

    def __init__(self, task: Task, architecture: Architecture) -> None:
        self.task = TaskSpec.of(task)
        self.network = architecture.network(DeterministicPolicy(self.task))
        example = Observation(self.task.observations.example())
        shapes = jax.eval_shape(
            lambda: self.network.observing(self.network.init(jax.random.key(0)), example)
        )
        self._blank = jax.tree.map(jnp.zeros_like, shapes)
        self._zeros, self._unravel = ravel_pytree(trainable(self._blank))
        self.genes = len(self._zeros)

    def variables(self, genome: Array, ledger: Ledger) -> Any:
        return filled_in(self._unravel(genome.astype(self._zeros.dtype)), ledger.constants)

    def snapshot(self, genome: Array, ledger: Ledger) -> Array:
        """All the model's variables, in one vector."""
        return ravel_pytree(self.variables(genome, ledger))[0]

    def policy(self, snapshot: Array) -> Policy:
        return self.network.greedy_policy(ravel_pytree(self._blank)[1](snapshot))


def _fitness_length(budget: Budget, values: Mapping[str, Any]) -> float:
    """Steps for each individual. Like the population, they grow with the budget."""
    length = 4 * budget.steps ** (1 / 3)
    return min(length, budget.steps / (_FEWEST_GENERATIONS * values.get("population", 8)))


def _episode_length(budget: Budget) -> float:
    """If random episodes differ in length, a good policy's may last up to the horizon."""
    shortest, longest = budget.episode_lengths
    return longest if shortest == longest else math.sqrt(longest * (budget.task.horizon or 0))


def _default_steps(budget: Budget, values: Mapping[str, Any]) -> Any:
    return None if budget.task.horizon else math.ceil(_fitness_length(budget, values))


def _default_episodes(budget: Budget, values: Mapping[str, Any]) -> int | None:
    if budget.task.horizon is None or isinstance(budget.task, EnumerableTask):
        return None
    return max(round(_fitness_length(budget, values) / _episode_length(budget)), 1)


def _default_population(budget: Budget, values: Mapping[str, Any]) -> int:
    if budget.task.horizon is None:
        length = values.get("fitness_steps") or _default_steps(budget, values)
    else:
        episodes = values.get("fitness_episodes") or _default_episodes(budget, values)
        length = _episodes(budget.task, episodes) * _episode_length(budget)
    return 8 * min(max(round(math.sqrt(budget.steps / length) / 16), 1), 32)


def _episodes(task: Task, given: int | None) -> int:
    return given or (task.starts if isinstance(task, EnumerableTask) else 1)


@dataclass(frozen=True, kw_only=True)
class Fitness:
    """A part that scores a generation: an individual's fitness is its greedy policy's score."""

    population: int = option(
        Auto(_default_population, "about a quarter of the generations, from 8 to 256"),
        "Individuals in a generation.",
        at_least=2,
        at_most=4096,
    )
    fitness_steps: int = option(
        Auto(_default_steps, "4 times the cube root of steps"),
        "Steps that an individual plays in a continuing task.",
        at_least=1,
        at_most=10**9,
    )
    fitness_episodes: int | None = option(
        Auto(_default_episodes, "as many as fit in that, or every start of a task scored exactly"),
        "Episodes that it plays in an episodic task.",
        at_least=1,
        at_most=10**6,
    )

    def episodes(self, task: Task) -> int:
        return _episodes(task, self.fitness_episodes)

    def is_exact(self, task: Task) -> bool:
        return isinstance(task, EnumerableTask) and self.episodes(task) == task.starts

    def steps_for_each(self, task: Task) -> int:
        """The most steps that one individual's fitness takes."""
        return self.fitness_steps if task.horizon is None else self.episodes(task) * task.horizon

    def steps_to_start(self, space: PolicySpace) -> int:
        length = min(self.steps_for_each(space.task.simulator), _SURVEY_STEPS)
        return _SURVEY_WORKERS * length if space.network.normalises else 0

    def start(self, space: PolicySpace, key: Array) -> tuple[Array, Ledger]:
        """The genome of a freshly initialised network, and the first ledger.

        Observations are normalised by the statistics of some random play, which then stay fixed,
        so that a genome means the same in every generation. Good play may go far beyond them.
        """
        task, variables, fault = space.task, space.network.init(key), FaultRecord.blank()
        if steps := self.steps_to_start(space) // _SURVEY_WORKERS:
            agent = random_agent(task)

            def survey(time: Array, carry: Any) -> Any:
                workers, seen = rollout.collect(
                    task, agent, carry[0], noise.fold_in(key, time, 2), 1
                )
                return workers, space.network.observing(carry[1], seen.next_observation)

            workers = rollout.start_workers(task, agent, noise.fold_in(key, 0, 3), _SURVEY_WORKERS)
            variables = space.network.observing(variables, rollout.observe_all(task, workers))
            workers, variables = lax.fori_loop(0, steps, survey, (workers, variables))
            variables, fault = unclipped(variables), FaultRecord(worst_fault(workers))
        return ravel_pytree(trainable(variables))[0], Ledger(
            constants=frozen(variables),
            steps=None if task.horizon is None else jnp.uint32(0),
            fault=fault if may_be_faulty(task) else None,
        )

    def measure(
        self, space: PolicySpace, genomes: Array, ledger: Ledger, key: Array
    ) -> tuple[Array, Ledger]:
        """Scores [individuals] of `genomes` [individuals, genes].

        All individuals meet the same random events, which makes their ranking less noisy.
        """
        task = space.task.simulator
        tallies, steps = play_population(
            space.task,
            lambda genome: space.network.greedy_policy(space.variables(genome, ledger)),
            genomes,
            key,
            self.fitness_steps if task.horizon is None else self.episodes(task),
        )
        return jax.vmap(task.score)(tallies.reward, tallies.clock), ledger._replace(
            steps=None if steps is None else steps.sum(dtype=jnp.uint32),
            fault=ledger.fault and ledger.fault.then(tallies.fault.max()),
        )


def fitness_metrics(fitness: Array) -> Metrics:
    return {"training_score": fitness.mean(), "best_fitness": fitness.max()}
