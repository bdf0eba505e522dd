"""The unreliable factory: task 2 of Descause (2019), after Mahadevan et al. (1997)."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rlcmp.accelerator.loops import pieces
from rlcmp.numerics import noise
from rlcmp.options.declaration import Depends, option
from rlcmp.tasks.base import Step, Task
from rlcmp.tasks.sampling import AliasTable, erlang, uniforms
from rlcmp.tasks.spaces import Box, Levels, Observability, Space

CAPACITIES = (30, 20, 15, 15, 10)
PRICES = (9.0, 7.0, 16.0, 20.0, 25.0)
DEMAND_GAPS = (6.0, 9.0, 21.0, 26.0, 30.0)
REPAIR_COST, MAINTENANCE_COST = 5000.0, 500.0
# The shape and mean of each gamma distribution. Product i, from 1, takes i for an item.
ITEM_SHAPE = 8
FAILURE_SHAPE, FAILURE_MEAN = 6, 300.0
REPAIR_SHAPE, REPAIR_MEAN = 2, 50.0
MAINTENANCE_TIME = (20.0, 40.0)

_BINS = {"high": (1, 10), "medium": (5, 100), "low": (10, 300)}
"""The width of a bin of stock, and of time."""
_LAST_BINNED_TIME = 1000
_TYPICAL_OLD_AGE = 750


class FactoryState(NamedTuple):
    """All times count from now, since a float32 clock that only grew would lose its precision."""

    stock: Array
    next_demands: Array
    next_failure: Array
    age: Array
    """The time since the last repair or maintenance ended."""


class _Shift(NamedTuple):
    """A decision in progress. Times count from its start."""

    events: Array
    stock: Any
    next_demands: Any
    """In the loop over events, both are in `pieces`."""
    next_item: Array
    income: Array
    over: Array


@dataclass(frozen=True)
class Factory(Task):
    """Choose which product a machine makes next, or maintain it before it fails.

    The observation is the stocks, then the time since the last service. There is an action for
    each product, which lasts until its buffer is full or a repair ends, and then one to maintain.
    """

    observability: Observability = option(
        "full",
        "Stocks and time come in bins of 1 and 10 (high), 5 and 100 (medium) or 10 and 300 (low).",
    )
    products: int = option(
        Depends("observability", {"full": 5}, 2), "Kinds of product.", at_least=1, at_most=5
    )
    demand: Literal["poisson_process", "poisson_gaps"] = option(
        "poisson_process", "Gaps between demands are exponential, or themselves Poisson numbers."
    )
    clock: Literal["time", "decisions"] = option(
        "time", "What reward is averaged and discounted over."
    )

    @property
    def actions(self) -> int:
        return self.products + 1

    @property
    def unit(self) -> str:
        return "reward per unit time" if self.clock == "time" else "reward per decision"

    @functools.cached_property
    def observations(self) -> Space:
        capacities = CAPACITIES[: self.products]
        if self.observability == "full":
            return Box(0, [*capacities, np.inf], scale=[*capacities, _TYPICAL_OLD_AGE])
        stock_bin, time_bin = _BINS[self.observability]
        tops = [*(x // stock_bin for x in capacities), _LAST_BINNED_TIME // time_bin]
        return Levels([range(top + 1) for top in tops])

    def reset(self, key: Array) -> FactoryState:
        products = jnp.arange(self.products)
        demands = self._demand_gap(products, noise.words(key, products + 1)[0])
        failure = _gamma(uniforms(key, 0, FAILURE_SHAPE), FAILURE_MEAN)
        return FactoryState(jnp.zeros(self.products), demands, failure, jnp.float32(0))

    def observe(self, state: FactoryState) -> Array:
        if self.observability == "full":
            return jnp.append(state.stock, state.age)
        stock_bin, time_bin = _BINS[self.observability]
        age = jnp.minimum(state.age, _LAST_BINNED_TIME)
        # Half a unit keeps whole numbers clear of the rounding at a bin's edge.
        return jnp.floor(jnp.append((state.stock + 0.5) / stock_bin, age / time_bin))

    def step(self, state: FactoryState, action: Array, key: Array) -> Step:
        maintaining = action == self.products
        upkeep, *draws = uniforms(key, 0, 1 + REPAIR_SHAPE + FAILURE_SHAPE)
        shortest, longest = MAINTENANCE_TIME
        stops = jnp.where(maintaining, 0.0, state.next_failure)
        repair = _gamma(draws[:REPAIR_SHAPE], REPAIR_MEAN)
        serviced_at = stops + jnp.where(
            maintaining, shortest + (longest - shortest) * upkeep, repair
        )

        shift = self._work(state, action, key, stops, serviced_at)
        serviced = shift.next_item >= stops
        duration = jnp.where(serviced, serviced_at, shift.next_item)
        cost = jnp.where(maintaining, MAINTENANCE_COST, jnp.where(serviced, REPAIR_COST, 0.0))
        fresh_failure = _gamma(draws[REPAIR_SHAPE:], FAILURE_MEAN)
        following = FactoryState(
            stock=shift.stock,
            next_demands=shift.next_demands - duration,
            next_failure=jnp.where(serviced, fresh_failure, state.next_failure - duration),
            age=jnp.where(serviced, 0.0, state.age + duration),
        )
        return Step(following, shift.income - cost, duration if self.clock == "time" else 1.0)

    def _work(
        self, state: FactoryState, action: Array, key: Array, stops: Array, serviced_at: Array
    ) -> _Shift:
        """Go from event to event until the buffer is full, or the machine `stops` and is back."""
        products = pieces(np.arange(self.products))
        capacity = jnp.asarray(CAPACITIES, jnp.float32)[action]

        item_scale = (action + 1.0) / ITEM_SHAPE

        def waits(event: Array, is_demand: Array, wanted: Array) -> tuple[Array, Array]:
            """A gap and an item's time. An event needs only one, so they share their work."""
            first, *rest = uniforms(key, event, ITEM_SHAPE)
            spell = erlang([first, jnp.where(is_demand, 1, math.prod(rest))])
            if self.demand == "poisson_process":
                return _exponential_gap(wanted, spell), spell * item_scale
            return self._demand_gap(wanted, noise.words(key, event)[0]), spell * item_scale

        def next_event(shift: _Shift) -> _Shift:
            event = shift.events + 1
            working = shift.next_item < stops
            soonest = functools.reduce(jnp.minimum, [x.min() for x in shift.next_demands])
            firsts = zip(shift.next_demands, products, strict=True)
            wanted = functools.reduce(
                jnp.minimum,
                [jnp.where(x == soonest, own, self.products).min() for x, own in firsts],
            )
            is_demand = soonest <= jnp.where(working, shift.next_item, serviced_at)
            is_item = working & ~is_demand
            gap, item = waits(event, is_demand, wanted)
            stocks, demands, income, made_so_far = [], [], shift.income, jnp.float32(0)
            for own, stock, demand in zip(products, shift.stock, shift.next_demands, strict=True):
                asked, made = is_demand & (own == wanted), own == action
                sold = asked & (stock > 0)
                stocks.append(stock - sold + (is_item & made & (stock < capacity)))
                demands.append(demand + jnp.where(asked, gap, 0))
                income += jnp.where(sold, np.array(PRICES)[own], 0).sum()
                made_so_far += jnp.where(made, stock, 0).sum()
            full = made_so_far + 1 >= capacity
            return _Shift(
                events=event,
                stock=stocks,
                next_demands=demands,
                next_item=shift.next_item + jnp.where(is_item & ~full, item, 0),
                income=income,
                over=~is_demand & (full | ~working),
            )

        first = jnp.int32(1)
        start = _Shift(
            first,
            pieces(state.stock),
            pieces(state.next_demands),
            waits(first, jnp.bool_(False), action)[1],
            jnp.float32(0),
            jnp.bool_(False),
        )
        end = lax.while_loop(lambda shift: ~shift.over, next_event, start)
        return end._replace(stock=jnp.hstack(end.stock), next_demands=jnp.hstack(end.next_demands))

    def _demand_gap(self, product: Array, word: Array) -> Array:
        if self.demand == "poisson_gaps":
            return _poisson_gaps().draw(product, word).astype(jnp.float32)
        return _exponential_gap(product, erlang([noise.uniform(word)]))


def _exponential_gap(product: Array, unit_exponential: Array) -> Array:
    return unit_exponential * jnp.asarray(DEMAND_GAPS)[product]


def _gamma(draws: list[Array], mean: Array | float) -> Array:
    return erlang(draws) * (mean / len(draws))


@functools.cache
def _poisson_gaps() -> AliasTable:
    """Gaps of 128 and more, which this leaves out, have a probability below 1e-39."""
    chances = [[m**k * math.exp(-m) / math.factorial(k) for k in range(128)] for m in DEMAND_GAPS]
    return AliasTable(np.array(chances))
