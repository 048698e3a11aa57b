"""The kernels of one module. Each distinct kernel is emitted once, however often it is used."""

from collections.abc import Callable, Hashable
from typing import Any

from llvmlite import ir

from xdsl_hlo.analysis.kernels import depth_of, dot_of, is_long_reduce, loop_shape, scratch_per_thread
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.cpu import frame
from xdsl_hlo.lowering.cpu.contraction import emit_contraction
from xdsl_hlo.lowering.cpu.kernel import Kernel
from xdsl_hlo.lowering.cpu.loop_kernel import emit_loops
from xdsl_hlo.lowering.cpu.prefix import emit_prefix
from xdsl_hlo.lowering.cpu.scatter import emit_scatter
from xdsl_hlo.lowering.cpu.sort import emit_sort, emit_topk
from xdsl_hlo.lowering.emit import I1, I64, POINTER, VOID, IRBuilder, Value, i64
from xdsl_hlo.lowering.signature import Signatures


def new_function(module: ir.Module, name: str, *parameters: emit.Type, result: emit.Type = VOID) -> IRBuilder:
    function = ir.Function(module, ir.FunctionType(result, parameters), module.get_unique_name(name))
    function.linkage = "internal"
    function.attributes.add("nounwind")
    return ir.IRBuilder(function.append_basic_block("entry"))


class Library:
    """A kernel is `void (ptr frame, i64 part)`. Its table lists operands, results and scratch."""

    def __init__(self, module: ir.Module, target: Target):
        self._module, self._target = module, target
        self._functions: dict[Hashable, Value] = {}
        self._signature = Signatures()

    def kernel(self, op: hlo.Instruction, parts: int, in_loop: bool) -> Value:
        # A call would take longer than the arithmetic on a loop's counter or a few numbers of state.
        inline = in_loop and max(x.any_shape.bytes for x in (op, *op.inputs)) <= 64
        key = self._signature(op), parts, inline
        if key not in self._functions:
            b = new_function(self._module, op.opcode(), POINTER, I64)
            b.function.attributes.add("alwaysinline" if inline else "noinline")
            count, (call_frame, part) = len(op.operands), b.function.args
            *pointers, scratch = frame.table_pointers(b, call_frame, count + len(op.any_shape.leaves) + 1)
            scratch = frame.bytes_after(b, scratch, b.mul(part, i64(scratch_per_thread(op, self._target))))
            taken = frame.entry_address(b, call_frame, frame.Entry.TAKEN)
            _emit(
                Kernel(b, self._target, pointers[:count], pointers[count:], scratch, part, parts, taken), op
            )
            b.ret_void()
            self._functions[key] = b.function
        return self._functions[key]

    def accumulator_step(self, combiner: str, element: hlo.Element, is_reset: bool) -> Value:
        """`void (ptr total, ptr other, i64 start, i64 stop)`: add `other` to `total`, or reset `total`."""
        key = combiner, element, is_reset
        if key not in self._functions:
            b, kind = (
                new_function(self._module, combiner, POINTER, POINTER, I64, I64),
                hlo.COMBINERS[combiner],
            )
            b.function.attributes.add("noinline")
            total, other, start, stop = b.function.args
            lanes = self._target.lanes(element)
            whole = b.add(start, b.and_(b.sub(stop, start), i64(-lanes)))
            for begin, end, width in ((start, whole, lanes), (whole, stop, 1)):
                with emit.loop(b, begin, end, width) as i:
                    pointers = [emit.address(b, base, element, i) for base in (total, other)]
                    if is_reset:
                        value = emit.literal(element, hlo.identity(kind, element).tobytes(), width)
                    else:
                        value = scalar.binary(
                            b, kind, element, *(emit.load(b, p, element, width) for p in pointers)
                        )
                    emit.store(b, value, pointers[0], element)
            b.ret_void()
            self._functions[key] = b.function
        return self._functions[key]


def copy_bytes(b: IRBuilder, target: Value, source: Value, count: int | Value) -> None:
    arguments = target, source, i64(count), emit.constant(I1, 0)
    emit.intrinsic(b, "memcpy", *arguments, result=VOID, overloads=[POINTER, POINTER, I64])


def _emit_copy(kernel: Kernel, op: hlo.CopyOp) -> None:
    b, (start, stop) = kernel.b, kernel.share(op.shape.bytes)
    target, source = (
        frame.bytes_after(b, pointers[0], start) for pointers in (kernel.outputs, kernel.inputs)
    )
    copy_bytes(b, target, source, b.sub(stop, start))


def _require_one_kernel(op: hlo.FusionOp) -> None:
    """What `hlo-fuse` builds always passes. A fusion from elsewhere may not."""
    outputs, body = op.outputs(), op.body.instructions
    for inner in body:
        is_last = inner in outputs and set(inner.users) <= {op.body.root} - {*outputs}
        if is_long_reduce(inner) or isinstance(inner, hlo.ScatterOp):
            op.require(is_last and outputs.count(inner) == 1, f"%{inner.id} can only be one of its outputs")
        elif inner is not op.body.root or inner in outputs:
            op.require(isinstance(inner.any_shape, hlo.Shape), f"%{inner.id} cannot be part of a kernel")
        if isinstance(inner, hlo.ScatterOp):
            is_alone = len(outputs) == 1 and len(op.in_place()) == inner.count
            op.require(is_alone, f"%{inner.id} must be its only output, and update operands")
        elif isinstance(inner, hlo.DotOp):
            is_plain = {x.shape.element for x in inner.inputs} == {inner.shape.element}
            op.require(is_plain and depth_of(inner), f"%{inner.id} needs hlo-lower-contractions")
    op.require(len({loop_shape(output).size for output in outputs}) == 1, "its outputs need different loops")
    reductions = {
        _reduced_loops(inner) for inner in body if isinstance(inner, hlo.ReduceOp) and is_long_reduce(inner)
    }
    nests = len(reductions) + sum(isinstance(inner, hlo.DotOp | hlo.ScatterOp) for inner in body)
    op.require(nests <= 1, "a kernel has one dot, one scatter, or reductions over one set of loops")


def _reduced_loops(op: hlo.ReduceOp) -> Hashable:
    return tuple((size, d in op.dimensions.data) for d, size in enumerate(loop_shape(op).dims) if size != 1)


def _emit_fusion(kernel: Kernel, op: hlo.FusionOp) -> None:
    _require_one_kernel(op)
    outputs = op.outputs()
    if isinstance(outputs[0], hlo.ScatterOp):
        emit_scatter(kernel, outputs[0])
    elif dot := dot_of(op):
        emit_contraction(kernel, op, dot)
    else:
        emit_loops(kernel, op)


def _emit(kernel: Kernel, op: hlo.Instruction) -> None:
    emitters: dict[type[hlo.Instruction], Callable[[Kernel, Any], None]] = {
        hlo.FusionOp: _emit_fusion,
        hlo.CopyOp: _emit_copy,
        hlo.SortOp: emit_sort,
        hlo.TopKOp: emit_topk,
        hlo.PrefixReduceOp: emit_prefix,
    }
    emitters[type(op)](kernel, op)
