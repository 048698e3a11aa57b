"""What XLA wrote differently in 2018 and 2019."""

from collections.abc import Callable

from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.scanner import Scanner
from xdsl_hlo.formats.shape_text import SHAPE_AHEAD, read_shape

COMPARISONS = {
    "equal-to": "EQ",
    "not-equal-to": "NE",
    "less-than": "LT",
    "less-than-or-equal-to": "LE",
    "greater-than": "GT",
    "greater-than-or-equal-to": "GE",
}
RENAMED = {
    "output_window_dims": "offset_dims",
    "elided_window_dims": "collapsed_slice_dims",
    "gather_dims_to_operand_dims": "start_index_map",
    "window_bounds": "slice_sizes",
    "opaque": "backend_config",
    "all_reduce_id": "channel_id",
}


def skip_repeated_shape(scanner: Scanner, shape: hlo.AnyShape) -> None:
    """Pass the shape in `constant(f32[2] {1, 2})`."""
    start = scanner.position
    if scanner.peek(SHAPE_AHEAD):
        try:
            is_repeated = read_shape(scanner, of_literal=True).shape == shape
        except hlo.HloError:
            is_repeated = False  # a tuple whose items each have their shape
        if not is_repeated or scanner.sees(")") or scanner.sees(","):
            scanner.position = start


def with_scalar_starts(
    kind: type[hlo.Instruction],
    inputs: list[hlo.Instruction],
    add: Callable[[hlo.Instruction], hlo.Instruction],
) -> list[hlo.Instruction]:
    """The inputs of a dynamic slice or update, whose start indices used to be one vector."""
    if len(inputs) != (2 if kind is hlo.DynamicSliceOp else 3):
        return inputs
    *arrays, starts = inputs
    rank = arrays[0].shape.rank
    if starts.shape.dims != (rank,):
        return inputs
    parts = [add(hlo.SliceOp.make(starts, slice=[(dim, dim + 1, 1)])) for dim in range(rank)]
    return arrays + [add(hlo.ReshapeOp.make(part, shape=starts.shape.with_dims(()))) for part in parts]
