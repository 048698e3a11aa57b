"""A whole module as an NVVM module and a launch plan."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from xdsl_hlo.analysis import gpu
from xdsl_hlo.analysis.kernels import dot_of
from xdsl_hlo.analysis.loops import noted_trips
from xdsl_hlo.analysis.slots import ALIGNMENT
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import I32, I64, VOID, Value
from xdsl_hlo.lowering.gpu import plan
from xdsl_hlo.lowering.gpu.contraction import emit_contraction
from xdsl_hlo.lowering.gpu.kernel import Kernel, NewKernel, Pass, nvvm
from xdsl_hlo.lowering.gpu.library import library_work
from xdsl_hlo.lowering.gpu.loops import emit_copy, emit_loops
from xdsl_hlo.lowering.gpu.plan import ARENA, CONSTANTS, FIRST_ARGUMENT, Launch, Span, Step
from xdsl_hlo.lowering.gpu.prefix import emit_prefix
from xdsl_hlo.lowering.gpu.reduce import emit_reduce
from xdsl_hlo.lowering.gpu.resident import with_residents
from xdsl_hlo.lowering.gpu.rows import emit_rows
from xdsl_hlo.lowering.gpu.scatter import emit_scatter
from xdsl_hlo.lowering.gpu.sort import emit_sort, emit_topk
from xdsl_hlo.lowering.index import Index
from xdsl_hlo.lowering.signature import Signatures
from xdsl_hlo.lowering.walk import KERNELS, HostCall, Place, ScheduleWalk

TRIPLE = "nvptx64-nvidia-cuda"
MAX_BLOCKS = 2**31 - 1
MAX_ARGUMENTS = 32764 // 8
NOWHERE = Place(ARENA)

_ON_HOST = (hlo.CustomCallOp, hlo.InfeedOp, hlo.OutfeedOp)


@dataclass
class Program:
    llvm: str
    sm: int
    steps: list[Step]
    kernels: dict[Kernel, str]  # those that the steps launch, with their names in `llvm`
    constants: bytes


def emit_program(module: hlo.HloModuleOp) -> Program:
    if module.arena_bytes is None or not Target.of(module).sm:
        raise hlo.HloError(f"module @{module.id} is not planned for a GPU; run hlo-gpu-pipeline first")
    return _Emitter(module).emit()


class _Emitter(ScheduleWalk[list[Step]]):
    def __init__(self, module: hlo.HloModuleOp):
        super().__init__(module, Place(CONSTANTS), NOWHERE)
        self.llvm: Any = ir.Module()
        self.llvm.triple = TRIPLE
        self.first_output = FIRST_ARGUMENT + sum(len(p.any_shape.leaves) for p in module.entry.parameters)
        self.signature = Signatures()
        self.passes: dict[Hashable, list[Pass]] = {}

    def emit(self) -> Program:
        entries, steps = iter(range(FIRST_ARGUMENT, self.first_output)), list[Step]()
        arguments = [[Place(next(entries)) for _ in p.any_shape.leaves] for p in self.module.entry.parameters]
        self._computation(steps, self.module.entry, arguments)
        steps = with_residents(self.llvm, steps)
        launched = dict.fromkeys(step.kernel for step in plan.all_steps(steps) if isinstance(step, Launch))
        kernels = {kernel: self._entry_point(kernel, number) for number, kernel in enumerate(launched)}
        for function in self.llvm.functions:
            if not function.is_declaration:
                # llvmlite knows no attributes with values.
                set.add(function.attributes, '"denormal-fp-math-f32"="preserve-sign"')
                # Otherwise a change to a sign bit becomes float arithmetic, which loses a NaN's sign.
                function.attributes.add("noimplicitfloat")
        return Program(
            str(self.llvm), Target.of(self.module).sm, plan.batched(steps), kernels, bytes(self.pool)
        )

    def _entry_point(self, kernel: Kernel, number: int) -> str:
        types = [argument.type for argument in kernel.function.args[:-1]]
        if kernel.blocks > MAX_BLOCKS or len(types) > MAX_ARGUMENTS:
            raise hlo.HloError(f"%{kernel.name} has more blocks or operands than a GPU can launch")
        name = f"k{number}_{re.sub('[^A-Za-z0-9]', '_', kernel.name)}"
        function: Value = ir.Function(self.llvm, ir.FunctionType(VOID, types), name)
        function.calling_convention = "ptx_kernel"
        if kernel.min_blocks > 1:
            for key, bound in (("maxntid", gpu.THREADS), ("minctasm", kernel.min_blocks)):
                set.add(function.attributes, f'"nvvm.{key}"="{bound}"')
        b = ir.IRBuilder(function.append_basic_block("entry"))
        b.call(kernel.function, [*function.args, b.zext(nvvm(b, "read.ptx.sreg.ctaid.x", I32), I64)])
        b.ret_void()
        return name

    def _instruction(self, scope: list[Step], op: hlo.Instruction, inputs: list[list[Place]]) -> list[Place]:
        leaves = [place for places in inputs for place in places]
        if not isinstance(op, (*KERNELS, *_ON_HOST, hlo.ConditionalOp, hlo.EmptyOp)):
            raise hlo.HloError(f"{op.opcode()} %{op.id} is not supported on a GPU")
        outputs = self._places(op, op.slots)
        if isinstance(op, hlo.ConditionalOp):
            branches = [self._steps(callee, [x])[0] for callee, x in zip(op.callees(), inputs[1:])]
            scope.append(plan.Switch(op.id, leaves[0], op.inputs[0].shape.element, branches))
        elif isinstance(op, _ON_HOST):
            scope.append(HostCall(op, leaves, outputs))
        elif isinstance(op, KERNELS) and op.any_shape.bytes:
            self._kernel(scope, op, leaves, outputs)
        return outputs[: len(op.any_shape.leaves)]

    def _places(self, op: hlo.Instruction, slots: hlo.SlotsAttr | None) -> list[Place]:
        firsts, places = {"argument": FIRST_ARGUMENT, "output": self.first_output}, list[Place]()
        for space, number in slots.data if slots else ():
            is_aligned = space in ("arena", "none") and number % ALIGNMENT == 0
            op.require(space in firsts or is_aligned, f"a GPU cannot use its slot, {space} {number}")
            places.append(Place(firsts[space] + number) if space in firsts else Place(ARENA, number))
        return places or [NOWHERE]

    # Kernels

    def _kernel(
        self, steps: list[Step], op: hlo.Instruction, inputs: list[Place], outputs: list[Place]
    ) -> None:
        (scratch,), size = self._places(op, op.scratch_slot), op.scratch.data if op.scratch else 0
        op.require(size >= gpu.scratch_bytes(op), "has too little scratch memory")
        reads = [Span(place, x.shape.bytes) for place, x in zip(inputs, op.inputs)]
        writes = [
            *(Span(place, leaf.bytes) for place, leaf in zip(outputs, op.any_shape.leaves)),
            Span(scratch, size),
        ]
        if isinstance(op, hlo.FusionOp) and gpu.is_library_call(op):
            steps.append(plan.LibraryCall(library_work(op), reads, writes))
            return

        def new_kernel(blocks: int, numbers: int = 0) -> Kernel:
            return Kernel(self.llvm, op.id, len(inputs), len(outputs), blocks, numbers)

        if (key := self.signature(op)) not in self.passes:
            self.passes[key] = _finished(_EMITTERS[type(op)](new_kernel, op))
        places = [*inputs, *outputs, scratch]
        steps += [Launch(kernel, places, numbers, reads, writes) for kernel, numbers in self.passes[key]]

    def _count(self, counter: Place, keep: bool) -> Launch:
        """Add one to an s32, or else set it to zero."""
        if "count" not in self.passes:
            kernel = Kernel(self.llvm, "count", 0, 0, blocks=1, numbers=1)
            with kernel.each(1):
                b, nest = kernel.b, kernel.nest
                following = b.add(nest.load(kernel.scratch, hlo.S32, Index()), emit.constant(I32, 1))
                nest.store(
                    kernel.scratch, hlo.S32, Index(), b.mul(following, b.trunc(kernel.numbers[0], I32))
                )
            self.passes["count"] = _finished([Pass(kernel)])
        return Launch(self.passes["count"][0].kernel, [counter], (int(keep),), [], [Span(counter, 4)])

    # Control flow

    def _steps(
        self, computation: hlo.ComputationOp, arguments: list[list[Place]]
    ) -> tuple[list[Step], list[Place]]:
        steps: list[Step] = []
        return steps, self._computation(steps, computation, arguments)

    def _while(self, steps: list[Step], op: hlo.WhileOp, state: list[Place]) -> None:
        (test, (flag,)), (body, _) = (self._steps(callee, [state]) for callee in op.callees())
        has_effects = any(isinstance(step, HostCall) for step in plan.all_steps(test))
        if (trips := noted_trips(op)) is not None and not has_effects:
            steps.append(plan.Repeat(op.id, trips, body))
        else:
            steps += test
            steps.append(plan.While(op.id, flag, body + test))

    def _tiles(self, steps: list[Step], op: hlo.TileLoopOp, operands: list[Place]) -> None:
        op.require(op.threads.data == 1, "a GPU runs tiles in turn, and not on threads")
        counter = self._pooled(bytes(hlo.S32.bytes))
        body, _ = self._steps(op.body, [[place] for place in (counter, *operands)])
        steps.append(self._count(counter, keep=False))
        steps.append(plan.Repeat(op.id, op.trips.data, [*body, self._count(counter, keep=True)]))


def _finished(passes: list[Pass]) -> list[Pass]:
    for kernel in {kernel for kernel, _ in passes}:
        kernel.b.ret_void()
    return passes


def _emit_fusion(new_kernel: NewKernel, op: hlo.FusionOp) -> list[Pass]:
    outputs = op.outputs()
    if isinstance(outputs[0], hlo.ScatterOp):
        return emit_scatter(new_kernel, outputs[0])
    if gpu.is_row_fusion(op):
        return emit_rows(new_kernel, op)
    if dot := dot_of(op):
        return emit_contraction(new_kernel, op, dot)
    return (emit_reduce if gpu.long_reduces(outputs) else emit_loops)(new_kernel, op)


_EMITTERS: dict[type[hlo.Instruction], Callable[[NewKernel, Any], list[Pass]]] = {
    hlo.FusionOp: _emit_fusion,
    hlo.CopyOp: emit_copy,
    hlo.SortOp: emit_sort,
    hlo.TopKOp: emit_topk,
    hlo.PrefixReduceOp: emit_prefix,
}
