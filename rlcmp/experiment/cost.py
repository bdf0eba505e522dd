"""Rough times for a structure on a core and on an accelerator. They follow from sizes alone.

The rates are an AMD EPYC's and an NVIDIA H100's. `benchmarks/accelerator.py` checks them.
"""

from typing import NamedTuple

from rlcmp.experiment.plan import Structure
from rlcmp.numerics.work import GUESSED_PASSES, Work, work_of

# Seconds for each of the counts of a `Work`.
_CORE = Work(operations=0, elements=2e-11, products=4e-11)
_ACCELERATOR = Work(operations=0, elements=2e-13, products=1.5e-13)
_LAUNCHING = Work(operations=3e-8)


class Seconds(NamedTuple):
    """Of one run."""

    on_core: float
    launching: float
    """On an accelerator, however many runs go together."""
    computing: float
    """On an accelerator, on top of that."""

    @classmethod
    def of(cls, work: Work) -> "Seconds":
        rates = _CORE, _LAUNCHING, _ACCELERATOR
        return cls(*(sum(a * b for a, b in zip(work, x, strict=True)) for x in rates))


def training_work(structure: Structure) -> Work:
    trainer = structure.trainer
    # A search of policies plays episodes. They are counted at full length, as its cost is.
    passes = (trainer.workers is None and trainer.task.horizon) or GUESSED_PASSES
    iterations = structure.entry.steps / trainer.cost
    return Work().plus(work_of(trainer.traced_iterate.jaxpr, passes), iterations)


def evaluation_work(structure: Structure) -> Work:
    """Of one evaluation."""
    trainer, entry = structure.trainer, structure.entry
    traced = trainer.traced_assess(entry.play)
    if not traced.results.sitting:
        return work_of(traced.jaxpr, trainer.task.horizon or 1)
    # Its steps are an inner loop, which is counted at the guess for one.
    return work_of(traced.jaxpr, entry.evaluation.steps / GUESSED_PASSES)
