"""What a batch records of its runs, and of the code that made them."""

from typing import NamedTuple


class RunName(NamedTuple):
    task: str
    method: str
    phase: str
    seed: int
    trial: int
    """Of a final run, the trial that won."""


class Fingerprint(NamedTuple):
    """Of a task, or of a method on a task."""

    is_built_in: bool
    version: str
    source: str
    """A digest of the user's code and data."""
    rlcmp: str
    """A digest of rlcmp's own code for it."""
    packages: dict[str, str]
    """The version of each outside package that it uses."""
    trace: str = ""
    """A digest of what it computes. A method that is wholly built in goes without, to save time."""
    traced_under: str = ""


Fingerprints = dict[str, Fingerprint]
"""By the place in the config."""
