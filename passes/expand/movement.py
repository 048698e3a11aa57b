"""Bitcasts, and ops that only need their operands in another form."""

import functools

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.custom_calls import MARKERS
from xdsl_hlo.passes.expand.formulas import Formulas, inverse, unsigned

# A kernel has a loop for each part of a concatenation, and LLVM's time is quadratic in their number.
MAX_PARTS = 256


def bitcast(b: Formulas, op: hlo.BitcastOp) -> hlo.Instruction:
    """Transpose into the operand's layout, read the bytes anew, and transpose out of the result's."""
    stored = b.transpose(op.inputs[0], op.operand_layout.data[::-1])
    before, after, major_first = stored.shape.element, op.shape.element, op.result_layout.data[::-1]
    if before.bits == after.bits and "complex" not in (before.kind, after.kind):
        stored = b.reinterpret(stored, after)
    elif before is not after:
        stored = _from_words(b, _to_words(b, stored), after)
    return b.transpose(b.reshape(stored, [op.shape.dims[d] for d in major_first]), inverse(major_first))


def _to_words(b: Formulas, x: hlo.Instruction) -> hlo.Instruction:
    """Unsigned integers with the bytes that `x` has in memory."""
    if x.shape.element.kind == "complex":
        x = b.stack([b(hlo.RealOp, x), b(hlo.ImagOp, x)], x.shape.rank)
    element = x.shape.element
    x = x if element is hlo.PRED else b.reinterpret(x, unsigned(element.bits))
    return b.convert(x, unsigned(8 * element.bytes))


def _from_words(b: Formulas, words: hlo.Instruction, element: hlo.Element) -> hlo.Instruction:
    if element.kind == "complex":
        parts = _from_words(b, words, element.real)
        pairs = b.reshape(parts, [parts.shape.size // 2, 2])
        return b(hlo.ComplexOp, b.pick(pairs, 0), b.pick(pairs, 1))
    width, word = words.shape.element.bytes, unsigned(8 * element.bytes)
    if width > word.bytes:
        words = _split(b, words, word)
    elif width < word.bytes:
        words = _join(b, b.reshape(words, [words.shape.bytes // word.bytes, word.bytes // width]), word)
    if element is hlo.PRED:
        return b.convert(words, element)
    return b.reinterpret(b.convert(words, unsigned(element.bits)), element)


def _split(b: Formulas, x: hlo.Instruction, narrow: hlo.Element) -> hlo.Instruction:
    """The pieces of each unsigned integer, lowest first, along a new last dimension."""
    wide, rank = x.shape.element, x.shape.rank
    dims = (*x.shape.dims, wide.bits // narrow.bits)
    shifts = b.multiply(b.iota(dims, rank, wide), narrow.bits)
    return b.convert(b(hlo.ShiftRightLogicalOp, b.broadcast(x, dims, range(rank)), shifts), narrow)


def _join(b: Formulas, x: hlo.Instruction, wide: hlo.Element) -> hlo.Instruction:
    """The inverse of `_split`."""
    pieces = [b.convert(b.pick(x, i), wide) for i in range(x.shape.dims[-1])]
    shifted = [
        b.binary(hlo.ShiftLeftOp, y, i * x.shape.element.bits) if i else y for i, y in enumerate(pieces)
    ]
    return functools.reduce(functools.partial(b, hlo.OrOp), shifted)


def bitcast_convert(b: Formulas, op: hlo.BitcastConvertOp) -> hlo.Instruction | None:
    (x,) = op.inputs
    before, after = x.shape.element, op.shape.element
    if before.bits == after.bits:
        return x if before is after else None
    regroup = _split if before.bits > after.bits else _join
    return b.reinterpret(regroup(b, b.reinterpret(x, unsigned(before.bits)), unsigned(after.bits)), after)


def tuple_copy(b: Formulas, op: hlo.CopyOp) -> hlo.Instruction | None:
    """A copy of a tuple is a tuple of copies, and a token has nothing to copy."""
    (x,) = op.inputs
    if isinstance(x.any_shape, hlo.TupleShape):
        return b.tuple([b.copy(op, [item], item.any_shape) for item in b.unpack(x)])
    return x if x.shape.element is hlo.TOKEN else None


def scalar_operands(b: Formulas, op: hlo.SelectOp | hlo.ClampOp) -> hlo.Instruction | None:
    if all(x.shape.rank == op.shape.rank for x in op.inputs):
        return None
    return b.copy(op, [b.like(op, x) for x in op.inputs])


def sort_last_dimension(b: Formulas, op: hlo.SortOp) -> hlo.Instruction | None:
    last = op.inputs[0].shape.rank - 1
    if op.dim == last:
        return None
    order = [*range(op.dim), *range(op.dim + 1, last + 1), op.dim]
    rows = [b.transpose(x, order) for x in op.inputs]
    sort = b.copy(op, rows, hlo.one_or_tuple([x.shape for x in rows]))
    sort.set(dimensions=[last])
    return b.pack([b.transpose(x, inverse(order)) for x in b.unpack(sort)])


def custom_call(b: Formulas, op: hlo.CustomCallOp) -> hlo.Instruction | None:
    """Sharding markers do nothing on one device. XLA's optimized modules spell topk as a custom call."""
    if op.custom_call_target.data in MARKERS and [x.any_shape for x in op.inputs] == [op.any_shape]:
        return op.inputs[0]
    if op.custom_call_target.data != "TopK":
        return None
    leaves = op.any_shape.leaves
    op.require(len(leaves) == 2 and leaves[0].rank, "TopK gives (values, indices)")
    return b(hlo.TopKOp, *op.inputs, shape=op.any_shape, k=leaves[0].dims[-1])


def long_concatenate(b: Formulas, op: hlo.ConcatenateOp) -> hlo.Instruction | None:
    """Fill the result in place, one run of parts after another."""
    if len(parts := op.inputs) <= MAX_PARTS:
        return None
    result, start = b(hlo.EmptyOp, shape=op.shape), 0
    for first in range(0, len(parts), MAX_PARTS // 2):
        run = b.concatenate(parts[first : first + MAX_PARTS // 2], op.dim)
        result = b.update_slice(result, run, op.dim, b.constant(start, hlo.S64))
        start += run.shape.dims[op.dim]
    return result
