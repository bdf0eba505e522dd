"""Numbers and lists, as they stand in sentences."""

import math


def number(value: float, digits: int = 4) -> str:
    """That many significant digits, without an exponent for numbers of everyday size."""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    is_whole = 10**digits <= abs(value) < 1e12
    return f"{value:,.0f}" if is_whole else f"{value + 0:.{digits}g}"


def digits_to_tell(*values: float, least: int) -> int:
    """The fewest significant digits, from `least`, at which different `values` look different."""
    distinct = set(values)
    enough = (x for x in range(least, 17) if len({number(v, x) for v in distinct}) == len(distinct))
    return next(enough, 17)


def listed(names: list[str], most: int = 6) -> str:
    """
    >>> listed(["a", "b", "c"])
    'a, b and c'
    """
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
