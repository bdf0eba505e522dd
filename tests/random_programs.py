"""Generate small JAX programs from a seed, and compare `lanewise` with `jax.vmap` on them.

Numbers are small and whole, or NaN, infinite or -0.0, so that rounding seldom blurs a comparison.
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rlcmp.cpu.kernel import compile_program
from rlcmp.cpu.lanes import lanewise
from rlcmp.cpu.traced import Traced

FLOATS = ("float32", "float32", "float32", "float16", "bfloat16")
DTYPES = (*FLOATS, "int32", "int32", "int8", "uint8", "int16", "uint32", "bool")
INDEX_DTYPES = ("int32", "int32", "int32", "uint32", "int8", "uint8", "int16")
SHAPES = ((), (0,), (1,), (4,), (5,), (21,), (130,), (3, 4), (4, 4), (10, 10), (2, 3, 2), (40, 20))
ODD_FLOATS = (np.nan, np.inf, -np.inf, -0.0)


class Program:
    """A function of a few arrays and an index, which makes the same choices at every call.

    A `smooth` one has only float32 arrays, and can be differentiated.
    """

    def __init__(self, seed, smooth):
        self.seed, self.smooth = seed, smooth

    def __call__(self, index, *arrays):
        self.random, self.index = random.Random(self.seed), index
        return self.block(list(arrays), 6, depth=0)[len(arrays) :]

    def block(self, values, length, depth):
        operations = OPERATIONS + (CONTROL_FLOW if depth < 2 else [])
        for _ in range(length):
            operation = self.pick(operations)
            values = [*values, operation(self, self.pick(values), values, depth)]
        return values

    def pick(self, choices):
        return self.random.choice(choices)

    def dtype(self):
        return "float32" if self.smooth else self.pick(DTYPES)

    def like(self, values, shape, dtype):
        """An array of that shape and dtype: made of an earlier value, or the same in all lanes."""
        source = self.pick(values)
        if not source.size or self.random.random() < 0.3:
            source = jnp.asarray(numbers(self.random, (7,), "float32", odd=not self.smooth))
        return cast(jnp.resize(source, shape), dtype)

    def place(self):
        """An index, often out of bounds, that may or may not differ between lanes."""
        shared = jnp.asarray(np.arange(-30, 30))[self.random.randrange(60)]
        index = self.pick([self.index, self.index, self.index % 3, 7 * self.index, shared])
        return index.astype(self.pick(INDEX_DTYPES))

    def body(self, values, like, depth):
        """A function from an array like `like` to another, which also uses `values`."""
        seed = self.random.random()

        def function(x):
            outer, self.random = self.random, random.Random(seed)
            result = self.block([*values[-2:], x, x], 2, depth + 1)[-1]
            result = self.like([result], like.shape, like.dtype)
            self.random = outer
            return result

        return function


def cast(x, dtype):
    """A float that an integer cannot hold converts to no defined value."""
    if jnp.issubdtype(x.dtype, jnp.floating) and not jnp.issubdtype(dtype, jnp.floating):
        x = jnp.clip(jnp.nan_to_num(x), -100, 100).astype(jnp.int32)
    if jnp.issubdtype(x.dtype, jnp.integer) and jnp.issubdtype(dtype, jnp.floating):
        x %= 9  # Sums of large floats are not exact.
    return x.astype(dtype)


def tame(x):
    """Keep floats small enough that their sums and products are exact."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    # The sign of a sum of zeros depends on its order.
    return jnp.where(x == 0, 0, jnp.where(jnp.isfinite(x), jnp.clip(x, -9, 9), x))


def arithmetic(p, x, values, _):
    y = p.like(values, p.pick([x.shape, x.shape[-1:], ()]), x.dtype)
    where = lambda x, y: jnp.where(x > y, x, y)  # noqa: E731
    return tame(p.pick([jnp.add, jnp.multiply, jnp.maximum, jnp.minimum, where])(x, y))


def convert(p, x, *_):
    return cast(x, p.dtype())


def rearrange(p, x, values, _):
    y = p.like(values, x.shape, x.dtype)
    return p.pick(
        [
            lambda: x.T,
            lambda: x.ravel()[::2],
            lambda: lax.reshape(x, (x.size,), tuple(reversed(range(x.ndim)))),
            lambda: jnp.stack([x, y], p.pick([0, -1])),
            lambda: jnp.concatenate([x[None, None], y[None, None]], -1).squeeze(0),
            lambda: jnp.broadcast_to(x, (2, *x.shape)),
            lambda: jnp.pad(jnp.flip(x).ravel(), 1),
            lambda: jnp.roll(x.ravel(), p.index),
        ]
    )()


