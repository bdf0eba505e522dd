"""The regulator's optimum, from the discrete algebraic Riccati equation."""

import jax.numpy as jnp
import numpy as np
import scipy

from rlcmp.exact.solution import Solution
from rlcmp.tasks.regulator import FORCE_COST, LARGEST_FORCE, Regulator


def solve_regulator(task: Regulator, quick: bool) -> Solution:
    drift, push, kick = task.dynamics
    force_cost = FORCE_COST * np.eye(task.masses)
    cost_to_go = scipy.linalg.solve_discrete_are(drift, push, np.eye(len(drift)), force_cost)
    gains = np.linalg.solve(force_cost + push.T @ cost_to_go @ push, push.T @ cost_to_go @ drift)
    score = -float(np.trace(kick.T @ cost_to_go @ kick))
    return Solution(
        "the Riccati equation",
        score,
        score,
        "all",
        lambda state: jnp.clip(-jnp.float32(gains) @ state, -LARGEST_FORCE, LARGEST_FORCE),
    )
