import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32
from scipy import stats

from rlcmp.engine.rollout import Purpose, stream
from rlcmp.experiment.trials import digest
from rlcmp.numerics import noise


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # The known-answer vectors of the Random123 library.
        ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0xFD36D048, 0x2D17272C)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
    ],
)
def test_threefry_gives_the_published_answers(counter, key, expected):
    words = noise.threefry(*(tuple(map(np.uint32, pair)) for pair in (key, counter)))
    assert tuple(map(int, words)) == expected


def test_twenty_rounds_agree_with_jax():
    key, counter = np.array([[7, 2**31 + 5], [123, 456]], np.uint32)
    np.testing.assert_array_equal(noise.threefry(key, counter, 20), threefry_2x32(key, counter))


@pytest.fixture(scope="module")
def draws():
    """Uniform draws [runs, iterations, purposes, steps, workers, words], as training makes them."""

    def of_run(bits, iteration):
        key = noise.fold_in(noise.as_key(tuple(bits)), iteration)
        words = [stream(key, x, jnp.arange(16), jnp.arange(8)[:, None]) for x in Purpose]
        return jnp.moveaxis(noise.uniform(jnp.array(words)), 1, -1)

    keys = np.array(
        [divmod(digest(0, "t", "m", "tune", 0, x), 2**32) for x in range(24)], np.uint32
    )
    return np.asarray(jax.vmap(jax.vmap(of_run, (None, 0)), (0, None))(keys, jnp.arange(24)), float)


def test_draws_are_uniform_and_inside_the_open_interval(draws):
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-3
    extremes = noise.uniform(jnp.array([0, 2**32 - 1], jnp.uint32))
    assert 0 < extremes[0] < extremes[1] < 1


@pytest.mark.parametrize("axis", range(6))
def test_neighbours_are_independent_along_every_axis(draws, axis):
    along = np.moveaxis(draws, axis, 0)
    counts, *_ = np.histogram2d(along[0::2].ravel(), along[1::2].ravel(), 16, [(0, 1)] * 2)
    assert stats.chisquare(counts.ravel()).pvalue > 1e-3


def test_integers_are_uniform():
    picks = noise.below(noise.words(jax.random.key(1), jnp.arange(100_000))[0], 21)
    counts = np.bincount(picks)
    assert len(counts) == 21
    assert stats.chisquare(counts).pvalue > 1e-3


@given(st.integers(0, 2**32 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 99))
def test_integers_are_the_high_word_of_the_product(word, count):
    assert (
        noise.below(jnp.uint32(word), count)
        == noise.below(jnp.uint32(word), jnp.int32(count))
        == word * count >> 32
    )
