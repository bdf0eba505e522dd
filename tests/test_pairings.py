"""Every method with every model and criterion: on a CPU, and as an accelerator would get it."""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest
from helpers import CONTINUOUS, Cycle, as_shipped, make_method, small_method, suited

import rlcmp
from rlcmp.accelerator.target import tracing_for
from rlcmp.config import catalog
from rlcmp.cpu.kernel import needs_runtime
from rlcmp.engine.evaluation import Play
from rlcmp.engine.layout import Layout
from rlcmp.engine.programs import Programs
from rlcmp.engine.trainer import Identity, Trainer
from rlcmp.numerics import noise
from rlcmp.numerics.tracing import equations
from rlcmp.options.declaration import options_of
from rlcmp.tasks.spaces import Space

MODELS = ("table", "linear", "mlp", "cnn", "gru")
CRITERIA = ("discounted", "average", "centered", "rvi")


class Lights(Space):
    size = 2

    def index(self, observation):
        return observation[0, 0].astype(jnp.int32)


@dataclass(frozen=True)
class Blink(Cycle):
    """Suits every model: its observation is an image that can be numbered."""

    observations = Lights(0, 1, (3, 3))
    horizon = 3

    def observe(self, state):
        return jnp.full((3, 3), state)

    def step(self, state, action, key):
        return rlcmp.Step(1 - state, jnp.where(action != state, 3.0, 1.0))


def pairings():
    for name, model in itertools.product(catalog.METHODS, MODELS):
        cls = catalog.find("method", name).target
        if "buffer_size" in options_of(cls):
            if model != "gru":
                yield name, model, CRITERIA if model == "mlp" else CRITERIA[:1]
        elif model != "gru" or not issubclass(cls, rlcmp.QLearning | rlcmp.MonteCarlo):
            yield name, model, CRITERIA if "criterion" in options_of(cls) else CRITERIA[:1]


@pytest.mark.parametrize(("name", "model", "criteria"), list(pairings()))
def test_every_valid_pairing_learns_the_best_policy(name, model, criteria):
    """Action 1 pays 3 when the lights are off, and action 0 when they are on; all else pays 1."""
    options = {"model": model, "hidden": [8], "channels": [4], "workers": 8, "rollout": 4}
    options |= {"population": 16, "gamma": 0.5, "beta": 0.01, "epsilon": 0.3, "entropy": 0.01}
    options |= {
        "learning_rate": 0.1 if name == "evolution" else 0.03,
        "sigma": 0.3,
        "mutation": 0.1,
    }
    task, identity = suited(Blink(), name), Identity(noise.words(jax.random.key(0)), {})

    def tally(criterion):
        trainer = Trainer(task, lambda _: small_method(name, criterion=criterion, **options), {})
        ticks = jnp.uint32(30_000 // trainer.tick)
        end = trainer.advance(trainer.start(identity), identity, jnp.uint32(0), ticks, ticks)
        snapshot = trainer.snapshot(end, identity)[0]
        return trainer.assess(snapshot, identity, identity.key, 3, Play()).tally

    tallies = as_shipped(lambda: [tally(criterion) for criterion in criteria])
    assert [float(x.reward / x.clock) for x in tallies] == [9] * len(criteria)


@pytest.mark.parametrize(("platform", "lowered_for"), [("gpu", "cuda"), ("tpu", "tpu")])
@pytest.mark.parametrize("name", catalog.METHODS)
@pytest.mark.jax_version
def test_every_training_step_lowers_for_accelerators(name, platform, lowered_for):
    task = rlcmp.make_task("regulator" if name in CONTINUOUS else "acp")
    method = small_method(name, model="table" if name in ("sarsa", "monte_carlo") else "mlp")
    trainer = Trainer(task, lambda _: method, {})
    layout, scalar = Layout(tuple(jax.devices()), 4, platform), trainer.run_shapes.ticks
    runs = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((8, *x.shape), x.dtype),
        (trainer.run_shapes, trainer.identity_shapes),
    )
    step = jax.jit(Programs(trainer, layout, Play(), many_runs=False).advance_body(lambda x: x))
    with tracing_for(platform):
        exported = jax.export.export(step, platforms=[lowered_for])(*runs, *[scalar] * 4)
    assert exported.platforms == (lowered_for,) and "stablehlo.while" in exported.mlir_module()


@pytest.mark.parametrize(
    ("task", "name", "options"),
    [
        ("queue", "q_learning", {"model": "mlp", "hidden": [6, 6]}),
        ("factory", "sarsa", {"model": "linear"}),
        ("rain", "q_learning", {"model": "linear"}),
        ("acp", "monte_carlo", {"model": "table"}),
        ("acp", "genetic", {"model": "table"}),
    ],
)
@pytest.mark.jax_version
def test_the_headline_workloads_can_be_single_kernels(task, name, options):
    trainer = Trainer(rlcmp.make_task(task), lambda _: make_method(name, **options), {})
    span = [trainer.run_shapes.ticks] * 3
    traced = jax.make_jaxpr(trainer.advance)(trainer.run_shapes, trainer.identity_shapes, *span)
    assert not [x.primitive.name for x in equations(traced) if needs_runtime(x)]
