"""The fitness of a population of policies, for every method that searches in policy space."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from rlcmp.engine.evaluation import Tally, play_episodes, play_steps
from rlcmp.engine.faults import FaultRecord, may_be_faulty
from rlcmp.engine.policy import Policy, agent_of
from rlcmp.models.choice import ModelOptions
from rlcmp.models.variables import filled_in, frozen, trainable
from rlcmp.numerics.lanes import lanewise
from rlcmp.options import option
from rlcmp.tasks.base import EnumerableTask, Task

_ENOUGH_LANES = 16


def population_option(default: int) -> Any:
    return option(default, "Individuals in a generation.", at_least=2, at_most=4096)


@jax.tree_util.register_static
@dataclass(frozen=True)
class GenomeLayout:
    """How a model's parameters lie in one vector. It is fixed while tracing."""

    genes: int
    dtype: Any
    unravel: Callable[[Array], Any]


class Ledger(NamedTuple):
    """What a search keeps beside its genomes."""

    layout: GenomeLayout
    constants: Any
    """The model's other variables."""
    steps: Array | None
    """That the last generation took. None in a continuing task, where they never vary."""
    fault: FaultRecord | None

    def variables(self, genome: Array) -> Any:
        return filled_in(self.layout.unravel(genome.astype(self.layout.dtype)), self.constants)

    def snapshot(self, genome: Array) -> Array:
        """All the model's variables, in one vector."""
        return ravel_pytree(self.variables(genome))[0]


@dataclass(frozen=True, kw_only=True)
class FitnessOptions(ModelOptions):
    """A genome is a model's parameters in one vector, and its fitness the greedy policy's score."""

    takes_memory = True

    population: int = population_option(50)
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

    def genome_layout(self, task: Task) -> GenomeLayout:
        flat, unravel = ravel_pytree(trainable(self._blank_variables(task)))
        return GenomeLayout(len(flat), flat.dtype, unravel)

    def first_ledger(self, task: Task, key: Array) -> Ledger:
        return Ledger(
            constants=frozen(self.initial_parameters(task, key)),
            steps=None if task.horizon is None else jnp.uint32(0),
            fault=FaultRecord.blank() if may_be_faulty(task) else None,
            layout=self.genome_layout(task),
        )

    def fitness(
        self, task: Task, genomes: Array, ledger: Ledger, key: Array
    ) -> tuple[Array, Ledger]:
        """Scores [individuals] of `genomes` [individuals, genes].

        All individuals meet the same random events, which makes their ranking less noisy.
        """

        def play(genome: Array) -> tuple[Tally, Array | None]:
            agent = agent_of(self.greedy_policy(task, ledger.variables(genome)))
            if task.horizon is None:
                return play_steps(task, agent, key, self.fitness_steps, 1), None
            return play_episodes(task, agent, key, self.episodes(task))

        # Whichever there are enough of, episodes or individuals, go in the vector lanes.
        if task.horizon is not None and self.episodes(task) >= _ENOUGH_LANES:
            tallies, steps = jax.vmap(play)(genomes)
        else:
            tallies, steps = lanewise(play)(genomes.T)
        return jax.vmap(task.score)(tallies.reward, tallies.clock), ledger._replace(
            steps=None if steps is None else steps.sum(dtype=jnp.uint32),
            fault=ledger.fault and ledger.fault.then(tallies.fault.max()),
        )

    def policy(self, task: Task, snapshot: Array) -> Policy:
        return self.greedy_policy(task, ravel_pytree(self._blank_variables(task))[1](snapshot))

    def steps_used(self, state: Any) -> Array | None:
        return state.ledger.steps

    def _blank_variables(self, task: Task) -> Any:
        shapes = jax.eval_shape(lambda: self.initial_parameters(task, jax.random.key(0)))
        return jax.tree.map(jnp.zeros_like, shapes)
