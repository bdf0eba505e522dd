"""The fitness of a population of policies, for every method that searches in policy space."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from rlcmp.engine.evaluation import play_population
from rlcmp.engine.faults import FaultRecord, may_be_faulty
from rlcmp.engine.method import Metrics
from rlcmp.engine.policy import Policy
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import DeterministicPolicy
from rlcmp.models.variables import filled_in, frozen, trainable
from rlcmp.options.declaration import option
from rlcmp.tasks.base import EnumerableTask, Task
from rlcmp.tasks.spec import TaskSpec


class Ledger(NamedTuple):
    """What a search keeps beside its genomes."""

    constants: Any
    """The model's variables that are no parameters, and so no genes."""
    steps: Array | None
    """That the last generation took. None in a continuing task, where they never vary."""
    fault: FaultRecord | None


class PolicySpace:
    """The policies of one architecture on one task. A genome is their parameters, in one vector."""

    def __init__(self, task: Task, architecture: Architecture) -> None:
        self.task = TaskSpec.of(task)
        self.network = architecture.network(DeterministicPolicy(self.task))
        shapes = jax.eval_shape(lambda: self.network.init(jax.random.key(0)))
        self._blank = jax.tree.map(jnp.zeros_like, shapes)
        self._zeros, self._unravel = ravel_pytree(trainable(self._blank))
        self.genes = len(self._zeros)

    def init(self, key: Array) -> tuple[Array, Ledger]:
        """The genome of a freshly initialised network, and a blank ledger."""
        variables = self.network.init(key)
        return ravel_pytree(trainable(variables))[0], Ledger(
            constants=frozen(variables),
            steps=None if self.task.horizon is None else jnp.uint32(0),
            fault=FaultRecord.blank() if may_be_faulty(self.task) else None,
        )

    def variables(self, genome: Array, ledger: Ledger) -> Any:
        return filled_in(self._unravel(genome.astype(self._zeros.dtype)), ledger.constants)

    def snapshot(self, genome: Array, ledger: Ledger) -> Array:
        """All the model's variables, in one vector."""
        return ravel_pytree(self.variables(genome, ledger))[0]

    def policy(self, snapshot: Array) -> Policy:
        return self.network.greedy_policy(ravel_pytree(self._blank)[1](snapshot))


@dataclass(frozen=True, kw_only=True)
class Fitness:
    """A part that scores a generation: an individual's fitness is its greedy policy's score."""

    population: int = option(50, "Individuals in a generation.", at_least=2, at_most=4096)
    fitness_steps: int = option(
        1000, "Steps that an individual plays in a continuing task.", at_least=1, at_most=10**9
    )
    fitness_episodes: int | None = option(
        None,
        "Episodes that it plays in an episodic task. Unset: 1, or every start of a task that is "
        "scored exactly.",
        at_least=1,
        at_most=10**6,
    )

    def episodes(self, task: Task) -> int:
        return self.fitness_episodes or (task.starts if isinstance(task, EnumerableTask) else 1)

    def is_exact(self, task: Task) -> bool:
        return isinstance(task, EnumerableTask) and self.episodes(task) == task.starts

    def steps_for_each(self, task: Task) -> int:
        """The most steps that one individual's fitness takes."""
        return self.fitness_steps if task.horizon is None else self.episodes(task) * task.horizon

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
