"""Score a single policy, and turn tallies into scores."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rlcmp.config.settings import Evaluation
from rlcmp.custom.conformance import check_before_use, check_policy
from rlcmp.engine.evaluation import Play, Tally, evaluate, play_once, play_steps
from rlcmp.engine.faults import raise_worst
from rlcmp.engine.policy import Policy, random_agent
from rlcmp.errors import InputError
from rlcmp.options.resolution import check_options
from rlcmp.tasks.base import Task
from rlcmp.tasks.spec import TaskSpec


def score(
    task: Task, policy: Policy, steps: int = 50_000, repeats: int = 5, seed: int = 0
) -> float:
    """The score of `policy`, over `repeats` copies of `task` and `steps` steps of each.

    The policy is any JAX function from observation to action, or an object with `init()` and
    `step(memory, observation)`. Either may take the legal actions as a last argument. A task that
    can be scored exactly is, whatever the other arguments.

    >>> import rlcmp
    >>> round(score(rlcmp.make_task("queue"), lambda observation: 1), 1)
    1.8
    """
    given = {"steps": steps, "repeats": repeats, "seed": seed}
    size = Evaluation(**check_options(Evaluation, given, ""))
    if not isinstance(task, Task):
        raise InputError(
            f'the task is {task!r}. Give a task object, such as rlcmp.make_task("queue").'
        )
    check_before_use(task)
    check_policy(spec := TaskSpec.of(task), policy)
    play = Play(size.repeats)
    return _play(spec, size.seed, lambda key: evaluate(spec, policy, key, size.steps, play).tally)


def chance_score(task: TaskSpec, size: Evaluation) -> float:
    """The score of the uniformly random policy, which is what a diverged run gets."""
    agent = random_agent(task)
    return _play(
        task, size.seed, lambda key: play_steps(task, agent, key, size.steps, size.repeats).tally
    )


def scores_of(task: TaskSpec, tally: Tally) -> np.ndarray:
    """Scores from tallies of any shape, or an `InputError` that says why one has none."""
    raise_worst(task, np.asarray(tally.fault))
    # In double precision, so that exact scores come out exact.
    reward, clock = (np.asarray(total, np.float64) for total in (tally.reward, tally.clock))
    if not clock.all():
        raise InputError(
            "every step that the policy took had the duration 0, so there is no reward per unit "
            "of time. Let time move on, whatever the actions."
        )
    if not np.isfinite(reward + clock).all():
        raise InputError("the task's rewards or durations add up to over 3e38. Scale them down.")
    with np.errstate(all="ignore"):
        scores: Any = np.asarray(task.simulator.score(reward, clock))
    if (bad := ~np.isfinite(scores)).any():
        raise InputError(
            f"the task's score({reward[bad][0]:g}, {clock[bad][0]:g}) is {scores[bad][0]}. "
            "It must be finite."
        )
    return scores


def _play(task: TaskSpec, seed: int, play: Callable[[jax.Array], Tally]) -> float:
    return float(scores_of(task, play_once(play, seed)))
