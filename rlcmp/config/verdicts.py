"""Give each task its `Verdict`, from the [verdict] table and its own."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcmp.config.settings import Verdict
from rlcmp.errors import InputError, located, match_name
from rlcmp.options.toml_text import toml_key, toml_value

_FAMILY = ("baseline", "pairs")


def task_verdicts(
    shared: Mapping[str, Any],
    own: Mapping[str, Mapping[str, Any]],
    methods_on: Mapping[str, Sequence[str]],
) -> dict[str, Verdict]:
    """By task label. Each names only methods that run on its task.

    Args:
        shared: the checked keys of [verdict].
        own: those of the tasks' own tables.
        methods_on: the labels of each task's methods.
    """
    shared, verdicts = _with_labels(shared, list(methods_on.values()), "verdict"), {}
    for task, methods in methods_on.items():
        given = _with_labels(own.get(task, {}), [methods], f"tasks.{toml_key(task)}.verdict")
        replaced = _FAMILY if given.keys() & _FAMILY else ()
        table = {key: x for key, x in shared.items() if key not in replaced} | given
        if "pairs" in table:
            table["pairs"] = [pair for pair in table["pairs"] if set(pair) <= set(methods)]
        elif table.get("baseline", methods[0] if methods else None) not in methods:
            table |= {"baseline": None, "pairs": []}
        verdicts[task] = Verdict(**table)
    return verdicts


def _with_labels(table: Mapping[str, Any], tasks: list[Sequence[str]], path: str) -> dict[str, Any]:
    """`table`, with its methods spelled as their labels. `tasks` has the methods of each."""
    labels = dict.fromkeys(label for methods in tasks for label in methods)
    table = {key: value for key, value in table.items() if value is not None}
    if table.keys() >= set(_FAMILY):
        raise InputError(f"{path}: baseline and pairs both choose the comparisons. Keep one.")
    if "baseline" in table:
        with located(f"{path}.baseline"):
            table["baseline"] = match_name(table["baseline"], labels, "method label")
    if "pairs" in table:
        pairs: dict[frozenset[str], list[str]] = {}
        with located(f"{path}.pairs"):
            for given in table["pairs"]:
                pair = [match_name(name, labels, "method label") for name in given]
                if len(pair) != 2 or pair[0] == pair[1]:
                    raise InputError(f"{toml_value(given)} is no pair. Give two different labels.")
                if not any(set(pair) <= set(methods) for methods in tasks):
                    raise InputError(f"{toml_value(pair)} share no task. Remove the pair.")
                pairs.setdefault(frozenset(pair), pair)
        table["pairs"] = list(pairs.values())
    return table
