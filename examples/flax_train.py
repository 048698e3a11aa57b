"""Train a Flax model with Optax under `xdsl_hlo.jit`, and compare its losses with `jax.jit`'s.

The model (convolution, batch norm, attention, dropout) learns which quadrant of a noisy image
is brighter. Only the `jit` differs between the two runs.

    python examples/flax_train.py [--steps 30] [--memory-limit 2MiB]
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from flax.training import train_state

import xdsl_hlo


class Classifier(nn.Module):
    features: int = 16
    classes: int = 4

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.Conv(self.features, kernel_size=(3, 3), use_bias=False)(x)
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(x))
        x = nn.avg_pool(x, window_shape=(2, 2), strides=(2, 2))
        x = x.reshape(len(x), -1, self.features)
        x += self.param("position", nn.initializers.normal(1.0), x.shape[1:])
        attention = nn.MultiHeadDotProductAttention(num_heads=2, dropout_rate=0.1, deterministic=not train)
        x += attention(nn.LayerNorm()(x))
        x = nn.gelu(nn.Dense(2 * self.features)(x)).mean(axis=1)
        x = nn.Dropout(rate=0.1, deterministic=not train)(x)
        return nn.Dense(self.classes)(x)


class TrainState(train_state.TrainState):
    batch_stats: Any
    key: jax.Array


def create_state() -> TrainState:
    params_key, dropout_key = jax.random.split(jax.random.key(0))
    model = Classifier()
    variables = jax.jit(model.init, static_argnames="train")(params_key, np.ones((1, 8, 8, 1)), train=False)
    return TrainState.create(
        apply_fn=model.apply,
        params=variables["params"],
        batch_stats=variables["batch_stats"],
        key=dropout_key,
        tx=optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-2)),
    )


def train_step(state: TrainState, batch: dict[str, Any]) -> tuple[TrainState, jax.Array]:
    def loss_fn(params: Any) -> tuple[jax.Array, Any]:
        logits, updates = state.apply_fn(
            {"params": params, "batch_stats": state.batch_stats},
            batch["image"],
            train=True,
            rngs={"dropout": jax.random.fold_in(state.key, state.step)},
            mutable=["batch_stats"],
        )
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean(), updates

    (loss, updates), grads = jax.value_and_grad(loss_fn, has_aux=True)(state.params)
    return state.apply_gradients(grads=grads, batch_stats=updates["batch_stats"]), loss


def batches(steps: int, size: int = 32) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    quadrant = np.kron([[0, 1], [2, 3]], np.ones((4, 4)))[..., None]
    for _ in range(steps):
        labels = random.integers(4, size=size)
        images = random.normal(size=(size, 8, 8, 1)) + 2 * (quadrant == labels[:, None, None, None])
        yield {"image": images, "label": labels}


def train(step: Callable[..., Any], state: TrainState, steps: int) -> list[float]:
    losses = []
    for batch in batches(steps):
        state, loss = step(state, batch)
        losses.append(float(loss))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a Flax model under xdsl_hlo.jit and under jax.jit.")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--memory-limit")
    options = parser.parse_args()

    state = create_state()
    step = xdsl_hlo.jit(train_step, memory_limit=options.memory_limit)
    ours, theirs = train(step, state, options.steps), train(jax.jit(train_step), state, options.steps)
    print("step  xdsl_hlo.jit   jax.jit")
    for number, (our_loss, their_loss) in enumerate(zip(ours, theirs)):
        print(f"{number:4}  {our_loss:12.5f}  {their_loss:8.5f}")
    print(f"peak memory: {step.memory.peak_bytes / 2**20:.2f} MiB")
    np.testing.assert_allclose(ours, theirs, rtol=1e-2)


if __name__ == "__main__":
    main()
