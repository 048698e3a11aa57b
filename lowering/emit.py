"""The small vocabulary of LLVM IR that all kernels are written in: types, vectors and loops.

A value holds one element, or one for each lane of a vector. It has the element's storage type:
f32 and f64 are LLVM floats, pred is i1 (a byte in memory), and every other type is an integer
with the same bits. Only `scalar.py` needs to know what those bits mean.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeAlias

from llvmlite import ir

from xdsl_hlo.dialects import hlo

# llvmlite has no type annotations, and its operators return None as far as a checker can tell.
Value: TypeAlias = Any
Type: TypeAlias = Any
IRBuilder: TypeAlias = Any

I1: Type = ir.IntType(1)
I8: Type = ir.IntType(8)
I32: Type = ir.IntType(32)
I64: Type = ir.IntType(64)
POINTER: Type = ir.PointerType()
VOID: Type = ir.VoidType()


class Spelled(ir.FormattedConstant):
    """A constant given as LLVM text. llvmlite would repeat the text for each lane of a vector."""

    def __init__(self, type: Type, text: str):
        self.type, self.constant = type, text


def memory_type(element: hlo.Element) -> Type:
    floats = {hlo.F32: ir.FloatType(), hlo.F64: ir.DoubleType()}
    return floats.get(element) or ir.IntType(8 * element.bytes)


def value_type(element: hlo.Element, lanes: int = 1) -> Type:
    return vector_of(I1 if element is hlo.PRED else memory_type(element), lanes)


def vector_of(scalar: Type, lanes: int) -> Type:
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def lanes_of(value: Value) -> int:
    return value.type.count if isinstance(value.type, ir.VectorType) else 1


def scalar_of(type: Type) -> Type:
    return type.element if isinstance(type, ir.VectorType) else type


def constant(type: Type, number: float) -> Value:
    """The same number in every lane."""
    scalar = ir.Constant(scalar_of(type), number)
    return Spelled(type, f"splat ({scalar})") if isinstance(type, ir.VectorType) else scalar


def i64(number: int | Value) -> Value:
    return ir.Constant(I64, number) if isinstance(number, int) else number


def literal(element: hlo.Element, data: bytes, lanes: int = 1) -> Value:
    """The element with exactly these bytes, in every lane."""
    scalar = value_type(element)
    bits = int.from_bytes(data, "little")
    is_float = element in (hlo.F32, hlo.F64)
    text = f"bitcast (i{element.bits} {bits} to {scalar})" if is_float else str(bits)
    return Spelled(vector_of(scalar, lanes), text if lanes == 1 else f"splat ({scalar} {text})")


def integers(type: Type, numbers: Sequence[int]) -> Value:
    return _integers(type, tuple(numbers))


@lru_cache(maxsize=1024)
def _integers(type: Type, numbers: tuple[int, ...]) -> Value:
    return ir.Constant(ir.VectorType(type, len(numbers)), list(numbers))


def shuffle(b: IRBuilder, x: Value, lanes: Sequence[int], y: Value = None) -> Value:
    """Pick lanes of `x`, followed by those of `y`. A single lane comes as a scalar."""
    if len(lanes) == 1:
        source, lane = (x, lanes[0]) if lanes[0] < lanes_of(x) else (y, lanes[0] - lanes_of(x))
        return b.extract_element(source, ir.Constant(I32, lane))
    return b.shuffle_vector(x, x if y is None else y, integers(I32, lanes))


def splat(b: IRBuilder, x: Value, lanes: int) -> Value:
    """`x` in every lane, unless it has that many lanes already."""
    if lanes_of(x) == lanes:
        return x
    type = ir.VectorType(x.type, lanes)
    if isinstance(x, ir.Constant):
        return Spelled(type, f"splat ({x.type} {x.get_reference()})")
    first = b.insert_element(Spelled(type, "poison"), x, ir.Constant(I32, 0))
    return shuffle(b, first, [0] * lanes)


def address(b: IRBuilder, base: Value, element: hlo.Element, index: int | Value) -> Value:
    """A pointer to element number `index`."""
    return b.gep(base, [i64(index)], source_etype=memory_type(element))


def load(b: IRBuilder, pointer: Value, element: hlo.Element, lanes: int = 1) -> Value:
    """Consecutive elements."""
    value = b.load(pointer, typ=vector_of(memory_type(element), lanes), align=element.real.bytes)
    return from_memory(b, value, element)


def store(b: IRBuilder, value: Value, pointer: Value, element: hlo.Element) -> None:
    b.store(to_memory(b, value, element), pointer, align=element.real.bytes)


def from_memory(b: IRBuilder, value: Value, element: hlo.Element) -> Value:
    return b.icmp_unsigned("!=", value, constant(value.type, 0)) if element is hlo.PRED else value


def to_memory(b: IRBuilder, value: Value, element: hlo.Element) -> Value:
    return b.zext(value, vector_of(I8, lanes_of(value))) if element is hlo.PRED else value


def declare(module: Any, name: str, result: Type, parameters: Sequence[Type]) -> Value:
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result, parameters), name)
    return module.globals[name]


def call_pointer(b: IRBuilder, pointer: Value, result: Type, *arguments: Value) -> Value:
    """llvmlite cannot tell a function's type from an opaque pointer, so a stand-in carries it."""
    callee: Value = Spelled(POINTER, pointer.get_reference())
    callee.function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return b.call(callee, arguments)


