"""Ops that apply a scalar computation across elements."""

from collections.abc import Sequence
from typing import Any, ClassVar

import ml_dtypes
import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from xdsl_hlo.dialects import elementwise
from xdsl_hlo.dialects.attributes import CalleeAttr, DimsAttr, FlagAttr, NumberAttr, WindowAttr
from xdsl_hlo.dialects.instruction import Axis, Instruction
from xdsl_hlo.dialects.module import ComputationOp
from xdsl_hlo.dialects.movement import check_window
from xdsl_hlo.dialects.shapes import PRED, S32, AnyShape, Element, Shape, TupleShape, one_or_tuple
from xdsl_hlo.dialects.values import PureInstruction

Combiner = type[elementwise.Binary]

# Associative and commutative, with an identity: partial results combine in any grouping.
COMBINERS: dict[str, Combiner] = {
    op.opcode(): op
    for op in (
        elementwise.AddOp,
        elementwise.MultiplyOp,
        elementwise.MaximumOp,
        elementwise.MinimumOp,
        elementwise.AndOp,
        elementwise.OrOp,
        elementwise.XorOp,
    )
}


def simple_combiner(computation: ComputationOp) -> Combiner | None:
    """The op, where a computation is just one of COMBINERS on its two parameters."""
    root, parameters = computation.root, computation.parameters
    if len(parameters) != 2 or set(root.inputs) != set(parameters):
        return None
    has_order = root.any_shape.leaves[0].element.kind != "complex"
    known = has_order or isinstance(root, elementwise.AddOp | elementwise.MultiplyOp)
    return COMBINERS.get(root.opcode()) if known else None


def identity(combiner: Combiner, element: Element) -> np.ndarray[Any, Any]:
    """The value that leaves any other unchanged."""
    if element.kind == "pred":
        lowest, highest = False, True
    elif element.is_integer:
        lowest, highest = ml_dtypes.iinfo(element.dtype).min, ml_dtypes.iinfo(element.dtype).max
    else:
        highest = float(ml_dtypes.finfo(element.dtype).max) if element.name.endswith("fn") else np.inf
        lowest = -highest
    # 0.0 + -0.0 is 0.0, so only the negative zero changes nothing.
    zero = {"float": -0.0, "complex": complex(-0.0, -0.0)}.get(element.kind, 0)
    values = {"add": zero, "multiply": 1, "maximum": lowest, "minimum": highest}
    values["and"] = -1 if element.kind == "signed" else highest
    return np.array(values.get(combiner.opcode(), 0), element.dtype)


def check_combiner(op: Instruction, combiner: ComputationOp, operands: Sequence[Shape]) -> None:
    scalars = [operand.with_dims(()) for operand in operands]
    op.require_signature(combiner, scalars * 2, one_or_tuple(scalars))


def _same_dims(op: Instruction, shapes: Sequence[Shape]) -> Shape:
    op.require(shapes, "needs an operand")
    for shape in shapes:
        if shape.dims != shapes[0].dims:
            op.fail(f"the operands' dimensions differ: {shapes[0]} and {shape}")
    return shapes[0]


class Reduction(PureInstruction):
    """Its inputs are n arrays, then n initial values."""

    arguments = var_operand_def()
    to_apply = prop_def(CalleeAttr)

    @property
    def count(self) -> int:
        return len(self.operands) // 2

    def reduced_arrays(self) -> list[Shape]:
        shapes = self.arrays()
        arrays, inits = shapes[: self.count], shapes[self.count :]
        _same_dims(self, arrays)
        if inits != [array.with_dims(()) for array in arrays]:
            self.fail(f"the initial values {inits} do not match the operands {arrays}")
        return arrays

    def check_callees(self) -> None:
        check_combiner(self, self.callees()[0], self.reduced_arrays())

    def axis(self, result: int | None, dim: int) -> Axis:
        return Axis(result, (dim,) * self.count + (None,) * self.count)


@irdl_op_definition
class ReduceOp(Reduction):
    """The initial value and all elements along `dimensions`, combined in an unspecified order."""

    name = "hlo.reduce"
    dimensions = prop_def(DimsAttr)

    @property
    def kept(self) -> list[int]:
        return [d for d in range(self.inputs[0].shape.rank) if d not in self.dimensions.data]

    def infer(self) -> AnyShape:
        arrays = self.reduced_arrays()
        self.require_dims(self.dimensions.data, arrays[0].rank)
        return one_or_tuple([array.with_dims(array.dims[d] for d in self.kept) for array in arrays])

    def axes(self) -> list[Axis]:
        axes = [self.axis(i, dim) for i, dim in enumerate(self.kept)]
        if simple_combiner(self.callees()[0]):
            axes += [self.axis(None, dim) for dim in self.dimensions.data]
        return axes


