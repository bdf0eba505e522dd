"""From a method's options, searches included, to the values of each trial."""

import hashlib
import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from rlcmp.engine.budget import Budget
from rlcmp.options.declaration import Auto, Depends, options_of
from rlcmp.options.search import Search

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


def digest(*names: Any) -> int:
    """64 random bits that follow from `names` alone, on any machine and in any version."""
    return int.from_bytes(hashlib.blake2b(json.dumps(names).encode(), digest_size=8).digest())


def trial_count(cls: type, options: Mapping[str, Any], trials: int) -> int:
    """Full runs' worth of tuning: none with nothing to search, one for each point of a grid."""
    if not _searches(cls, options):
        return 0
    return trials if draws_settings(cls, options) else _grid_size(options)


def draws_settings(cls: type, options: Mapping[str, Any]) -> bool:
    """Whether anything but grids is searched."""
    return any(search.kind != "grid" for search in _searches(cls, options))


def _searches(cls: type, options: Mapping[str, Any]) -> list[Search]:
    searches = [value for value in options.values() if isinstance(value, Search)]
    for name, declared in options_of(cls).items():
        if name not in options and isinstance(default := declared.default, Depends):
            parent = options.get(default.on)
            defaults = map(default.given, parent.values if isinstance(parent, Search) else ())
            searches += [value for value in defaults if isinstance(value, Search)]
    return searches


def trial_options(
    cls: type,
    options: Mapping[str, Any],
    names: tuple[Any, ...],
    trial: int,
    trials: int,
    budget: Budget,
    *,
    evenly: bool = False,
    recorded: Mapping[str, Any] = {},
) -> dict[str, Any]:
    """The value of each option that has an effect in one trial, of the seed that `names` names.

    Args:
        evenly: spread the trials' draws over the space, in place of drawing each by itself.
        recorded: what the trial had when it was run, which goes before today's defaults.
    """
    size = _grid_size(options)
    # Seeds start at different points of a grid too large to cover, so that none is always missed.
    point = trial + (digest(*names, "grid") % size if size > trials else 0)
    values: dict[str, Any] = {}
    bases = itertools.cycle(_PRIMES)
    for name, declared in options_of(cls).items():
        value = options[name] if name in options else declared.default_given(values)
        applies = not declared.when or declared.applies(values)
        if isinstance(value, Search) and value.kind == "grid":
            point, place = divmod(point, len(value.values))
            value = value.values[place]
        elif isinstance(value, Search) and evenly and applies:
            turn, place = divmod(trial, size)  # Each point of the grids has a sequence of its own.
            value = value.sample(_halton(turn, next(bases), digest(*names, place, name)))
        elif isinstance(value, Search):
            value = value.sample((digest(*names, trial, name) >> 11) / 2**53)
        if applies:
            values[name] = recorded.get(name, value)
    settled = {name: x for name, x in values.items() if not isinstance(x, Auto)}
    values |= {name: x.rule(budget, settled) for name, x in values.items() if name not in settled}
    return {name: x for name, x in options.items() if name not in options_of(cls)} | values


def _halton(index: int, base: int, bits: int) -> float:
    """One coordinate of Halton's sequence, which the random `bits` scramble and shift.

    SciPy's may change with its version, and a stored trial must keep its setting.
    """
    quantile, weight, factor = (bits >> 11) / 2**53, 1.0, 1 + bits % (base - 1)
    while index:
        index, digit = divmod(index, base)
        weight /= base
        quantile += weight * (digit * factor % base)
    return quantile % 1


def _grid_size(options: Mapping[str, Any]) -> int:
    grids = (x for x in options.values() if isinstance(x, Search) and x.kind == "grid")
    return math.prod(len(grid.values) for grid in grids)
