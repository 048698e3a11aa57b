"""The keys of a sort, as signed integers in the same order."""

from collections.abc import Callable
from math import nan

from xdsl_hlo.analysis.sorting import Key
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import IRBuilder, Value
from xdsl_hlo.lowering.math.arithmetic import total_order
from xdsl_hlo.lowering.number import Number, where
from xdsl_hlo.lowering.storage import pack, unpack_real


def to_key(b: IRBuilder, value: Value, element: hlo.Element, descending: bool) -> Number:
    if element.kind == "float":
        key = total_order(Number(b, value).bits())
    else:
        x = unpack_real(b, value, element).as_signed()
        key = x if element.kind == "signed" else x ^ x.sign_bit
    return ~key if descending else key


def from_key(key: Number, element: hlo.Element, descending: bool) -> Value:
    key = (~key if descending else key).resize(element.bits)
    if element.kind == "float":
        return key.b.bitcast(total_order(key).value, emit.value_type(element, key.lanes))
    return pack(key if element.kind == "signed" else key ^ key.sign_bit, element)


def compute_key(b: IRBuilder, key: Key, load: Callable[[int], Value], lanes: int = 1) -> Number:
    """`load` gives the elements of the sort's operand with a number."""
    element, needed, instructions = key.value.shape.element, {key.value}, key.value.computation.instructions
    for op in reversed(instructions):
        needed.update(op.inputs if op in needed else ())
    instructions = [op for op in instructions if op in needed]
    known: dict[hlo.Instruction, list[Value]] = {
        op: [load(op.number.data // 2)] for op in instructions if isinstance(op, hlo.ParameterOp)
    }
    scalar.evaluate_scalars(b, instructions, known, lanes)
    (value,) = known[key.value]
    if element.kind == "float" and not key.total_order:
        # The zeros are equal. NaNs have no place in this order, so any place will do.
        x = unpack_real(b, value, element)
        value = pack(where(x.eq(0), 0, where(x.is_nan(), nan, x)), element)
    return to_key(b, value, element, key.descending)
