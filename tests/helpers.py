"""Small tasks and configs that several test files use."""

import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import rlcmp
from rlcmp.analysis.evidence import Evidence
from rlcmp.config import catalog
from rlcmp.cpu.kernel import compile_program
from rlcmp.engine.budget import Budget
from rlcmp.engine.packing import unpack
from rlcmp.engine.trainer import Identity, Trainer
from rlcmp.experiment.trials import trial_options
from rlcmp.numerics import noise
from rlcmp.options.declaration import options_of
from rlcmp.options.resolution import check_options, construct, resolve_options
from rlcmp.options.toml_text import toml_value

ROOT = Path(__file__).parent.parent
REFERENCE = json.loads((ROOT / "tests" / "data" / "simulators.json").read_text())

SMALL = {"hidden": [2], "channels": [1], "workers": 2, "rollout": 2, "population": 4}
SMALL |= {"epochs": 1, "minibatches": 1, "fitness_steps": 3, "target_period": 8}
SMALL |= {"batch_size": 16, "buffer_size": 256, "gradient_steps": 2}
SEED_STEPS = 8 * 2_960 + 3 * 24_000
"""Of one method of `small_config`: its short runs, two full trials and the final run."""


def small_config(**changes):
    learner = {"name": "q_learning", "model": "linear", "target_period": 800}
    return {
        "steps": 24_000,
        "seeds": 3,
        "trials": 3,
        "evaluation": {"every": 8_000, "steps": 500, "repeats": 2},
        "tasks": {"queue": {"name": "queue", "lookahead": 2}},
        "methods": {
            "average": {**learner, "criterion": "average"},
            "discounted": {**learner, "criterion": "discounted"},
        },
    } | changes


def write_config(config):
    lines = (f"{key} = {toml_value(value)}\n" for key, value in config.items())
    Path("config.toml").write_text("".join(lines), "utf-8")
    return "config.toml"


def make_method(name, **options):
    """A method with the defaults of a first trial of a million steps, on a continuing task."""
    cls = catalog.find("method", name).target
    resolved = resolve_options(cls, check_options(cls, options, ""))
    return construct(cls, trial_options(cls, resolved, ("test",), 0, 1, Budget(Cycle(), 10**6)))


def small_method(name, **options):
    known = options_of(catalog.find("method", name).target)
    return make_method(name, **{key: x for key, x in (SMALL | options).items() if key in known})


CONTINUOUS = ("sac", "td3")


def suited(task, name):
    """The task or, for those methods, the same with a dial whose two halves are its two actions."""
    if name not in CONTINUOUS:
        return task

    class Dialled(type(task)):
        actions = rlcmp.Box(-3000, -1000, (1,))

        def step(self, state, action, key):
            return super().step(state, dial_action(action), key)

    return Dialled(**vars(task))


def dial_action(action):
    return (action[..., 0] > -2000).astype(jnp.int32)


def train(task, method, steps, seed=0):
    """The state of one run after `steps`."""
    trainer = Trainer(task, lambda _: method, {})
    identity = Identity(noise.words(jax.random.key(seed)), {})
    total = jnp.uint32(steps // trainer.tick)

    def whole_run(identity):
        return trainer.advance(trainer.start(identity), identity, jnp.uint32(0), total, total)

    state = unpack(as_shipped(whole_run, identity).state, trainer.state_shapes)
    return state.learner if isinstance(method, rlcmp.Learner) else state


def as_shipped(function, *arguments):
    """Call `function`, compiled as training is: with its options, and as a single kernel."""
    program = compile_program(lambda mark: jax.jit(mark(function)), arguments, "cpu")
    return program.result()(*arguments)


def action_values(task, method, state, observation):
    network = on(task, method).network
    values = network(state.params, rlcmp.Observation(jnp.asarray(observation)))
    return np.asarray(values * reward_unit(state))


def reward_unit(state):
    """What a learned value of 1 is in the task's units."""
    if hasattr(state, "criterion"):
        return state.criterion.reward_unit
    return 1 if state.return_scale is None else rlcmp.value_unit(state.return_scale)


def on(task, learner):
    return learner.bound_to(rlcmp.TaskSpec.of(task))


def recording(learner):
    """The same learner, which also logs the transitions that it learns from."""

    class Recording(type(learner)):
        def learn(self, state, transitions, key):
            return super().learn(state, transitions, key)[0], {"transitions": transitions}

    return Recording(**vars(learner))


def evidence_of(scores, diverged=(), **fields):
    """Evidence from `{(task, method): final scores}`; `diverged` lists (task, method, seed)."""
    rows = [
        (task, method, "final", seed, 0, 100, float(score), (task, method, seed) in diverged)
        for (task, method), values in scores.items()
        for seed, score in enumerate(values)
    ]
    columns = ["task", "method", "phase", "seed", "trial", "step", "score", "diverged"]
    return Evidence(pd.DataFrame(rows, columns=columns), "test", **fields)


def signal_in_training(training, number=signal.SIGTERM):
    """From the thread of that `BatchTraining`. The main thread is the one that hears it."""
    os.kill(os.getpid(), number)
    assert training._supervision.stop.wait(60)


def folder_contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@dataclass(frozen=True)
class Wander(rlcmp.Task):
    """A little of everything: random moves, rewards and durations, termination and a horizon."""

    actions = 3
    observations = rlcmp.Levels([range(3), range(2)])
    horizon = 4

    def reset(self, key):
        return jax.random.randint(key, (), 0, 6)

    def observe(self, state):
        return jnp.stack([state // 2, state % 2])

    def step(self, state, action, key):
        move, reward, duration, end = jax.random.uniform(key, (4,))
        following = (state + action + (move < 0.5)) % 6
        return rlcmp.Step(following, reward * action - 0.5, 0.5 + duration, end < 0.15)


@dataclass(frozen=True)
class Corridor(rlcmp.Task):
    """Every step pays 1. After `length` steps the episode ends, in the way that `ending` names."""

    length: int = 1
    ending: str = "terminated"

    actions = 1
    observations = rlcmp.Discrete(1)
    horizon = 50

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, state):
        return jnp.int32(0)

    def step(self, state, action, key):
        return rlcmp.Step(state + 1, 1.0, **{self.ending: state + 1 >= self.length})


@dataclass(frozen=True)
class Cycle(rlcmp.Task):
    """Continuing, with two states in turn. Action 1 pays 3 in state 0, and all else pays 1."""

    duration: float = 1.0

    actions = 2
    observations = rlcmp.Discrete(2)

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, state):
        return state

    def step(self, state, action, key):
        return rlcmp.Step(
            1 - state, jnp.where((state == 0) & (action == 1), 3.0, 1.0), self.duration
        )
