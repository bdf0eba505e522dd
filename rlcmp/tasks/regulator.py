"""A linear-quadratic regulator: a continuing task with real-valued actions and a known optimum."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.numerics.noise import normals
from rlcmp.options.declaration import option
from rlcmp.tasks.base import Step, Task
from rlcmp.tasks.spaces import Box

TIME_STEP, STIFFNESS, DAMPING = 0.2, 0.5, 0.2
KICK = 0.1
"""The deviation of the noise on each velocity."""
FORCE_COST = 0.5
LARGEST_FORCE = 1.1
"""Over five deviations of the best policy's forces, so that it loses nothing to this limit."""


@dataclass(frozen=True)
class Regulator(Task):
    """Hold a row of masses still. Springs join them between two walls, and noise kicks them.

    The observation is the positions, then the velocities. The action is a force on each mass. A
    step costs the squares of all positions and velocities, and half those of the forces.
    """

    masses: int = option(2, "How many there are.", at_least=1, at_most=32)

    @cached_property
    def actions(self) -> Box:
        return Box(-LARGEST_FORCE, LARGEST_FORCE, (self.masses,))

    @cached_property
    def observations(self) -> Box:
        return Box(-np.inf, np.inf, (2 * self.masses,))

    @cached_property
    def dynamics(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A, B and N of `next state = A state + B force + N normal`, by semi-implicit Euler."""
        same = np.eye(self.masses)
        springs = STIFFNESS * (np.eye(self.masses, k=1) + np.eye(self.masses, k=-1) - 2 * same)
        velocities = np.hstack([TIME_STEP * springs, (1 - TIME_STEP * DAMPING) * same])
        # What changes a velocity also moves its position, within the same step.
        spread = np.vstack([TIME_STEP * same, same])
        positions = np.diag(np.repeat([1.0, 0.0], self.masses))
        return positions + spread @ velocities, TIME_STEP * spread, KICK * spread

    def reset(self, key: Array) -> Array:
        return KICK * normals(key, (2 * self.masses,))

    def observe(self, state: Array) -> Array:
        return state

    def step(self, state: Array, action: Array, key: Array) -> Step:
        drift, push, kick = (jnp.asarray(x, jnp.float32) for x in self.dynamics)
        following = drift @ state + push @ action + kick @ normals(key, (self.masses,))
        return Step(following, -(state**2).sum() - FORCE_COST * (action**2).sum())
