"""Watch a policy play."""

import base64
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from matplotlib.figure import Figure
from PIL import Image

from rlcmp.analysis.plotting import house_style
from rlcmp.custom.conformance import check_policy
from rlcmp.engine.policy import Policy, agent_of
from rlcmp.engine.rollout import (
    Purpose,
    StepNoise,
    Transition,
    Worker,
    completed,
    interact,
    stream,
    worker_at,
)
from rlcmp.numerics import noise
from rlcmp.pictures.scenes import draw
from rlcmp.system.files import replacing
from rlcmp.tasks.base import Task
from rlcmp.tasks.spec import TaskSpec

_SIZE, _DPI = (4.4, 3.0), 90
_FRAME_MILLISECONDS = 350


@dataclass(frozen=True, repr=False)
class Animation:
    """A GIF, which shows itself in a notebook."""

    gif: bytes

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(self.gif)

    def _repr_html_(self) -> str:
        return f'<img src="data:image/gif;base64,{base64.b64encode(self.gif).decode()}">'


def render(task: Task, state: Any) -> Figure:
    """A picture of one state of a built-in task."""
    with house_style():
        figure = Figure(_SIZE, layout="constrained")
        draw(task, figure.add_subplot(), jax.device_get(state), np.zeros(0, int))
    return figure


def animate(task: Task, policy: Policy, steps: int = 40, seed: int = 0) -> Animation:
    """`policy` playing a built-in task for `steps` steps, or until its episode ends."""
    check_policy(spec := TaskSpec.of(task), policy)
    played = _record(spec, policy, steps, seed)
    length = int(played.ended.argmax()) + 1 if played.ended.any() else steps
    frames = []
    with house_style():
        figure = Figure(_SIZE)
        figure.subplots_adjust(left=0.12, right=0.96, bottom=0.18, top=0.9)
        for time in range(length + 1):
            seen, row = (played.next_observation, time - 1) if time else (played.observation, 0)
            states = seen.value
            figure.clear()
            panel = figure.add_subplot(
                title=f"step {time}, reward {played.reward[:time].sum():,.0f}"
            )
            draw(task, panel, jax.tree.map(lambda x, row=row: x[row], states), played.action[:time])
            figure.savefig(picture := io.BytesIO(), format="png", dpi=_DPI)
            frames.append(Image.open(picture).convert("RGB"))
    durations = [_FRAME_MILLISECONDS] * length + [4 * _FRAME_MILLISECONDS]
    frames[0].save(
        gif := io.BytesIO(),
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=durations,
        loop=0,
    )
    return Animation(gif.getvalue())


def _record(task: TaskSpec, policy: Policy, steps: int, seed: int) -> Any:
    """The transitions, as NumPy arrays, with the task's states in place of its observations."""
    agent, key = agent_of(task, policy), jax.random.key(seed)

    def step(worker: Worker, bits: noise.Words) -> tuple[Worker, Transition]:
        return interact(task, agent, worker, jnp.int32(0), StepNoise(bits, bits, None))

    start = worker_at(task, agent, task.simulator.reset(key))
    played = lax.scan(step, start, stream(key, Purpose.STEP, 1, np.arange(steps)))[1]
    return jax.device_get(completed(played))
