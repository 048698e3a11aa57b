"""From an `hlo.module` to functions of tensor, linalg and scf ops."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, scf, tensor
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.ir.affine import AffineExpr
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.names import Names
from xdsl_hlo.passes.interop.common import SIGNATURE, scalar_type, signless, tensor_type
from xdsl_hlo.passes.interop.to_arith import SCALAR_OPS, Scalars, survives_text
from xdsl_hlo.passes.interop.to_tensor import Leaves, Tensors, whole_of


class _Refusal(hlo.HloError):
    """An error that names its instruction already."""


def _types(*ops: hlo.Instruction) -> list[Attribute]:
    return [tensor_type(leaf) for op in ops for leaf in op.any_shape.leaves]


class Writer(Tensors):
    """Lowers one module's instructions into a block, and collects the functions that they call."""

    def __init__(self, module: hlo.HloModuleOp, symbols: Names):
        super().__init__(Block())
        self.module, self.symbols = module, symbols
        self.schedule = hlo.read_schedule(module) if module.schedule else {}
        self.functions: dict[hlo.ComputationOp, func.FuncOp] = {}

    def function(self, computation: hlo.ComputationOp) -> func.FuncOp:
        if computation not in self.functions:
            is_entry = computation is self.module.entry
            name = self.symbols.fresh(self.module.id if is_entry else f"{self.module.id}.{computation.id}")
            inputs, outputs = _types(*computation.parameters), _types(computation.root)
            body = self.region(inputs, lambda t, xs: func.ReturnOp(*t.inline(computation, xs)))
            visibility = None if is_entry else "private"
            self.functions[computation] = func.FuncOp(name, (inputs, outputs), body, visibility)
        return self.functions[computation]

    def inline(self, computation: hlo.ComputationOp, arguments: Leaves) -> Leaves:
        rest = iter(arguments)
        values: dict[hlo.Instruction, Leaves] = {
            op: [next(rest) for _ in op.any_shape.leaves] for op in computation.parameters
        }
        for op in self.schedule.get(computation) or computation.instructions:
            if op not in values:
                values[op] = self._lower(op, [leaf for x in op.inputs for leaf in values[x]])
        return values[computation.root]

    def _lower(self, op: hlo.Instruction, xs: Leaves) -> Leaves:
        try:
            result = _RULES[type(op)](self, op, xs)
        except _Refusal:
            raise
        except hlo.HloError as error:
            raise _Refusal(f"hlo-to-linalg cannot lower {_described(op)}: {error}") from None
        leaves = [result] if isinstance(result, SSAValue) else result
        for leaf in leaves:
            if leaf.name_hint is None and leaf.is_valid_name(op.id):
                leaf.name_hint = op.id
        return leaves


def _constant(t: Writer, op: hlo.ConstantOp, _: Leaves) -> SSAValue:
    array, element = op.array(), op.shape.element
    if array.size < 2:
        return t.fill(t.constant(array.item() if array.size else 0, element), op.shape)
    if element.kind != "float" or survives_text(array):
        return t.dense(array.astype(signless(element).dtype))
    bits = t.dense(array.view(f"i{element.bytes}"))
    return t.map(op.shape, whole_of([bits]), lambda s, xs: s.bitcast(xs[0], element))


def _iota(t: Writer, op: hlo.IotaOp, _: Leaves) -> SSAValue:
    def body(s: Scalars, _: Leaves) -> SSAValue:
        index = s.add(arith.IndexCastOp(s.add(linalg.IndexOp(op.iota_dimension.data)), builtin.i64))
        return s.convert(index, hlo.S64, op.shape.element)

    return t.map(op.shape, [], body)


def _elementwise(t: Writer, op: hlo.Instruction, xs: Leaves) -> SSAValue:
    if isinstance(op, hlo.BitcastConvertOp) and op.shape.dims != op.inputs[0].shape.dims:
        raise hlo.HloError("the two types differ in width")
    return t.map(op.shape, whole_of(xs), lambda s, xs: s.apply(op, xs))


def _reverse(t: Writer, op: hlo.ReverseOp, xs: Leaves) -> SSAValue:
    backwards = {d: AffineExpr.dimension(d) * -1 + (op.shape.dims[d] - 1) for d in op.dimensions.data}
    return t.map(op.shape, [(xs[0], [backwards.get(d, d) for d in range(op.shape.rank)])])


