"""Building tensor and linalg ops from shapes and Python functions."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Self, cast

import numpy as np
from xdsl.dialects import arith, builtin, scf, tensor
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.interop.common import array_shape, tensor_type
from xdsl_hlo.passes.interop.to_arith import Scalars

# Tuples are flattened: an instruction becomes one tensor for each of its leaves.
Leaves = list[SSAValue]
# For each dimension of an operand, the loop that runs along it, or an expression of loops.
Indexing = Iterable[int | AffineExpr]
Inputs = Sequence[tuple[SSAValue, Indexing]]
# Makes one element of a result from the operands' elements.
Element = Callable[[Scalars, Leaves], SSAValue]


class Tensors(Scalars):
    """Adds ops on whole tensors to the end of a block."""

    def add_all(self, op: Operation) -> Leaves:
        self.block.add_op(op)
        return list(op.results)

    def region(self, types: Sequence[Attribute], fill: Callable[[Self, Leaves], Operation]) -> Region:
        """A block with these arguments. `fill` adds its ops, and gives its terminator."""
        inner = copy(self)
        inner.block = Block(arg_types=types)
        inner.block.add_op(fill(inner, list(inner.block.args)))
        return Region(inner.block)

    def empty(self, shape: hlo.Shape) -> SSAValue:
        return self.add(tensor.EmptyOp((), tensor_type(shape)))

    def fill(self, scalar: SSAValue, shape: hlo.Shape) -> SSAValue:
        return self.add(linalg.FillOp([scalar], [self.empty(shape)], [tensor_type(shape)]))

    def scalar(self, x: SSAValue) -> SSAValue:
        """The element of a tensor of rank 0."""
        if isinstance(x.owner, linalg.FillOp):
            return x.owner.inputs[0]
        return self.add(tensor.ExtractOp(x, [], array_shape(x.type).element.type))

    def dense(self, array: np.ndarray[Any, Any]) -> SSAValue:
        type = tensor_type(hlo.Shape(hlo.element_of(array.dtype), array.shape))
        values = cast(Any, builtin.DenseIntOrFPElementsAttr).from_list(type, array.ravel().tolist())
        return self.add(arith.ConstantOp(values))

    def generic(
        self, inputs: Inputs, output: SSAValue, body: Element, kept: Sequence[int], loops: int
    ) -> SSAValue:
        """A nest of `loops` loops. The output runs along those in `kept`, and the others reduce.

        There is one output, since xDSL cannot read its own text for a `linalg.generic` with more.
        """
        if not array_shape(output.type).size:
            return output
        xs, maps = [x for x, _ in inputs], [_affine_map(loops, dims) for _, dims in (*inputs, (output, kept))]
        block = Block(arg_types=[array_shape(x.type).element.type for x in (*xs, output)])
        block.add_op(linalg.YieldOp(body(Scalars(block), list(block.args))))
        parallel, reduction = IteratorTypeAttr.parallel(), IteratorTypeAttr.reduction()
        kinds = [parallel if d in kept else reduction for d in range(loops)]
        return self.add(linalg.GenericOp(xs, [output], Region(block), maps, kinds, [output.type]))

    def map(self, shape: hlo.Shape, inputs: Inputs, body: Element = lambda _, xs: xs[0]) -> SSAValue:
        """Each element of the result from one element of each input."""
        return self.generic(
            inputs, self.empty(shape), lambda s, xs: body(s, xs[:-1]), range(shape.rank), shape.rank
        )

    def map_computation(self, computation: hlo.ComputationOp, dims: hlo.Dims, xs: Leaves) -> Leaves:
        """Run a computation at each index."""
        return [
            self.map(leaf.with_dims(dims), whole_of(xs), lambda s, xs, n=n: s.run(computation, xs)[n])
            for n, leaf in enumerate(computation.root.any_shape.leaves)
        ]

    def count(self, trips: int, state: Leaves, body: Callable[[Self, SSAValue, Leaves], Leaves]) -> Leaves:
        """A loop whose body takes the index and the state, and gives the next state."""
        types = [builtin.IndexType(), *(x.type for x in state)]
        region = self.region(types, lambda t, xs: scf.YieldOp(*body(t, xs[0], xs[1:])))
        return self.add_all(scf.ForOp(self.index(0), self.index(trips), self.index(1), state, region))

    def reshape(self, x: SSAValue, shape: hlo.Shape) -> SSAValue:
        if array_shape(x.type).dims == shape.dims:
            return x
        return self.add(tensor.ReshapeOp(x, self.dense(np.array(shape.dims, np.int64)), tensor_type(shape)))

    def transpose(self, x: SSAValue, order: Sequence[int]) -> SSAValue:
        if list(order) == sorted(order):
            return x
        shape = array_shape(x.type)
        result = self.empty(shape.with_dims(shape.dims[d] for d in order))
        return self.add(linalg.TransposeOp(x, result, builtin.DenseArrayBase.from_list(builtin.i64, order)))

    def extract(
        self, x: SSAValue, offsets: Sequence[SSAValue | int], shape: hlo.Shape, strides: Sequence[int] = ()
    ) -> SSAValue:
        strides = strides or [1] * shape.rank
        return self.add(tensor.ExtractSliceOp(x, offsets, shape.dims, strides, tensor_type(shape)))

    def insert(
        self, part: SSAValue, whole: SSAValue, offsets: Sequence[SSAValue | int], strides: Sequence[int] = ()
    ) -> SSAValue:
        sizes = array_shape(part.type).dims
        static = [x if isinstance(x, int) else builtin.DYNAMIC_INDEX for x in offsets]
        lists = {
            "static_offsets": static,
            "static_sizes": sizes,
            "static_strides": strides or [1] * len(sizes),
        }
        op = tensor.InsertSliceOp.build(
            operands=[part, whole, [x for x in offsets if not isinstance(x, int)], [], []],
            result_types=[whole.type],
            properties={key: builtin.DenseArrayBase.from_list(builtin.i64, lists[key]) for key in lists},
        )
        return self.add(op)

    def offsets(self, starts: Leaves, op: hlo.Instruction, part: hlo.Shape) -> Leaves:
        """The op's start indices, clamped so that the part fits into its first operand."""
        elements = [x.shape.element for x in op.inputs[len(op.inputs) - len(starts) :]]
        places = zip(starts, elements, op.inputs[0].shape.dims, part.dims)
        return [self.clamped(self.scalar(x), element, whole - size) for x, element, whole, size in places]


def _affine_map(loops: int, dims: Indexing) -> builtin.AffineMapAttr:
    results = tuple(AffineExpr.dimension(d) if isinstance(d, int) else d for d in dims)
    return builtin.AffineMapAttr(AffineMap(loops, 0, results))


def whole_of(xs: Leaves) -> Inputs:
    return [(x, range(array_shape(x.type).rank)) for x in xs]
