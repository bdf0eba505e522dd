"""Come back to Python often enough to show progress, and to notice signals and the timer."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import jax

from rlcmp.errors import Interrupted

_SEGMENT_SECONDS = 0.5
_POLL_SECONDS = 0.1


class Pace:
    """Its `stride` is the amount of some work that takes about half a second."""

    def __init__(self) -> None:
        self.stride = 1

    def timed(self, amount: int, work: Callable[[], Any]) -> Any:
        started = time.monotonic()
        result = jax.block_until_ready(work())
        seconds = max(time.monotonic() - started, 1e-6)
        self.stride = max(min(int(amount * _SEGMENT_SECONDS / seconds), 100 * self.stride), 1)
        return result


def compiled(program: Future[Any], stop: threading.Event) -> Any:
    while not wait([program], _POLL_SECONDS).done:
        if stop.is_set():
            raise Interrupted
    return program.result()
