"""Measure how much an agent earns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlcmp.accelerator.devices import on_the_cpu
from rlcmp.accelerator.loops import cond, while_any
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

BLOCK = 4096
"""Sums are kept in blocks of this many steps, so that float32 stays accurate over billions."""
LAST_STEP = 2**31 - BLOCK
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


class Sitting(NamedTuple):
    """The copies of a task, partway through playing a number of steps."""

    workers: Worker
    counting: Array
    """Whether each is in an episode that began in time."""
    totals: tuple[RunningSum, RunningSum]
    """Of each one's rewards and clock."""


class Segment(NamedTuple):
    """A part of an evaluation: its steps from `first` to `until`, both multiples of `BLOCK`."""

    first: Any = 0
    until: Any = LAST_STEP
    sitting: Sitting | None = None
    """Where the last segment ended. The first ignores it."""


WHOLE = Segment()


class Outcome(NamedTuple):
    """Of a segment."""

    tally: Tally
    goes_on: Array
    sitting: Sitting | None
    """None where whole episodes are played, which takes one segment."""


def evaluate(
    task: TaskSpec, policy: Policy, key: Array, steps: Any, play: Play, segment: Segment = WHOLE
) -> Outcome:
    """The tally of `policy` is exact if neither it nor the task involves chance."""
    agent, episodes = _player(task, policy, play)
    if episodes is None:
        return play_steps(task, agent, key, steps, play.copies, segment)
    return Outcome(play_episodes(task, agent, key, episodes)[0], jnp.bool_(False), None)


def first_sitting(task: TaskSpec, policy: Policy, key: Array, play: Play) -> Sitting | None:
    agent, episodes = _player(task, policy, play)
    return _sit_down(task, agent, key, play.copies) if episodes is None else None


def play_steps(
    task: TaskSpec, agent: Agent, key: Array, steps: Any, repeats: int, segment: Segment = WHOLE
) -> Outcome:
    """Play `repeats` copies for `steps` steps each.

    Episodes that are under way by then are played to their end: dropping them would favour
    short ones.
    """
    end = jnp.asarray(steps, jnp.int32) + (task.horizon or 1) - 1

    def play_step(time: Array, sitting: Sitting) -> Sitting:
        workers, counting, sums = sitting
        workers, seen = _step_all(task, agent, workers, key, time, repeats, restart=True)
        reward, clock = seen.reward, seen.duration
        if task.horizon is not None:
            reward, clock = jnp.where(counting, reward, 0), counting & seen.ended
            counting &= ~seen.ended | (time + 1 < steps)
        return Sitting(workers, counting, (sums[0].plus(reward), sums[1].plus(clock)))

    def play_block(carry: tuple[Array, Sitting]) -> tuple[Array, Sitting]:
        first, before = carry
        last = jnp.minimum(first + BLOCK, end)
        after = lax.fori_loop(first, last, play_step, before._replace(totals=fresh.totals))
        reward, clock = (x.plus(y.total) for x, y in zip(before.totals, after.totals, strict=True))
        return last, after._replace(totals=(reward, clock))

    def going(carry: tuple[Array, Sitting], until: Any = segment.until) -> Array:
        time, sitting = carry
        return (time < jnp.minimum(end, until)) & (task.horizon is None or sitting.counting.any())

    start = fresh = _sit_down(task, agent, key, repeats)
    if segment.sitting is not None:
        start = cond(segment.first == 0, lambda: fresh, lambda: segment.sitting)
    time, sitting = while_any(going, play_block, (jnp.int32(segment.first), start))
    reward, clock = (pairwise_sum(x.total) for x in sitting.totals)
    tally = Tally(reward, clock, worst_fault(sitting.workers))
    return Outcome(tally, going((time, sitting), LAST_STEP), sitting)


def play_episodes(task: TaskSpec, agent: Agent, key: Array, episodes: int) -> tuple[Tally, Array]:
    """Play one episode in each of `episodes` copies; also count the steps that they lasted."""
    if isinstance(task.simulator, EnumerableTask) and episodes == task.simulator.starts:
        first_state = task.simulator.start
        workers = lanewise(lambda i: worker_at(task, agent, first_state(i)))(jnp.arange(episodes))
        workers = watched(task, agent, workers)
    else:
        workers = start_workers(task, agent, key, episodes)._replace(deck=None)

    is_short = (task.horizon or 0) <= _SHORT_EPISODE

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
        returns = (
            returns._replace(total=returns.total + reward) if is_short else returns.plus(reward)
        )
        return time + 1, workers._replace(fault=fault), live & ~seen.ended, returns, steps + live

    zeros = RunningSum.zeros(episodes), jnp.zeros(episodes, jnp.int32)
    start = jnp.int32(0), workers, jnp.ones(episodes, bool), *zeros
    passes = (is_short and isinstance(task.simulator, EnumerableTask) and task.horizon) or 1
    _, workers, _, returns, steps = while_any(going, play_step, start, passes)
    tally = Tally(pairwise_sum(returns.total), jnp.float32(episodes), worst_fault(workers))
    return tally, steps.sum()


def play_once(play: Callable[[Array], Any], seed: int) -> Any:
    """Compile `play(key)` as training is, and bring its result to the host."""
    with on_the_cpu():
        key = jax.random.key(np.uint32(seed), impl="threefry2x32")
        traced = Traced(play, key)
    program = compile_program(lambda mark: jax.jit(mark(traced.__call__)), (key,))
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
            return play_steps(task, agent, key, length, 1).tally, None
        return play_episodes(task, agent, key, length)

    # Whichever there are enough of, episodes or individuals, go in a CPU's vector lanes.
    has_enough = task.horizon is not None and length >= _ENOUGH_LANES
    return (jax.vmap(play) if has_enough else vmap(play))(genomes)


def _player(task: TaskSpec, policy: Policy, play: Play) -> tuple[Agent, int | None]:
    """The agent, and how many episodes it plays; None if it plays a number of steps."""
    agent = agent_of(task, policy)._replace(is_trusted=False)
    if sample := play.is_sampled and getattr(policy, "sample", None):
        agent = agent._replace(decide=sample)
    elif isinstance(task.simulator, EnumerableTask):
        return agent, task.simulator.starts
    return agent, play.copies if play.by_episode else None


def _sit_down(task: TaskSpec, agent: Agent, key: Array, repeats: int) -> Sitting:
    zeros = RunningSum.zeros(repeats), RunningSum.zeros(repeats)
    return Sitting(start_workers(task, agent, key, repeats), jnp.ones(repeats, bool), zeros)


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
