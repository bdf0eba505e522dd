"""Accumulating eligibility traces (Sutton and Barto 2018, chapter 12), one for each worker."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlcmp.accelerator.loops import scan
from rlcmp.cpu.lanes import lanewise
from rlcmp.engine.rollout import Transition
from rlcmp.methods.parts.tabular import compounded
from rlcmp.models.network import Network
from rlcmp.models.table import Table
from rlcmp.models.variables import trainable
from rlcmp.tasks.spec import Observation


class Credit(NamedTuple):
    """Sums over a rollout of `steps` steps. Each parameter has an array, with workers last."""

    traced_errors: Any
    """Each step's TD error times its trace."""
    hits: Any
    """The traces themselves, each counted as at most 1."""
    steps: int

    def gradients(self) -> Any:
        """For a network: each worker's gradient [workers, ...], to descend."""
        return jax.tree.map(
            lambda total: jnp.moveaxis(-total / self.steps, -1, 0), self.traced_errors
        )

    def applied_to_table(self, params: Any, rate: Any) -> Any:
        errors = Table.values(self.traced_errors)
        if self.steps * errors.shape[-1] > 1:
            # As in `update_table`, with partly eligible samples as partial hits.
            hits = jnp.maximum(Table.values(self.hits).sum(-1), 1)
            rate = compounded(jnp.minimum(rate, 1), hits) / hits
        return Table.params(Table.values(params) + rate * errors.sum(-1))


class Traces(NamedTuple):
    """How much each parameter of an `ActionValues` network is to credit for the next TD error."""

    eligibility: Any
    """An array for each parameter, with workers last, already decayed for the next step."""

    @classmethod
    def zeros(cls, params: Any, workers: int) -> "Traces":
        return cls(
            jax.tree.map(lambda x: jnp.zeros((*x.shape, workers), x.dtype), trainable(params))
        )

    def assign_credit(
        self,
        network: Network,
        params: Any,
        transitions: Transition,
        td_errors: Array,
        decays: Array,
        kept: Array,
    ) -> tuple["Traces", Credit]:
        """Carry the traces through a rollout, and spread its errors along them.

        Args:
            td_errors: [steps, workers], as are the next two.
            decays: what multiplies a trace after each step: lambda times the discount.
            kept: false where the past is forgotten before the step, as in Watkins's Q(lambda).
        """

        def gradient(observation: Observation, action: Array) -> Any:
            if network.is_table:
                rows, columns = Table.values(params).shape
                cell = network.task.observations.index(observation.value) * columns + action
                hit = jnp.arange(rows * columns).reshape(rows, columns) == cell
                return Table.params(hit.astype(jnp.float32))
            return trainable(
                jax.grad(lambda x: network(x, observation)[action], allow_int=True)(params)
            )

        def one_step(carry: Any, now: Any) -> tuple[Any, None]:
            (traces, errors, hits), (taken, td_error, decay, kept) = carry, now
            gradients = lanewise(gradient)(*taken)
            traces = jax.tree.map(lambda trace, new: kept * trace + new, traces, gradients)
            errors = jax.tree.map(lambda total, trace: total + td_error * trace, errors, traces)
            hits = jax.tree.map(lambda total, trace: total + jnp.minimum(trace, 1), hits, traces)
            return (jax.tree.map(lambda trace: decay * trace, traces), errors, hits), None

        zeros, steps = jax.tree.map(jnp.zeros_like, self.eligibility), len(td_errors)
        decays = jnp.where(transitions.ended, 0, decays)
        taken = jax.tree.map(
            lambda x: jnp.moveaxis(x, 1, -1), (transitions.observation, transitions.action)
        )
        inputs = taken, td_errors, decays, kept
        start = self.eligibility, zeros, zeros
        traces, errors, hits = scan(one_step, start, inputs)[0]
        return Traces(traces), Credit(errors, hits, steps)
