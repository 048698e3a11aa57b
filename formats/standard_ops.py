"""Our own ops in terms of XLA's, for HLO text."""

from collections.abc import Callable
from typing import Any

from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.shape_text import layout_text, layouts_of, minor_to_major


def _zeros(b: hlo.Builder, op: hlo.Instruction) -> hlo.Instruction:
    return b.full(op.shape, 0)


def _copy(b: hlo.Builder, op: hlo.Instruction) -> hlo.Instruction:
    return b(hlo.CopyOp, op.inputs[0])


def _gather(b: hlo.Builder, op: hlo.UnfoldOp) -> hlo.Instruction:
    """Gather all that each position of the window spans, then drop what its dilation skips."""
    window = op.window.data
    if not op.shape.size or not window:
        return _zeros(b, op) if window else _copy(b, op)
    rank = len(window)
    positions = op.shape.dims[:rank]
    column = hlo.Shape(hlo.S32 if max(op.inputs[0].shape.dims) < 2**31 else hlo.S64, (*positions, 1))
    starts = [b.iota(column.dims, d, column.element) for d in range(rank)]
    for d, dim in enumerate(window):
        if dim.stride > 1 and positions[d] > 1:
            starts[d] = b(hlo.MultiplyOp, starts[d], b.full(column, dim.stride))
    spans = [(dim.size - 1) * dim.window_dilation + 1 for dim in window]
    result = b(
        hlo.GatherOp,
        op.inputs[0],
        b.concatenate(starts, rank),
        offset_dims=range(rank, 2 * rank),
        collapsed_slice_dims=(),
        start_index_map=range(rank),
        index_vector_dim=rank,
        slice_sizes=spans,
    )
    for d, dim in enumerate(window):
        result = b.slice(result, rank + d, 0, spans[d], dim.window_dilation)
    return result


def _reduce_window(b: hlo.Builder, op: hlo.PrefixReduceOp) -> hlo.Instruction:
    length = max(1, op.shape.dims[op.dimension.data])
    padding = (0, length - 1) if op.reverse.data else (length - 1, 0)
    window = [hlo.WindowDim(1)] * op.shape.rank
    window[op.dimension.data] = hlo.WindowDim(length, 1, *padding)
    return b(hlo.ReduceWindowOp, *op.inputs, window=window, to_apply=op.to_apply.data)


def _while(b: hlo.Builder, op: hlo.TileLoopOp) -> hlo.Instruction:
    """Run the tiles in turn. The state is the tile's number, the results and the other operands."""
    module, tile = b.module, op.body
    init = b.tuple([b.constant(0, hlo.S32), *op.inputs])
    tile.detach()
    module.add(tile)

    test = hlo.Builder.new_computation(module, f"{op.id}.condition", op)
    number = test.item(test.parameter(0, init.any_shape, "state"), 0)
    condition = module.add(test.finish(test.compare(number, "LT", test.constant(op.trips.data, hlo.S32))))

    step = hlo.Builder.new_computation(module, f"{op.id}.step", op)
    state = step.parameter(0, init.any_shape, "state")
    items = [step.item(state, i) for i in range(len(init.operands))]
    results = step(hlo.CallOp, *items, shape=op.any_shape, to_apply=tile.id)
    items[0] = step(hlo.AddOp, items[0], step.constant(1, hlo.S32))
    items[1 : 1 + op.count] = [step.item(results, i) for i in range(op.count)]
    body = module.add(step.finish(step.tuple(items)))

    notes = f'{{tile_combiners="{",".join(op.combiners.data)}",tile_threads="{op.threads.data}"}}'
    loop = b(hlo.WhileOp, init, name=f"{op.id}.loop", condition=condition.id, body=body.id)
    loop.set(extras=[("frontend_attributes", notes)])
    loop.after, op.after = op.after, None
    return b.tuple([b.item(loop, 1 + i) for i in range(op.count)])


def _shows(op: hlo.Instruction, layout: hlo.DimsAttr) -> bool:
    return minor_to_major(layouts_of(op)[0], op.shape.rank) == layout.data


def _bitcast(b: hlo.Builder, op: hlo.BitcastOp) -> hlo.Instruction:
    """In text, a bitcast means what the layouts on it and on its operand say."""
    operand = op.inputs[0]
    if not _shows(operand, op.operand_layout):
        operand = b(hlo.CopyOp, operand, layouts=[layout_text(op.operand_layout.data)])
    twin = b.copy(op, [operand])
    if not _shows(twin, op.result_layout):
        twin.set(layouts=[layout_text(op.result_layout.data)])
    return twin


Rule = Callable[[hlo.Builder, Any], hlo.Instruction]
_RULES: dict[type, Rule] = {
    hlo.EmptyOp: _zeros,
    hlo.UnfoldOp: _gather,
    hlo.PrefixReduceOp: _reduce_window,
    hlo.TileLoopOp: _while,
}


def _rule(op: object) -> Rule | None:
    if type(op) is hlo.BitcastOp:
        return None if _shows(op.inputs[0], op.operand_layout) and _shows(op, op.result_layout) else _bitcast
    if type(op) is hlo.PadOp and not op.padding.data:
        return _copy  # XLA cannot read its own text for padding a scalar
    return _RULES.get(type(op))


def _drop_unused(body: hlo.ComputationOp) -> None:
    """A rule may not need all the operands, and a fusion may hold nothing that is unused."""
    for op in reversed(body.instructions):
        if not op.result.uses and not isinstance(op, hlo.ParameterOp):
            hlo.erase(op)


def in_standard_ops(module: hlo.HloModuleOp) -> hlo.HloModuleOp:
    """The module itself, or a copy of it with the ops that XLA lacks written out."""
    if not any(_rule(op) for computation in module.all_computations() for op in computation.block.ops):
        return module
    module = module.clone()
    if module.schedule is not None:
        hlo.write_schedule(module, hlo.read_schedule(module))
    for computation in list(module.all_computations()):
        for op in computation.instructions:
            if rule := _rule(op):
                new = rule(hlo.Builder.before(op), op)
                new.after, new.slots = op.after, op.slots
                hlo.replace(op, new)
        if isinstance(computation.parent_op(), hlo.FusionOp):
            _drop_unused(computation)
    if module.schedule is not None:
        hlo.write_schedule(module)
    return module
