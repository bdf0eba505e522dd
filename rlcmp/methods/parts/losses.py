"""Losses and objectives, elementwise."""

import jax.numpy as jnp
from jax import Array


def squared_error(value: Array, target: Array) -> Array:
    """Half the squared difference, whose slope in `value` is minus the TD error.

    >>> float(squared_error(1.0, 4.0))
    4.5
    """
    return 0.5 * (target - value) ** 2


def clipped_objective(ratio: Array, advantage: Array, clip: float) -> Array:
    """What PPO maximises (Schulman et al. 2017, equation 7).

    Args:
        ratio: the action's probability now, over its probability when it was taken.
        advantage: how much better the action did than the critic expected.
        clip: past 1 ± `clip`, moving the ratio further gains nothing.

    >>> round(float(clipped_objective(1.5, 2.0, 0.2)), 2)
    2.4
    """
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
