"""Named arrays on disk, through orbax. They open on any devices, and hold no pickle."""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlcmp.errors import StorageError
from rlcmp.system.files import storing

Arrays = dict[str, np.ndarray]


def save(path: Path, arrays: Arrays) -> None:
    """Write a checkpoint at `path`, where there must be nothing yet."""
    with storing(path):
        # Orbax takes neither an empty tree nor an empty array.
        tree = {"rlcmp": np.zeros(1)} | {name: x for name, x in arrays.items() if x.size}
        try:
            with _unlogged(), _checkpointer() as checkpointer:
                checkpointer.save(path.absolute(), tree)
                if jax.process_index():
                    checkpointer.restore(path.absolute())  # Fails if orbax left the arrays out.
        except ValueError as error:  # How its storage library reports a full disk.
            codes = (code for code in errno.errorcode if os.strerror(code) in str(error))
            if code := max(codes, key=lambda code: len(os.strerror(code)), default=None):
                raise OSError(code, os.strerror(code)) from error
            raise OSError(str(error).split(" [", 1)[0]) from error
        if not path.is_dir():
            raise StorageError(f"could not write {path}: orbax left no checkpoint.")


def restore(path: Path, shapes: dict[str, Any], leading: tuple[int, ...]) -> Arrays:
    """The arrays at `path`, which must have the `shapes` after their `leading` axes."""
    with _checkpointer() as checkpointer:
        stored, arrays = checkpointer.restore(path.absolute()), {}
    for name, expected in shapes.items():
        shape = (*leading, *expected.shape)
        array = stored.get(name) if expected.size else np.zeros(shape, expected.dtype)
        # The width may differ, with `JAX_ENABLE_X64`.
        if array is None or array.shape != shape or array.dtype.kind != expected.dtype.kind:
            raise StorageError(
                f"{path} does not hold {name!r} as {expected.dtype}{list(shape)}: "
                "the code that wrote it differs from this."
            )
        arrays[name] = np.asarray(array, expected.dtype)
    return arrays


@contextmanager
def _unlogged() -> Iterator[None]:
    """Orbax logs the traceback of an error that it then raises."""
    logger = logging.getLogger("absl")
    usual, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = usual


@contextmanager
def _checkpointer() -> Iterator[Any]:
    """One that works as if this were the only host: each has batches of its own."""
    import orbax.checkpoint as ocp  # Slow to import, and checking a config needs none of it.

    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    # Orbax writes NumPy arrays on host 0 alone, and has no option to do otherwise.
    hosts: Any = sys.modules[ocp.multihost.process_index.__module__]
    usual, hosts.process_index = hosts.process_index, lambda: 0
    try:
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        yield ocp.Checkpointer(handler, multiprocessing_options=alone)
    finally:
        hosts.process_index = usual
