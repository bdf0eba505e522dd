"""Measure how much an agent earns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlcmp.cpu.kernel import compile_program
from rlcmp.cpu.lanes import lanewise, vmap
from rlcmp.cpu.traced import Traced
from rlcmp.engine.faults import worst_fault
from rlcmp.engine.policy import Agent, Policy, agent_of
from rlcmp.engine.rollout import (
    Transition,
    Worker,
    completed,
    interact,
    start_workers,
    step_noise,
    watched,
    worker_at,
)
from rlcmp.numerics.sums import RunningSum, pairwise_sum
from rlcmp.tasks.base import EnumerableTask
from rlcmp.tasks.spec import TaskSpec

# Sums are kept in blocks of this many steps, so that float32 stays accurate over billions.
_BLOCK = 4096
_ENOUGH_LANES = 16
_SHORT_EPISODE = 12
"""Up to this horizon a plain sum is accurate enough."""


class Tally(NamedTuple):
    """Totals over all copies of the task; `Task.score(reward, clock)` is the score."""

    reward: Array
    clock: Array
    """Time that passed in a continuing task, or the number of episodes."""
    fault: Array
    """The code of a `Fault`. With one, the totals mean nothing."""


class Play(NamedTuple):
    """The settings of an evaluation that shape its program."""

    copies: int = 1
    by_episode: bool = False
    """Whether each copy plays one episode, or else a number of steps."""
    is_sampled: bool = False
    """Whether a policy that can draw its actions does so."""


def evaluate(task: TaskSpec, policy: Policy, key: Array, steps: Any, play: Play) -> Tally:
    """The tally of `policy`, which is exact if neither it nor the task involves chance."""
    agent = agent_of(task, policy)._replace(is_trusted=False)
    if sample := play.is_sampled and getattr(policy, "sample", None):
        agent = agent._replace(decide=sample)
    elif isinstance(task.simulator, EnumerableTask):
        return play_episodes(task, agent, key, task.simulator.starts)[0]
    if play.by_episode:
        return play_episodes(task, agent, key, play.copies)[0]
    return play_steps(task, agent, key, steps, play.copies)


def play_steps(task: TaskSpec, agent: Agent, key: Array, steps: Any, repeats: int) -> Tally:
    """Play `repeats` copies for `steps` steps each.

    Episodes that are under way by then are played to their end: dropping them would favour
    short ones.
    """
    end = jnp.asarray(steps, jnp.int32) + (task.horizon or 1) - 1

    def play_step(time: Array, carry: Any) -> Any:
        workers, counting, sums = carry
        workers, seen = _step_all(task, agent, workers, key, time, repeats, restart=True)
        reward, clock = seen.reward, seen.duration
        if task.horizon is not None:
            reward, clock = jnp.where(counting, reward, 0), counting & seen.ended
            counting &= ~seen.ended | (time + 1 < steps)
        return workers, counting, (sums[0].plus(reward), sums[1].plus(clock))

    def play_block(carry: Any) -> Any:
        first, workers, counting, totals = carry
        last = jnp.minimum(first + _BLOCK, end)
        workers, counting, sums = lax.fori_loop(first, last, play_step, (workers, counting, zeros))
        totals = tuple(total.plus(x.total) for total, x in zip(totals, sums, strict=True))
        return last, workers, counting, totals

    def going(carry: Any) -> Array:
        return (carry[0] < end) & (task.horizon is None or carry[2].any())

    zeros = RunningSum.zeros(repeats), RunningSum.zeros(repeats)
    start = jnp.int32(0), start_workers(task, agent, key, repeats), jnp.ones(repeats, bool), zeros
    _, workers, _, (reward, clock) = lax.while_loop(going, play_block, start)
    return Tally(pairwise_sum(reward.total), pairwise_sum(clock.total), worst_fault(workers))


def play_episodes(task: TaskSpec, agent: Agent, key: Array, episodes: int) -> tuple[Tally, Array]:
    """Play one episode in each of `episodes` copies; also count the steps that they lasted."""
    if isinstance(task.simulator, EnumerableTask) and episodes == task.simulator.starts:
        first_state = task.simulator.start
        workers = lanewise(lambda i: worker_at(task, agent, first_state(i)))(jnp.arange(episodes))
        workers = watched(task, agent, workers)
    else:
        workers = start_workers(task, agent, key, episodes)._replace(deck=None)

    def going(carry: Any) -> Array:
        time, _, live, *_ = carry
        # Most episodes of an enumerable task run to the horizon, and a plain count is cheaper.
        return time < task.horizon if isinstance(task.simulator, EnumerableTask) else live.any()

    def play_step(carry: Any) -> Any:
        time, before, live, returns, steps = carry
        workers, seen = _step_all(task, agent, before, key, time, episodes, restart=False)
        # Past the end of its episode a copy steps on, and may do anything.
        fault = jax.tree.map(partial(jnp.where, live), workers.fault, before.fault)
        reward = jnp.where(live, seen.reward, 0)
        is_short = (task.horizon or 0) <= _SHORT_EPISODE
        returns = (
            returns._replace(total=returns.total + reward) if is_short else returns.plus(reward)
        )
        return time + 1, workers._replace(fault=fault), live & ~seen.ended, returns, steps + live

    zeros = RunningSum.zeros(episodes), jnp.zeros(episodes, jnp.int32)
    start = jnp.int32(0), workers, jnp.ones(episodes, bool), *zeros
    _, workers, _, returns, steps = lax.while_loop(going, play_step, start)
    tally = Tally(pairwise_sum(returns.total), jnp.float32(episodes), worst_fault(workers))
    return tally, steps.sum()


def play_once(play: Callable[[Array], Any], seed: int) -> Any:
    """Compile `play(key)` as training is, and bring its result to the host."""
    key = jax.random.key(np.uint32(seed), impl="threefry2x32")
    traced = Traced(play, key)
    program = compile_program(
        lambda mark: jax.jit(mark(traced.__call__)), (key,), jax.default_backend()
    )
    return jax.device_get(program.result()(key))


def play_population(
    task: TaskSpec, policy_of: Callable[[Array], Policy], genomes: Array, key: Array, length: int
) -> tuple[Tally, Array | None]:
    """Play each of `genomes` [individuals, genes] for `length` episodes, on the same random events.

    Also gives the steps that each took. In a continuing task, `length` is that number.
    """

    def play(genome: Array) -> tuple[Tally, Array | None]:
        agent = agent_of(task, policy_of(genome))
        if task.horizon is None:
            return play_steps(task, agent, key, length, 1), None
        return play_episodes(task, agent, key, length)

    # Whichever there are enough of, episodes or individuals, go in a CPU's vector lanes.
    has_enough = task.horizon is not None and length >= _ENOUGH_LANES
    return (jax.vmap(play) if has_enough else vmap(play))(genomes)


def _step_all(
    task: TaskSpec,
    agent: Agent,
    workers: Worker,
    key: Array,
    time: Array,
    count: int,
    *,
    restart: bool,
) -> tuple[Worker, Transition]:
    def step(worker: Worker, number: Array) -> tuple[Worker, Transition]:
        return interact(task, agent, worker, number, step_noise(key, number, time, restart=restart))

    workers, seen = lanewise(step)(workers, jnp.arange(count))
    return workers, completed(seen)
