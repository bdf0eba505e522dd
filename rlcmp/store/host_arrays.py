"""Let orbax write a host's own arrays. Left alone, it takes them for copies of the first host's."""

import asyncio
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore


class _HostArrayHandler(ocp.type_handlers.NumpyHandler):
    """It writes what `NumpyHandler` would, so that any orbax can read it."""

    async def serialize(
        self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        # All writes must have ended before an error is raised, or they report back to nobody.
        outcomes = await asyncio.gather(*map(_write, values, infos), return_exceptions=True)
        for error in filter(None, outcomes):
            raise error
        return []


async def _write(array: np.ndarray, info: Any) -> None:
    spec = ocp.type_handlers.get_json_tspec_write(
        info,
        use_ocdbt=True,
        global_shape=array.shape,
        local_shape=array.shape,
        dtype=array.dtype,
        process_index=jax.process_index(),
    )
    stored = await tensorstore.open(spec, create=True, dtype=array.dtype, context=info.ts_context)
    await stored.write(array)


def checkpointer() -> Any:
    """One that waits for no other host: each has batches of its own."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    registry = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _HostArrayHandler()), (jax.Array, ocp.type_handlers.ArrayHandler())
    )
    handler = ocp.PyTreeCheckpointHandler(
        multiprocessing_options=alone, type_handler_registry=registry
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
