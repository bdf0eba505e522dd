"""The devices on which one structure trains, and the shapes of its batches there."""

import math
from typing import Any, NamedTuple

from rlcmp.accelerator.devices import SIDE_MEMORY, stream_of
from rlcmp.engine.layout import Layout
from rlcmp.experiment.capacity import Footprint
from rlcmp.store.batch import Batch


class Site(NamedTuple):
    platform: str
    devices: tuple[Any, ...]
    width: int
    """Runs for each device. An accelerator takes a multiple, so that few widths are compiled."""
    batch_size: int
    """The most runs that train together."""
    memory: int = 0
    """That JAX has of each accelerator."""
    stream: int = 0
    evaluation_width: int = 0
    """The policies that an accelerator evaluates in about the time of one."""

    @property
    def queue(self) -> Any:
        """Batches in different queues train side by side."""
        return self.platform if self.platform == "cpu" else (self.devices, self.stream)

    @property
    def allowance(self) -> float:
        """The bytes for one program. The rest is for the state of a batch's other slabs."""
        return self.memory * (SIDE_MEMORY if self.stream else 0.8)

    def width_for(self, runs: int) -> int:
        """On a CPU it does not depend on `runs`, so that one compilation serves them all."""
        if self.platform == "cpu":
            return self.width
        each = math.ceil(min(runs, self.batch_size) / len(self.devices))
        return self.width * math.ceil(each / self.width)

    def layout(self, runs: int) -> Layout:
        devices = tuple(stream_of(device, self.stream) for device in self.devices)
        return Layout(devices, self.width_for(runs), self.platform)

    def layout_of(self, batch: Batch) -> Layout:
        """A batch that had to be narrowed stays so."""
        layout = self.layout(len(batch.runs))
        is_same = (batch.platform, batch.devices) == (self.platform, len(self.devices))
        return layout.narrowed(batch.width) if is_same and self.platform != "cpu" else layout

    def batch_bytes(self, run: Footprint, runs: int) -> int:
        """An estimate of the memory for the first batch of `runs` runs."""
        slab = len(self.devices) * self.width_for(runs)
        at_work = len(self.devices) if self.platform == "cpu" else slab
        return max(min(runs, self.batch_size), slab) * run.held + at_work * run.working
