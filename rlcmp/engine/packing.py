"""Turn any pytree into plain named arrays and back, so that storage need know nothing of it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Packed = dict[str, Any]


def named(tree: Any) -> Packed:
    """The leaves of `tree` by their paths."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def unnamed(leaves: Packed, like: Any) -> Any:
    """The inverse of `named`, for a tree of the structure of `like`."""
    return jax.tree.map_with_path(lambda path, _: leaves[_name(path)], like)


def pack(tree: Any) -> Packed:
    """As `named`, with every leaf an array, and random keys as their words."""
    return named(
        jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else jnp.asarray(x), tree)
    )


def unpack(packed: Packed, like: Any) -> Any:
    """The inverse of `pack`, for a tree of the structure and types of `like`."""

    def restore(array: Any, leaf: Any) -> Any:
        return jax.random.wrap_key_data(array, dtype=leaf.dtype) if _is_key(leaf) else array

    return jax.tree.map(restore, unnamed(packed, like), like)


def blanks(shapes: Any) -> Any:
    """Zeros of those `shapes`, on the host."""
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-") or "value"


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)
