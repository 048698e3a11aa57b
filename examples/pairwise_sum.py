"""A kernel sum over 100,000 by 100,000 pairs, whose matrix would take 40 GB, within 256 MiB."""

import time

import jax.numpy as jnp
import numpy as np

import xdsl_hlo

POINTS = 100_000


def density(queries, points):
    distance = (queries**2).sum(1)[:, None] + (points**2).sum(1) - 2 * queries @ points.T
    return jnp.exp(-distance / 2).mean(1)


def main():
    queries, points = np.random.default_rng(0).standard_normal((2, POINTS, 8), np.float32)
    estimate = xdsl_hlo.jit(density, memory_limit="256MiB")
    start = time.perf_counter()
    result = estimate(queries, points)
    seconds = time.perf_counter() - start
    print(f"{seconds:.1f} s with compiling; peak {estimate.memory.peak_bytes / 2**20:.1f} MiB")

    sample = slice(None, None, POINTS // 20)
    exact = np.exp(-((queries[sample, None].astype(float) - points) ** 2).sum(-1) / 2).mean(1)
    np.testing.assert_allclose(result[sample], exact, rtol=1e-4)


if __name__ == "__main__":
    main()
