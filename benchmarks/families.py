"""Each family of ops against XLA, on square arrays from tiny to larger than the caches.

python benchmarks/families.py [FAMILY...]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from race import check, median_times

import xdsl_hlo

SIDES = (6, 60, 600, 3000)


def image(x):
    return x.reshape(1, len(x), -1, 6)


def rows(x):
    return (jnp.abs(x[:, 0]) * 1e4).astype(jnp.int32) % len(x)


FAMILIES = {
    "elementwise": lambda x, y: x * y + jnp.maximum(x, 0),
    "transcendental": lambda x, y: jnp.tanh(x) + jnp.log1p(jnp.exp(y)),
    "convert": lambda x, y: (x.astype(jnp.bfloat16), (y * 9).astype(jnp.int8)),
    "row sum": lambda x, y: x.sum(1),
    "column sum": lambda x, y: x.sum(0),
    "full sum": lambda x, y: (x * x).sum(),
    "argmax of rows": lambda x, y: x.argmax(1),
    "argmax of all": lambda x, y: x.argmax(),
    "cumsum": lambda x, y: (x.cumsum(0), y.cumsum(1)),
    "cumlogsumexp": lambda x, y: lax.cumlogsumexp(x, 1),
    "transpose": lambda x, y: x.T + y,
    "pad and concatenate": lambda x, y: jnp.concatenate([jnp.pad(x, 1), jnp.pad(y, 1)], 1),
    "strided slice": lambda x, y: x[::2, ::2] + y[::-2, ::-2],
    "gather rows": lambda x, y: x[rows(y)],
    "gather columns": lambda x, y: x[:, rows(y)],
    "scatter rows": lambda x, y: x.at[rows(y)].add(y),
    "sort": lambda x, y: jnp.sort(x),
    "argsort columns": lambda x, y: jnp.argsort(x, 0),
    "top-k": lambda x, y: lax.top_k(x, 5)[0],
    "matrix product": lambda x, y: x @ y,
    "matrix times vector": lambda x, y: x @ y[0],
    "vector times matrix": lambda x, y: y[0] @ x,
    "skinny product": lambda x, y: (y[:4] @ x, x @ y[:, :4]),
    "complex product": lambda x, y: (
        (z := lax.complex(x, y)[:1000] @ lax.complex(y, x)[:, :1000]).real + z.imag
    ),
    "convolution": lambda x, y: lax.conv_general_dilated(
        image(x), jnp.resize(y, (3, 3, 6, 16)), (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
    ),
    "1-D filter": lambda x, y: jnp.convolve(x.ravel(), y.ravel()[:31]),
    "max pool": lambda x, y: lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (2, 2), "VALID"),
    "random bits": lambda x, y: x + jax.random.uniform(jax.random.key(rows(y)[0]), x.shape),
    "fft": lambda x, y: jnp.abs(jnp.fft.rfft(x)),
}


def speed_up(function, side):
    arrays = list(np.random.default_rng(0).standard_normal((2, side, side), np.float32))
    lowered, on_device = jax.jit(function, keep_unused=True).lower(*arrays), jax.device_put(arrays)
    ours, peer = xdsl_hlo.compile(lowered.as_text("hlo")), lowered.compile()
    check(ours(*arrays), jax.tree.leaves(peer(*on_device)))
    times = median_times([lambda: ours(*arrays), lambda: jax.block_until_ready(peer(*on_device))], rounds=3)
    return times[1] / times[0]


if __name__ == "__main__":
    print(f"{'speed-up at a side of':22}" + "".join(f"{side:8}" for side in SIDES))
    for name in sys.argv[1:] or FAMILIES:
        print(f"{name:22}" + "".join(f"{speed_up(FAMILIES[name], side):8.2f}" for side in SIDES), flush=True)