def _unfold(t: Writer, op: hlo.UnfoldOp, xs: Leaves) -> SSAValue:
    loop, window = AffineExpr.dimension, op.window.data
    dims = [
        loop(d) * dim.stride + loop(len(window) + d) * dim.window_dilation for d, dim in enumerate(window)
    ]
    return t.map(op.shape, [(xs[0], dims)])


def _bitcast(t: Writer, op: hlo.BitcastOp, xs: Leaves) -> SSAValue:
    if op.shape.element is not op.inputs[0].shape.element:
        raise hlo.HloError("it changes the element type")
    order = op.result_layout.data[::-1]
    stored = t.transpose(xs[0], op.operand_layout.data[::-1])
    stored = t.reshape(stored, op.shape.with_dims(op.shape.dims[d] for d in order))
    return t.transpose(stored, [order.index(d) for d in range(len(order))])


def _slice(t: Writer, op: hlo.SliceOp, xs: Leaves) -> SSAValue:
    return t.extract(xs[0], [r[0] for r in op.slice.data], op.shape, [r[2] for r in op.slice.data])


def _pad(t: Writer, op: hlo.PadOp, xs: Leaves) -> SSAValue:
    """Pad first, and then cut what negative edges take away."""
    padding = op.padding.data
    uncut = [size - min(low, 0) - min(high, 0) for size, (low, high, _) in zip(op.shape.dims, padding)]
    whole = t.fill(t.scalar(xs[1]), op.shape.with_dims(uncut))
    whole = t.insert(xs[0], whole, [max(low, 0) for low, _, _ in padding], [gap + 1 for _, _, gap in padding])
    if tuple(uncut) == op.shape.dims:
        return whole
    return t.extract(whole, [max(-low, 0) for low, _, _ in padding], op.shape)


def _gather(t: Writer, op: hlo.GatherOp, xs: Leaves) -> SSAValue:
    """The loop nest reads each component of the start index, and the body reads the operand."""
    found, (operand, indices) = op.slice_map(), op.arrays()
    loops = {source: d for d, source in found.positions.items()}
    components = [
        (xs[1], [loops.get(d, AffineExpr.constant(n)) for d in range(indices.rank)])
        for n in range(len(found.starts))
    ]
    along = {dim: loop for loop, dim in found.windows.items()}
    along |= {dim: loops[source] for source, dim in found.batching.items()}

    def body(s: Scalars, starts: Leaves) -> SSAValue:
        at = [s.add(linalg.IndexOp(along[d])) if d in along else s.index(0) for d in range(operand.rank)]
        for start, d in zip(starts, found.starts):
            offset = s.clamped(start, indices.element, operand.dims[d] - op.slice_sizes.data[d])
            at[d] = s.add(arith.AddiOp(at[d], offset))
        return s.add(tensor.ExtractOp(xs[0], at, scalar_type(operand.element)))

    return t.map(op.shape, components, body)


def _dot(t: Writer, op: hlo.DotOp, xs: Leaves) -> SSAValue:
    element = op.widest_element()
    if element.kind == "float" and element.bits < 32:
        element = hlo.F32
    elements, axes, rank = [x.shape.element for x in op.inputs], op.axes(), op.shape.rank
    dims = [[axis.operands[side] for axis in axes] for side in (0, 1)]
    loops = [[dims[side].index(d) for d in range(op.inputs[side].shape.rank)] for side in (0, 1)]

    def multiply_add(s: Scalars, xs: Leaves) -> SSAValue:
        factors = (s.convert(x, old, element) for x, old in zip(xs, elements))
        return s.plain(hlo.AddOp, element, xs[2], s.plain(hlo.MultiplyOp, element, *factors))

    zeros = t.fill(t.constant(0, element), op.shape.with_element(element))
    if loops == [[0, 2], [2, 1]] and rank == 2 and elements == [element] * 2 and element is not hlo.PRED:
        sums = t.add(linalg.MatmulOp(xs, [zeros], [zeros.type]))
    else:
        sums = t.generic(list(zip(xs, loops)), zeros, multiply_add, range(rank), len(axes))
    if element is op.shape.element:
        return sums
    return t.map(op.shape, whole_of([sums]), lambda s, xs: s.convert(xs[0], element, op.shape.element))


