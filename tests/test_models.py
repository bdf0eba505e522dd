import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Cycle, make_method, on

import rlcmp
from rlcmp.cpu.lanes import lanewise
from rlcmp.models.layers import LayerNorm, PatchConvolution


def test_patch_convolution_agrees_with_flax():
    image, layer = jax.random.normal(jax.random.key(0), (2, 6, 5)), PatchConvolution(4)
    params = layer.init(jax.random.key(1), image)["params"] | {"bias": jnp.arange(4.0)}
    same = {"params": params | {"kernel": params["kernel"].reshape(3, 3, 2, 4)}}
    expected = nn.Conv(4, (3, 3), padding="VALID").apply(same, jnp.moveaxis(image, 0, -1))
    np.testing.assert_allclose(
        layer.apply({"params": params}, image), jnp.moveaxis(expected, -1, 0), atol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ({"model": "linear"}, 101 * 3),
        ({"model": "mlp", "hidden": [20]}, 101 * 20 + 2 * 20 + 21 * 3),
        ({"model": "cnn"}, 10 * 8 + 513 * 32 + 33 * 3 + 2 * (8 + 32)),
        (
            {"model": "cnn", "channels": [16, 32], "hidden": [64]},
            10 * 16 + 145 * 32 + 1153 * 64 + 65 * 3 + 2 * (16 + 32 + 64),
        ),
    ],
)
def test_sizes_and_that_lanes_change_neither_values_nor_gradients(options, parameters):
    network = on(rlcmp.make_task("rain"), make_method("sarsa", **options)).network
    params = network.init(jax.random.key(0))
    assert sum(x.size for x in jax.tree.leaves(params)) == parameters
    screens = 255 * jax.random.uniform(jax.random.key(1), (10, 10, 5))

    def gradient(mapper):
        return jax.jit(
            jax.grad(
                lambda p: (mapper(lambda x: network(p, rlcmp.Observation(x)))(screens) ** 2).sum()
            )
        )(params)

    pairs = gradient(lanewise), gradient(lambda function: jax.vmap(function, -1, -1))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), *pairs)


@pytest.mark.parametrize(
    ("task", "words"),
    [({"name": "queue"}, "needs images"), ({"name": "rain", "size": 2}, "leave nothing")],
)
def test_a_cnn_refuses_what_is_no_image(task, words):
    with pytest.raises(rlcmp.InputError, match=words):
        rlcmp.dry_run({"tasks": {"t": task}, "methods": {"sarsa": {"model": "cnn"}}})


def test_features_are_scaled_by_their_bounds():
    space = rlcmp.Box([1, -4, 0, -np.inf], [9, 2, np.inf, 3.4e38])
    assert space.features(jnp.array([5.0, -2, 70, -8])).tolist() == [0.5, -0.5, 70, -8]


def test_the_gru_and_the_layer_norm_agree_with_flax():
    memory, x = jax.random.normal(jax.random.key(0), (2, 4))
    task = rlcmp.TaskSpec.of(type("Task", (Cycle,), {"observations": rlcmp.Box(-1, 1, (4,))})())
    gru = rlcmp.Architecture(model="gru", hidden=(4,)).network(rlcmp.ActionValues(task))
    params, cell = gru.init(jax.random.key(1)), nn.GRUCell(4)
    theirs = cell.init(jax.random.key(1), memory, x)
    for side, layer in (("i", "Dense_0"), ("h", "Dense_1")):
        kernels = jnp.split(params["params"][layer]["kernel"], 3, axis=1)
        for gate, kernel in zip("rzn", kernels, strict=True):
            theirs["params"][side + gate]["kernel"] = kernel
    expected = cell.apply(theirs, memory, x)[0]
    np.testing.assert_allclose(
        gru.step(params, rlcmp.Observation(x, memory=memory))[1], expected, atol=1e-6
    )

    weights = {"params": {"scale": memory, "bias": 2 * memory}}
    ours, flax = (norm.apply(weights, x) for norm in (LayerNorm(), nn.LayerNorm()))
    np.testing.assert_allclose(ours, flax, atol=1e-5)
