"""The best deterministic memoryless policy of an `EnumerableTask`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlcmp.cpu.kernel import compile_program
from rlcmp.exact.graph import UNDECIDED, Graph, follow, unfold
from rlcmp.exact.solution import Solution
from rlcmp.tasks.base import EnumerableTask
from rlcmp.tasks.spaces import Space

CHUNK = 4096
MAX_EXHAUSTIVE = 200_000
MAX_NODES, QUICK_NODES = 500_000_000, 2_000_000
MEMORYLESS = "deterministic memoryless"


class Found(NamedTuple):
    table: np.ndarray
    reward: float
    nodes: int
    proved: bool


def solve_enumerable(task: EnumerableTask, quick: bool) -> Solution:
    rows = task.observations.size
    if rows is None or rows > CHUNK or (graph := unfold(task)) is None:
        return Solution("there are too many states or observations to search")
    if (policies := task.actions**rows) <= MAX_EXHAUSTIVE:
        rewards = every_policy(task, graph)
        table = np.array(np.unravel_index(rewards.argmax(), rewards.shape))
        found = Found(table, float(rewards.max()), policies, True)
        how = f"exhaustive search of {policies:,} policies"
    else:
        found = branch_and_bound(task, graph, QUICK_NODES if quick else MAX_NODES)
        how = f"branch and bound, {found.nodes:,} nodes" + ", cut short" * (not found.proved)
    return Solution(
        f"{how}; the bound is the fully observed optimum",
        task.score(found.reward, task.starts),
        task.score(float(graph.best_returns[graph.starts].sum()), task.starts),
        MEMORYLESS if found.proved else None,
        table_policy(task.observations, found.table),
    )


def table_policy(space: Space, table: np.ndarray) -> Callable[[Array], Array]:
    """The policy that takes action `table[i]` at observation number `i`."""
    return lambda observation: jnp.asarray(table)[space.index(jnp.asarray(observation))]


def every_policy(task: EnumerableTask, graph: Graph) -> np.ndarray:
    """The total reward over all starts of each table of actions, with an axis for each row."""
    shape = (task.actions,) * (task.observations.size or 0)
    tables = np.indices(shape, np.int32).reshape(len(shape), -1).T
    return _player(task, graph)(tables)[0].reshape(shape)


def branch_and_bound(task: EnumerableTask, graph: Graph, most_nodes: int) -> Found:
    """Search depth first, a chunk of partial tables at a time, the most promising first.

    A row gets an action only once some start is stuck on it. A table is dropped when even perfect
    play from all its stuck starts could not beat the best whole table so far.
    """
    play, rows = _player(task, graph), task.observations.size or 0
    effects = np.vstack([graph.successors, graph.rewards])
    actions = np.sort(np.unique(effects, axis=1, return_index=True)[1])
    best, nodes = Found(np.zeros(rows, np.int32), -np.inf, 0, False), 0
    stack: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    tables, parents = np.full((1, rows), UNDECIDED, np.int32), max(CHUNK // len(actions), 1)
    while True:
        bounds, stuck = play(tables)
        nodes += len(tables)
        whole = np.where(stuck.any(1), -np.inf, bounds)
        if whole.max() > best.reward:
            best = best._replace(
                table=np.maximum(tables[whole.argmax()], 0), reward=float(whole.max())
            )
        promising = np.flatnonzero(bounds > best.reward)
        promising = promising[np.argsort(bounds[promising], kind="stable")]
        stack.append((tables[promising], bounds[promising], stuck[promising].argmax(1)))
        tables, next_rows = _pop(stack, parents, best.reward)
        if not len(tables) or (nodes >= most_nodes and best.reward > -np.inf):
            return best._replace(nodes=nodes, proved=not len(tables))
        tables = tables.repeat(len(actions), axis=0)
        tables[np.arange(len(tables)), next_rows.repeat(len(actions))] = np.tile(
            actions, len(next_rows)
        )


def _pop(stack: list[Any], count: int, to_beat: float) -> tuple[np.ndarray, np.ndarray]:
    """Take up to `count` tables that are still promising off the stack, with their next rows."""
    taken = []
    while stack and count:
        tables, bounds, next_rows = stack.pop()
        first = max(int(np.searchsorted(bounds, to_beat, side="right")), len(bounds) - count)
        taken.append((tables[first:], next_rows[first:]))
        count -= len(bounds) - first
        if first and bounds[first - 1] > to_beat:
            stack.append((tables[:first], bounds[:first], next_rows[:first]))
    tables, next_rows = map(np.concatenate, zip(*taken, strict=True))
    return tables, next_rows


def _player(task: EnumerableTask, graph: Graph) -> Callable[[np.ndarray], tuple[np.ndarray, ...]]:
    """`follow` for any number of tables, vmapped in chunks of one compiled size."""
    chunk = jax.ShapeDtypeStruct((CHUNK, task.observations.size or 0), jnp.int32)
    many = jax.vmap(lambda table: follow(graph, table, task.horizon or 0))
    program = compile_program(lambda _: jax.jit(many), (chunk,)).result()

    def play(tables: np.ndarray) -> tuple[np.ndarray, ...]:
        padded = np.pad(tables, ((0, -len(tables) % CHUNK), (0, 0)))
        results = [program(part) for part in padded.reshape(-1, *chunk.shape)]
        return tuple(np.concatenate(parts)[: len(tables)] for parts in zip(*results, strict=True))

    return play
