"""The errors that users see without a traceback."""

import difflib
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

_place = ContextVar("place", default="")


class InputError(ValueError):
    """Bad input: the message names the key or line, and the cure. The command exits with 2."""


class StorageError(OSError):
    """Results could not be written. What was stored before is intact."""


class Interrupted(KeyboardInterrupt):
    """A signal asked the sweep to stop, and it did so at a checkpoint."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Prefix any `InputError` or note with the place in the input that it concerns."""
    outer = _place.set(f"{_place.get()}{where}: ")
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error.__cause__
    finally:
        _place.reset(outer)


def match_name(name: object, valid: Collection[str], kind: str) -> str:
    """The valid name that `name` spells, in any letter case; else an error with the nearest."""
    if isinstance(name, str) and name in valid:
        return name
    folded = {candidate.lower(): candidate for candidate in valid}
    wanted = str(name).strip().lower()
    if wanted in folded:
        return folded[wanted]
    nearest = difflib.get_close_matches(wanted, folded, n=1, cutoff=0.5)
    hint = f"Did you mean {folded[nearest[0]]!r}? " if nearest else ""
    raise InputError(f"unknown {kind} {name!r}. {hint}Valid: {', '.join(valid) or 'none'}.")


def notify(message: str) -> None:
    """Tell the user something that does not stop the work."""
    tell(f"Note: {_place.get()}{message}")


def tell(line: str) -> None:
    """Write to standard error. If nobody reads that any more, the work still goes on."""
    try:
        print(line, file=sys.stderr, flush=True)
    except OSError:
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    """Lead a broken stream nowhere, or Python would complain of it once more at its exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
