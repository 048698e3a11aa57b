"""Ops that move elements without computing on them."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, var_operand_def

from xdsl_hlo.dialects.attributes import DimsAttr, TextAttr, TriplesAttr, WindowAttr
from xdsl_hlo.dialects.instruction import Axis, Instruction
from xdsl_hlo.dialects.shapes import PRED, AnyShape, Dims, Shape
from xdsl_hlo.dialects.values import PureInstruction


def replaced(items: Sequence[Any], at: int, item: Any) -> tuple[Any, ...]:
    return (*items[:at], item, *items[at + 1 :])


@irdl_op_definition
class CopyOp(PureInstruction):
    """The operand in a buffer of its own. Copy insertion says in `reason` why it is needed."""

    name = "hlo.copy"
    operand = operand_def()
    reason = opt_prop_def(TextAttr)

    def infer(self) -> AnyShape:
        return self.inputs[0].any_shape


@irdl_op_definition
class BroadcastOp(PureInstruction):
    """The operand repeated. Its dimension i is the result's `dimensions[i]`."""

    name = "hlo.broadcast"
    operand = operand_def()
    dimensions = prop_def(DimsAttr, default_value=DimsAttr(()))
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        (operand,), result = self.arrays(), self.declared()
        self.require_dims(self.dimensions.data, result.rank)
        if tuple(result.dims[d] for d in self.dimensions.data) != operand.dims:
            self.fail(f"{operand} is not dimensions {list(self.dimensions.data)} of {result}")
        return operand.with_dims(result.dims)

    def axes(self) -> list[Axis]:
        source = {dim: i for i, dim in enumerate(self.dimensions.data)}
        return [Axis(dim, (source.get(dim),)) for dim in range(self.shape.rank)]


def reshape_groups(before: Dims, after: Dims) -> Iterator[tuple[list[int], list[int]]]:
    """Pair the runs of dimensions that hold the same elements, leaving out those of size one."""
    left = [d for d, size in enumerate(before) if size != 1][::-1]
    right = [d for d, size in enumerate(after) if size != 1][::-1]
    while left and 0 not in before:
        ours, theirs = [left.pop()], [right.pop()]
        our_size, their_size = before[ours[0]], after[theirs[0]]
        while our_size != their_size:
            if our_size < their_size:
                ours.append(left.pop())
                our_size *= before[ours[-1]]
            else:
                theirs.append(right.pop())
                their_size *= after[theirs[-1]]
        yield ours, theirs


@irdl_op_definition
class ReshapeOp(PureInstruction):
    """The same elements in row-major order, with other dimensions. It shares its operand's buffer."""

    name = "hlo.reshape"
    operand = operand_def()
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        (operand,), result = self.arrays(), self.declared()
        if operand.size != result.size:
            self.fail(f"{operand} and {result} differ in size")
        return operand.with_dims(result.dims)

    def axes(self) -> list[Axis]:
        """The same fraction of the outermost dimension of a run, on either side, is the same elements."""
        groups = reshape_groups(self.inputs[0].shape.dims, self.shape.dims)
        return [Axis(after[0], (before[0],)) for before, after in groups]


