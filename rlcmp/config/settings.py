"""The options of an experiment as a whole, and of its evaluations, tuning and verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from rlcmp.config.limits import MAX_RUNS
from rlcmp.options.declaration import option

SHORT_RUNS_IN_ONE = 8
"""How many of adaptive tuning's short runs take the steps of a full one."""


@dataclass(frozen=True)
class Settings:
    """The keys at the top of a config."""

    seed: int = option(0, "The root of all randomness.", at_least=0)
    steps: int = option(
        1_000_000,
        "Environment steps for each run, all workers together. A task may set its own.",
        at_least=1,
    )
    seeds: int | Literal["auto"] = option(
        "auto",
        "Independent repeats of everything, tuning included. auto adds them until all is decided.",
        at_least=1,
        at_most=MAX_RUNS,
    )
    trials: int = option(
        4,
        "The tuning budget of one seed, in full runs' worth of steps.",
        at_least=1,
        at_most=MAX_RUNS,
    )
    keep_tuning: Literal["none", "last", "all"] = option(
        "none", "Which policies of tuning runs are stored. Those of final runs always are."
    )
    keep_metrics: Literal["none", "final", "all"] = option(
        "final", "Which runs' metrics, such as their losses, go into metrics.csv."
    )
    device: Literal["auto", "cpu", "gpu", "tpu"] = option(
        "auto", "Where to train. auto shares the work out between the CPU and any accelerator."
    )


@dataclass(frozen=True)
class Evaluation:
    """The `[evaluation]` table. A task may have its own, whose keys go before these."""

    every: int | None = option(
        None,
        "Training steps between evaluations; the end is always evaluated. Unset: a fifth of steps.",
        at_least=1,
    )
    steps: int = option(
        50_000, "Steps that the policy plays in each repeat.", at_least=1, at_most=10**9
    )
    repeats: int = option(5, "Copies of the task that it plays.", at_least=1, at_most=10_000)
    episodes: int | None = option(
        None,
        "Episodes that it plays on an episodic task, in place of steps and repeats.",
        at_least=1,
        at_most=100_000,
    )
    actions: Literal["greedy", "sampled"] = option(
        "greedy", "sampled: a method whose policy is a distribution, such as ppo, draws from it."
    )
    seed: int = option(
        0, "Picks the evaluations' random stream, and no other.", at_least=0, at_most=2**32 - 1
    )

    def changed(self, given: Mapping[str, Any], *, is_episodic: bool) -> "Evaluation":
        """With the keys `given`. Steps or repeats among them take the place of earlier episodes."""
        earlier = replace(self, episodes=None) if {"steps", "repeats"} & given.keys() else self
        changed = replace(earlier, **given)
        return changed if is_episodic else replace(changed, episodes=None)


@dataclass(frozen=True)
class Tuning:
    """The `[tuning]` table."""

    search: Literal["adaptive", "random"] = option(
        "adaptive",
        "adaptive: many settings get short runs, and the best get full ones. "
        "random: `trials` full runs, of which the best last score wins.",
    )
    across_tasks: bool = option(False, "Each seed picks one setting for all of a method's tasks.")


@dataclass(frozen=True)
class Verdict:
    """The `[verdict]` table. A task may have its own, whose keys go before these."""

    measure: Literal["final", "area"] = option(
        "final", "What is compared: a run's last score, or the mean of its learning curve."
    )
    margin: float | None = option(
        None,
        "Methods this close are equivalent; in the task's units. "
        "Unset: 5% of the way from random play to the best mean.",
        at_least=0,
    )
    baseline: str | None = option(None, "The label of the only method to compare each other with.")
    pairs: list[list[str]] | None = option(
        None, 'The only comparisons to make, as in [["a", "b"]].'
    )
    max_seeds: int = option(
        200, 'Where seeds = "auto" stops, decided or not.', at_least=1, at_most=MAX_RUNS
    )
