"""Search spaces: what an option may be set to in place of one value."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

LISTS = ("grid", "choice", "compare")
RANGES = ("uniform", "log_uniform", "one_minus_log_uniform")
_WHOLE_VALUES = 8


@dataclass(frozen=True)
class Search:
    """`{ kind = values }` in a config: a list of candidates, or the two ends of a range."""

    kind: str
    values: tuple[Any, ...]

    def sample(self, quantile: float) -> Any:
        """The value at `quantile`, in [0, 1), of the space."""
        if self.kind in LISTS:
            return self.values[int(quantile * len(self.values))]
        low, high = self.values
        if self.kind == "uniform":
            return low + quantile * (high - low)
        value = math.exp(math.log(low) + quantile * math.log(high / low))
        return value if self.kind == "log_uniform" else 1 - value

    def quantile(self, values: Any) -> Any:
        """The inverse of `sample` for a range, on an array."""
        low, high = self.values
        if self.kind == "uniform":
            return (values - low) / (high - low)
        spread = values if self.kind == "log_uniform" else 1 - values
        return np.log(spread / low) / math.log(high / low)

    def whole_numbers(self) -> "Search":
        """For a range, a choice of whole numbers spread over it: few, as each compiles anew."""
        low, high = math.ceil(self.values[0]), math.floor(self.values[1])
        spread = (self.sample(x) for x in np.linspace(0, 1, _WHOLE_VALUES))
        values = range(low, high + 1) if high - low < _WHOLE_VALUES else map(round, spread)
        return Search("choice", tuple(dict.fromkeys(values)))

    def extremes(self) -> tuple[Any, ...]:
        """Values that are all valid only if every sample is."""
        if self.kind == "one_minus_log_uniform":
            return tuple(1 - end for end in self.values)
        return self.values

    def as_table(self) -> dict[str, list[Any]]:
        return {self.kind: list(self.values)}


def uniform(low: float, high: float) -> Search:
    return Search("uniform", (low, high))


def log_uniform(low: float, high: float) -> Search:
    return Search("log_uniform", (low, high))


def one_minus_log_uniform(low: float, high: float) -> Search:
    return Search("one_minus_log_uniform", (low, high))
