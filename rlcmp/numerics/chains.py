"""Long-run reward in finite Markov chains and decision processes, periodic and multichain too."""

from typing import Any

import numpy as np
import scipy  # It imports `scipy.sparse` on first use, which other tasks need not wait for.

type Sparse = Any
"""An array of `scipy.sparse`, which has no type annotations."""
DENSE_CELLS = 20_000_000
"""The largest table of transitions that is worth work on all its cells."""
_SQUARINGS = 50
_SWEEP_WORK, _SWEEP_OVERHEAD = 500_000_000, 100_000
"""For an iteration that may never settle, in entries visited: a few seconds."""


def chain_gains(transitions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Reward per step [..., states] from each state, for `transitions` [..., states, states]."""
    # Standing still half the time keeps the long-run shares and ends any period.
    power = (transitions + np.eye(transitions.shape[-1])) / 2
    for _ in range(_SQUARINGS):
        squared = power @ power
        squared /= squared.sum(-1, keepdims=True)
        power, settled = squared, np.abs(squared - power).max() < 1e-15
        if settled:
            break
    power[power < 1e-15] = 0  # All that is left of passing states.
    return (power @ rewards[..., None])[..., 0]


def optimal_gains(transitions: Sparse, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best reward per step from each state, and an action for each that earns it.

    This is the multichain linear program of Puterman (1994), section 9.3.

    Args:
        transitions: CSR [actions × states, states].
        rewards: [actions, states].
    """
    sparse, (actions, states) = scipy.sparse, rewards.shape
    own = sparse.kron(np.ones((actions, 1)), sparse.eye_array(states), "csr")
    change = transitions - own
    scale = np.abs(rewards).max() or 1.0
    solved = scipy.optimize.linprog(
        np.append(np.ones(states), np.zeros(states)),
        sparse.block_array([[change, None], [-own, change]]),
        np.append(np.zeros(rewards.size), -rewards.ravel() / scale),
        bounds=(None, None),
    )
    if not solved.success:
        raise ArithmeticError(f"The linear program for the optimal gain failed: {solved.message}")
    passing, recurring = -solved.ineqlin.marginals.reshape(2, actions, states)
    policy = np.where(recurring.max(0) > 1e-9, recurring.argmax(0), passing.argmax(0))
    return scale * solved.x[:states], policy


def mixed_chain(transitions: Sparse, policies: np.ndarray) -> Sparse:
    """The chains CSR [policies × states, states] of `policies` [policies, actions, states]."""
    count, _, states = policies.shape
    policy, action, state = cells = policies.nonzero()
    weights = scipy.sparse.csr_array(
        (policies[cells], (policy * states + state, action * states + state)),
        (count * states, transitions.shape[0]),
    )
    return weights @ transitions


def absorption(
    chain: Sparse, start: np.ndarray, absorbing: np.ndarray, exact: bool
) -> tuple[bool, bool]:
    """Whether a chain may end in an absorbing state, and whether it must.

    Args:
        chain: CSR [states, states].
        start: [states], a distribution.
        absorbing: [states], a mask.
        exact: where the graph leaves a doubt, pay for the dense chain. That discounts a chance
            below 1e-9, and an end too far off for any run to see.
    """
    live = _reachable(chain, start > 0)
    chain, start, absorbing = chain[live][:, live], start[live], absorbing[live]
    trapped = ~_reachable(chain.T, absorbing)
    possible, certain = bool(absorbing.any()), not trapped.any()
    if not possible or not exact:
        return possible, certain
    ended = np.column_stack([absorbing] if certain else [absorbing, trapped]).astype(float)
    for _ in _sweeps(chain):
        ended = chain @ ended
        if (ended if certain else start @ ended).min() > 1e-8:
            return possible, certain
    chance = start @ chain_gains(chain.toarray(), absorbing.astype(float))
    return chance >= 1e-9, chance >= 1 - 1e-9


def may_earn_more(
    floor: float, transitions: Sparse, rewards: np.ndarray, start: np.ndarray, exact: bool
) -> bool:
    """Whether a policy may earn more per step than `floor`, which every state in reach can secure.

    In value iteration, no gain exceeds the largest Bellman residual, and the greedy policy earns
    at least the smallest residual that it can reach.

    Args:
        transitions: CSR [actions × states, states].
        rewards: [actions, states].
        start: [states], a distribution.
        exact: where those bounds leave a doubt, pay for the linear program. Otherwise say yes.
    """
    graph, moves = mixed_chain(transitions, np.ones((1, *rewards.shape))), transitions.tocoo()
    live, states = _reachable(graph, start > 0), len(start)
    # A step that may leave its component is taken finitely often, so its reward is no gain.
    component = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1]
    leaving, lasting = component[moves.row % states] != component[moves.col], rewards.copy()
    lasting.flat[moves.row[leaving]] = rewards.min()
    limit = floor + 1e-9 * np.abs(rewards).max()
    values, secured = np.zeros(states), np.full(states, floor)
    for sweep in _sweeps(transitions):
        q_values = lasting + (transitions @ values).reshape(-1, states)
        residual = q_values.max(0) - values
        if (most := residual[live].max()) <= limit:
            return False
        if sweep.bit_count() == 1:  # A search of the graph costs many sweeps.
            greedy = transitions[q_values.argmax(0) * states + np.arange(states)]
            halfway = (floor + most) / 2
            secured[~_reachable(greedy.T, residual < halfway) & (secured < halfway)] = halfway
        secured = (transitions @ secured).reshape(-1, states).max(0)
        if start @ secured > limit:
            return True
        values += residual / 2  # Half a step ends any period.
    return not exact or start @ optimal_gains(transitions, rewards)[0] > limit


def _reachable(graph: Sparse, sources: np.ndarray) -> np.ndarray:
    """A mask [states] of those that some path reaches from the mask `sources`."""
    steps = scipy.sparse.csgraph.dijkstra(
        graph, indices=np.flatnonzero(sources), unweighted=True, min_only=True
    )
    return np.isfinite(steps)


def _sweeps(transitions: Sparse) -> range:
    return range(_SWEEP_WORK // (transitions.nnz + transitions.shape[0] + _SWEEP_OVERHEAD))
