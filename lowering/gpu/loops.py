"""The kernels of copies, and of fusions without a long reduction.

Neighbouring threads write neighbouring elements, so that a warp's accesses coalesce. An operand that
would then be read across its rows goes through a tile of shared memory instead.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from xdsl_hlo.analysis.gpu import FULL_GRID, THREADS, WARP, ceil_div
from xdsl_hlo.analysis.kernels import loop_shape
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.expression import Graph, Load
from xdsl_hlo.lowering.gpu.kernel import MAX_SHARED_BYTES, Kernel, NewKernel, Pass, blocks_for
from xdsl_hlo.lowering.gpu.vectors import VECTOR_BYTES, choose_lanes
from xdsl_hlo.lowering.index import Clamped, Index, Position, Variable, delinearize
from xdsl_hlo.lowering.space import Probe, Space, Write, writes_at

TILE = WARP
PITCH = TILE + 1  # so that a column of a tile lies in 32 different banks
MIN_TILE_SIDE = 8
# A smaller kernel is better off with more threads than with vectors.
MIN_VECTORIZED = 4 * THREADS
REPEATS, MIN_REPEATED, MAX_REPEATED_OPS = 4, FULL_GRID * THREADS, 100


def emit_copy(new_kernel: NewKernel, op: hlo.CopyOp) -> list[Pass]:
    lanes = math.gcd(op.shape.bytes, VECTOR_BYTES)
    kernel = new_kernel(blocks_for(op.shape.bytes // lanes))
    with kernel.each(op.shape.bytes // lanes) as vector:
        nest, address = kernel.nest, vector * lanes + kernel.nest.lanes(lanes)
        nest.store(kernel.outputs[0], hlo.U8, address, nest.load(kernel.inputs[0], hlo.U8, address))
    return [Pass(kernel)]


def emit_loops(new_kernel: NewKernel, fusion: hlo.FusionOp) -> list[Pass]:
    outputs = fusion.outputs()
    shape = loop_shape(outputs[0])
    if transposition := _find_transposition(fusion):
        return [Pass(_emit_tiles(new_kernel, fusion, transposition))]

    def writes(graph: Graph, number: Index) -> list[Write]:
        return writes_at(graph, outputs, shape.dims, delinearize(number, shape.dims))

    lanes = 1
    if shape.size >= MIN_VECTORIZED:
        lanes = choose_lanes(shape.size, lambda graph, at: [write.address for write in writes(graph, at)])
    vectors = shape.size // lanes
    if lanes == 1 and vectors >= MIN_REPEATED and len(fusion.body.instructions) <= MAX_REPEATED_OPS:
        return [Pass(_emit_repeated(new_kernel, vectors, writes))]
    kernel = new_kernel(blocks_for(vectors))
    with kernel.each(vectors) as vector:
        kernel.write(writes(Graph(), vector * lanes + kernel.nest.lanes(lanes)), lanes)
    return [Pass(kernel)]


def _emit_repeated(new_kernel: NewKernel, size: int, writes: Callable[[Graph, Index], list[Write]]) -> Kernel:
    """Without vectors, a thread needs several elements to have enough loads under way."""
    kernel, graph = new_kernel(ceil_div(size, REPEATS * THREADS)), Graph()
    numbers = [(kernel.block * REPEATS + i) * THREADS + kernel.thread for i in range(REPEATS)]
    work = [(writes(graph, number), inside) for number, inside in (kernel.clamp(x, size) for x in numbers)]
    for write in (write for own, _ in work for write in own):
        kernel.nest.value(write.value)
    for own, inside in work:
        kernel.write(own, mask=inside)
    return kernel


class _Transposition(NamedTuple):
    space: Space[bool]
    row: Variable  # along which `loads` are consecutive
    column: Variable  # along which the outputs are
    loads: list[Load]


def _find_transposition(fusion: hlo.FusionOp) -> _Transposition | None:
    outputs = fusion.outputs()
    dims = loop_shape(outputs[0]).dims
    if math.prod(dims) < TILE * TILE:
        return None

    def probe(position: Position) -> Probe:
        graph = Graph()
        addresses = [write.address for write in writes_at(graph, outputs, dims, position)]
        return Probe(list(graph.nodes), addresses)

    space = Space.over(dims, [False] * len(dims))
    nodes = space.simplify(probe).nodes
    *rows, column = space.variables(False)
    across = [
        node
        for node in nodes
        if isinstance(node, Load)
        and node.in_bounds
        and abs(node.address.stride(column) or 0) >= MIN_TILE_SIDE
        and not any(
            isinstance(term, Clamped) for index in node.address.with_dividends() for term in index.terms
        )
    ]
    for row in rows:
        loads = [load for load in across if load.address.stride(row) == 1]
        if loads and min(row.size, column.size) >= MIN_TILE_SIDE:
            most = MAX_SHARED_BYTES // (TILE * PITCH * max(load.element.bytes for load in loads))
            return _Transposition(space, row, column, loads[:most])
    return None


def _emit_tiles(new_kernel: NewKernel, fusion: hlo.FusionOp, transposition: _Transposition) -> Kernel:
    space, row, column, loads = transposition
    others = [variable for variable in space.variables(False) if variable not in (row, column)]
    grid = [variable.size for variable in others] + [ceil_div(side.size, TILE) for side in (row, column)]
    kernel = new_kernel(math.prod(grid))
    nest, outputs = kernel.nest, fusion.outputs()
    *outer, tile_row, tile_column = delinearize(kernel.block, grid)
    slow, fast = divmod(kernel.thread, TILE)
    tiles = [kernel.shared(TILE * PITCH * load.element.bytes) for load in loads]

    def locate(i: Index, j: Index) -> dict[Variable, Index]:
        at_row, at_column = (
            kernel.clamp(tile * TILE + offset, side.size)[0]
            for tile, offset, side in ((tile_row, i, row), (tile_column, j, column))
        )
        return dict(zip(others, outer)) | {row: at_row, column: at_column}

    with nest.loop(TILE * TILE // THREADS) as step:
        i, j = fast, step * (THREADS // TILE) + slow
        bound = locate(i, j)
        for load, tile in zip(loads, tiles):
            value = nest.load(kernel.inputs[load.number], load.element, load.address.substitute(bound))
            nest.store(tile, load.element, j * PITCH + i, value)
    kernel.barrier()
    with nest.loop(TILE * TILE // THREADS) as step:
        i, j = step * (THREADS // TILE) + slow, fast
        bound, graph = locate(i, j), Graph()
        for load, tile in zip(loads, tiles):
            node = graph.node(Load, load.element, load.number, load.size, load.address.substitute(bound))
            nest.supply(node, nest.load(tile, load.element, j * PITCH + i))
        inside = kernel.b.and_(
            kernel.is_below(tile_row * TILE + i, row.size),
            kernel.is_below(tile_column * TILE + j, column.size),
        )
        kernel.write(writes_at(graph, outputs, loop_shape(outputs[0]).dims, space.at(bound)), mask=inside)
    return kernel
