"""Tell a model's `params` from its other collections, such as `constants`, which never change."""

from collections.abc import Callable
from typing import Any

import jax


def trainable(variables: Any) -> Any:
    """`variables`, of one model or several, with None in place of all that is no parameter."""
    return jax.tree.map_with_path(lambda path, x: x if _is_param(path) else None, variables)


def frozen(variables: Any) -> Any:
    """The complement of `trainable`."""
    return jax.tree.map_with_path(lambda path, x: None if _is_param(path) else x, variables)


def filled_in(part: Any, rest: Any) -> Any:
    """`part`, with each None replaced by what `rest` has there."""
    return jax.tree.map(lambda x, y: y if x is None else x, part, rest, is_leaf=lambda x: x is None)


def trainable_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `jax.grad`, for the `trainable` part of the first argument."""
    return lambda variables, *rest: jax.grad(
        lambda params: function(filled_in(params, variables), *rest)
    )(trainable(variables))


def _is_param(path: tuple[Any, ...]) -> bool:
    return next(x.key for x in path if isinstance(x, jax.tree_util.DictKey)) == "params"
