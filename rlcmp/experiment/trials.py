"""From a method's options, searches included, to the values of each trial."""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

from rlcmp.engine.budget import Budget
from rlcmp.options.declaration import Auto, Depends, options_of
from rlcmp.options.search import Search


def digest(*names: Any) -> int:
    """64 random bits that follow from `names` alone, on any machine and in any version."""
    return int.from_bytes(hashlib.blake2b(json.dumps(names).encode(), digest_size=8).digest())


def trial_count(cls: type, options: Mapping[str, Any], trials: int) -> int:
    """Tuning runs for each seed: none with nothing to search, one for each point of a pure grid."""
    searches = [value for value in options.values() if isinstance(value, Search)]
    for name, declared in options_of(cls).items():
        if name not in options and isinstance(default := declared.default, Depends):
            parent = options.get(default.on)
            defaults = map(default.given, parent.values if isinstance(parent, Search) else ())
            searches += [value for value in defaults if isinstance(value, Search)]
    if not searches:
        return 0
    return _grid_size(options) if all(search.kind == "grid" for search in searches) else trials


def trial_options(
    cls: type,
    options: Mapping[str, Any],
    names: tuple[Any, ...],
    trial: int,
    trials: int,
    budget: Budget,
) -> dict[str, Any]:
    """The value of each option that has an effect in one trial, of the seed that `names` names."""
    size = _grid_size(options)
    # Seeds start at different points of a grid too large to cover, so that none is always missed.
    point = trial + (digest(*names, "grid") % size if size > trials else 0)
    values: dict[str, Any] = {}
    for name, declared in options_of(cls).items():
        value = options[name] if name in options else declared.default_given(values)
        if isinstance(value, Search) and value.kind == "grid":
            point, place = divmod(point, len(value.values))
            value = value.values[place]
        elif isinstance(value, Search):
            value = value.sample((digest(*names, trial, name) >> 11) / 2**53)
        if not declared.when or declared.applies(values):
            values[name] = value
    settled = {name: x for name, x in values.items() if not isinstance(x, Auto)}
    values |= {name: x.rule(budget, settled) for name, x in values.items() if name not in settled}
    return {name: x for name, x in options.items() if name not in options_of(cls)} | values


def _grid_size(options: Mapping[str, Any]) -> int:
    grids = (x for x in options.values() if isinstance(x, Search) and x.kind == "grid")
    return math.prod(len(grid.values) for grid in grids)
