"""The options of an experiment as a whole, and of its evaluations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from rlcmp.config.limits import MAX_RUNS
from rlcmp.options.declaration import option


@dataclass(frozen=True)
class Settings:
    """The keys at the top of a config."""

    seed: int = option(0, "The root of all randomness.", at_least=0)
    steps: int = option(
        1_000_000,
        "Environment steps for each run, all workers together. A task may set its own.",
        at_least=1,
    )
    seeds: int = option(
        20, "Independent repeats of everything, tuning included.", at_least=1, at_most=MAX_RUNS
    )
    trials: int = option(
        16, "Hyperparameter samples that each seed tunes over.", at_least=1, at_most=MAX_RUNS
    )
    keep_tuning: Literal["none", "last", "all"] = option(
        "none", "Which policies of tuning runs are stored. Those of final runs always are."
    )
    keep_metrics: Literal["none", "final", "all"] = option(
        "final", "Which runs' metrics, such as their losses, go into metrics.csv."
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
