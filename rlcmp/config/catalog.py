"""Find tasks and methods by name."""

import pkgutil
from pathlib import Path
from typing import Any

from rlcmp.errors import InputError, match_name
from rlcmp.options.references import Custom, is_reference, resolve
from rlcmp.options.resolution import check_options, construct, resolve_options

TASKS = {
    "acp": "rlcmp.tasks.acp:Acp",
    "queue": "rlcmp.tasks.queue:Queue",
    "factory": "rlcmp.tasks.factory:Factory",
    "rain": "rlcmp.tasks.rain:Rain",
    "regulator": "rlcmp.tasks.regulator:Regulator",
    "pomdp": "rlcmp.tasks.pomdp.task:Pomdp",
    "gymnax": "rlcmp.tasks.adapters.gymnax:Gymnax",
}
METHODS = {
    "q_learning": "rlcmp.methods.q_learning:QLearning",
    "sarsa": "rlcmp.methods.sarsa:Sarsa",
    "monte_carlo": "rlcmp.methods.monte_carlo:MonteCarlo",
    "genetic": "rlcmp.methods.genetic:Genetic",
    "random_search": "rlcmp.methods.genetic:RandomSearch",
    "pqn": "rlcmp.methods.pqn:Pqn",
    "ppo": "rlcmp.methods.ppo:Ppo",
    "dqn": "rlcmp.methods.dqn:Dqn",
    "sac": "rlcmp.methods.sac:Sac",
    "td3": "rlcmp.methods.td3:Td3",
    "evolution": "rlcmp.methods.evolution:Evolution",
}


def find(kind: str, name: Any, folder: Path = Path()) -> Custom:
    """The "task" or "method" of that name, or the user's own that `name` is or refers to."""
    if is_reference(name):
        return resolve(name, folder)
    if isinstance(name, str) and name.endswith(".py"):
        raise InputError(f'name the class in the file too, as in "{name}:My{kind.title()}".')
    known = TASKS if kind == "task" else METHODS
    name = match_name(name, known, kind)
    return Custom(name, pkgutil.resolve_name(known[name]))


def make_task(name: str, /, **options: Any) -> Any:
    """The task that a config would call `name`.

    >>> make_task("queue", lookahead=3).observations.size
    704
    """
    cls = find("task", name).target
    task = construct(cls, resolve_options(cls, check_options(cls, options, "")))
    task._check_options()
    return task
