"""Running scalar semantics and single kernels natively, at a chosen number of lanes."""

import ctypes

import numpy as np
from guards import guarded
from llvmlite import binding, ir

from xdsl_hlo.analysis.sorting import scratch_bytes
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.cpu.kernel import Kernel
from xdsl_hlo.lowering.cpu.threads import enter_flush_mode, leave_flush_mode
from xdsl_hlo.runtime.native import NativeCode

# A module that names its triple gets none of the optional instruction sets.
BASELINE = binding.get_process_triple()


class Loops:
    """A module of loops, each of which maps arrays through `formula(b, values)`."""

    def __init__(self, triple=None):
        self.module = ir.Module()
        self.module.triple = triple or self.module.triple
        self.code = None

    def add(self, formula, sources, target, lanes):
        """Returns the loop as a function of arrays. The module is compiled when the first one is called."""
        name = f"loop{len(self.module.globals)}"
        signature = ir.FunctionType(emit.VOID, [emit.I64] + [emit.POINTER] * (len(sources) + 1))
        function = ir.Function(self.module, signature, name)
        count, output, *inputs = function.args
        b = ir.IRBuilder(function.append_basic_block())
        saved = enter_flush_mode(b)
        with emit.loop(b, 0, count, lanes) as i:
            values = [emit.load(b, emit.address(b, x, e, i), e, lanes) for x, e in zip(inputs, sources)]
            emit.store(b, formula(b, values), emit.address(b, output, target, i), target)
        leave_flush_mode(b, saved)
        b.ret_void()

        def run(*arrays):
            self.code = self.code or NativeCode(str(self.module))
            size = len(arrays[0])
            padded = -(-size // lanes) * lanes
            buffers = [np.empty(padded, target.dtype), *(np.resize(x, padded) for x in arrays)]
            call = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(buffers))
            call(self.code.address(name))(padded, *(x.ctypes.data for x in buffers))
            return buffers[0][:size]

        return run


def emit_kernel(module, emit_op, op, target):
    """Define `void name(ptr scratch, i64 part, ptr operand..., ptr result...)` and give its name."""
    count, name = len(op.inputs), f"kernel{len(module.globals)}"
    parameters = [emit.POINTER, emit.I64] + [emit.POINTER] * (count + len(op.any_shape.leaves))
    function = ir.Function(module, ir.FunctionType(emit.VOID, parameters), name)
    b, (scratch, part, *pointers) = ir.IRBuilder(function.append_basic_block()), function.args
    saved = enter_flush_mode(b)
    emit_op(Kernel(b, target, pointers[:count], pointers[count:], scratch, part, target.threads), op)
    leave_flush_mode(b, saved)
    b.ret_void()
    return name


def kernel_runner(emit_op, op, target):
    """One op's kernel as a function of arrays. Its parts run in turn."""
    module = ir.Module()
    name = emit_kernel(module, emit_op, op, target)
    code = NativeCode(str(module))

    def run(*arrays):
        shapes = [*(x.shape for x in op.inputs), *op.any_shape.leaves]
        buffers = [guarded(shape.bytes).view(shape.element.dtype).reshape(shape.dims) for shape in shapes]
        for buffer, array in zip(buffers, arrays):
            buffer[...] = array
        call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (2 + len(buffers)))(code.address(name))
        for part in range(target.threads):
            scratch = guarded(scratch_bytes(op, target))
            call(scratch.ctypes.data, part, *(x.ctypes.data for x in buffers))
        return buffers[len(arrays) :]

    return run
