"""Identities of slices, pads, concatenations, gathers and scatters."""

from collections.abc import Sequence

from xdsl_hlo.analysis.loops import integer_limits
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.simplify.patterns import apply, can_apply, is_positive_zero, number, splat, used_only_by
from xdsl_hlo.passes.simplify.sweep import Rewritten, Rules, Sweep

SLICING = Rules()

# Rules that visit each part of a concatenation leave longer ones alone, to stay linear.
MAX_PARTS = 64
MIN_SPARSE_SIZE = 1024


def _ranges(op: hlo.SliceOp) -> list[range]:
    return [range(*triple) for triple in op.slice.data]


def _slice(b: Sweep, x: hlo.Instruction, ranges: Sequence[range]) -> hlo.Instruction:
    if all(len(kept) == size for kept, size in zip(ranges, x.shape.dims)):
        return x
    triples = [(r[0], r[-1] + 1, r.step if len(r) > 1 else 1) if r else (0, 0, 1) for r in ranges]
    return b(hlo.SliceOp, x, slice=triples)


def _shifted(kept: range, by: int) -> range:
    return range(kept.start + by, kept.stop + by, kept.step)


@SLICING.on(hlo.SliceOp, hlo.DynamicSliceOp)
def slice_of_everything(b: Sweep, op: hlo.Instruction) -> Rewritten:
    return op.inputs[0] if op.shape == op.inputs[0].shape else None


@SLICING.on(hlo.SliceOp)
def slice_of_movement(b: Sweep, op: hlo.SliceOp) -> Rewritten:
    (x,), ranges = op.inputs, _ranges(op)
    match x:
        case hlo.SliceOp():  # x[a:b][c:d] = x[a + c : a + d]
            return _slice(b, x.inputs[0], [r[s.start : s.stop : s.step] for r, s in zip(_ranges(x), ranges)])
        case hlo.BroadcastOp():  # slice(broadcast(x)) = broadcast(slice(x))
            placed = x.dimensions.data
            return b.broadcast(_slice(b, x.inputs[0], [ranges[d] for d in placed]), op.shape.dims, placed)
        case hlo.ConcatenateOp() if len(x.operands) <= MAX_PARTS:
            return _slice_of_concatenation(b, x, ranges)
        case hlo.PadOp():
            return _slice_of_pad(b, x, ranges)
    return None


def _slice_of_concatenation(b: Sweep, x: hlo.ConcatenateOp, ranges: list[range]) -> Rewritten:
    """A slice that lies within one part is a slice of that part."""
    kept = ranges[x.dim]
    for part in x.inputs:
        size = part.shape.dims[x.dim]
        if kept[0] >= 0 and kept[-1] < size:
            return _slice(b, part, hlo.replaced(ranges, x.dim, kept))
        kept = _shifted(kept, -size)
    return None


def _slice_of_pad(b: Sweep, x: hlo.PadOp, ranges: list[range]) -> Rewritten:
    """A slice of only the padding is a broadcast, and one that misses it is a slice of the operand."""
    operand, value = x.inputs
    if any(gap for _, _, gap in x.padding.data):
        return None
    inner = [_shifted(kept, -low) for kept, (low, _, _) in zip(ranges, x.padding.data)]
    if any(kept[-1] < 0 or kept[0] >= size for kept, size in zip(inner, operand.shape.dims)):
        return b.broadcast(value, [len(kept) for kept in ranges])
    if all(kept[0] >= 0 and kept[-1] < size for kept, size in zip(inner, operand.shape.dims)):
        return _slice(b, operand, inner)
    return None


@SLICING.on(hlo.PadOp)
def needless_pad(b: Sweep, op: hlo.PadOp) -> Rewritten:
    (x, value), padding = op.inputs, op.padding.data
    if not x.shape.size or splat(x) is value:
        return b.broadcast(value, op.shape.dims)
    if all(low <= 0 and high <= 0 and not gap for low, high, gap in padding):  # It only cuts.
        return _slice(b, x, [range(-low, size + high) for (low, high, _), size in zip(padding, x.shape.dims)])
    return None


@SLICING.on(hlo.AddOp)
def sum_of_pads(b: Sweep, op: hlo.AddOp) -> Rewritten:
    # pad(x, 0) + pad(y, 0) = pad(concatenate(x, y), 0) + 0, as in the gradient of a split
    pads = [pad for x in op.inputs if (pad := _zero_pad(x, op)) is not None]
    if len(pads) < 2:
        return None
    first, second = sorted(pads, key=lambda pad: pad.padding.data)
    moved = [d for d, (p, q) in enumerate(zip(first.padding.data, second.padding.data)) if p != q]
    if len(moved) != 1:
        return None
    (dim,), (x, zero), y = moved, first.inputs, second.inputs[0]
    (low, _, _), (middle, high, _) = first.padding.data[dim], second.padding.data[dim]
    if low + x.shape.dims[dim] != middle:
        return None
    padding = hlo.replaced(first.padding.data, dim, (low, high, 0))
    return b(hlo.AddOp, b(hlo.PadOp, b.concatenate([x, y], dim), zero, padding=padding), b.full(op.shape, 0))