def _reduce(t: Writer, op: hlo.ReduceOp, xs: Leaves) -> SSAValue | Leaves:
    arrays, shape, leaves = xs[: op.count], op.inputs[0].shape, op.any_shape.leaves
    inits = [t.fill(t.scalar(x), leaf) for x, leaf in zip(xs[op.count :], leaves)]
    combiner, reduced = op.callees()[0], op.dimensions.data
    if op.count == 1:
        return t.generic(
            whole_of(arrays), inits[0], lambda s, xs: s.run(combiner, xs[::-1])[0], op.kept, shape.rank
        )
    # Several results: take in one slice of each operand at a time.
    trips = math.prod(shape.dims[d] for d in reduced)
    if not trips:
        return inits
    stacks = [
        t.reshape(t.transpose(x, [*reduced, *op.kept]), leaf.with_dims([trips, *leaf.dims]))
        for x, leaf in zip(arrays, leaves)
    ]

    def step(t: Writer, index: SSAValue, state: Leaves) -> Leaves:
        parts = [
            t.reshape(t.extract(x, [index] + [0] * leaf.rank, leaf.with_dims([1, *leaf.dims])), leaf)
            for x, leaf in zip(stacks, leaves)
        ]
        return t.map_computation(combiner, leaves[0].dims, state + parts)

    return t.count(trips, inits, step)


def _fusion(t: Writer, op: hlo.FusionOp, xs: Leaves) -> Leaves:
    """One loop nest where every instruction works at the same index. Otherwise the body is written out."""

    def at_same_index(inner: hlo.Instruction) -> bool:
        if isinstance(inner, hlo.BroadcastOp | hlo.ConstantOp):
            return not (inner.inputs or [inner])[0].shape.dims
        if isinstance(inner, hlo.ParameterOp):
            return isinstance(inner.any_shape, hlo.Shape) and inner.shape.dims in ((), op.shape.dims)
        return type(inner) in SCALAR_OPS

    if isinstance(op.any_shape, hlo.Shape) and all(map(at_same_index, op.body.instructions)):
        return t.map_computation(op.body, op.shape.dims, xs)
    return t.inline(op.body, xs)


def _call(t: Writer, op: hlo.CallOp, xs: Leaves) -> Leaves:
    return t.add_all(func.CallOp(t.function(op.callees()[0]).sym_name.data, xs, _types(op)))


def _while(t: Writer, op: hlo.WhileOp, xs: Leaves) -> Leaves:
    (condition, body), types = op.callees(), _types(op)
    before = t.region(types, lambda t, xs: scf.ConditionOp(t.scalar(*t.inline(condition, xs)), *xs))
    after = t.region(types, lambda t, xs: scf.YieldOp(*t.inline(body, xs)))
    return t.add_all(scf.WhileOp(xs, types, before, after))


def _conditional(t: Writer, op: hlo.ConditionalOp, xs: Leaves) -> Leaves:
    selector, rest = t.scalar(xs[0]), iter(xs[1:])

    def branch(callee: hlo.ComputationOp) -> Region:
        arguments = [next(rest) for _ in callee.parameters[0].any_shape.leaves]
        return t.region([], lambda t, _: scf.YieldOp(*t.inline(callee, arguments)))

    *first, last = map(branch, op.callees())
    if op.inputs[0].shape.element is hlo.PRED:
        return t.add_all(scf.IfOp(selector, _types(op), first[0], last))
    index = t.add(arith.IndexCastOp(selector, builtin.IndexType()))
    cases = builtin.DenseArrayBase.from_list(builtin.i64, range(len(first)))
    return t.add_all(scf.IndexSwitchOp(index, cases, last, first, _types(op)))


def _tile_loop(t: Writer, op: hlo.TileLoopOp, xs: Leaves) -> Leaves:
    def tile(t: Writer, index: SSAValue, state: Leaves) -> Leaves:
        number = t.fill(t.add(arith.IndexCastOp(index, builtin.i32)), hlo.Shape(hlo.S32))
        return t.inline(op.body, [number, *state, *xs[op.count :]])

    return t.count(op.trips.data, xs[: op.count], tile)


