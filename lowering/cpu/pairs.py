"""Products of 16-bit operands two terms at a time, where the processor has an instruction for that.

A 32-bit lane then holds an operand's elements for two consecutive terms of the sum.
"""

from llvmlite import ir

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, machine, scalar
from xdsl_hlo.lowering.emit import I32, IRBuilder, Value
from xdsl_hlo.lowering.expression import Apply, Node


class _BFloat(ir.Type):
    """llvmlite lacks this type."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()


def narrow_source(node: Node) -> Node | None:
    """What a node converts to the type of the sum, if that is all it does."""
    is_convert = isinstance(node, Apply) and isinstance(node.function, hlo.ConvertOp)
    return node.operands()[0] if is_convert else None


def pair_element(module: ir.Module, operands: list[Node], lanes: int) -> hlo.Element | None:
    """The type in which these operands can be paired, if any."""
    sources = {source and source.element for source in map(narrow_source, operands)}
    if operands[0].element is hlo.F32 and sources == {hlo.BF16} and lanes == 16:
        return hlo.BF16 if machine.has_feature(module, "avx512bf16") else None
    if operands[0].element is hlo.S32 and sources <= {hlo.S8, hlo.U8, hlo.S16}:
        return hlo.S16 if machine.has_feature(module, {8: "avx2", 16: "avx512bw"}.get(lanes, "")) else None
    return None


def paired(b: IRBuilder, value: Value, source: hlo.Element, element: hlo.Element) -> Value:
    """Each two neighbouring lanes as one i32."""
    return b.bitcast(
        scalar.convert(b, value, source, element), emit.vector_of(I32, emit.lanes_of(value) // 2)
    )


def add_products(b: IRBuilder, element: hlo.Element, total: Value, x: Value, y: Value) -> Value:
    lanes = emit.lanes_of(total)
    halves = ir.VectorType(_BFLOAT if element is hlo.BF16 else ir.IntType(16), 2 * lanes)
    x, y = b.bitcast(x, halves), b.bitcast(y, halves)
    if element is hlo.BF16:
        multiply = emit.declare(
            b.module, "llvm.x86.avx512bf16.dpbf16ps.512", total.type, [total.type, halves, halves]
        )
        return b.call(multiply, [total, x, y])
    name = "llvm.x86.avx512.pmaddw.d.512" if lanes == 16 else "llvm.x86.avx2.pmadd.wd"
    return b.add(total, b.call(emit.declare(b.module, name, total.type, [halves, halves]), [x, y]))