def _zero_pad(x: hlo.Instruction, user: hlo.Instruction) -> hlo.PadOp | None:
    """The plain pad with zeros that `x` is, or that it adds a zero to."""
    if isinstance(x, hlo.AddOp) and is_positive_zero(x.inputs[1]) and used_only_by(x, user):
        x, user = x.inputs[0], x
    if not isinstance(x, hlo.PadOp) or not is_positive_zero(x.inputs[1]) or not used_only_by(x, user):
        return None
    return x if all(low >= 0 and high >= 0 and not gap for low, high, gap in x.padding.data) else None


@SLICING.on(hlo.AddOp)
def sum_with_a_few_rows(b: Sweep, op: hlo.AddOp) -> Rewritten:
    # x + update(0, u, i) = update(x, x[i] + u, i), as in the gradient of a loop that reads one row a trip.
    # Outside the rows, a -0.0 now stays as it is, so this is only done where a loop makes it matter.
    if op.computation is b.module.entry or op.shape.size < MIN_SPARSE_SIZE:
        return None
    for x, sparse in (op.inputs, op.inputs[::-1]):
        if steps := _sparse_steps(sparse, op):
            for step, amount in steps:
                if isinstance(step, hlo.ScatterOp):
                    x = b.copy(step, [x, *step.inputs[1:]])
                else:
                    starts = step.inputs[2:]
                    rows = b(hlo.DynamicSliceOp, x, *starts, dynamic_slice_sizes=amount.shape.dims)
                    x = b(hlo.DynamicUpdateSliceOp, x, b(hlo.AddOp, rows, amount), *starts)
            return x
    return None


def _sparse_steps(x: hlo.Instruction, user: hlo.Instruction) -> list[tuple[hlo.Instruction, hlo.Instruction]]:
    """The small additions in place that make `x` out of zeros, each with what it adds."""
    steps: list[tuple[hlo.Instruction, hlo.Instruction]] = []
    while len(steps) < MAX_PARTS and isinstance(x, hlo.ScatterOp | hlo.DynamicUpdateSliceOp):
        base, amount = x.inputs[0], _amount_added(x)
        if (
            amount is None
            or 4 * amount.shape.size > x.shape.size
            or (not steps and not used_only_by(x, user))
        ):
            break
        steps.insert(0, (x, amount))
        if is_positive_zero(base):
            return steps
        x = base
    return []


def _amount_added(update: hlo.Instruction) -> hlo.Instruction | None:
    if isinstance(update, hlo.ScatterOp):
        return update.inputs[2] if hlo.simple_combiner(update.callees()[0]) is hlo.AddOp else None
    base, new, *starts = update.inputs
    if is_positive_zero(base):
        return new
    for old, amount in (new.inputs, new.inputs[::-1]) if isinstance(new, hlo.AddOp) else ():
        if isinstance(old, hlo.DynamicSliceOp) and old.inputs == [base, *starts]:
            return amount
    return None


@SLICING.on(hlo.ConcatenateOp)
def fewer_parts(b: Sweep, op: hlo.ConcatenateOp) -> Rewritten:
    parts: list[hlo.Instruction] = []
    for part in op.inputs:
        is_nested = isinstance(part, hlo.ConcatenateOp) and part.dim == op.dim and used_only_by(part, op)
        if is_nested and len(part.operands) + len(op.operands) <= MAX_PARTS:
            parts += part.inputs
        elif parts and (joined := _joined(b, parts[-1], part, op.dim)) is not None:
            parts[-1] = joined
        elif part.shape.size:
            parts.append(part)
    return b.concatenate(parts, op.dim) if len(parts) == 1 or parts != op.inputs else None


def _joined(b: Sweep, x: hlo.Instruction, y: hlo.Instruction, dim: int) -> Rewritten:
    """Two neighbouring parts as one: repeats of one constant, or neighbouring slices of one array."""
    if (constant := splat(x)) is not None and constant is splat(y) and not constant.shape.dims:
        return b.broadcast(constant, x.shape.with_dim(dim, x.shape.dims[dim] + y.shape.dims[dim]).dims)
    if isinstance(x, hlo.SliceOp) and isinstance(y, hlo.SliceOp) and x.inputs == y.inputs:
        first, second = _ranges(x), _ranges(y)
        left, right = first[dim], second[dim]
        touch = left.step == right.step == 1 and left.stop == right.start
        if touch and list(hlo.replaced(first, dim, right)) == second:
            return _slice(b, x.inputs[0], hlo.replaced(first, dim, range(left.start, right.stop)))
    return None


