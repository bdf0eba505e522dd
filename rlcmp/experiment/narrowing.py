"""Train a batch in the memory that an accelerator has, working on fewer runs at once if need be."""

import math
import threading
from contextlib import ExitStack
from typing import Any

from rlcmp.accelerator.devices import is_out_of_memory
from rlcmp.engine.layout import Layout
from rlcmp.errors import InputError, notify
from rlcmp.experiment.assessor import Assessor
from rlcmp.experiment.pacing import compiled
from rlcmp.experiment.plan import Plan
from rlcmp.experiment.sites import Site
from rlcmp.experiment.training import BatchTraining, Supervision
from rlcmp.store.batch import Batch

_turns: dict[Any, threading.Lock] = {}
"""By device. Queues may meet on one, and each counts on all the memory of its main stream."""


def train_or_narrow(
    batch: Batch, assessor: Assessor, plan: Plan, supervision: Supervision
) -> tuple[Site, Layout] | None:
    """Finish the batch, or else say where and how to try again."""
    width, site = assessor.layout.width, assessor.site
    can_yield = bool(site.memory) and (width > 1 or site.stream > 0)
    try:
        for program in assessor.programs.prepare():
            compiled(program, supervision.stop)
        if can_yield and (excess := assessor.programs.peak_bytes() / site.allowance) > 1:
            return _roomier(site, width, len(batch.runs), excess)
        with ExitStack() as turns:
            for device in site.devices if site.memory and not site.stream else ():
                turns.enter_context(_turns.setdefault(device, threading.Lock()))
            BatchTraining(batch, assessor, plan, supervision).finish()
    except Exception as error:
        if not (site.memory and is_out_of_memory(error)):
            raise
        if not can_yield:
            raise InputError(
                "the accelerator ran out of memory for a single run. End what else uses it, "
                "or add --set device=cpu."
            ) from None
        if not site.stream:
            notify(f"the accelerator lacks the memory for {width:,} runs, and takes half.")
        return _roomier(site, width, len(batch.runs), excess=2)
    return None


def _roomier(site: Site, width: int, runs: int, excess: float) -> tuple[Site, Layout]:
    # The main stream has more memory, and the same width there changes no result.
    narrower = width if site.stream else math.ceil(width / 2 ** math.ceil(math.log2(excess)))
    site = site._replace(stream=0)
    return site, site.layout(runs).narrowed(narrower)
