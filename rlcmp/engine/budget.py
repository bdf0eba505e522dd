"""What the defaults of a method may follow: how long it may train, and on what."""

import dataclasses
from functools import cached_property

import jax.numpy as jnp
from jax import Array

from rlcmp.cpu.lanes import vmap
from rlcmp.engine.evaluation import play_episodes, play_once
from rlcmp.engine.policy import random_agent
from rlcmp.numerics.noise import fold_in
from rlcmp.tasks.base import EnumerableTask, Task
from rlcmp.tasks.spec import TaskSpec

_EPISODES, _LONGEST_PLAYED = 64, 20_000


class Budget:
    def __init__(self, task: Task, steps: int) -> None:
        self.task, self.steps = task, steps

    @cached_property
    def episode_lengths(self) -> tuple[int, int]:
        """The shortest and the longest of some episodes under random play.

        The horizon may be a mere safety cap.
        """
        horizon = self.task.horizon or 0
        if isinstance(self.task, EnumerableTask):
            return horizon, horizon
        spec = dataclasses.replace(TaskSpec.of(self.task), horizon=min(horizon, _LONGEST_PLAYED))

        def lengths(key: Array) -> Array:
            def length(number: Array) -> Array:
                return play_episodes(spec, random_agent(spec), fold_in(key, number), 1)[1]

            return vmap(length)(jnp.arange(_EPISODES))

        played = play_once(lengths, seed=0)
        return int(played.min()), horizon if played.max() == _LONGEST_PLAYED else int(played.max())
