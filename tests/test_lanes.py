"""`lanewise` must agree with `jax.vmap`, whatever the function does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import as_shipped
from jax import lax
from jax.custom_batching import sequential_vmap
from random_programs import compare

import rlcmp
from rlcmp.cpu import switch
from rlcmp.cpu.cells import write_cells
from rlcmp.cpu.fusion import with_barriers
from rlcmp.cpu.known_forms import is_known
from rlcmp.cpu.lanes import lanewise
from rlcmp.numerics import noise

pytestmark = pytest.mark.jax_version

SHARED = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
LARGE = np.cos(np.arange(4 * 300, dtype=np.float32)).reshape(4, 300)


def uneven_loop(x, n):
    return lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * 2 + x), (0, jnp.ones(4)))


def loop_that_becomes_mapped(x, n):
    step = lambda c: (c[0] + 1, c[2], c[3], c[3] + x[0])  # noqa: E731
    return lax.while_loop(lambda c: c[0] < 4, step, (0, 0.0, 1.0, 2.0))


def random_draws(x, n):
    first, second = jax.random.split(jax.random.fold_in(jax.random.key(0), n))
    return (
        jax.random.normal(first, (2,)),
        jax.random.poisson(second, 3.0),
        jax.random.key_data(first),
    )


@jax.jit
def threefry_block(a, b, c, d):
    return a + b, c + d


def on_the_host(x):
    return jax.pure_callback(np.negative, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


FUNCTIONS = {
    "arithmetic": lambda x, n: jnp.where(x > 0, x * n, jnp.exp(x) / 2) + SHARED[:, 0],
    "broadcast": lambda x, n: x[:, None] * SHARED + x[None, :3] - n,
    "shapes": lambda x, n: jnp.concatenate([x.reshape(2, 2).T, jnp.stack([x[:2], SHARED[0, :2]])]),
    "small products": lambda x, n: (x @ SHARED, SHARED.T @ x, jnp.outer(x, x) @ SHARED, x @ x),
    "large product": lambda x, n: x @ LARGE,
    "extremes": lambda x, n: (x.argmax(), jnp.round(x).argmax(), (x[:, None] * SHARED).argmin(0)),
    "lookups": lambda x, n: (x[n], x[-n], jnp.asarray(SHARED)[n], jnp.asarray(SHARED)[n, n - 1]),
    "lookup past the end": lambda x, n: lax.dynamic_slice(jnp.asarray(SHARED), (3 * n, 0), (1, 3)),
    "updates": lambda x, n: (x.at[n].set(7.0), x.at[n].add(x[0]), x.at[3 * n].mul(2.0)),
    "large update": lambda x, n: lax.dynamic_update_slice(
        x[:, None] * LARGE, x[None, :2], (n, 99 * n)
    ),
    "large lookup": lambda x, n: (x[:, None] * LARGE)[n, 70 * n],
    "own weights": lambda x, n: jnp.cos(x[0] * LARGE[0, :40]) @ (x[1] * LARGE.reshape(40, 30) / 9),
    "sorting": lambda x, n: (jnp.sort(x), jnp.cumsum(x), jnp.flip(x), jnp.pad(x, 1)),
    "branches": lambda x, n: lax.switch(n, [lambda: x, lambda: -x, lambda: jnp.ones(4)]),
    "shared branch": lambda x, n: lax.cond(jnp.asarray(SHARED)[0, 0] < 0, lambda: x, lambda: -x),
    "scan": lambda x, n: lax.scan(lambda c, y: (c + y * n, c), 0.0, x),
    "uneven loop": uneven_loop,
    "loop that becomes mapped": loop_that_becomes_mapped,
    "many keys": lambda x, n: [
        jax.random.bits(k, (2, 3)) >> 12 for k in jax.random.split(jax.random.key(n), 4)[1::2]
    ],
    "random draws": random_draws,
    "applied update": lambda x, n: jnp.arange(5).at[n].apply(lambda y: y + 7),
    "narrow products": lambda x, n: (
        jnp.dot(*[jnp.full(4, 40 * n, "int8")] * 2, preferred_element_type="int32"),
        jnp.dot(*[jnp.full(4, 300 * n, "float16")] * 2, preferred_element_type="float32"),
    ),
    "empty product": lambda x, n: x[:0] @ x[:0],
    "first NaN": lambda x, n: (x.at[n].set(jnp.nan).argmax(), x.at[n].set(jnp.nan).argmin()),
    "index below range": lambda x, n: lax.fori_loop(0, 1, lambda i, _: x[i - 6], x[0]),
    "a namesake of our hash": lambda x, n: threefry_block(*[n.astype("uint32")] * 4),
    "a rule of its own": lambda x, n: sequential_vmap(on_the_host)(x),
    "constant": lambda x, n: {"one": 1.0, "rows": SHARED},
}


def inputs(*lanes):
    random = np.random.default_rng(0)
    return jnp.asarray(random.normal(size=(4, *lanes)), "f"), jnp.asarray(
        random.integers(0, 4, lanes)
    )


def assert_close(ours, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5), ours, expected
    )


@pytest.mark.parametrize("lanes", [1, 4, 7])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_vmap(name, lanes):
    function = FUNCTIONS[name]
    ours = as_shipped(lambda x, n: (n + 1, lanewise(function)(x, n)), *inputs(lanes))[1]
    assert_close(ours, jax.jit(jax.vmap(function, -1, -1))(*inputs(lanes)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nests(name):
    function, arguments = FUNCTIONS[name], inputs(3, 5)
    expected = jax.jit(jax.vmap(jax.vmap(function, -1, -1), -1, -1))(*arguments)
    assert_close(jax.jit(lanewise(lanewise(function)))(*arguments), expected)
    leading = jax.tree.map(lambda x: jnp.moveaxis(x, (-2, -1), (0, 1)), (arguments, expected))
    assert_close(jax.jit(rlcmp.vmap(function, leading_axes=2))(*leading[0]), leading[1])


def test_gradients_reach_shared_values():
    x = inputs(6)[0]

    def loss(mapper, weights):
        return (mapper(lambda one: jax.nn.relu(one @ weights))(x) ** 2).sum()

    by_vmap = jax.grad(loss, 1)(lambda f: jax.vmap(f, -1, -1), jnp.asarray(SHARED))
    assert_close(jax.grad(loss, 1)(lanewise, jnp.asarray(SHARED)), by_vmap)


def test_a_branch_that_is_not_taken_adds_no_nan_to_the_gradient():
    root = lanewise(lambda v: lax.cond(v > 0, jnp.sqrt, lambda v: 3 * v, v))
    assert jax.grad(lambda v: root(v).sum())(jnp.array([4.0, -1, 0])).tolist() == [0.25, 3, 3]


def test_a_narrow_index_reaches_all_lanes():
    def write(n):
        return lax.dynamic_update_slice(jnp.zeros((10, 10)), jnp.ones((1, 1)), (n, n))

    assert lanewise(write)(jnp.full(200, 3, "int8"))[3, 3].tolist() == [1] * 200


@pytest.mark.parametrize("seed", range(200 if jax.__version__ == switch.TESTED_JAX[-1] else 50))
def test_a_generated_program_agrees_with_vmap(seed):
    compare(seed)


def test_a_parameter_that_jax_adds_later_is_declined():
    [product] = jax.make_jaxpr(lax.dot)(SHARED.T, SHARED).eqns
    assert is_known(product)
    assert not is_known(product.replace(params=product.params | {"saturate": False}))


def test_a_large_model_takes_plain_vmap(monkeypatch):
    monkeypatch.setattr("rlcmp.cpu.lane_interpreter.evaluate", None)
    assert rlcmp.vmap(lambda x: x @ jnp.ones((256, 256)))(jnp.ones((3, 256))).min() == 256
    with pytest.raises(TypeError):
        rlcmp.vmap(lambda x: x @ jnp.ones((64, 64)))(jnp.ones((3, 64)))


def test_a_barrier_follows_only_a_costly_value_that_would_be_redone():
    def barriers(function):
        jaxpr = with_barriers(jax.make_jaxpr(function)(jnp.ones(4, "uint32")))
        return sum(x.primitive.name == "optimization_barrier" for x in jaxpr.eqns)

    def hashed(x):
        return noise.threefry_block(x, x, x, x)[0]

    assert barriers(lambda x: (hashed(x) + 1, x)) == 0
    assert barriers(lambda x: ((y := x * 3) + 1, y + 2)) == 0
    assert barriers(lambda x: ((y := hashed(x)) + 1, y + 2)) == 1


def test_the_tests_run_on_the_fast_path():
    assert switch.is_on()


def test_an_untested_jax_gets_none_of_its_internals_touched(monkeypatch, capsys, without_figures):
    config = {"steps": 800, "seeds": 2, "evaluation": {"steps": 50}, "tasks": {"queue": {}}}
    config["methods"] = {"sarsa": {"gamma": 0.9, "learning_rate": 0.1}}
    expected = rlcmp.run(config, "fast", progress=False).runs["score"]
    monkeypatch.setattr(jax, "__version__", "0.99.0")
    monkeypatch.setattr("rlcmp.cpu.lane_interpreter.evaluate", None)
    monkeypatch.setattr("jax.experimental.xla_metadata.set_xla_metadata", None)
    monkeypatch.setattr("rlcmp.cpu.kernel._CPU_OPTIONS", {"xla_no_longer_known": 1})
    assert rlcmp.run(config, "plain", progress=False).runs["score"].tolist() == expected.tolist()
    assert "not been tested with jax 0.99.0" in capsys.readouterr().err


def test_cells_are_written_alike_alone_and_under_vmap():
    rows, columns, values = jnp.array([0, 3, 0]), jnp.array([1, 2, 1]), jnp.array([5.0, 6.0, 5.0])
    expected = SHARED.copy()
    expected[0, 1], expected[3, 2] = 5, 6
    assert_close(write_cells(jnp.asarray(SHARED), rows, columns, values), expected)
    many = jax.vmap(write_cells, (0, None, None, None))(
        jnp.stack([SHARED] * 2), rows, columns, values
    )
    assert_close(many, np.stack([expected] * 2))
