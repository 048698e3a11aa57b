"""The training step in transformer_step.hlo. With JAX installed, running this file writes it again."""

from pathlib import Path

import jax
import jax.numpy as jnp

LAYERS, BATCH, LENGTH, WIDTH, HEADS, VOCABULARY = 4, 8, 256, 64, 4, 256


def dense(x, weights):
    """Scaled here, so that standard normal weights are a sensible start."""
    return x @ weights / len(weights) ** 0.5


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def attention(x, layer):
    q, k, v = (dense(x, layer[name]).reshape(BATCH, LENGTH, HEADS, -1) for name in "qkv")
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    weights = jax.nn.softmax(jnp.where(jnp.tri(LENGTH, dtype=bool), scores, -1e30))
    return dense(jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape), layer["out"])


def loss(parameters, tokens):
    embedding, layers = parameters
    x = embedding[tokens[:, :-1]]
    for layer in layers:
        x += attention(layer_norm(x), layer)
        x += dense(jax.nn.gelu(dense(layer_norm(x), layer["up"])), layer["down"])
    log_odds = jax.nn.log_softmax(dense(layer_norm(x), embedding.T))
    return -jnp.take_along_axis(log_odds, tokens[:, 1:, None], -1).mean()


def main():
    def floats(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    layer = {name: floats(WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
    layer |= {"up": floats(WIDTH, 4 * WIDTH), "down": floats(4 * WIDTH, WIDTH)}
    parameters = floats(VOCABULARY, WIDTH), [layer] * LAYERS
    tokens = jax.ShapeDtypeStruct((BATCH, LENGTH + 1), jnp.int32)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    lowered = jax.jit(jax.value_and_grad(loss)).lower(parameters, tokens)
    Path(__file__).with_suffix(".hlo").write_text(lowered.as_text("hlo", debug_info=True))


if __name__ == "__main__":
    main()
