"""Keep runs of different code out of one sample."""

import functools
from collections.abc import Mapping, Sequence
from importlib import metadata

from rlcmp.experiment.fingerprints import Blame, Change, changes, fingerprints, place_of
from rlcmp.experiment.format_1_fingerprints import upgraded_fingerprints
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.rounds import finished_seeds, opening_seeds
from rlcmp.store.batch import Batch
from rlcmp.store.manifest import Manifest
from rlcmp.store.records import RunName

_LIBRARIES = ("rlcmp", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")


@functools.cache
def libraries(device_kind: str) -> dict[str, str]:
    """What a batch records of the process that trains it."""
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    return versions | {"device": device_kind}


def all_versions(earlier: Mapping[str, str], batches: Sequence[Batch]) -> dict[str, str]:
    """For the manifest: each library's `earlier` versions, and those that trained `batches`."""
    records = [earlier, *(record for batch in batches for record in batch.libraries)]
    records += [x.packages for batch in batches for x in batch.made_by.values()]
    found: dict[str, dict[str, None]] = {}
    for name, versions in (item for record in records for item in record.items()):
        found.setdefault(name, {}).update(dict.fromkeys(versions.split(" and ")))
    return {name: " and ".join(versions) for name, versions in found.items() if name != "device"}


def places_of(runs: Sequence[RunName]) -> list[str]:
    pairs = dict.fromkeys((run.task, run.method) for run in runs)
    return [place_of(runs[0].task), *(place_of(*pair) for pair in pairs)]


def changes_since(batches: Sequence[Batch], manifest: Manifest, plan: Plan) -> list[Change]:
    """How the code at hand differs from any that made `batches`."""
    records = [batch.made_by for batch in batches if batch.made_by]
    if old := {place for x in batches if not x.made_by for place in places_of(x.runs)}:
        upgraded = upgraded_fingerprints(manifest.format_1_fingerprints, plan)
        records.append({place: x for place, x in upgraded.items() if place in old})
    return list(dict.fromkeys(x for stored in records for x in changes(stored, fingerprints(plan))))


def obstacles(batches: Sequence[Batch], manifest: Manifest, plan: Plan) -> list[Change]:
    """The changes that forbid `plan` to go on from `batches`.

    A library may have changed under a task or method that has nothing left to train.
    """
    config, pending = plan.config, _pairs_to_train(batches, manifest, plan)
    methods = {method for _, method in pending}
    at_stake = {place_of(task) for task, _ in pending}
    at_stake |= {place_of(*pair) for pair in config.pairs() if pair[1] in methods}
    found = changes_since(batches, manifest, plan)
    return [change for change in found if change.blame is Blame.USER or change.place in at_stake]


def _pairs_to_train(
    batches: Sequence[Batch], manifest: Manifest, plan: Plan
) -> set[tuple[str, str]]:
    """Those that have runs left, or may get more in a later round."""
    seeds = opening_seeds(plan, manifest)
    if not manifest.complete or manifest.looks[-1] != plan.look:
        seeds = {pair: max(count, seeds[pair]) for pair, count in plan.most_seeds().items()}
    done = finished_seeds(batches)
    pending = {pair for pair, count in seeds.items() if done[pair] < count}
    # Only the record of a lost batch could tell whose trials it held.
    lost = sum(x["runs"] for x in manifest.batches.values()) > sum(len(x.runs) for x in batches)
    return pending | {pair for pair in seeds if lost and manifest.complete and plan.trials[pair[1]]}
