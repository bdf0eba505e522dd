"""Sort a short vector by comparing all pairs, since a real sort would split the kernel."""

import jax.numpy as jnp
from jax import Array

from rlcmp.cpu import switch
from rlcmp.cpu.fusion import materialise


def descending_order(values: Array) -> Array:
    """Indices from the highest value down, the first of equals first."""
    if not switch.is_on():
        return jnp.argsort(-values, stable=True)
    places = jnp.arange(len(values))
    own, place = values[:, None], places[:, None]
    is_ahead = jnp.where(places < place, values >= own, values > own)
    # Sums of floats along the last axis vectorise.
    ranks = materialise(jnp.where(is_ahead, 1.0, 0).sum(1))
    return jnp.where(ranks == place, places, 0).sum(1)
