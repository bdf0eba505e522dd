"""A slowly moving copy of a network, to bootstrap on."""

from dataclasses import dataclass
from typing import Any

import optax

from rlcmp.models.variables import filled_in, trainable
from rlcmp.options.declaration import option


@dataclass(frozen=True, kw_only=True)
class TargetNetwork:
    """A part that keeps Polyak's average of the weights, but not of observations' statistics."""

    tau: float = option(
        0.05, "How far the target network moves in each gradient step.", above=0, at_most=1
    )

    def init(self, params: Any) -> Any:
        return trainable(params)

    def follow(self, target: Any, params: Any) -> Any:
        return optax.incremental_update(trainable(params), target, self.tau)

    def params(self, target: Any, params: Any) -> Any:
        """Parameters for the network: the `target`'s weights, with all else from `params`."""
        return filled_in(target, params)
