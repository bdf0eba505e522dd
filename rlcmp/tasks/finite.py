"""A finite MDP or POMDP, given as arrays."""

import math
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from numpy.typing import ArrayLike

from rlcmp.errors import notify
from rlcmp.numerics import noise
from rlcmp.numerics.chains import DENSE_CELLS, Sparse, absorption, may_earn_more, mixed_chain
from rlcmp.tasks.base import Step, Task
from rlcmp.tasks.finite_arrays import (
    CHUNK_CELLS,
    as_rows,
    as_table,
    distributions,
    for_each_action,
    outcomes,
    reward_array,
    values_at,
)
from rlcmp.tasks.sampling import Categorical
from rlcmp.tasks.spaces import Discrete


class FiniteState(NamedTuple):
    state: Array
    observation: Array


class FiniteTask(Task):
    """A task with finitely many states, actions and observations.

    The first three arguments may each be a `scipy.sparse.coo_array`, and then cost memory and time
    only for their entries. Each argument is kept under its name, dense or sparse as it came, with
    all its axes and with its distributions scaled to 1.

    Args:
        transitions: [actions, states, next states].
        rewards: [actions, states], [actions, states, next states], or with a last axis for the
            observation as well. An axis of length 1 stands for all its values.
        emissions: [actions, next states, observations], or without the first axis. None shows the
            state itself. If they depend on the action, an episode opens with an extra, blank
            observation.
        start: [states]; by default uniform.
        horizon: the steps in an episode. None makes the task continuing.
    """

    def __init__(
        self,
        transitions: ArrayLike | Sparse,
        rewards: ArrayLike | Sparse,
        emissions: ArrayLike | Sparse | None = None,
        start: ArrayLike | None = None,
        horizon: int | None = None,
    ) -> None:
        self.transitions = distributions("transitions", transitions, (None, None, None))
        actions, states, _ = self.transitions.shape
        self.transitions = distributions("transitions", self.transitions, (actions, states, states))
        first = np.ones(states) / states if start is None else np.asarray(start, float)
        self.start = distributions("start", first, (states,))
        shown = as_table(scipy.sparse.eye_array(states) if emissions is None else emissions)
        shown = for_each_action(shown, actions) if shown.ndim == 2 else shown
        self.emissions = distributions("emissions", shown, (actions, states, None))
        self.rewards = reward_array(rewards, (*self.transitions.shape, self.emissions.shape[2]))
        self._horizon, self._moves = horizon, as_rows(self.transitions)

        self.emission_rows = as_rows(self.emissions)
        """CSR [actions × next states, observations]"""
        self.first_emissions = self.emission_rows[:states]
        """CSR [states, observations]"""
        if (self.emission_rows[states:] != self.emission_rows[:-states]).nnz:
            blank = self.emissions.shape[2]
            self.first_emissions = scipy.sparse.csr_array(
                (np.ones(states), (np.arange(states), np.full(states, blank)))
            )
        self._restarts = np.zeros(states, bool)
        if horizon is None:
            self._restart_if_stuck()

    @property
    def actions(self) -> int:
        return self.transitions.shape[0]

    @property
    def horizon(self) -> int | None:
        return self._horizon

    @cached_property
    def observations(self) -> Discrete:
        return Discrete(self.first_emissions.shape[1])

    @cached_property
    def transition_rows(self) -> Sparse:
        """CSR [actions × states, next states], with any restarts written out."""
        rows = self._moves.shape[0]
        sources = np.where(np.tile(self._restarts, self.actions), rows, np.arange(rows))
        return scipy.sparse.vstack([self._moves, as_rows(self.start)], "csr")[sources]

    @cached_property
    def expected_rewards(self) -> np.ndarray:
        """[actions, states]"""
        shape, rewards, shown = self.transitions.shape[:2], self.rewards, self._paying_emissions
        if shown is not None and rewards.shape[1] == 1:
            # Averaging over observations first saves pairing each with every move.
            seen = shown.tocoo()
            action, following = np.divmod(seen.row, shape[1])
            paid = seen.data * values_at(rewards, (action, following, following, seen.col))
            rewards, shown = np.bincount(seen.row, paid).reshape(shape[0], 1, -1, 1), None
        moves, expected = self._moves.tocoo(), np.zeros(shape)
        # Dense rewards may be far fewer than the steps that earn them.
        chunked = shown is not None and isinstance(rewards, np.ndarray)
        step = math.ceil(CHUNK_CELLS / rewards.shape[3]) if chunked else moves.nnz
        for first in range(0, moves.nnz, step):
            cells, chances = outcomes(moves, shown, slice(first, first + step))
            np.add.at(expected, cells[:2], chances * values_at(rewards, cells))
        return expected

    def reset(self, key: Array) -> FiniteState:
        first, second = noise.words(key)
        state = self._draws["start"].draw(jnp.int32(0), first)
        return FiniteState(state, self._draws["first_emissions"].draw(state, second))

    def observe(self, state: FiniteState) -> Array:
        return state.observation

    def step(self, state: FiniteState, action: Array, key: Array) -> Step:
        (first, second), states, draws = noise.words(key), len(self.start), self._draws
        move = draws["transitions"].entry(action * states + state.state, first)
        following = draws["transitions"].outcome(move)
        if self._restarts.any():
            restarts = jnp.asarray(self._restarts)[state.state]
            following = jnp.where(restarts, draws["start"].draw(jnp.int32(0), first), following)
        emission = draws["emissions"].entry(action * states + following, second)
        observation = draws["emissions"].outcome(emission)
        reward = self._reward((action, state.state, following, observation), move, emission)
        if self._restarts.any():
            pay = jnp.asarray(self.expected_rewards.ravel(), jnp.float32)
            reward = jnp.where(restarts, pay[action * states + state.state], reward)
        # Only where nothing more can be earned is an end the same as playing to the horizon.
        over = self._absorbing & ~self.expected_rewards.any(0) & (self.horizon is not None)
        terminated = jnp.asarray(over)[following] if over.any() else False
        return Step(FiniteState(following, observation), reward, terminated=terminated)

    def _reward(self, indices: tuple[Array, ...], move: Array, emission: Array) -> Array:
        """Dense rewards are found by their four `indices`, and sparse ones by the entries drawn."""
        if isinstance(self.rewards, np.ndarray):
            cell = jnp.int32(0)
            for index, side in zip(indices, self.rewards.shape, strict=True):
                cell = cell * side + index if side > 1 else cell
            return jnp.asarray(self.rewards.ravel(), jnp.float32)[cell]
        rewards, offsets = self._step_rewards
        place = move if offsets is None else jnp.asarray(offsets)[move] + emission
        return jnp.asarray(rewards)[place]

    @cached_property
    def _step_rewards(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The reward of each of `outcomes`; and by move, the offset from an emission's entry."""
        moves, shown, states = self._moves.tocoo(), self._paying_emissions, len(self.start)
        rewards = values_at(self.rewards, outcomes(moves, shown)[0]).astype(np.float32)
        if shown is None:
            return rewards, None
        rows = moves.row // states * states + moves.col
        return rewards, (np.diff(shown.indptr)[rows].cumsum() - shown.indptr[rows + 1]).astype(
            np.int32
        )

    @property
    def _paying_emissions(self) -> Sparse | None:
        """The emissions, if rewards depend on them."""
        return self.emission_rows if self.rewards.shape[3] > 1 else None

    @cached_property
    def _draws(self) -> dict[str, Categorical]:
        return {
            "start": Categorical(as_rows(self.start)),
            "first_emissions": Categorical(self.first_emissions),
            "transitions": Categorical(self._moves),
            "emissions": Categorical(self.emission_rows),
        }

    @cached_property
    def _absorbing(self) -> np.ndarray:
        rows, states = np.arange(self._moves.shape[0]), len(self.start)
        return (self._moves[rows, rows % states] == 1).reshape(-1, states).all(0)

    def _restart_if_stuck(self) -> None:
        """Lead absorbing states back to the start, if a policy can do no better than end in any."""
        absorbing = self._absorbing
        if not self.start[~absorbing].any() or not absorbing.any():
            return
        shape, pay = self.transitions.shape, self.expected_rewards
        exact = isinstance(self.transitions, np.ndarray) or math.prod(shape) <= DENSE_CELLS
        at_random = mixed_chain(self._moves, np.full((1, *pay.shape), 1 / self.actions))
        possible, certain = absorption(at_random, self.start, absorbing, exact)
        if not possible:
            return
        worst_end = pay[:, absorbing].max(0).min()
        if not certain or may_earn_more(worst_end, self._moves, pay, self.start, exact):
            notify(
                "with no horizon, a learner that falls into one of this task's absorbing states "
                "stays there, and learns no more. Set horizon to train in episodes."
            )
            return
        self._restarts = absorbing
        notify(
            "with no horizon, this task's absorbing states would give policies the same score, "
            "so they now lead back to the start. Set horizon to score whole episodes."
        )