def reduce(p, x, *_):
    x = jnp.atleast_1d(x)
    axis = p.random.randrange(x.ndim)
    if not x.size:
        return x.sum(axis)
    if p.smooth:
        return tame(p.pick([jnp.sum, jnp.cumsum])(x, axis))
    return tame(p.pick([jnp.sum, jnp.max, jnp.argmax, jnp.argmin, jnp.argmax, jnp.sort])(x, axis))


def product(p, x, values, _):
    x = jnp.atleast_1d(x)
    y = p.like(values, p.pick([x.shape[-1:], (x.shape[-1], 3)]), x.dtype)
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    wide = None if x.dtype == bool else p.pick([None, "float32" if is_float else "int32"])
    if wide and x.dtype in ("float16", "int8"):  # Large enough to overflow the narrow type.
        x, y = (64 if is_float else 12) * x, (64 if is_float else 12) * y
    keywords = {"preferred_element_type": wide, "precision": p.pick([None, "highest"])}
    return tame(
        p.pick(
            [
                lambda: jnp.tensordot(x, y, (-1, 0), **keywords),
                lambda: jnp.tensordot(y, x, (0, -1), **keywords),
                lambda: jnp.tensordot(x, x, x.ndim, **keywords),
                lambda: jnp.einsum("...i,...i->...", x, x, **keywords),
            ]
        )()
    )


def _places(p, x):
    first = p.place()
    return (first, p.place().astype(first.dtype))[: p.random.randint(1, min(x.ndim, 2))]


def _sliced(p, x):
    starts = [p.place() for _ in x.shape]
    sizes = [p.pick([1, 1, side, min(2, side)]) for side in x.shape]
    return [start.astype(starts[0].dtype) for start in starts], tuple(sizes)


def look_up(p, x, values, _):
    x = x if x.size and x.ndim else p.like(values, (6,), x.dtype)
    mode, wrap = p.pick(["clip", "fill", None]), p.pick([True, False])
    if p.random.random() < 0.4:
        return lax.dynamic_slice(x, *_sliced(p, x), allow_negative_indices=wrap)
    at = tuple(place.astype(jnp.int32) for place in _places(p, x))
    at = p.pick([at, at, (at[0][None],), (jnp.stack([at[0], at[-1]]),), (..., at[0])])
    # Past the end JAX reads the last element by default, but gives it no gradient.
    mode = mode or ("clip" if p.smooth else None)
    return x.at[at].get(mode=mode, fill_value=1, wrap_negative_indices=wrap)


def write(p, x, values, _):
    x = x if x.size and x.ndim else p.like(values, (6,), x.dtype)
    mode, wrap = p.pick(["clip", "drop", None]), p.pick([True, False])
    if p.random.random() < 0.4:
        starts, sizes = _sliced(p, x)
        update = p.like(values, sizes, x.dtype)
        return lax.dynamic_update_slice(x, update, starts, allow_negative_indices=wrap)
    at = tuple(place.astype(jnp.int32) for place in _places(p, x))
    how = p.pick(
        ["set", "add"] + ([] if p.smooth else ["set", "add", "mul", "min", "max", "apply"])
    )
    if x.dtype == bool:
        how = "set"
    update = (lambda y: y + y) if how == "apply" else p.like(values, x.shape[len(at) :], x.dtype)
    result = getattr(x.at[at], how)(update, mode=mode, wrap_negative_indices=wrap)
    return result if how == "set" else tame(result)


def draw(p, x, *_):
    key = jax.random.fold_in(jax.random.key(p.random.randrange(99)), p.index)
    keys = jax.random.split(key, p.pick([2, 3]))
    key = p.pick([lambda: key, lambda: keys[1], lambda: [*keys][-1], lambda: keys[p.index % 2]])()
    return p.pick(
        [
            lambda: jax.random.bits(key, (2, 3), p.pick(["uint32", "uint8"])) % 7,
            lambda: jax.random.randint(key, (), -3, 9),
            lambda: jax.random.permutation(key, 4),
            lambda: jax.vmap(jax.random.bernoulli)(keys),
        ]
    )().astype(p.dtype())


