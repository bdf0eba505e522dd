"""Named arrays on disk, through orbax. They open on any devices, and hold no pickle."""

import errno
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from rlcmp.errors import StorageError
from rlcmp.system.files import storing

Arrays = dict[str, np.ndarray]

_one_at_a_time = threading.Lock()
"""Batches train in several threads, and orbax keeps counters for the whole process."""


def save(path: Path, arrays: Arrays) -> None:
    """Write a checkpoint at `path`, where there must be nothing yet."""
    with _one_at_a_time, storing(path):
        # Orbax takes neither an empty tree nor an empty array.
        tree = {"rlcmp": np.zeros(1)} | {name: x for name, x in arrays.items() if x.size}
        try:
            _checkpointer().save(path.absolute(), tree)
        except ValueError as error:  # How its storage library reports a full disk.
            codes = (code for code in errno.errorcode if os.strerror(code) in str(error))
            if code := max(codes, key=lambda code: len(os.strerror(code)), default=None):
                raise OSError(code, os.strerror(code)) from error
            raise OSError(str(error).split(" [", 1)[0]) from error
        if not path.is_dir():
            raise StorageError(f"could not write {path}: orbax left no checkpoint.")


def restore(path: Path, shapes: dict[str, Any], leading: tuple[int, ...]) -> Arrays:
    """The arrays at `path`, which must have the `shapes` after their `leading` axes."""
    with _one_at_a_time:
        stored, arrays = _checkpointer().restore(path.absolute()), {}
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


def _checkpointer() -> Any:
    from rlcmp.store import host_arrays  # Orbax is slow to import, and a config check needs none.

    return host_arrays.checkpointer()