@irdl_op_definition
class BitcastOp(PureInstruction):
    """The operand's bytes in one layout, read in another. Layouts list dimensions from minor to major."""

    name = "hlo.bitcast"
    operand = operand_def()
    operand_layout = prop_def(DimsAttr)
    result_layout = prop_def(DimsAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        (operand,), result = self.arrays(), self.declared()
        self.require(operand.bytes == result.bytes, f"{operand} and {result} differ in size")
        for shape, layout in ((operand, self.operand_layout.data), (result, self.result_layout.data)):
            self.require(sorted(layout) == list(range(shape.rank)), f"{list(layout)} is no layout of {shape}")
        return result


@irdl_op_definition
class BitcastConvertOp(PureInstruction):
    """The same bits as another type. The narrower type has one more dimension, lowest bits first."""

    name = "hlo.bitcast_convert"
    operand = operand_def()
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        (operand,), element = self.arrays(), self.declared().element
        before, after = operand.element, element
        if before is not after and (PRED in (before, after) or "complex" in (before.kind, after.kind)):
            self.fail(f"cannot read {before} as {after}")
        if before.bits > after.bits:
            return Shape(element, (*operand.dims, before.bits // after.bits))
        if before.bits < after.bits:
            parts = after.bits // before.bits
            self.require(operand.dims[-1:] == (parts,), f"the last dimension of {operand} must be {parts}")
            return Shape(element, operand.dims[:-1])
        return operand.with_element(element)

    def axes(self) -> list[Axis]:
        return [Axis(d, (d,)) for d in range(min(self.shape.rank, self.inputs[0].shape.rank))]


@irdl_op_definition
class TransposeOp(PureInstruction):
    """The result's dimension i is the operand's `dimensions[i]`."""

    name = "hlo.transpose"
    operand = operand_def()
    dimensions = prop_def(DimsAttr)

    def infer(self) -> AnyShape:
        (operand,), order = self.arrays(), self.dimensions.data
        if sorted(order) != list(range(operand.rank)):
            self.fail(f"{list(order)} does not permute the dimensions of {operand}")
        return operand.with_dims(operand.dims[d] for d in order)

    def axes(self) -> list[Axis]:
        return [Axis(i, (dim,)) for i, dim in enumerate(self.dimensions.data)]


@irdl_op_definition
class ReverseOp(PureInstruction):
    """The operand, backwards along `dimensions`."""

    name = "hlo.reverse"
    operand = operand_def()
    dimensions = prop_def(DimsAttr)

    def infer(self) -> AnyShape:
        (operand,) = self.arrays()
        self.require_dims(self.dimensions.data, operand.rank)
        return operand

    def axes(self) -> list[Axis]:
        return [Axis(d, (d,)) for d in range(self.shape.rank) if d not in self.dimensions.data]


def _untouched_axes(op: Instruction) -> list[Axis]:
    """The dimensions that a slice keeps whole."""
    others = (None,) * (len(op.operands) - 1)
    sizes = zip(op.shape.dims, op.inputs[0].shape.dims)
    return [Axis(d, (d, *others)) for d, (kept, whole) in enumerate(sizes) if kept == whole]


@irdl_op_definition
class SliceOp(PureInstruction):
    """Per dimension, the elements from a start up to a limit, at a stride."""

    name = "hlo.slice"
    operand = operand_def()
    slice = prop_def(TriplesAttr)

    def infer(self) -> AnyShape:
        (operand,), ranges = self.arrays(), self.slice.data
        self.require(len(ranges) == operand.rank, f"has {len(ranges)} ranges for rank {operand.rank}")
        for (start, limit, stride), size in zip(ranges, operand.dims):
            if not 0 <= start <= limit <= size or stride < 1:
                self.fail(f"[{start}:{limit}:{stride}] does not fit a dimension of {size}")
        return operand.with_dims(len(range(*triple)) for triple in ranges)

    def axes(self) -> list[Axis]:
        return _untouched_axes(self)

    def resized(self, axis: Axis, size: int) -> dict[str, Any]:
        return {"slice": replaced(self.slice.data, axis.result or 0, (0, size, 1))}


def _check_starts(op: Instruction, operand: Shape, starts: list[Shape], sizes: Dims) -> None:
    op.require(len(starts) == operand.rank, f"has {len(starts)} start indices for rank {operand.rank}")
    for start in starts:
        op.require(start.element.is_integer and not start.dims, "a start index is not an integer scalar")
    if len(sizes) != operand.rank or not all(0 <= part <= whole for part, whole in zip(sizes, operand.dims)):
        op.fail(f"a slice of {list(sizes)} does not fit {operand}")


@irdl_op_definition
class DynamicSliceOp(PureInstruction):
    """A slice at start indices known only at run time, which are clamped so that it fits."""

    name = "hlo.dynamic_slice"
    operand = operand_def()
    starts = var_operand_def()
    dynamic_slice_sizes = prop_def(DimsAttr)

    def infer(self) -> AnyShape:
        operand, *starts = self.arrays()
        _check_starts(self, operand, starts, self.dynamic_slice_sizes.data)
        return operand.with_dims(self.dynamic_slice_sizes.data)

    def axes(self) -> list[Axis]:
        return _untouched_axes(self)

    def resized(self, axis: Axis, size: int) -> dict[str, Any]:
        return {"dynamic_slice_sizes": replaced(self.dynamic_slice_sizes.data, axis.result or 0, size)}


@irdl_op_definition
class DynamicUpdateSliceOp(PureInstruction):
    """The operand with `update` written at start indices, which are clamped so that it fits."""

    name = "hlo.dynamic_update_slice"
    operand = operand_def()
    update = operand_def()
    starts = var_operand_def()

    def infer(self) -> AnyShape:
        operand, update, *starts = self.arrays()
        self.require(update.element is operand.element, f"cannot write {update} into {operand}")
        _check_starts(self, operand, starts, update.dims)
        return operand

    def in_place(self) -> dict[int, int]:
        return {0: 0}

    def axes(self) -> list[Axis]:
        sizes = zip(self.shape.dims, self.inputs[1].shape.dims)
        starts = (None,) * self.shape.rank
        return [Axis(d, (d, d, *starts)) for d, (whole, part) in enumerate(sizes) if part == whole]


@irdl_op_definition
class PadOp(PureInstruction):
    """The operand with `value` before, after and between its elements. Negative edges cut."""

    name = "hlo.pad"
    operand = operand_def()
    value = operand_def()
    padding = prop_def(TriplesAttr)

    def infer(self) -> AnyShape:
        (operand, value), padding = self.arrays(), self.padding.data
        self.require(value == operand.with_dims(()), f"cannot pad {operand} with {value}")
        self.require(len(padding) == operand.rank, f"pads {len(padding)} dimensions of rank {operand.rank}")
        dims = [low + n + max(n - 1, 0) * gap + high for (low, high, gap), n in zip(padding, operand.dims)]
        self.require(all(gap >= 0 for _, _, gap in padding), "interior padding is negative")
        self.require(all(size >= 0 for size in dims), f"cuts more than {operand} has")
        return operand.with_dims(dims)

    def axes(self) -> list[Axis]:
        return [Axis(d, (d, None)) for d, triple in enumerate(self.padding.data) if triple == (0, 0, 0)]


@irdl_op_definition
class ConcatenateOp(PureInstruction):
    """The operands, end to end along one dimension."""

    name = "hlo.concatenate"
    parts = var_operand_def()
    dimensions = prop_def(DimsAttr)

    @property
    def dim(self) -> int:
        return self.dimensions.data[0]

    def infer(self) -> AnyShape:
        parts = self.arrays()
        self.require(parts and len(self.dimensions.data) == 1, "needs operands and exactly one dimension")
        self.require_dims([self.dim], parts[0].rank)
        for part in parts:
            if part.rank != parts[0].rank or part.with_dim(self.dim, 0) != parts[0].with_dim(self.dim, 0):
                self.fail(f"{parts[0]} and {part} differ outside dimension {self.dim}")
        return parts[0].with_dim(self.dim, sum(part.dims[self.dim] for part in parts))

    def axes(self) -> list[Axis]:
        return [Axis(d, (d,) * len(self.operands)) for d in range(self.shape.rank) if d != self.dim]


def check_window(op: Instruction, window: WindowAttr, rank: int) -> None:
    op.require(len(window.data) == rank, f"the window has {len(window.data)} dimensions, not {rank}")
    for dim in window.data:
        if min(dim.size, dim.stride, dim.base_dilation, dim.window_dilation) < 1:
            op.fail("a window's size, stride and dilations must be positive")


@irdl_op_definition
class UnfoldOp(PureInstruction):
    """Every position of a window: the result's dimensions are the positions', then the window's.

    result[p..., w...] = operand[p * stride + w * window_dilation, ...]. With it, a convolution
    is a dot and a reduce-window is a reduce. HLO text shows it as a gather.
    """

    name = "hlo.unfold"
    operand = operand_def()
    window = prop_def(WindowAttr)

    def infer(self) -> AnyShape:
        (operand,), window = self.arrays(), self.window.data
        check_window(self, self.window, operand.rank)
        for dim in window:
            plain = not (dim.pad_low or dim.pad_high or dim.reversed) and dim.base_dilation == 1
            self.require(plain, "the window has only sizes, strides and window dilations")
        positions = [dim.positions(size) for dim, size in zip(window, operand.dims)]
        return operand.with_dims(positions + [dim.size for dim in window])

    def axes(self) -> list[Axis]:
        return [Axis(d, (d,)) for d, dim in enumerate(self.window.data) if dim.is_trivial]