@irdl_op_definition
class ReduceWindowOp(Reduction):
    """A reduction over each position of a window. Padding and the holes of dilation are skipped.

    After `hlo-expand`, they may as well read as the initial value.
    """

    name = "hlo.reduce_window"
    window = prop_def(WindowAttr, default_value=WindowAttr(()))

    def infer(self) -> AnyShape:
        arrays = self.reduced_arrays()
        check_window(self, self.window, arrays[0].rank)
        dims = [dim.positions(size) for dim, size in zip(self.window.data, arrays[0].dims)]
        return one_or_tuple([array.with_dims(dims) for array in arrays])

    def axes(self) -> list[Axis]:
        return [self.axis(d, d) for d, dim in enumerate(self.window.data) if dim.is_trivial]


@irdl_op_definition
class PrefixReduceOp(Reduction):
    """A running reduction along `dimension`, such as a cumulative sum. HLO text shows a reduce-window."""

    name = "hlo.prefix_reduce"
    dimension = prop_def(NumberAttr)
    reverse = prop_def(FlagAttr, default_value=FlagAttr(False))

    def infer(self) -> AnyShape:
        self.require(len(self.operands) == 2, "takes one array and its initial value")
        (array,) = self.reduced_arrays()
        self.require_dims([self.dimension.data], array.rank)
        return array

    def axes(self) -> list[Axis]:
        return [self.axis(d, d) for d in range(self.shape.rank) if d != self.dimension.data]


@irdl_op_definition
class SelectAndScatterOp(PureInstruction):
    """Each element of `source`, combined into the element that `select` picks in its window."""

    name = "hlo.select_and_scatter"
    operand = operand_def()
    values = operand_def()
    init = operand_def()
    window = prop_def(WindowAttr, default_value=WindowAttr(()))
    select = prop_def(CalleeAttr)
    scatter = prop_def(CalleeAttr)

    def infer(self) -> AnyShape:
        operand, values, init = self.arrays()
        check_window(self, self.window, operand.rank)
        expected = init.with_dims(dim.positions(size) for dim, size in zip(self.window.data, operand.dims))
        self.require(values == expected, f"the source is {values}, but the window gives {expected}")
        self.require(not init.dims, f"the initial value is {init}, not a scalar")
        return operand.with_element(init.element)

    def check_callees(self) -> None:
        (select, scatter), (operand, values, _) = self.callees(), self.arrays()
        self.require_signature(select, [operand.with_dims(())] * 2, Shape(PRED))
        check_combiner(self, scatter, [values])


@irdl_op_definition
class MapOp(PureInstruction):
    """A scalar computation applied at each index."""

    name = "hlo.map"
    arguments = var_operand_def()
    dimensions = prop_def(DimsAttr, default_value=DimsAttr(()))
    to_apply = prop_def(CalleeAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        return _same_dims(self, self.arrays()).with_element(self.declared().element)

    def check_callees(self) -> None:
        scalars = [array.with_dims(()) for array in self.arrays()]
        self.require_signature(self.callees()[0], scalars, self.shape.with_dims(()))


@irdl_op_definition
class SortOp(PureInstruction):
    """The operands, sorted together along one dimension by a less-than on pairs of their elements."""

    name = "hlo.sort"
    arguments = var_operand_def()
    dimensions = prop_def(DimsAttr)
    is_stable = prop_def(FlagAttr, default_value=FlagAttr(False))
    to_apply = prop_def(CalleeAttr)

    @property
    def dim(self) -> int:
        return self.dimensions.data[0]

    def infer(self) -> AnyShape:
        self.require(len(self.dimensions.data) == 1, "sorts exactly one dimension")
        self.require_dims([self.dim], _same_dims(self, self.arrays()).rank)
        return one_or_tuple(self.arrays())

    def check_callees(self) -> None:
        pairs = [array.with_dims(()) for array in self.arrays() for _ in range(2)]
        self.require_signature(self.callees()[0], pairs, Shape(PRED))

    def axes(self) -> list[Axis]:
        rank = self.inputs[0].shape.rank
        return [Axis(d, (d,) * len(self.operands)) for d in range(rank) if d != self.dim]


@irdl_op_definition
class TopKOp(PureInstruction):
    """The k largest or smallest of each row in total order, and their indices. Ties keep their order."""

    name = "hlo.topk"
    operand = operand_def()
    k = prop_def(NumberAttr)
    largest = prop_def(FlagAttr, default_value=FlagAttr(True))

    def infer(self) -> AnyShape:
        (operand,), k = self.arrays(), self.k.data
        self.require(
            operand.dims and 0 <= k <= operand.dims[-1], f"cannot take {k} from each row of {operand}"
        )
        self.require(operand.element.kind != "complex", f"is not defined on {operand.element}")
        values = operand.with_dim(operand.rank - 1, k)
        return TupleShape((values, values.with_element(S32)))

    def axes(self) -> list[Axis]:
        return [Axis(d, (d,)) for d in range(self.inputs[0].shape.rank - 1)]
