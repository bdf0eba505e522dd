"""A task from a `.pomdp` file."""

from pathlib import Path

from rlcmp.errors import InputError, located
from rlcmp.system.files import read_users_text
from rlcmp.tasks.finite import FiniteTask
from rlcmp.tasks.pomdp.format import parse_pomdp

MAX_BYTES = 50_000_000


class Pomdp(FiniteTask):
    """A POMDP or MDP in Cassandra's `.pomdp` format. Its `discount` is not used.

    Args:
        file: The file, from the config's folder.
        horizon: Steps in an episode. Unset: the task is continuing.
    """

    def __init__(self, file: Path, horizon: int | None = None) -> None:
        if horizon is not None and not 1 <= horizon <= 10**9:
            raise InputError(f"horizon is {horizon}. Give from 1 to 1e9 steps, or leave it out.")
        with located(str(file)):
            super().__init__(*parse_pomdp(read_users_text(Path(file), MAX_BYTES)), horizon)