@SLICING.on(hlo.DynamicSliceOp)
def known_starts(b: Sweep, op: hlo.DynamicSliceOp) -> Rewritten:
    x, *starts = op.inputs
    ranges: list[range] = []
    for start, size, whole in zip(starts, op.shape.dims, x.shape.dims):
        if (first := 0 if size == whole else number(start)) is None:
            return None
        ranges.append(_shifted(range(size), min(max(first, 0), whole - size)))
    return _slice(b, x, ranges)


@SLICING.on(hlo.DynamicSliceOp)
def dynamic_slice_of_movement(b: Sweep, op: hlo.DynamicSliceOp) -> Rewritten:
    (x, *starts), dims = op.inputs, op.shape.dims
    if isinstance(x, hlo.BroadcastOp):  # slice(broadcast(x)) = broadcast(slice(x))
        placed = x.dimensions.data
        sizes = [dims[d] for d in placed]
        part = b(hlo.DynamicSliceOp, x.inputs[0], *(starts[d] for d in placed), dynamic_slice_sizes=sizes)
        return b.broadcast(part, dims, placed)
    if isinstance(x, hlo.DynamicUpdateSliceOp) and x.inputs[2:] == starts and x.inputs[1].shape == op.shape:
        return x.inputs[1]  # Reading what was just written.
    return None


@SLICING.on(hlo.DynamicUpdateSliceOp)
def needless_update(b: Sweep, op: hlo.DynamicUpdateSliceOp) -> Rewritten:
    x, update, *starts = op.inputs
    if update.shape == x.shape:
        return update
    is_unchanged = isinstance(update, hlo.DynamicSliceOp) and update.inputs == [x, *starts]
    return x if is_unchanged or not update.shape.size else None


def _only_start(b: Sweep, indices: hlo.Instruction, found: hlo.SliceMap, rank: int) -> list[hlo.Instruction]:
    """The scalar start in each dimension of the operand, where `indices` holds a single index."""
    flat = b.reshape(indices, [indices.shape.size])
    starts = {dim: b.reshape(b.slice(flat, 0, i, i + 1), []) for i, dim in enumerate(found.starts)}
    return [starts.get(dim) or b.constant(0, indices.shape.element) for dim in range(rank)]


@SLICING.on(hlo.GatherOp)
def gather_one_slice(b: Sweep, op: hlo.GatherOp) -> Rewritten:
    (x, indices), found = op.inputs, op.slice_map()
    if (constant := splat(x)) is not None and not constant.shape.dims:
        return b.broadcast(constant, op.shape.dims)
    if any(indices.shape.dims[d] != 1 for d in found.positions.values()):
        return None
    starts = _only_start(b, indices, found, x.shape.rank)
    return b.reshape(
        b(hlo.DynamicSliceOp, x, *starts, dynamic_slice_sizes=op.slice_sizes.data), op.shape.dims
    )


@SLICING.on(hlo.ScatterOp)
def scatter_one_slice(b: Sweep, op: hlo.ScatterOp) -> Rewritten:
    if op.count > 1:
        return None
    (x, indices, updates), found, (combiner,) = op.inputs, op.slice_map(), op.callees()
    if not updates.shape.size:
        return x
    if any(indices.shape.dims[d] != 1 for d in found.positions.values()) or not can_apply(combiner):
        return None
    window = {dim: updates.shape.dims[d] for d, dim in found.windows.items()}
    sizes = [window.get(dim, 1) for dim in range(x.shape.rank)]
    starts = _only_start(b, indices, found, x.shape.rank)
    old = b(hlo.DynamicSliceOp, x, *starts, dynamic_slice_sizes=sizes)
    new = apply(b, combiner, old, b.reshape(updates, sizes))

    # An update clamps a slice that does not fit, whereas a scatter skips it.
    element, fits = indices.shape.element, b.constant(True)
    for dim in found.starts:
        last = min(x.shape.dims[dim] - sizes[dim], integer_limits(element)[1])
        fits = b(hlo.AndOp, fits, b.compare(starts[dim], "GE", b.constant(0, element)))
        fits = b(hlo.AndOp, fits, b.compare(starts[dim], "LE", b.constant(last, element)))
    return b(hlo.DynamicUpdateSliceOp, x, b(hlo.SelectOp, b.broadcast(fits, sizes), new, old), *starts)