def type_suffix(type: Type) -> str:
    """How a type is spelled in the name of an overloaded intrinsic."""
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{type_suffix(type.element)}"
    return {"float": "f32", "double": "f64", "half": "f16", "ptr": "p0"}.get(str(type), str(type))


def intrinsic(
    b: IRBuilder, name: str, *args: Value, result: Type = None, overloads: Sequence[Type] = ()
) -> Value:
    """Call `llvm.<name>`. By default it is overloaded on, and returns, its first argument's type."""
    full_name = ".".join(["llvm", name, *map(type_suffix, overloads or [args[0].type])])
    return b.call(declare(b.module, full_name, result or args[0].type, [arg.type for arg in args]), args)


def stack_slot(b: IRBuilder, type: Type, count: int = 1) -> Value:
    """Memory on the stack. It is taken in the entry block, where LLVM turns it into registers."""
    entry = ir.IRBuilder(b.function.entry_basic_block)
    entry.position_at_start(entry.block)
    slot: Value = entry.alloca(type if count == 1 else ir.ArrayType(type, count))
    slot.type, slot.align = POINTER, 64 if count > 1 else None
    b.position_at_end(b.block)
    return slot


class Variable:
    """A value that changes, as in a loop."""

    def __init__(self, b: IRBuilder, initial: Value):
        self._b, self._type, self._slot = b, initial.type, stack_slot(b, initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self._b.load(self._slot, typ=self._type)

    def set(self, value: Value) -> None:
        self._b.store(value, self._slot)


@contextmanager
def loop(b: IRBuilder, start: int | Value, stop: int | Value, step: int = 1) -> Generator[Value]:
    """`for i in range(start, stop, step)`, with i an i64 and a positive step."""
    start, stop, before = i64(start), i64(stop), b.block
    body, done = b.append_basic_block("loop"), b.append_basic_block("done")
    b.cbranch(b.icmp_signed("<", start, stop), body, done)
    b.position_at_end(body)
    index = b.phi(I64)
    index.add_incoming(start, before)
    yield index
    following = b.add(index, i64(step), flags=["nsw"])
    index.add_incoming(following, b.block)
    b.cbranch(b.icmp_signed("<", following, stop), body, done)
    b.position_at_end(done)


@contextmanager
def forever(b: IRBuilder) -> Generator[Any]:
    """`while True`. It yields `leave_if(condition)`."""
    body, done = b.append_basic_block("loop"), b.append_basic_block("done")

    def leave_if(condition: Value) -> None:
        rest = b.append_basic_block("rest")
        b.cbranch(condition, done, rest)
        b.position_at_end(rest)

    b.branch(body)
    b.position_at_end(body)
    yield leave_if
    b.branch(body)
    b.position_at_end(done)


def branches(b: IRBuilder, selector: Value, count: int) -> Iterator[int]:
    """Emit each branch of a conditional in turn. True picks the first, and a number out of range the last."""
    blocks, done = [b.append_basic_block("branch") for _ in range(count)], b.append_basic_block("joined")
    switch = b.switch(b.not_(selector) if selector.type == I1 else selector, blocks[-1])
    for number, block in enumerate(blocks):
        if block is not blocks[-1]:
            switch.add_case(number, block)
        b.position_at_end(block)
        yield number
        b.branch(done)
    b.position_at_end(done)
