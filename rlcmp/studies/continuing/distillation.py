"""Chapter 6: are the action values of average reward easier for a linear model to fit?"""

import itertools
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import Array, lax

from rlcmp.engine.evaluation import Play, evaluate
from rlcmp.experiment.scoring import scores_of
from rlcmp.models.architecture import Architecture
from rlcmp.models.heads import ActionValues
from rlcmp.studies.continuing.contrasts import CRITERIA, TOP, Contrast
from rlcmp.tasks.rain import Rain, RainState
from rlcmp.tasks.spec import Observation, TaskSpec

TASK = Rain("high", 4)
TRAINING_SHARE = 0.75
_SPEC = TaskSpec.of(TASK)
_NETWORK = Architecture(model="linear").network(ActionValues(_SPEC))
_ADAM = optax.adam(0.02)
_PATIENCE, _MAX_EPOCHS = 50, 3_000


class Fit(NamedTuple):
    params: Any
    error: Array
    """On the held-out screens, as a share of the variance of the action values."""


def all_screens() -> np.ndarray:
    """Each screen that can occur, in the order of a table's rows."""
    rows = [range(TASK.size + 1)] * TASK.size
    states = jnp.array(list(itertools.product(*rows, range(TASK.size))))
    screens = jax.vmap(TASK.observe)(RainState(states[:, :-1], states[:, -1]))
    first = np.unique(jax.vmap(TASK.observations.index)(screens), return_index=True)[1]
    return np.asarray(screens)[first]


def fit_linear(screens: Array, values: Array, key: Array) -> Fit:
    """Full-batch Adam on three quarters of the screens, stopped early by the error on the rest.

    The `values` [screens, actions] are first shifted and scaled as a whole. That changes no greedy
    policy, and keeps the large values of a discount near 1 from merely slowing Adam down.
    """
    values = (values - values.mean()) / values.std()
    split_key, init_key = jax.random.split(key)
    training = jax.random.permutation(split_key, len(screens)) < TRAINING_SHARE * len(screens)

    def errors(params: Any) -> tuple[Array, Array]:
        predicted: Any = jax.vmap(partial(_NETWORK, params))(Observation(screens))
        squares = ((predicted - values) ** 2).mean(1)
        return squares.mean(where=training), squares.mean(where=~training)

    def epoch(carry: Any) -> Any:
        params, memory, best, waited, epochs = carry
        gradient, held_out = jax.grad(errors, has_aux=True)(params)
        better = held_out < best.error
        best = optax.tree.where(better, Fit(params, held_out), best)
        changes, memory = _ADAM.update(gradient, memory)
        return (
            optax.apply_updates(params, changes),
            memory,
            best,
            ~better * (waited + 1),
            epochs + 1,
        )

    params = _NETWORK.init(init_key)
    start = params, _ADAM.init(params), Fit(params, jnp.float32(jnp.inf)), 0, 0
    return lax.while_loop(lambda x: (x[3] < _PATIENCE) & (x[4] < _MAX_EPOCHS), epoch, start)[2]


def closest_pairs(contrast: Contrast) -> dict[str, pd.DataFrame]:
    """The best discounted tables, and for each the average-reward table of the nearest score."""
    average, discounted = (contrast.last(x, "tune").query("not diverged") for x in CRITERIA)
    discounted = discounted.head(TOP)
    gaps = np.abs(discounted["score"].to_numpy()[:, None] - average["score"].to_numpy())
    return {"average": average.iloc[gaps.argmin(1)], "discounted": discounted}


def distil(contrast: Contrast) -> pd.DataFrame:
    """A row for each pair: the scores of both tables, and of the linear models fitted to them."""
    size = contrast.results.findings.evidence.config["tasks"][contrast.task]["evaluation"]

    @jax.jit
    @jax.vmap
    def fit_and_play(values: Array, key: Array) -> Any:
        fit_key, play_key = jax.random.split(key)
        fit = fit_linear(jnp.asarray(screens), values, fit_key)
        policy, play = _NETWORK.greedy_policy(fit.params), Play(size["repeats"])
        return fit.error, evaluate(_SPEC, policy, play_key, size["steps"], play).tally

    screens, columns = all_screens(), {}
    for criterion, runs in closest_pairs(contrast).items():
        tables = [
            contrast.results.parameters(
                contrast.task, contrast.method(criterion), seed, trial=trial
            )
            for seed, trial in zip(runs["seed"], runs["trial"], strict=True)
        ]
        values = np.stack([table["params-values"] for table in tables])
        errors, tallies = fit_and_play(values, jax.random.split(jax.random.key(0), len(values)))
        columns[f"table_{criterion}"] = runs["score"].to_numpy()
        columns[f"linear_{criterion}"] = scores_of(_SPEC, tallies)
        columns[f"error_{criterion}"] = np.asarray(errors)
    return pd.DataFrame({"learner": contrast.learner, **columns})
