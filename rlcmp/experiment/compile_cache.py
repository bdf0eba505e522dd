"""Keep compiled programs between processes."""

import os
import warnings

import jax
from jax.experimental.compilation_cache import compilation_cache

from rlcmp.system.cache import cache_folder


def enable_compile_cache() -> None:
    """Use the user's cache folder, unless JAX's cache is already set up or switched off."""
    if (
        jax.config.values["jax_compilation_cache_dir"] is None
        and jax.config.values["jax_enable_compilation_cache"]
    ):
        if (folder := cache_folder("programs")) is None:
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        compilation_cache.reset_cache()  # JAX decides once whether it has a cache.
        # A cache that is full or damaged only costs time.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
