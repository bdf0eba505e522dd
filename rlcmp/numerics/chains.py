"""Long-run reward in finite Markov chains and decision processes, periodic and multichain too."""

from typing import Any, TypeAlias

import numpy as np
import scipy  # It imports `scipy.sparse` on first use, which other tasks need not wait for.

Sparse: TypeAlias = Any
"""An array of `scipy.sparse`, which has no type annotations."""
DENSE_CELLS = 20_000_000
"""The largest table of transitions that is worth work on all its cells."""
_SQUARINGS = 50
_SWEEP_WORK, _SWEEP_OVERHEAD = 500_000_000, 100_000
"""For an iteration that may never settle, in entries visited: about a second or two."""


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
    possible, certain = bool(absorbing.any()), bool(_reachable(chain.T, absorbing).all())
    if not possible or not exact:
        return possible, certain
    absorbed = absorbing.astype(float)
    for _ in _sweeps(chain) if certain else ():
        absorbed = chain @ absorbed
        if absorbed.min() > 1e-8:  # Then the end comes well within the reach of `chain_gains`.
            return True, True
    chance = start @ chain_gains(chain.toarray(), absorbing.astype(float))
    return chance >= 1e-9, chance >= 1 - 1e-9


def gain_is_at_most(
    limit: float, transitions: Sparse, rewards: np.ndarray, start: np.ndarray, exact: bool
) -> bool:
    """Whether it can be shown that no policy earns more than `limit` per step from `start`.

    For any values, no gain exceeds the largest Bellman residual (Puterman 1994, section 8.5).

    Args:
        transitions: CSR [actions × states, states].
        rewards: [actions, states].
        start: [states], a distribution.
        exact: where value iteration does not show it, pay for the linear program.
    """
    graph, moves = mixed_chain(transitions, np.ones((1, *rewards.shape))), transitions.tocoo()
    live = _reachable(graph, start > 0)
    # A step that may leave its component is taken finitely often, so its reward is no gain.
    component = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1]
    lasting = rewards.copy()
    lasting.flat[moves.row[component[moves.row % len(start)] != component[moves.col]]] = (
        rewards.min()
    )
    values = np.zeros(len(start))
    for _ in _sweeps(transitions):
        residual = (lasting + (transitions @ values).reshape(rewards.shape)).max(0) - values
        if residual[live].max() <= limit:
            return True
        values += residual / 2  # Half a step ends any period.
    return exact and start @ optimal_gains(transitions, rewards)[0] <= limit


def _reachable(graph: Sparse, sources: np.ndarray) -> np.ndarray:
    """A mask [states] of those that some path reaches from the mask `sources`."""
    steps = scipy.sparse.csgraph.dijkstra(
        graph, indices=np.flatnonzero(sources), unweighted=True, min_only=True
    )
    return np.isfinite(steps)


def _sweeps(transitions: Sparse) -> range:
    return range(_SWEEP_WORK // (transitions.nnz + transitions.shape[0] + _SWEEP_OVERHEAD))