def branch(p, x, values, depth):
    branches = [p.body(values, x, depth) for _ in range(p.pick([2, 2, 3]))]
    return lax.switch(p.place().astype(jnp.int32), branches, x)


def guarded_root(p, x, values, _):
    """The branch that is not taken has a NaN for its value and its gradient."""
    y = jnp.sign(tame(p.like(values, (), "float32"))) * 4
    y += p.like(values, (), "float32") * 0  # The gradient of the sign alone would be 0.
    return tame(lax.cond(y > 0, jnp.sqrt, lambda y: y, y))


def scan(p, x, values, depth):
    body, keywords = p.body(values, x, depth), {"reverse": p.pick([True, False])}
    rows = p.like(values, (p.pick([0, 1, 3]), *x.shape), x.dtype)
    carry, stacked = lax.scan(lambda c, row: (tame(body(c) + row), c), x, rows, **keywords)
    return p.pick([carry, stacked])


def loop(p, x, values, depth):
    body, count = p.body(values, x, depth), p.place().astype(jnp.int32) % 4
    return lax.fori_loop(0, 2 if p.smooth else count, lambda _, y: body(y), x)


def call(p, x, values, depth):
    return p.pick([jax.jit, jax.checkpoint])(p.body(values, x, depth))(x)


def gradient(p, x, values, depth):
    smooth, p.smooth = p.smooth, True
    finite = [jnp.nan_to_num(cast(y, "float32"), posinf=1, neginf=-1) for y in (*values[-2:], x)]
    body = p.body(finite, finite[-1], depth)
    result = jax.grad(lambda y: jax.nn.relu(body(y)).sum())(finite[-1])
    p.smooth = smooth
    return tame(jnp.round(16 * result))


OPERATIONS = [arithmetic, convert, rearrange, reduce, product, draw, guarded_root]
OPERATIONS += [look_up, write] * 2
CONTROL_FLOW = [branch, scan, loop, call, gradient]


def numbers(chance, shape, dtype, odd):
    values = np.random.default_rng(chance.randrange(2**32)).integers(-4, 5, shape).astype(float)
    if odd and dtype in FLOATS and values.size:
        for _ in range(chance.choice([0, 1, 1 + values.size // 8])):
            values.flat[chance.randrange(values.size)] = chance.choice(ODD_FLOATS)
    return values.astype(jnp.dtype(dtype)) if dtype in FLOATS else values.astype(int).astype(dtype)


def compare(seed):
    """Raise an `AssertionError` unless the fast path, compiled as in training, agrees."""
    chance = random.Random(f"inputs {seed}")
    smooth, lanes = seed % 4 == 0, chance.choice([(1,), (3,), (8,), (8,), (200,), (2, 5)])
    program = Program(seed, smooth)
    dtypes = ["float32" if smooth else chance.choice(DTYPES) for _ in range(3)]
    arrays = [numbers(chance, (*chance.choice(SHAPES), *lanes), x, not smooth) for x in dtypes]
    index = np.random.default_rng(seed).integers(-12, 13, lanes).astype("int32")

    def mapped(mapper):
        def function(index, shared, *arrays):
            def one(index, *arrays):
                return program(index, shared, *arrays)

            for _ in lanes:
                one = mapper(one)
            return one(index, *arrays)

        def total(*floats):
            return sum(x.astype("float32").sum() for x in function(index, *floats))

        def with_gradients(index, *floats):
            return function(index, *floats), jax.grad(total, (0, 1, 2))(*floats)

        return lambda index, *x: (index + 1, (with_gradients if smooth else function)(index, *x))

    inputs = index, arrays[0][(..., *[0] * len(lanes))], *arrays[1:]
    traced = Traced(mapped(lanewise), *inputs)
    fast = compile_program(lambda mark: jax.jit(mark(traced.__call__)), inputs, "cpu")
    expected = jax.jit(mapped(lambda f: jax.vmap(f, -1, -1)))(*inputs)
    pairs = zip(*map(jax.tree.leaves, (fast.result()(*inputs), expected)), strict=True)
    for place, (ours, theirs) in enumerate(pairs):
        message = f"seed {seed}, result {place}"
        assert ours.dtype == theirs.dtype, message
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        np.testing.assert_allclose(ours, theirs, 1e-5 * smooth, 1e-4 * smooth, True, message)
        assert smooth or (np.signbit(ours) == np.signbit(theirs))[ours == 0].all(), message
