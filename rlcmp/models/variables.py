"""Tell a model's `params` from its other collections, such as `constants`, which never change."""

from typing import Any

import jax


def trainable(tree: Any) -> Any:
    """`tree`, of one model or several, with None in place of all that is no parameter."""
    return _keeping(tree, parameters=True)


def frozen(tree: Any) -> Any:
    """The complement of `trainable`."""
    return _keeping(tree, parameters=False)


def filled_in(part: Any, rest: Any) -> Any:
    """`part`, with each None replaced by what `rest` has there."""
    return jax.tree.map(lambda x, y: y if x is None else x, part, rest, is_leaf=lambda x: x is None)


def _keeping(tree: Any, *, parameters: bool) -> Any:
    def is_variables(node: Any) -> bool:
        return isinstance(node, dict) and "params" in node

    def sift(node: Any) -> Any:
        if not is_variables(node):  # An array outside any flax model is a parameter.
            return node if parameters else None
        dropped = {name: x for name, x in node.items() if (name == "params") != parameters}
        return node | jax.tree.map(lambda _: None, dropped)

    return jax.tree.map(sift, tree, is_leaf=is_variables)
