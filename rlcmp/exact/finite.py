"""The fully observed optimum of a finite task, and its best deterministic memoryless policy."""

import math
from collections.abc import Callable

import numpy as np

from rlcmp.exact.policy_search import MEMORYLESS, table_policy
from rlcmp.exact.solution import Solution
from rlcmp.numerics.chains import chain_gains, mixed_chain, optimal_gains
from rlcmp.tasks.finite import FiniteTask

MAX_WORK, QUICK_WORK = 2e11, 2e9
"""Roughly, multiplications."""
_CHUNK_CELLS = 2_000_000
_OVERHEAD = 10_000
"""The least work in a step of backward induction, or for a row of the linear program."""


def solve_finite(task: FiniteTask, quick: bool) -> Solution:
    budget = QUICK_WORK if quick else MAX_WORK
    if _work(task) > budget:
        return Solution("there are too many states or steps to solve")
    bound, by_state = _fully_observed(task)
    tables, how = _candidates(task, by_state, budget)
    if tables is None:
        return Solution(f"{how}; the bound is the fully observed optimum", bound=bound)
    scores = exact_scores(task, tables)
    score, policy = float(scores.max()), table_policy(task.observations, tables[scores.argmax()])
    if score >= bound - 1e-7 * np.abs(task.expected_rewards).max():
        return Solution(how, score, score, "all", policy)
    among = MEMORYLESS if how.startswith("exhaustive") else None
    return Solution(f"{how}; the bound is the fully observed optimum", score, bound, among, policy)


def exact_scores(task: FiniteTask, tables: np.ndarray) -> np.ndarray:
    """The score of each of `tables` [policies, observations], from its Markov chain."""
    chunks = math.ceil(len(tables) * task.expected_rewards.size**2 / _CHUNK_CELLS)
    return np.concatenate(
        [_scores(task, x) for x in np.array_split(tables, min(chunks, len(tables)))]
    )


def _work(task: FiniteTask) -> float:
    """For the fully observed optimum."""
    actions, states, _ = task.transitions.shape
    if task.horizon is None:
        return actions * states * max(states**2 / 10, _OVERHEAD)
    return task.horizon * max(task.transition_rows.nnz + 2 * actions * states, _OVERHEAD)


def _scores(task: FiniteTask, tables: np.ndarray) -> np.ndarray:
    actions, states, observations = task.emissions.shape
    chosen = (tables[:, None, :] == np.arange(actions)[:, None]).reshape(-1, tables.shape[1])
    acts = (chosen @ task.first_emissions.T).reshape(-1, actions, states)
    if task.observations.size == observations:
        # What is seen depends on the state alone, so a chain over states is enough.
        if len(tables) == 1 and task.horizon is not None and _work(task) < states**3:
            return np.array([_backward_induction(task, lambda q: (acts[0] * q).sum(0))[0]])
        start, pay = task.start, (acts * task.expected_rewards).sum(1)
        moves = mixed_chain(task.transition_rows, acts).toarray().reshape(-1, states, states)
    else:
        start, pay = (task.start * acts).reshape(len(tables), -1), task.expected_rewards.ravel()
        acts = (chosen[:, :-1] @ task.emission_rows.T).reshape(-1, actions, actions, states)
        transitions = task.transition_rows.toarray().reshape(actions, states, states)
        moves = np.einsum("ast,pbat->pasbt", transitions, acts).reshape(-1, len(pay), len(pay))
    values = chain_gains(moves, pay) if task.horizon is None else _returns(moves, pay, task.horizon)
    return (start * values).sum(-1)


def _returns(moves: np.ndarray, pay: np.ndarray, horizon: int) -> np.ndarray:
    """The expected sum of `horizon` rewards from each state, by doubling."""
    total, block = np.zeros(moves.shape[:2])[..., None], pay[..., None]
    while horizon:
        if horizon % 2:
            total = block + moves @ total
        block, moves, horizon = block + moves @ block, moves @ moves, horizon // 2
    return total[..., 0]


def _fully_observed(task: FiniteTask) -> tuple[float, np.ndarray]:
    """The optimum for one who sees the state (and the time), and its first action in each state."""
    if task.horizon is None:
        gains, policy = optimal_gains(task.transition_rows, task.expected_rewards)
        return float(task.start @ gains), policy
    bound, q_values = _backward_induction(task, lambda q: q.max(0))
    return bound, q_values.argmax(0)


def _backward_induction(
    task: FiniteTask, state_values: Callable[[np.ndarray], np.ndarray]
) -> tuple[float, np.ndarray]:
    """The mean return and the first step's action values [actions, states], given how to act."""
    pay, q_values = task.expected_rewards, np.zeros_like(task.expected_rewards)
    for _ in range(task.horizon or 0):
        q_values = pay + (task.transition_rows @ state_values(q_values)).reshape(pay.shape)
    return float(task.start @ state_values(q_values)), q_values


def _candidates(
    task: FiniteTask, by_state: np.ndarray, budget: float
) -> tuple[np.ndarray | None, str]:
    """The tables of actions worth scoring, and how they were chosen."""
    rows, states = task.observations.size, len(task.start)
    seen = task.first_emissions.tocoo()
    shows_state = rows == task.emissions.shape[2] and np.bincount(seen.col).max() == 1
    guided = np.full((1, rows), by_state[0])
    guided[0, seen.col] = by_state[seen.row]
    if shows_state and task.horizon is None:
        return guided, "linear programming"
    side = states if rows == task.emissions.shape[2] else states * task.actions
    work_for_each = 20 * max(side, 16) ** 3
    if rows * math.log(task.actions) <= math.log(budget / work_for_each):
        tables = (
            np.arange(task.actions**rows)[:, None] // task.actions ** np.arange(rows) % task.actions
        )
        return tables, f"exhaustive search of {len(tables):,} policies"
    if shows_state:
        return guided, "backward induction"
    return None, f"{task.actions}^{rows} memoryless policies are too many to search"