Rule = Callable[[Writer, Any, Leaves], SSAValue | Leaves]
_RULES: dict[type, Rule] = {
    **dict.fromkeys((*SCALAR_OPS, hlo.BitcastConvertOp), _elementwise),
    **dict.fromkeys((hlo.TupleOp, hlo.CopyOp, hlo.OptBarrierOp), lambda t, op, xs: xs),
    hlo.BitcastOp: _bitcast,
    hlo.BroadcastOp: lambda t, op, xs: t.map(op.shape, [(xs[0], op.dimensions.data)]),
    hlo.CallOp: _call,
    hlo.ConcatenateOp: lambda t, op, xs: t.add(tensor.ConcatOp(xs, op.dim, tensor_type(op.shape))),
    hlo.ConditionalOp: _conditional,
    hlo.ConstantOp: _constant,
    hlo.DotOp: _dot,
    hlo.DynamicSliceOp: lambda t, op, xs: t.extract(xs[0], t.offsets(xs[1:], op, op.shape), op.shape),
    hlo.DynamicUpdateSliceOp: lambda t, op, xs: t.insert(
        xs[1], xs[0], t.offsets(xs[2:], op, op.inputs[1].shape)
    ),
    hlo.EmptyOp: lambda t, op, xs: t.empty(op.shape),
    hlo.FusionOp: _fusion,
    hlo.GatherOp: _gather,
    hlo.GetTupleElementOp: lambda t, op, xs: xs[op.inputs[0].any_shape.leaf_range(op.index.data)],
    hlo.IotaOp: _iota,
    hlo.MapOp: lambda t, op, xs: t.map_computation(op.callees()[0], op.shape.dims, xs),
    hlo.PadOp: _pad,
    hlo.ReduceOp: _reduce,
    hlo.ReshapeOp: lambda t, op, xs: t.reshape(xs[0], op.shape),
    hlo.ReverseOp: _reverse,
    hlo.SliceOp: _slice,
    hlo.TileLoopOp: _tile_loop,
    hlo.TransposeOp: lambda t, op, xs: t.transpose(xs[0], op.dimensions.data),
    hlo.UnfoldOp: _unfold,
    hlo.WhileOp: _while,
}


def _described(op: hlo.Instruction) -> str:
    return f"{op.opcode()} %{op.id}" + (f" from {source}" if (source := op.source()) else "")


def _refuse_others(module: hlo.HloModuleOp) -> None:
    """Name one instruction of each kind that cannot be lowered."""
    refused: dict[str, str] = {}
    for op in (op for computation in module.computations() for op in computation.instructions):
        try:
            for leaf in op.any_shape.leaves:
                scalar_type(leaf.element)
        except hlo.HloError as error:
            refused.setdefault(str(error), f"{_described(op)} ({error})")
        if type(op) not in _RULES and not isinstance(op, hlo.ParameterOp):
            refused.setdefault(op.opcode(), _described(op))
    if refused:
        raise hlo.HloError(f"hlo-to-linalg cannot lower {'; '.join(refused.values())}")


def to_linalg(module: hlo.HloModuleOp, taken: Iterable[str] = ()) -> list[func.FuncOp]:
    """New functions that compute the same, with names not in `taken`. The last is the entry."""
    _refuse_others(module)
    writer, entry = Writer(module, Names(taken)), module.entry
    function = writer.function(entry)
    inputs, root = [op.result.type for op in entry.parameters], entry.root.result.type
    results = cast(list[Any], list(function.function_type.outputs))
    is_plain = root == (results[0] if len(results) == 1 else builtin.TupleType(builtin.ArrayAttr(results)))
    if not is_plain or inputs != list(function.function_type.inputs):
        function.attributes[SIGNATURE] = builtin.FunctionType.from_lists(inputs, [root])
    return list(writer.functions.values())


@dataclass(frozen=True)
class ToLinalg(ModulePass):
    """Replaces each `hlo.module` by a `func.func` of tensor, linalg, arith, math and scf ops.

    The ops come in schedule order, where there is a schedule. Tuples are flattened, and unsigned
    integers become signless. An op that cannot be lowered is an error that names it.
    """

    name = "hlo-to-linalg"

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        for module in hlo.hlo_modules(op):
            others = [other for other in cast(Block, module.parent).ops if other is not module]
            names = (other.get_attr_or_prop("sym_name") for other in others)
            taken = [name.data for name in names if isinstance(name, builtin.StringAttr)]
            Rewriter.replace_op(module, to_linalg(module, taken))
