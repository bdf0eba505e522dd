"""Pick the solver for a task, and remember what it found."""

import contextlib
import dataclasses
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlcmp.accelerator.devices import on_the_cpu
from rlcmp.engine.bound_policy import bound_to
from rlcmp.exact.finite import solve_finite
from rlcmp.exact.policy_search import solve_enumerable
from rlcmp.exact.queue import solve_queue
from rlcmp.exact.rain import solve_rain
from rlcmp.exact.regulator import solve_regulator
from rlcmp.exact.solution import Solution
from rlcmp.system.cache import cache_folder, code_checksum
from rlcmp.system.files import write_json
from rlcmp.tasks.acp import Acp
from rlcmp.tasks.base import EnumerableTask, Task
from rlcmp.tasks.finite import FiniteTask
from rlcmp.tasks.queue import Queue
from rlcmp.tasks.rain import Rain
from rlcmp.tasks.regulator import Regulator
from rlcmp.tasks.spaces import Dict
from rlcmp.tasks.spec import TaskSpec

# By exact class: a user's subclass may follow other rules.
_SOLVERS: dict[type, Callable[[Any, bool], Solution]] = {
    Acp: solve_enumerable,
    Queue: solve_queue,
    Rain: solve_rain,
    Regulator: solve_regulator,
}
_GENERAL_SOLVERS: dict[type, Callable[[Any, bool], Solution]] = {
    EnumerableTask: solve_enumerable,
    FiniteTask: solve_finite,
}


def solve(task: Task) -> Solution:
    """The exact optimum of `task` or, where that is out of reach, bounds on it.

    >>> import rlcmp
    >>> solve(rlcmp.make_task("acp", sensors="xoxo")).score
    77.5
    """
    return _solve(task, quick=False)


def known_solution(task: Task) -> Solution:
    """What an earlier `solve` found, or else what a few seconds find. It may have no policy."""
    try:
        return Solution(**json.loads((_cache_file(task) or Path()).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return _solve(task, quick=True)


def _solve(task: Task, *, quick: bool) -> Solution:
    general = (solver for kind, solver in _GENERAL_SOLVERS.items() if isinstance(task, kind))
    solver = _SOLVERS.get(type(task)) or next(general, None)
    spec = TaskSpec.of(task)
    is_plain = not (spec.has_mask or spec.is_continuous or isinstance(spec.observations, Dict))
    if solver is None or not (is_plain or type(task) in _SOLVERS):
        return Solution("no solver knows this task")
    with on_the_cpu():
        solution = solver(task, quick)
    if path := _cache_file(task):
        with contextlib.suppress(OSError):  # It can be found again.
            write_json(path, vars(dataclasses.replace(solution, policy=None)))
    if solution.policy is None:
        return solution
    return dataclasses.replace(solution, policy=bound_to(spec, solution.policy))


def _cache_file(task: Task) -> Path | None:
    if type(task) not in _SOLVERS or (folder := cache_folder("optima")) is None:
        return None
    # An answer holds only for the code that gave it.
    return (
        folder / f"{code_checksum('exact', 'tasks'):08x}-{zlib.crc32(repr(task).encode()):08x}.json"
    )
