"""The gradient of a 10,000-step simulation, in a twentieth of XLA's temporary memory.

The rod has no batch dimension to tile, so the planner checkpoints the loop.
"""

import jax
import jax.numpy as jnp
import numpy as np

import xdsl_hlo

STEPS, POINTS = 10_000, 512


def roughness(conductivity, heat):
    """Heat flows along a ring and radiates away. How uneven does it end up?"""

    def step(heat, _):
        flow = conductivity * (jnp.roll(heat, -1) - heat)
        return heat + 0.01 * (flow - jnp.roll(flow, 1)) - 1e-5 * heat**4, None

    return jax.lax.scan(step, heat, length=STEPS)[0].var()


def main():
    rng = np.random.default_rng(0)
    arguments = rng.uniform(0.5, 1.5, (2, POINTS)).astype(np.float32)
    xla = jax.jit(jax.grad(roughness)).lower(*arguments).compile()
    sizes = xla.memory_analysis()

    limit = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes // 20
    gradient = xdsl_hlo.jit(jax.grad(roughness), memory_limit=limit)
    got, want = gradient(*arguments), xla(*arguments)
    np.testing.assert_allclose(got, want, atol=1e-3 * np.abs(want).max())
    print(f"temporaries: {gradient.memory.temp_bytes:,} bytes; XLA's: {sizes.temp_size_in_bytes:,}")


if __name__ == "__main__":
    main()
