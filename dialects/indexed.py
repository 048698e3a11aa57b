"""Gather and scatter: slices at positions that another array holds."""

from typing import Any, NamedTuple

from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from xdsl_hlo.dialects.attributes import CalleeAttr, DimsAttr, FlagAttr, NumberAttr
from xdsl_hlo.dialects.instruction import Axis, Instruction
from xdsl_hlo.dialects.movement import replaced
from xdsl_hlo.dialects.reductions import check_combiner, simple_combiner
from xdsl_hlo.dialects.shapes import AnyShape, Dims, Shape, one_or_tuple
from xdsl_hlo.dialects.values import PureInstruction

NONE = DimsAttr(())


class SliceMap(NamedTuple):
    """How an index of the slices (gather's result, scatter's updates) finds an element of the operand."""

    windows: dict[int, int]  # dimension of the slices -> the operand's, for offsets within a slice
    positions: dict[int, int]  # dimension of the slices -> the index array's, for which slice it is
    batching: dict[int, int]  # dimension of the index array -> the operand's that it also indexes
    starts: Dims  # the operand's dimension for each component of a start index
    vector_dim: int  # the index array's dimension that holds those components, or its rank


def _slice_map(
    op: Instruction,
    operand: Shape,
    indices: Shape,
    window_dims: Dims,
    dropped: Dims,
    batching: tuple[Dims, Dims],
    starts: Dims,
    vector_dim: int,
) -> SliceMap:
    """Check the dimension numbers that gather and scatter share."""
    operand_batching, index_batching = batching
    op.require(indices.element.is_integer, f"the indices are {indices}, not integers")
    op.require(0 <= vector_dim <= indices.rank, f"index_vector_dim {vector_dim} is outside {indices}")
    components = (*indices.dims, 1)[vector_dim]
    op.require(
        components == len(starts), f"an index has {components} components for {len(starts)} dimensions"
    )
    op.require_dims(dropped + operand_batching, operand.rank, "dropped and batching dimensions")
    op.require_dims(starts + operand_batching, operand.rank, "indexed and batching dimensions")
    op.require_dims(index_batching, indices.rank, "the indices' batching dimensions")
    op.require(vector_dim not in index_batching, "index_vector_dim is a batching dimension")
    sizes = [operand.dims[d] for d in operand_batching], [indices.dims[d] for d in index_batching]
    op.require(sizes[0] == sizes[1], f"the batching dimensions differ: {sizes[0]} and {sizes[1]}")

    kept = [d for d in range(operand.rank) if d not in dropped + operand_batching]
    position_dims = [d for d in range(indices.rank) if d != vector_dim]
    rank = len(kept) + len(position_dims)
    op.require_dims(window_dims, rank, "window dimensions")
    in_order = len(window_dims) == len(kept) and list(window_dims) == sorted(window_dims)
    op.require(in_order, f"needs {len(kept)} window dimensions in order, not {list(window_dims)}")
    return SliceMap(
        dict(zip(window_dims, kept)),
        dict(zip((d for d in range(rank) if d not in window_dims), position_dims)),
        dict(zip(index_batching, operand_batching)),
        starts,
        vector_dim,
    )


