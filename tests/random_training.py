"""Seeded random training steps, traced by JAX: floats, gradients and scans as users write them."""

import random

import jax
import jax.numpy as jnp
import numpy as np
from helpers import hlo_of, parse
from jax import lax


def dense(x, w):
    return jnp.tanh(x @ w)


def gated(x, w):
    return x + jax.nn.sigmoid(x @ w) * jax.nn.gelu(x)


def layer_norm(x, w):
    return jax.nn.standardize(x, epsilon=0.1) * w[0] + w[-1]


def batch_norm(x, w):
    return jax.nn.standardize(x, (0, 1), epsilon=0.1) + w[0]


def attention(x, w):
    scores = jnp.einsum("bqd,bkd->bqk", x @ w, x) / x.shape[2]
    return x + jax.nn.softmax(scores, where=jnp.tri(x.shape[1], dtype=bool)) @ x


def distances(x, w):
    return jnp.exp(-jnp.mean((x[:, :, None] - w) ** 2, -1))


def convolution(x, w):
    return lax.conv_general_dilated(
        x, jnp.stack([w, w.T]), [1 + x.shape[1] % 2], "SAME", dimension_numbers=("NWC", "WIO", "NWC")
    )


def recurrence(x, w):
    def step(h, row):
        h = jnp.tanh(h @ w + row)
        return h, h * row

    return lax.scan(step, x[:, 0], x.swapaxes(0, 1), reverse=x.shape[0] % 2 == 0)[1].swapaxes(0, 1)


def relaxation(x, w):
    return lax.fori_loop(0, 7, lambda _, x: x + 0.1 * jnp.sin(jnp.roll(x, 1, 1) - x * w[0]), x)


def running_mean(x, w):
    return jnp.cumsum(x, 1) / x.shape[1] + w[0]


def lookup(x, w):
    return x + w[np.arange(x.shape[1]) * 3 % len(w)]


def branch(x, w):
    return lax.cond(w[0, 0] > 0, jax.checkpoint(dense), lambda x, w: x * w[0], x, w)


def log_softmax(x, w):
    return jax.nn.log_softmax(x + w[0], x.shape[0] % 3) / 4


def rectified(x, w):
    return jax.nn.relu(x @ w)


def pool(x, w):
    return lax.reduce_window(x @ w, -np.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME")


SMOOTH = [dense, dense, gated, layer_norm, batch_norm, attention, distances, convolution, recurrence]
SMOOTH += [relaxation, running_mean, lookup, branch, log_softmax]
# In f32, rounding decides too often on which side of a kink a value falls.
KINKED = [rectified, pool]


def random_training_step(seed):
    """A module that gives the loss and the updated weights, and arguments for it."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    dtype = rng.choice([np.float32, np.float64])
    layers = rng.choices(SMOOTH + KINKED * (dtype is np.float64), k=rng.randint(1, 2))
    dims = [rng.choice(sizes) for sizes in ([1, 2, 3, 8, 20], [1, 4, 7, 12, 16], [2, 5, 16, 18, 40])]

    def loss(weights, x):
        for layer, w in zip(layers, weights):
            x = layer(x, w)
        return jnp.mean(x * x) + 1

    def step(x, *weights):
        value, gradients = jax.value_and_grad(loss)(weights, x)
        return value, *(w - g for w, g in zip(weights, gradients))

    weights = [numbers.standard_normal((dims[2],) * 2) / dims[2] ** 0.5 for _ in layers]
    arguments = [x.astype(dtype) for x in (numbers.standard_normal(dims), *weights)]
    with jax.enable_x64():
        module = parse(hlo_of(step, *arguments))
    module.extras = None  # XLA would hold them against another number of results
    return module, arguments
