"""Share the structures of a plan out between the CPU's cores and the accelerators.

The rule follows from sizes and never from timings, so the same command makes the same choice.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from rlcmp.accelerator import devices
from rlcmp.accelerator.devices import Devices
from rlcmp.config.settings import SHORT_RUNS_IN_ONE
from rlcmp.cpu.runs import trains_in_lanes
from rlcmp.experiment import capacity
from rlcmp.experiment.cost import Seconds, evaluation_work, training_work
from rlcmp.experiment.plan import Plan, Seeds, Structure
from rlcmp.experiment.sites import Site
from rlcmp.numerics.tracing import size_in_bytes

_USUAL_SEEDS = 16
_COMPILING_SECONDS = 10.0
_TRACING_SECONDS = 2.0
"""Tracing for an accelerator holds up everything else for about this long."""
_CAUTION = 2.0
"""Were an accelerator this much slower than its estimate, it should still beat the cores alone."""


class Demand(NamedTuple):
    """What a plan asks of one structure."""

    runs: float = 0
    """In full runs' worth, for the usual number of seeds."""
    widest: float = 0
    """The most runs that can be ready together."""
    in_series: float = 0
    """The full runs' worth that must wait for each other."""


class Placement:
    """
    Args:
        device: in place of the config's own.
    """

    def __init__(self, plan: Plan, device: str | None = None) -> None:
        self._plan, self._device = plan, device or plan.config.settings.device
        self.cores, self.accelerators = devices.cores(), devices.chosen_accelerators(self._device)
        self._structures: dict[tuple[str, str], set[Structure]] = defaultdict(set)
        self.demands = self._demands()
        self.sites = self._placed(list(self.demands))

    def site(self, structure: Structure) -> Site:
        if structure not in self.sites:  # Only a stored seed that is no longer asked for has it.
            self.demands[structure] = Demand(1, 1, 1)
            self.sites |= self._placed([structure])
        return self.sites[structure]

    @property
    def cpu_batches(self) -> int:
        """How many train at once. One alone leaves cores idle, if it is small or being stored."""
        sizes = [self.batch_bytes(x) for x, site in self.sites.items() if site.platform == "cpu"]
        fitting = capacity.host_bytes() // 2 // max(sizes, default=1)
        return max(min(len(self.cores.members) // 2, fitting), 1)

    def batch_bytes(self, structure: Structure) -> int:
        runs = math.ceil(self.demands[structure].widest)
        return self.sites[structure].batch_bytes(structure.footprint, runs)

    def platforms(self, task: str, method: str) -> list[str]:
        return sorted({self.sites[x].platform for x in self._structures[task, method]})

    def in_use(self) -> list[Devices]:
        platforms = {site.platform for site in self.sites.values()}
        return [x for x in (self.accelerators, self.cores) if x and x.platform in platforms]

    def ahead_of(self, seeds: Seeds, finished: Mapping[tuple[str, str], int]) -> Seeds:
        """The seeds to train for a round: on an accelerator, also later ones that are free."""
        return {
            pair: count if finished.get(pair, 0) >= count else self._ahead(*pair, count)
            for pair, count in seeds.items()
        }

    def __str__(self) -> str:
        text = " and ".join(map(str, self.in_use()))
        if self.accelerators and self.accelerators not in self.in_use():
            return f"{text}, which suit this size better than {self.accelerators}"
        return text

    def _ahead(self, task: str, method: str, seeds: int) -> int:
        tasks = self._plan.tuned_on(task, method)
        sites = [self.sites[x] for label in tasks for x in self._structures[label, method]]
        if method not in self._plan.look[task].compared or any(x.platform == "cpu" for x in sites):
            return seeds
        free = min(x.width * len(x.devices) for x in sites) // self._plan.settings(method)
        rounds, done = self._plan.look[task].rounds, 0
        while done < seeds:
            later = [x for x in rounds if x > done]
            done = max(x for x in later if x <= max(done + free, later[0]))
        return done

    def _demands(self) -> dict[Structure, Demand]:
        plan, demands = self._plan, {}
        most, groups = plan.tuned_seeds(plan.most_seeds()), plan.group(plan.first_runs())
        totals = Counter((x.task, x.method) for runs in groups.values() for x in runs)
        for structure, runs in groups.items():
            demand = Demand()
            for pair, count in Counter((x.task, x.method) for x in runs).items():
                self._structures[pair].add(structure)
                trials, seeds = plan.trials[pair[1]], most[pair] * count / totals[pair]
                is_fixed = plan.config.settings.seeds != "auto"
                usual = seeds if is_fixed else seeds * min(_USUAL_SEEDS / most[pair], 1)
                in_series = 1 + bool(trials) + bool(plan.short_trials[pair[1]]) / SHORT_RUNS_IN_ONE
                demand = Demand(
                    demand.runs + usual * (trials + 1),
                    demand.widest + seeds * plan.settings(pair[1]),
                    max(demand.in_series, in_series),
                )
            demands[structure] = demand
        return demands

    def _placed(self, structures: list[Structure]) -> dict[Structure, Site]:
        sites = self._on_accelerators(structures, self.accelerators) if self.accelerators else {}
        return sites | self._on_cores([x for x in structures if x not in sites])

    def _on_cores(self, structures: list[Structure]) -> dict[Structure, Site]:
        """A few runs that share lanes take as long on some cores as on all."""
        cores, sites = self.cores.members, {}
        turns, side_by_side = itertools.cycle(cores), min(len(structures), len(cores) // 2)
        for structure in structures:
            run, trainer, own = structure.footprint, structure.trainer, cores
            width = capacity.cpu_width(run)
            if structure.many_runs and trains_in_lanes(trainer.policy_shapes, trainer.workers):
                needed = math.ceil(self.demands[structure].widest / width)
                if (count := max(needed, len(cores) // max(side_by_side, 1))) < len(cores):
                    own = tuple(itertools.islice(turns, count))
            own = own[: capacity.most_cores(run)]
            sites[structure] = Site("cpu", own, width, capacity.cpu_batch_size(run, len(own)))
        return sites

    def _on_accelerators(
        self, structures: list[Structure], accelerators: Devices
    ) -> dict[Structure, Site]:
        """Move structures over, those that gain most first, while the whole ends sooner for it."""
        costs = {x: _Cost(x, self.demands[x], len(self.cores.members)) for x in structures}
        on_cpu = all_on_cpu = sum(x.on_cpu for x in costs.values())
        computing = 0.0
        loads: dict[tuple[object, int], float] = defaultdict(lambda: _COMPILING_SECONDS)
        sites = {}
        for structure, cost in sorted(costs.items(), key=lambda x: -x[1].gain(accelerators)):
            options = cost.sites(accelerators)
            site = min(options, key=lambda x: loads[x.devices[0], x.stream])
            load = loads[site.devices[0], site.stream] + cost.on_accelerator(len(site.devices))
            end = max(load, (computing + cost.computing) / len(accelerators.members))
            is_faster = end < min(on_cpu, all_on_cpu / _CAUTION) and cost.on_cpu > _TRACING_SECONDS
            peak = structure.footprint.peak
            is_bound = self._device != "auto" or peak > capacity.host_bytes()
            if is_bound or (is_faster and peak <= accelerators.memory):
                sites[structure] = site
                loads.update({(device, site.stream): load for device in site.devices})
                on_cpu, computing = on_cpu - cost.on_cpu, computing + cost.computing
        return sites


class _Cost:
    """The estimated seconds of all runs of one structure."""

    def __init__(self, structure: Structure, demand: Demand, cores: int) -> None:
        self._structure, self._demand = structure, demand
        training, evaluation = training_work(structure), evaluation_work(structure)
        self._training, self._evaluation = Seconds.of(training), Seconds.of(evaluation)
        run = Seconds.of(training.plus(evaluation, len(structure.evaluation_ticks)))
        self.on_cpu = run.on_core * max(demand.runs / cores, demand.in_series)
        self.computing = run.computing * demand.runs
        self._launching = (self._training.launching + self._evaluation.launching) * demand.in_series

    def on_accelerator(self, count: int) -> float:
        return self._launching + self.computing / count

    def gain(self, accelerators: Devices) -> float:
        return self.on_cpu / (self._launching / accelerators.streams + self.computing)

    def sites(self, accelerators: Devices) -> list[Site]:
        """Those that suit it. If arithmetic takes longer than launching, that is all devices."""
        members, memory = accelerators.members, accelerators.memory
        if len(members) > 1 and self.computing > self._launching:
            return [self._site(accelerators.platform, members, memory)]
        sites = [self._site(accelerators.platform, (x,), memory) for x in members]
        needed = sites[0].batch_bytes(self._structure.footprint, math.ceil(self._demand.widest))
        others = (x._replace(stream=n) for n in range(1, accelerators.streams) for x in sites)
        return sites + [x for x in others if needed < x.allowance]

    def _site(self, platform: str, members: tuple[object, ...], memory: int) -> Site:
        structure, count = self._structure, len(members)
        most = capacity.accelerator_batch_size(structure.footprint, count, memory)
        widest = math.ceil(min(self._demand.widest, most) / count)
        width = min(_free_width(self._training, _TRACING_SECONDS), widest)
        assess = structure.trainer.traced_assess(structure.entry.play)
        each = assess.working_bytes + size_in_bytes((assess.jaxpr.in_avals, assess.results))
        evaluated = min(
            _free_width(self._evaluation), int(devices.SIDE_MEMORY * memory) // 2 // each
        )
        size = max(most // (count * width), 1) * count * width
        return Site(platform, members, width, size, memory, evaluation_width=evaluated)


def _free_width(run: Seconds, allowed: float = 0) -> int:
    """So many spare rows take no longer than the launches do, and the `allowed` seconds."""
    return 2 ** max(int(math.log2((run.launching + allowed) / run.computing)), 0)


@functools.lru_cache(maxsize=1)
def placement(plan: Plan) -> Placement:
    return Placement(plan)