@irdl_op_definition
class GatherOp(PureInstruction):
    """One slice of the operand for each start index, clamped so that the slice fits."""

    name = "hlo.gather"
    operand = operand_def()
    indices = operand_def()
    offset_dims = prop_def(DimsAttr)
    collapsed_slice_dims = prop_def(DimsAttr)
    start_index_map = prop_def(DimsAttr)
    operand_batching_dims = prop_def(DimsAttr, default_value=NONE)
    start_indices_batching_dims = prop_def(DimsAttr, default_value=NONE)
    index_vector_dim = prop_def(NumberAttr)
    slice_sizes = prop_def(DimsAttr)
    indices_are_sorted = prop_def(FlagAttr, default_value=FlagAttr(False))

    def slice_map(self) -> SliceMap:
        operand, indices = self.arrays()
        return _slice_map(
            self,
            operand,
            indices,
            self.offset_dims.data,
            self.collapsed_slice_dims.data,
            (self.operand_batching_dims.data, self.start_indices_batching_dims.data),
            self.start_index_map.data,
            self.index_vector_dim.data,
        )

    def infer(self) -> AnyShape:
        (operand, indices), sizes, found = self.arrays(), self.slice_sizes.data, self.slice_map()
        if len(sizes) != operand.rank or not all(0 <= a <= b for a, b in zip(sizes, operand.dims)):
            self.fail(f"slices of {list(sizes)} do not fit {operand}")
        dims = {d: sizes[source] for d, source in found.windows.items()}
        dims |= {d: indices.dims[source] for d, source in found.positions.items()}
        result = operand.with_dims(dims[d] for d in sorted(dims))
        for dim in set(range(operand.rank)) - set(found.windows.values()):
            self.require(sizes[dim] == 1 or not (sizes[dim] or result.size), f"slice size {dim} must be 1")
        return result

    def axes(self) -> list[Axis]:
        found, operand = self.slice_map(), self.inputs[0].shape
        axes = [Axis(d, (found.batching.get(source), source)) for d, source in found.positions.items()]
        whole = [
            (d, source) for d, source in found.windows.items() if self.shape.dims[d] == operand.dims[source]
        ]
        return axes + [Axis(d, (source, None)) for d, source in whole]

    def resized(self, axis: Axis, size: int) -> dict[str, Any]:
        if axis.operands[1] is not None:
            return {}
        return {"slice_sizes": replaced(self.slice_sizes.data, axis.operands[0] or 0, size)}


@irdl_op_definition
class ScatterOp(PureInstruction):
    """The operands, with slices of updates combined in. A slice that does not fit is skipped.

    Its inputs are n operands, the indices, and n updates.
    """

    name = "hlo.scatter"
    arguments = var_operand_def()
    update_window_dims = prop_def(DimsAttr)
    inserted_window_dims = prop_def(DimsAttr)
    scatter_dims_to_operand_dims = prop_def(DimsAttr)
    input_batching_dims = prop_def(DimsAttr, default_value=NONE)
    scatter_indices_batching_dims = prop_def(DimsAttr, default_value=NONE)
    index_vector_dim = prop_def(NumberAttr)
    indices_are_sorted = prop_def(FlagAttr, default_value=FlagAttr(False))
    unique_indices = prop_def(FlagAttr, default_value=FlagAttr(False))
    to_apply = prop_def(CalleeAttr)

    @property
    def count(self) -> int:
        return len(self.operands) // 2

    def slice_map(self) -> SliceMap:
        shapes = self.arrays()
        return _slice_map(
            self,
            shapes[0],
            shapes[self.count],
            self.update_window_dims.data,
            self.inserted_window_dims.data,
            (self.input_batching_dims.data, self.scatter_indices_batching_dims.data),
            self.scatter_dims_to_operand_dims.data,
            self.index_vector_dim.data,
        )

    def infer(self) -> AnyShape:
        shapes, count = self.arrays(), self.count
        self.require(count and len(shapes) % 2, "takes n operands, the indices and n updates")
        operands, indices, updates = shapes[:count], shapes[count], shapes[count + 1 :]
        found, dims = self.slice_map(), updates[0].dims
        for operand, update in zip(operands, updates):
            agree = operand.dims == operands[0].dims and update == operand.with_dims(dims)
            self.require(agree, f"{operand} and its update {update} do not match the others")
        fits = (
            len(dims) == len(found.windows) + len(found.positions)
            and all(dims[d] <= operands[0].dims[source] for d, source in found.windows.items())
            and all(dims[d] == indices.dims[source] for d, source in found.positions.items())
        )
        self.require(fits, f"the updates {updates[0]} do not fit {operands[0]} and the indices {indices}")
        return one_or_tuple(operands)

    def check_callees(self) -> None:
        check_combiner(self, self.callees()[0], self.arrays()[: self.count])

    def in_place(self) -> dict[int, int]:
        return {i: i for i in range(self.count)}

    def axes(self) -> list[Axis]:
        if self.count > 1:
            return []
        found, (operand, _, updates) = self.slice_map(), self.arrays()
        accumulates = simple_combiner(self.callees()[0]) is not None
        axes = [
            Axis(found.batching.get(source), (found.batching.get(source), source, d))
            for d, source in found.positions.items()
            if accumulates or source in found.batching
        ]
        return axes + [
            Axis(source, (source, None, d))
            for d, source in found.windows.items()
            if updates.dims[d] == operand.dims[source] and source not in found.starts
        ]
