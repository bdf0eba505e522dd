"""Threads that each wait on a device, while the main one traces what comes next."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax

from rlcmp.accelerator.devices import on_the_cpu
from rlcmp.errors import Interrupted
from rlcmp.experiment.training import Supervision


class Crew:
    """Leaving it waits for all jobs. The first that fails stops the others at a checkpoint.

    Args:
        threads: by queue, how many of its jobs may run at once, if more than one.
    """

    def __init__(self, supervision: Supervision, threads: dict[Hashable, int]) -> None:
        self._supervision, self._threads = supervision, threads
        self._pools: dict[Hashable, ThreadPoolExecutor] = {}
        self._jobs: list[Future[None]] = []

    def __enter__(self) -> "Crew":
        return self

    def start(self, queue: Hashable, job: Callable[[], None]) -> None:
        if queue not in self._pools:
            self._pools[queue] = ThreadPoolExecutor(self._threads.get(queue, 1), "rlcmp-train")
        is_wide = jax.config.values["jax_enable_x64"]  # A user may have set it for one thread.
        self._jobs.append(self._pools[queue].submit(self._do, job, is_wide))

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            if error is not None:
                self._stop(at_once=kind is KeyboardInterrupt)
            wait(self._jobs)
        except KeyboardInterrupt:
            self._stop(at_once=True)
            raise
        finally:  # Nothing may write to the folder once its lock is gone.
            for pool in self._pools.values():
                pool.shutdown()
        errors = [x for x in (*(job.exception() for job in self._jobs), error) if x]
        if errors:
            raise min(errors, key=lambda x: isinstance(x, Interrupted))

    def _do(self, job: Callable[[], None], is_wide: bool) -> None:
        if self._supervision.stop.is_set():
            raise Interrupted
        try:
            with jax.enable_x64(is_wide), on_the_cpu():
                job()
        except BaseException:
            self._stop(at_once=False)
            raise

    def _stop(self, *, at_once: bool) -> None:
        if at_once:
            self._supervision.abandon.set()
        self._supervision.stop.set()
