"""Random numbers as integer arithmetic on counters. The bit generators give the same bits as XLA's."""

import math

import ml_dtypes

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.custom_calls import SEED_TARGET
from xdsl_hlo.passes.expand.formulas import Formulas, at_least_f32

Words = list[hlo.Instruction]


def _words(b: Formulas, x: hlo.Instruction) -> Words:
    """The low and the high half of a u64."""
    return [b.convert(x, hlo.U32), b.convert(b.binary(hlo.ShiftRightLogicalOp, x, 32), hlo.U32)]


def _joined(b: Formulas, low: hlo.Instruction, high: hlo.Instruction) -> hlo.Instruction:
    return b(hlo.OrOp, b.convert(low, hlo.U64), b.binary(hlo.ShiftLeftOp, b.convert(high, hlo.U64), 32))


def _threefry(b: Formulas, key: hlo.Instruction, counter: hlo.Instruction) -> Words:
    """Threefry-2x32 with 20 rounds."""
    keys = _words(b, key)
    keys.append(b.binary(hlo.XorOp, b(hlo.XorOp, *keys), 0x1BD11BDA))
    x, y = (b.add(word, key) for word, key in zip(_words(b, counter), keys))
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = b.add(x, y)
            up, down = b.binary(hlo.ShiftLeftOp, y, turn), b.binary(hlo.ShiftRightLogicalOp, y, 32 - turn)
            y = b(hlo.XorOp, b(hlo.OrOp, up, down), x)
        x, y = b.add(x, keys[group % 3]), b.add(y, b.add(keys[(group + 1) % 3], group))
    return [x, y]


def _philox(b: Formulas, key: hlo.Instruction, low: hlo.Instruction, high: hlo.Instruction) -> Words:
    """Philox-4x32 with 10 rounds."""
    keys, words = _words(b, key), _words(b, low) + _words(b, high)

    def mixed(word: hlo.Instruction, factor: int, other: hlo.Instruction, key: hlo.Instruction) -> Words:
        lower, upper = _words(b, b.multiply(b.convert(word, hlo.U64), factor))
        return [b.binary(hlo.XorOp, b(hlo.XorOp, upper, other), key), lower]

    for _ in range(10):
        words = mixed(words[2], 0xCD9E8D57, words[1], keys[0]) + mixed(
            words[0], 0xD2511F53, words[3], keys[1]
        )
        keys = [b.add(keys[0], 0x9E3779B9), b.add(keys[1], 0xBB67AE85)]
    return words


def _threefry_bits(b: Formulas, state: Words, shape: hlo.Shape) -> tuple[Words, hlo.Instruction]:
    dims, is_wide = shape.dims or (1,), shape.element.bits == 64
    # A counter's two words are neighbours along the first even dimension, or else the longest.
    split = next((d for d, size in enumerate(dims) if size % 2 == 0), dims.index(max(dims)))
    half = dims if is_wide else hlo.replaced(dims, split, (dims[split] + 1) // 2)
    count = math.prod(half)
    words = _threefry(b, state[0], b.add(b.reshape(b.iota([count], 0, hlo.U64), half), state[1]))
    if is_wide:
        bits = _joined(b, *words)
    else:
        paired = b.reshape(b.stack(words, split + 1), hlo.replaced(half, split, 2 * half[split]))
        bits = b.slice(paired, split, 0, dims[split])
    return [state[0], b.add(state[1], count), *state[2:]], bits


def _philox_bits(b: Formulas, state: Words, shape: hlo.Shape) -> tuple[Words, hlo.Instruction]:
    # A state of two uses the key as the counter's upper half too.
    key, low, high = state[0], state[1], state[2 % len(state)]

    def advanced(steps: hlo.Instruction) -> Words:
        total = b.add(steps, low)
        return [total, b.add(b.convert(b.compare(total, "LT", low), hlo.U64), high)]

    is_wide = shape.element.bits == 64
    count = math.ceil(shape.size / (2 if is_wide else 4))
    words = _philox(b, key, *advanced(b.iota([count], 0, hlo.U64)))
    if is_wide:
        words = [_joined(b, *words[:2]), _joined(b, *words[2:])]
    bits = b.slice(b.reshape(b.stack(words, 1), [count * len(words)]), 0, 0, shape.size)
    return [key, *advanced(b.constant(count, hlo.U64))][: len(state)], bits


def bit_generator(b: Formulas, op: hlo.RngBitGeneratorOp) -> hlo.Instruction:
    (state,), shape = op.inputs, op.any_shape.leaves[1]
    generate = _threefry_bits if op.algorithm.data == "rng_three_fry" else _philox_bits
    after, bits = generate(b, [b.pick(state, i) for i in range(state.shape.size)], shape)
    return b.tuple([b.stack(after, 0), b.convert(b.reshape(bits, shape.dims), shape.element)])


def _fraction(b: Formulas, bits: hlo.Instruction, element: hlo.Element) -> hlo.Instruction:
    """Floats spread evenly over [0, 1), from the top bits of unsigned integers."""
    digits = ml_dtypes.finfo(element.dtype).nmant + 1
    top = b.binary(hlo.ShiftRightLogicalOp, bits, bits.shape.element.bits - digits)
    return b.multiply(b.convert(top, element), 2.0**-digits)


def rng(b: Formulas, op: hlo.RngOp) -> hlo.Instruction:
    """The side effect moves to a call that draws a seed, and each element is a pure function of that."""
    shape, wide = op.shape, at_least_f32(op.shape.element)
    seed = b(
        hlo.CustomCallOp,
        shape=hlo.Shape(hlo.U64, (2,)),
        custom_call_target=SEED_TARGET,
        custom_call_has_side_effect=True,
    )
    counter = b.add(b.reshape(b.iota([shape.size], 0, hlo.U64), shape.dims), b.pick(seed, 1))
    words = _threefry(b, b.pick(seed, 0), counter)
    if shape.element.kind != "float":
        low, high = (b.convert(x, hlo.U64) for x in op.inputs)
        span = b.binary(hlo.MaximumOp, b.subtract(high, low), 1)
        return b.convert(b.add(b.binary(hlo.RemainderOp, _joined(b, *words), span), low), shape.element)

    first, second = (b.convert(x, wide) for x in op.inputs)
    if wide is hlo.F64:
        words = [_joined(b, *words), _joined(b, *_threefry(b, b(hlo.NotOp, b.pick(seed, 0)), counter))]
    u, v = (_fraction(b, word, wide) for word in words)
    if op.distribution.data == "rng_normal":  # Box and Muller
        radius = b(hlo.SqrtOp, b.multiply(b(hlo.LogPlusOneOp, b(hlo.NegateOp, u)), -2))
        normal = b.multiply(radius, b(hlo.CosineOp, b.multiply(v, 2 * math.pi)))
        return b.convert(b.add(b.multiply(normal, second), first), shape.element)
    uniform = b.convert(b.add(b.multiply(u, b.subtract(second, first)), first), shape.element)
    # Rounding may reach the upper bound, which is excluded.
    return b.select(b.compare(uniform, "NE", op.inputs[1]), uniform, op.inputs[0])
