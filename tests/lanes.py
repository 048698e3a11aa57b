"""Running scalar semantics natively, a chosen number of lanes at a time."""

import ctypes

import numpy as np
from llvmlite import ir

from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.cpu.threads import enter_flush_mode, leave_flush_mode
from xdsl_hlo.runtime.native import NativeCode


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
