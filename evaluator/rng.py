"""Random numbers. The bit generators give the same bits as XLA's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.elements import precise, rounded
from xdsl_hlo.evaluator.semantics import Array, Value, semantics

if TYPE_CHECKING:
    from xdsl_hlo.evaluator.interpreter import Evaluator

LOW_WORD = 2**32 - 1


def _words(x: Array) -> tuple[Array, Array]:
    return x.astype(np.uint32), (x >> 32).astype(np.uint32)


def _threefry(key: int, counter: Array) -> Array:
    """Threefry-2x32 with 20 rounds: two words for each counter, in a new last dimension."""
    keys = [key & LOW_WORD, key >> 32, (key ^ key >> 32 ^ 0x1BD11BDA) & LOW_WORD]
    x, y = _words(counter)
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << turn | y >> (32 - turn)) ^ x
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return np.stack([x, y], -1)


def _philox(key: int, low: Array, high: Array) -> Array:
    """Philox-4x32 with 10 rounds: four words for each 128-bit counter, in a new last dimension."""
    a, b, c, d = *_words(low), *_words(high)
    for step in range(10):
        a_low, a_high = _words(a * np.uint64(0xD2511F53))
        c_low, c_high = _words(c * np.uint64(0xCD9E8D57))
        keys = (key + step * 0x9E3779B9) & LOW_WORD, ((key >> 32) + step * 0xBB67AE85) & LOW_WORD
        a, b, c, d = c_high ^ b ^ keys[0], c_low, a_high ^ d ^ keys[1], a_low
    return np.stack([a, b, c, d], -1)


def _threefry_bits(state: list[int], shape: hlo.Shape) -> tuple[list[int], Array]:
    dims = shape.dims or (1,)
    # A counter's two words are neighbours along the first even dimension, or else the longest.
    split = next((d for d, size in enumerate(dims) if size % 2 == 0), dims.index(max(dims)))
    half = dims if shape.element.bits == 64 else hlo.replaced(dims, split, (dims[split] + 1) // 2)
    count = math.prod(half)
    words = _threefry(state[0], np.arange(count, dtype=np.uint64) + state[1]).reshape(*half, 2)
    if shape.element.bits == 64:
        words = words.view(np.uint64)
    else:
        words = np.moveaxis(words, -1, split + 1).reshape(hlo.replaced(half, split, 2 * half[split]))
        words = words.take(np.arange(dims[split]), split)
    return [state[0], (state[1] + count) % 2**64, *state[2:]], words


def _philox_bits(state: list[int], shape: hlo.Shape) -> tuple[list[int], Array]:
    # A state of two uses the key as the counter's upper half too.
    key, low, high = state[0], state[1], state[2 % len(state)]
    count = math.ceil(shape.size / (2 if shape.element.bits == 64 else 4))
    lows = np.arange(count, dtype=np.uint64) + low
    words = _philox(key, lows, (lows < low) + np.uint64(high)).ravel()
    after = (high << 64 | low) + count
    words = words.view(np.uint64) if shape.element.bits == 64 else words
    return [key, after % 2**64, (after >> 64) % 2**64][: len(state)], words[: shape.size]


@semantics(hlo.RngBitGeneratorOp)
def rng_bit_generator(_: Evaluator, op: hlo.RngBitGeneratorOp, state: Array) -> Value:
    shape = op.any_shape.leaves[1]
    generate = _threefry_bits if op.algorithm.data == "rng_three_fry" else _philox_bits
    after, words = generate(state.tolist(), shape)
    return np.array(after, np.uint64), rounded(words.reshape(shape.dims), shape.element)


@semantics(hlo.RngOp)
def rng(_: Evaluator, op: hlo.RngOp, a: Array, b: Array) -> Array:
    generator, shape = np.random.default_rng(), op.shape
    if op.distribution.data == "rng_normal":
        return rounded(precise(a) + precise(b) * generator.standard_normal(shape.dims), shape.element)
    if shape.element.kind != "float":
        offsets = generator.integers(max(int(b) - int(a), 1), size=shape.dims, dtype=np.uint64)
        return rounded(offsets + np.uint64(int(a) % 2**64), shape.element)
    values = rounded(precise(a) + (precise(b) - precise(a)) * generator.random(shape.dims), shape.element)
    return np.where(values == b, a, values)  # rounding may reach the bound, which is excluded
