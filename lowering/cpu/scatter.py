"""The kernel of a fusion that ends in a scatter.

Slices are applied in order. Vectors and threads only ever divide what cannot collide: the
elements of one slice, and batches.
"""

from contextlib import ExitStack

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.cpu.kernel import Kernel
from xdsl_hlo.lowering.cpu.loop_kernel import open_piece
from xdsl_hlo.lowering.cpu.loop_plan import Piece, pieces
from xdsl_hlo.lowering.expression import Graph, indexed_position
from xdsl_hlo.lowering.index import Index, Position, linearize
from xdsl_hlo.lowering.nest import Nest, lane_count


def emit_scatter(kernel: Kernel, op: hlo.ScatterOp) -> None:
    nest, found, dims = Nest(kernel.b, kernel.inputs), op.slice_map(), op.inputs[-1].shape.dims
    windows = [d for d in found.windows if dims[d] > 1]
    vector = windows[-1] if windows else None
    lanes = kernel.target.lanes(op.inputs[0].shape.element)
    stretches = [pieces(size, lanes if d == vector else 1) for d, size in enumerate(dims)]

    batches = [d for d, source in found.positions.items() if source in found.batching]
    unmoved = [d for d in windows if found.windows[d] not in found.starts]
    shared = next((d for d in batches + unmoved if stretches[d][0].steps >= kernel.parts), None)

    def opened(d: int, piece: Piece):
        return open_piece(nest, piece, kernel.share if d == shared else None)

    with ExitStack() as loops:
        loops.enter_context(nest.loop(1, *(kernel.share(1) if shared is None else ())))
        at = [Index()] * len(dims)
        for d in [*found.positions, *windows[:-1]]:
            at[d] = loops.enter_context(opened(d, stretches[d][0]))
        if vector is None:
            _update(kernel, nest, op, tuple(at))
            return
        for piece in stretches[vector]:
            with opened(vector, piece) as first:
                _update(kernel, nest, op, hlo.replaced(at, vector, first + nest.lanes(piece.lanes)))


def _update(kernel: Kernel, nest: Nest, op: hlo.ScatterOp, at: Position) -> None:
    b, graph, found, dims = kernel.b, Graph(), op.slice_map(), op.inputs[0].shape.dims
    indices, *updates = op.inputs[op.count :]
    lengths = {source: updates[0].shape.dims[d] for d, source in found.windows.items()}
    last = tuple(size - lengths.get(d, 1) for d, size in enumerate(dims))
    position, starts = graph.run(indexed_position(found, indices, at, last))
    address = linearize(position, dims)

    fits = emit.constant(emit.I1, 1)
    for dim, start in starts.items():
        fits = b.and_(fits, b.icmp_unsigned("<=", nest.wide(start), emit.i64(last[dim])))
    with nest.when(fits):
        elements = [update.shape.element for update in updates]
        new = [nest.value(graph.read(update, at), lane_count(address.variables)) for update in updates]
        old = [nest.load(output, element, address) for output, element in zip(kernel.outputs, elements)]
        combined = scalar.call_scalar(b, op.callees()[0], old + new)
        for output, element, value in zip(kernel.outputs, elements, combined):
            nest.store(output, element, address, value)
