"""Training on two halves of a batch with JAX's shard_map, compared with one module on all of it.

Run it as it is for threads, or as `mpiexec -n 2 python data_parallel.py --mpi`.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, PartitionSpec

import xdsl_hlo

MEMBERS, STEPS, RATE = 2, 5, 0.1


def loss(weights, x, y):
    return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - y) ** 2)


def train(weights, x, y, average=lambda values: values):
    def step(weights, _):
        value, gradients = average(jax.value_and_grad(loss)(weights, x, y))
        return [w - RATE * gradient for w, gradient in zip(weights, gradients)], value

    return jax.lax.scan(step, weights, length=STEPS)


def as_text(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text("hlo")


def main(mpi=False):
    random = np.random.default_rng(0)
    first, second, x, y = (
        random.standard_normal(shape, np.float32) / 4 for shape in [(64, 128), (128, 8), (256, 64), (256, 8)]
    )
    whole, halved = PartitionSpec(), PartitionSpec("batch")
    parallel = jax.shard_map(
        partial(train, average=partial(jax.lax.pmean, axis_name="batch")),
        mesh=AbstractMesh((MEMBERS,), ("batch",)),  # JAX itself needs no devices
        in_specs=(whole, halved, halved),
        out_specs=whole,
        check_vma=False,  # or JAX would sum the gradients by itself
    )
    group = xdsl_hlo.compile_group(as_text(parallel, [first, second], x, y), mpi=mpi)
    results = group.run_global(first, second, x, y)

    single = xdsl_hlo.compile(as_text(train, [first, second], x, y))
    for result, expected in zip(results, single(first, second, x, y), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)
    print(f"the loss falls from {results[-1][0]:.3f} to {results[-1][-1]:.3f}, and matches the single module")


if __name__ == "__main__":
    main(mpi="--mpi" in sys.argv)
