"""Every method with every model and criterion: on a CPU, and as an accelerator would get it."""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Cycle, as_shipped, make_method

import rlcmp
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
SMALL = {"hidden": [2], "channels": [1], "workers": 2, "rollout": 2, "population": 4}
SMALL |= {"epochs": 1, "minibatches": 1, "fitness_steps": 3, "target_period": 8}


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


def small_method(name, **options):
    known = options_of(catalog.find("method", name).target)
    return make_method(name, **{key: x for key, x in (SMALL | options).items() if key in known})


def pairings():
    for name, model in itertools.product(catalog.METHODS, MODELS):
        cls = catalog.find("method", name).target
        if model != "gru" or not issubclass(cls, rlcmp.QLearning | rlcmp.MonteCarlo):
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
    identity = Identity(noise.words(jax.random.key(0)), {})

    def tally(criterion):
        trainer = Trainer(Blink(), lambda _: small_method(name, criterion=criterion, **options), {})
        ticks = jnp.uint32(30_000 // trainer.tick)
        end = trainer.advance(trainer.start(identity), identity, jnp.uint32(0), ticks, ticks)
        snapshot = trainer.snapshot(end, identity)[0]
        return trainer.assess(snapshot, identity, identity.key, 3, Play()).tally

    tallies = as_shipped(lambda: [tally(criterion) for criterion in criteria])
    assert [float(x.reward / x.clock) for x in tallies] == [9] * len(criteria)


class AcceleratorLayout(Layout):
    """This machine's devices, taking the engine's path for a GPU or TPU."""

    platform = "gpu"


def programs_of(task, method, layout=Layout, width=3, many_runs=False):
    trainer = Trainer(task, lambda _: method, {})
    return Programs(trainer, layout(tuple(jax.devices()), width), Play(2), many_runs=many_runs)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", catalog.METHODS)
@pytest.mark.jax_version
def test_every_training_step_lowers_for_accelerators(name, platform, monkeypatch):
    monkeypatch.setenv("RLCMP_FAST_CPU", "0")
    method = small_method(name, model="table" if name in ("sarsa", "monte_carlo") else "mlp")
    programs = programs_of(rlcmp.make_task("acp"), method, AcceleratorLayout)
    trainer, scalar = programs.trainer, jax.ShapeDtypeStruct((), jnp.uint32)
    runs = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((8, *x.shape), x.dtype),
        (trainer.run_shapes, trainer.identity_shapes),
    )
    step = jax.jit(programs.advance_body(lambda function: function))
    exported = jax.export.export(step, platforms=[platform])(*runs, scalar, scalar, scalar, scalar)
    assert exported.platforms == (platform,) and "stablehlo.while" in exported.mlir_module()


@pytest.mark.parametrize(
    ("task", "name", "options"),
    [
        ("acp", "sarsa", {"model": "table", "workers": 1, "rollout": 1, "lambda": 0.5}),
        ("acp", "q_learning", {"model": "table"}),
        ("acp", "monte_carlo", {"model": "table"}),
        ("queue", "genetic", {}),
        ("factory", "q_learning", {"model": "mlp", "criterion": "average", "beta": 0.001}),
    ],
)
@pytest.mark.jax_version
def test_all_ways_of_batching_runs_agree(task, name, options, monkeypatch):
    task, method, results = rlcmp.make_task(task), small_method(name, **options), []
    for layout, many_runs in [(Layout, False), (Layout, True), (AcceleratorLayout, False)]:
        monkeypatch.setenv("RLCMP_FAST_CPU", str(int(layout is Layout)))
        programs = programs_of(task, method, layout, many_runs=many_runs)
        advance, assess, start, snapshot = (future.result() for future in programs.prepare())
        [slab] = programs.layout.scatter(Identity((np.arange(5, dtype="u4"),) * 2, {}), 5)
        runs = advance(start(slab.arrays), *slab, *np.array([0, 20, 20], "u4"))
        policies = snapshot(runs, slab.arrays)[0]
        results.append(
            programs.layout.gather(
                [(policies, assess(policies, *slab, *np.array([0, 0, 9], "u4")))], 5
            )
        )
    for other in results[1:]:
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), results[0], other
        )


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
