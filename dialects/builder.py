"""Building instructions with inferred shapes and fresh names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from xdsl.dialects.builtin import StringAttr

from xdsl_hlo.dialects import control, elementwise, movement, values
from xdsl_hlo.dialects.attributes import Literal
from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.dialects.instruction import Instruction
from xdsl_hlo.dialects.linear import DotOp
from xdsl_hlo.dialects.module import ComputationOp, HloModuleOp, ReturnOp
from xdsl_hlo.dialects.reductions import Combiner, ReduceOp, identity
from xdsl_hlo.dialects.shapes import PRED, S32, AnyShape, Element, Shape, TupleShape, element_of

Op = TypeVar("Op", bound=Instruction)
# Builds a computation: it takes a builder and the parameters, and gives the root, or its items.
Body: TypeAlias = Callable[..., Instruction | Sequence[Instruction]]


class Builder:
    """Adds instructions to a computation: at its end, or before one of its instructions.

    New instructions take the source metadata of `origin`. The shape-changing methods return
    their operand where they would change nothing.
    """

    def __init__(self, module: HloModuleOp, computation: ComputationOp, origin: Instruction | None = None):
        self.module = module
        self.computation = computation
        self.origin = origin
        self.anchor: Instruction | None = None

    @staticmethod
    def before(op: Instruction) -> Builder:
        builder = Builder(op.module, op.computation, op)
        builder.anchor = op
        return builder

    @staticmethod
    def new_module(name: str = "module") -> Builder:
        """Start a module at its entry. After `finish`, the builder's `module` is ready to compile."""
        entry = ComputationOp.make("main")
        return Builder(HloModuleOp.make(name, [entry], entry.id), entry)

    @staticmethod
    def new_computation(module: HloModuleOp, name: str, origin: Instruction | None = None) -> Builder:
        """Start a computation. `finish` it, then `module.add` it or make it an op's body."""
        return Builder(module, ComputationOp.make(module.names.fresh(name)), origin)

    def finish(self, root: Instruction | Sequence[Instruction]) -> ComputationOp:
        """Set the root. Several instructions become a tuple."""
        if not isinstance(root, Instruction | Sequence):
            raise HloError(f"the root must be an instruction or a list of them, not {root!r}")
        self.computation.root = root if isinstance(root, Instruction) else self.tuple(root)
        return self.computation

    def insert(self, op: Op) -> Op:
        block = self.computation.block
        if self.anchor is not None:
            block.insert_op_before(op, self.anchor)
        elif isinstance(block.last_op, ReturnOp):
            block.insert_op_before(op, block.last_op)
        else:
            block.add_op(op)
        return op

    def __call__(self, kind: type[Op], /, *inputs: Instruction, name: str = "", **properties: Any) -> Op:
        for x in inputs:
            if not isinstance(x, Instruction):
                raise HloError(f"{kind.opcode()} takes instructions, not {x!r}; use `constant` or `full`")
        op = kind.make(*inputs, name=self.module.names.fresh(name or kind.opcode()), **properties)
        if self.origin is not None and op.metadata is None:
            op.metadata = self.origin.metadata
        return self.insert(op)

    def copy(
        self, op: Op, inputs: Iterable[Instruction], shape: AnyShape | None = None, name: str = ""
    ) -> Op:
        """Add a copy of `op` on other inputs, under a fresh name and without control edges."""
        twin = op.copy(inputs, shape)
        twin.set(name=self.module.names.fresh(name or op.id), after=None)
        if shape is not None:
            twin.layouts = None
        for inner in twin.walk() if twin.regions else ():
            if isinstance(inner, ComputationOp):
                inner.sym_name = StringAttr(self.module.names.fresh(inner.id))
        return self.insert(twin)

    def parameter(self, number: int, shape: AnyShape, name: str = "") -> Instruction:
        return self(values.ParameterOp, shape=shape, number=number, name=name)

    def constant(self, value: Any, element: Element | None = None) -> Instruction:
        array = np.asarray(value, element.dtype if element else None)
        shape = Shape(element_of(array.dtype), array.shape)
        return self(values.ConstantOp, shape=shape, value=Literal(shape.element, array.tobytes()))

    def full(self, shape: Shape, value: Any) -> Instruction:
        return self.broadcast(self.constant(value, shape.element), shape.dims)

    def iota(self, dims: Sequence[int], dim: int, element: Element = S32) -> Instruction:
        return self(values.IotaOp, shape=Shape(element, tuple(dims)), iota_dimension=dim)

    def tuple(self, items: Iterable[Instruction]) -> Instruction:
        return self(values.TupleOp, *items)

    def item(self, x: Instruction, index: int) -> Instruction:
        if isinstance(x, values.TupleOp):
            return cast(Instruction, x.operands[index].owner)
        return self(values.GetTupleElementOp, x, index=index)

    def items(self, x: Instruction) -> list[Instruction]:
        if not isinstance(shape := x.any_shape, TupleShape):
            raise HloError(f"%{x.id} is {shape}, not a tuple")
        return [self.item(x, index) for index in range(len(shape.items))]

    def convert(self, x: Instruction, element: Element) -> Instruction:
        if x.shape.element is element:
            return x
        return self(elementwise.ConvertOp, x, shape=x.shape.with_element(element))

    def compare(self, x: Instruction, direction: str, y: Instruction) -> Instruction:
        return self(elementwise.CompareOp, x, y, direction=direction)

    def broadcast(self, x: Instruction, dims: Sequence[int], dimensions: Iterable[int] = ()) -> Instruction:
        placed = list(dimensions)
        if placed == list(range(len(dims))):
            return x
        return self(movement.BroadcastOp, x, shape=x.shape.with_dims(dims), dimensions=placed)

    def reshape(self, x: Instruction, dims: Iterable[int]) -> Instruction:
        shape = x.shape.with_dims(dims)
        return x if shape == x.shape else self(movement.ReshapeOp, x, shape=shape)

    def transpose(self, x: Instruction, order: Iterable[int]) -> Instruction:
        order = list(order)
        return x if order == sorted(order) else self(movement.TransposeOp, x, dimensions=order)

    def slice(self, x: Instruction, dim: int, start: int, limit: int, stride: int = 1) -> Instruction:
        """Slice one dimension."""
        whole = [(0, size, 1) for size in x.shape.dims]
        if whole[dim] == (start, limit, stride):
            return x
        return self(movement.SliceOp, x, slice=movement.replaced(whole, dim, (start, limit, stride)))

    def _starts(self, rank: int, dim: int, start: Instruction) -> Sequence[Instruction]:
        zero = self.constant(0, start.shape.element) if rank > 1 else start
        return movement.replaced([zero] * rank, dim, start)

    def dynamic_slice(self, x: Instruction, dim: int, start: Instruction, size: int) -> Instruction:
        """Slice one dimension at a position known at run time."""
        starts = self._starts(x.shape.rank, dim, start)
        return self(movement.DynamicSliceOp, x, *starts, dynamic_slice_sizes=x.shape.with_dim(dim, size).dims)

    def update_slice(self, x: Instruction, update: Instruction, dim: int, start: Instruction) -> Instruction:
        return self(movement.DynamicUpdateSliceOp, x, update, *self._starts(x.shape.rank, dim, start))

    def concatenate(self, parts: Sequence[Instruction], dim: int) -> Instruction:
        return parts[0] if len(parts) == 1 else self(movement.ConcatenateOp, *parts, dimensions=[dim])

    def dot(
        self,
        lhs: Instruction,
        rhs: Instruction,
        contracting: Sequence[Sequence[int]] | None = None,
        batch: Sequence[Sequence[int]] = ((), ()),
    ) -> Instruction:
        """By default, contract the last dimension of `lhs` with the first of `rhs`."""
        if contracting is None:
            contracting = [lhs.shape.rank - 1], [0]
        return self(
            DotOp,
            lhs,
            rhs,
            lhs_contracting_dims=list(contracting[0]),
            rhs_contracting_dims=list(contracting[1]),
            lhs_batch_dims=list(batch[0]),
            rhs_batch_dims=list(batch[1]),
        )

    def combiner(self, kind: Combiner, element: Element) -> str:
        """Add a scalar computation that applies one op, and give its name."""
        inner = Builder.new_computation(self.module, f"{kind.opcode()}_{element}")
        x, y = (inner.parameter(number, Shape(element)) for number in range(2))
        return self.module.add(inner.finish(inner(kind, x, y))).id

    def reduce(self, x: Instruction, dims: Iterable[int], kind: Combiner = elementwise.AddOp) -> Instruction:
        element = x.shape.element
        init = self.constant(0 if kind is elementwise.AddOp else identity(kind, element), element)
        return self(ReduceOp, x, init, dimensions=list(dims), to_apply=self.combiner(kind, element))

    # Computations from Python functions

    def subcomputation(self, name: str, body: Body, *shapes: AnyShape) -> ComputationOp:
        """A computation with parameters of these shapes, which is not in the module yet."""
        inner = Builder.new_computation(self.module, name, self.origin)
        computation = inner.finish(body(inner, *(inner.parameter(*pair) for pair in enumerate(shapes))))
        for op in computation.block.ops:
            for x in (cast(Instruction, operand.owner) for operand in op.operands):
                if x.parent is not computation.block:
                    raise HloError(f"@{computation.id} reads %{x.id} from outside; pass it as an operand")
        return computation

    def call(self, body: Body, *inputs: Instruction, name: str = "callee") -> Instruction:
        callee = self.module.add(self.subcomputation(name, body, *(x.any_shape for x in inputs)))
        return self(control.CallOp, *inputs, shape=callee.root.any_shape, to_apply=callee.id)

    def fusion(self, body: Body, *inputs: Instruction) -> Instruction:
        fused = self.subcomputation("fused", body, *(x.any_shape for x in inputs))
        return self(control.FusionOp, *inputs, body=fused)

    def _on_items(self, name: str, body: Body, state: Instruction) -> ComputationOp:
        return self.module.add(self.subcomputation(name, lambda b, x: body(b, *b.items(x)), state.any_shape))

    def while_loop(self, condition: Body, body: Body, *state: Instruction) -> Sequence[Instruction]:
        """The final state. Both functions take its items, and `body` gives a list of their next values."""
        init = self.tuple(state)
        test, step = self._on_items("condition", condition, init), self._on_items("body", body, init)
        loop = self(control.WhileOp, init, condition=test.id, body=step.id)
        loop.require_signature(test, [init.any_shape], Shape(PRED))
        loop.require_signature(step, [init.any_shape], init.any_shape)
        return self.items(loop)

    def conditional(
        self, selector: Instruction, branches: Sequence[Body], *inputs: Instruction
    ) -> Instruction:
        """Run one branch on `inputs`. True picks the first, and an s32 out of range picks the last."""
        state = self.tuple(inputs)
        callees = [self._on_items("branch", branch, state) for branch in branches]
        op = self(
            control.ConditionalOp,
            selector,
            *[state] * len(callees),
            shape=callees[0].root.any_shape if callees else None,
            branch_computations=[callee.id for callee in callees],
        )
        for callee in callees:
            op.require_signature(callee, [state.any_shape], op.any_shape)
        return op


def erase(op: Instruction) -> None:
    """Remove an instruction that has no users."""
    op.computation.block.detach_op(op)
    op.drop_all_references()


def redirect(old: Instruction, new: Instruction) -> None:
    """Send the users of `old` to `new`, and remove `old`."""
    old.result.replace_all_uses_with(new.result)
    erase(old)


def replace(old: Instruction, new: Instruction) -> None:
    """`redirect`, where an instruction that was built for it, and so has no users yet, takes the old name."""
    is_new = not new.result.uses and not isinstance(new, values.ParameterOp)
    redirect(old, new)
    if is_new:
        new.label = old.label
        new.metadata = old.metadata or new.metadata
