"""More programs for the race, with awkward sizes, layouts and types.

python benchmarks/race.py speed --suite benchmarks/further.py
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

jax.config.update("jax_enable_x64", True)

WORKLOADS = {}
rng = np.random.default_rng(0)


def workload(build):
    WORKLOADS[build.__name__] = build
    return build


def normal(*shape, scale=1.0, dtype=np.float32):
    return (rng.standard_normal(shape) * scale).astype(dtype)


def convolve(x, w, stride=1, labels=("NHWC", "HWIO", "NHWC"), groups=1):
    return lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=labels, feature_group_count=groups
    )


@workload
def odd_mlp():
    def loss(weights, x):
        for w in weights:
            x = jax.nn.gelu(x @ w)
        return (x**2).mean()

    sizes = [301, 517, 131, 259, 10]
    return jax.value_and_grad(loss), (
        [normal(a, b, scale=a**-0.5) for a, b in pairwise(sizes)],
        normal(1001, 301),
    )


@workload
def channel_first():
    def loss(weights, x):
        for w in weights:
            x = jnp.tanh(convolve(x, w, labels=("NCHW", "OIHW", "NCHW")))
        return (x**2).mean()

    return jax.value_and_grad(loss), (
        [normal(48, 48, 3, 3, scale=0.05) for _ in range(3)],
        normal(8, 48, 28, 28),
    )


@workload
def strided_convs():
    def loss(weights, x):
        for w in weights:
            x = jax.nn.silu(convolve(x, w, stride=2))
        return (x**2).mean()

    weights = [
        normal(5, 5, 3, 24, scale=0.1),
        normal(3, 3, 24, 48, scale=0.07),
        normal(3, 3, 48, 96, scale=0.05),
    ]
    return jax.value_and_grad(loss), (weights, normal(16, 97, 97, 3))


@workload
def depthwise():
    def block(x, spatial, pointwise):
        return jax.nn.relu6(convolve(jax.nn.relu6(convolve(x, spatial, groups=96)), pointwise))

    return block, (normal(8, 56, 56, 96), normal(3, 3, 1, 96), normal(1, 1, 96, 24, scale=0.1))


@workload
def pooling():
    def loss(x):
        largest = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        mean = lax.reduce_window(largest, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
        return (mean**2).sum()

    return jax.value_and_grad(loss), (normal(16, 56, 56, 64),)


@workload
def decode_token():
    width, heads, cached = 512, 8, 700

    def step(x, layers, head):
        for qkv, out, up, down, keys, values in layers:
            q = (x @ qkv).reshape(3, heads, -1)[0]
            weights = jax.nn.softmax(jnp.einsum("hd,thd->ht", q, keys) / 8)
            x = x + jnp.einsum("ht,thd->hd", weights, values).reshape(-1) @ out
            x = x + jax.nn.gelu(x @ up) @ down
        return head @ x

    def layer():
        matrices = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
        return [normal(*shape, scale=0.02) for shape in matrices] + [
            normal(cached, heads, 64) for _ in range(2)
        ]

    return step, (normal(width), [layer() for _ in range(4)], normal(8000, width))


@workload
def column_statistics():
    return (lambda x: (x.mean(0), x.var(0), x.max(0), jnp.abs(x).min(0))), (normal(20_011, 333),)


@workload
def histogram():
    def count(x):
        return jnp.zeros(256, jnp.int32).at[jnp.clip((x * 32 + 128).astype(jnp.int32), 0, 255)].add(1)

    return count, (normal(3_000_000),)


@workload
def stencil_3d():
    def step(_, u):
        return u + 0.1 * (sum(jnp.roll(u, shift, axis) for axis in range(3) for shift in (1, -1)) - 6 * u)

    return (lambda u: lax.fori_loop(0, 20, step, u)), (normal(70, 90, 110),)


@workload
def conjugate_gradient():
    def laplacian(u):
        padded = jnp.pad(u, 1)
        return 4.1 * u - padded[:-2, 1:-1] - padded[2:, 1:-1] - padded[1:-1, :-2] - padded[1:-1, 2:]

    def solve(b):
        return jax.scipy.sparse.linalg.cg(laplacian, b, tol=0, maxiter=60)[0]

    return solve, (normal(250, 250, dtype=np.float64),)


@workload
def pendulum_grad():
    def loss(torques):
        def step(state, torque):
            angle, speed = state
            speed = speed + 0.01 * (torque - jnp.sin(angle) - 0.3 * speed)
            return (angle + 0.01 * speed, speed), angle**2

        return lax.scan(step, (jnp.float32(1), jnp.float32(0)), torques)[1].mean()

    return jax.value_and_grad(loss), (normal(20_000),)


@workload
def gaussian_process():
    def predict(points, queries, weights):
        distance = ((queries[:, None] - points[None]) ** 2).sum(-1)
        return jnp.exp(-distance / 2) @ weights

    return predict, tuple(normal(*shape, dtype=np.float64) for shape in [(1500, 5), (1100, 5), (1500, 24)])


@workload
def matmul_f64():
    return (lambda a, b: a @ b.T), (normal(700, 900, dtype=np.float64), normal(650, 900, dtype=np.float64))


@workload
def feed_forward_bf16():
    def block(x, up, down):
        return x + jax.nn.gelu(x @ up) @ down

    shapes = [((1024, 384), 1), ((384, 1536), 0.05), ((1536, 384), 0.025)]
    return block, tuple(normal(*shape, scale=scale, dtype=jnp.bfloat16) for shape, scale in shapes)


@workload
def quantized_layer():
    def layer(x, w):
        return jnp.clip(jnp.matmul(x, w, preferred_element_type=jnp.int32) >> 12, -128, 127).astype(jnp.int8)

    return layer, tuple(rng.integers(-128, 128, shape, dtype=np.int8) for shape in [(384, 640), (640, 500)])


@workload
def game_of_life():
    def step(_, cells):
        around = sum(jnp.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - cells
        return ((around == 3) | ((around == 2) & (cells == 1))).astype(jnp.uint8)

    return (lambda cells: lax.fori_loop(0, 50, step, cells)), (
        rng.integers(0, 2, (500, 700), dtype=np.uint8),
    )


@workload
def kmeans():
    def step(centres, points):
        nearest = ((points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)).argmin(1)
        counts = jax.ops.segment_sum(jnp.ones(len(points), jnp.float32), nearest, len(centres))
        return jax.ops.segment_sum(points, nearest, len(centres)) / jnp.maximum(counts, 1)[:, None]

    centres = normal(100, 20, scale=3)
    return step, (centres, centres[rng.integers(0, 100, 50_000)] + normal(50_000, 20))


@workload
def transposes():
    return (lambda x, y: (x.T + 1, y.transpose(0, 2, 3, 1))), (normal(1500, 1300), normal(16, 35, 50, 50))


@workload
def small_matrices():
    def chain(a, b):
        return jnp.einsum("bij,bjk->bik", a @ b, a) / 12

    return chain, (normal(6000, 12, 12), normal(6000, 12, 12))


@workload
def oscillators():
    def step(_, state):
        x, v = state
        v = v + 0.01 * (0.5 * (1 - x * x) * v - x)
        return x + 0.01 * v, v

    return (lambda x, v: lax.fori_loop(0, 200, step, (x, v))), (normal(300_000), normal(300_000))
