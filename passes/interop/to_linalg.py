"""From an `hlo.module` to functions of tensor, linalg and scf ops."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, scf, tensor
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.names import Names
from xdsl_hlo.passes.interop.common import SIGNATURE, array_shape, scalar_type, signless, tensor_type
from xdsl_hlo.passes.interop.to_arith import SCALAR_OPS, Scalars, survives_text

# Tuples are flattened: an instruction becomes one tensor for each of its leaves.
Leaves = list[SSAValue]
# For each dimension of an operand, the loop that runs along it, or an expression of loops.
Indexing = Iterable[int | AffineExpr]


class _Refusal(hlo.HloError):
    """An error that names its instruction already."""


class Program:
    """The functions that one module becomes."""

    def __init__(self, module: hlo.HloModuleOp, symbols: Names):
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

    def region(self, types: Sequence[Attribute], fill: Callable[["Tensors", Leaves], Operation]) -> Region:
        """A block with these arguments. `fill` adds its ops, and gives its terminator."""
        block = Block(arg_types=types)
        block.add_op(fill(Tensors(self, block), list(block.args)))
        return Region(block)


def _types(*ops: hlo.Instruction) -> list[Attribute]:
    return [tensor_type(leaf) for op in ops for leaf in op.any_shape.leaves]


class Tensors(Scalars):
    """Adds ops on whole tensors to the end of a block."""

    def __init__(self, program: Program, block: Block):
        super().__init__(block)
        self.program = program

    def add_all(self, op: Operation) -> Leaves:
        self.block.add_op(op)
        return list(op.results)

    def inline(self, computation: hlo.ComputationOp, arguments: Leaves) -> Leaves:
        rest = iter(arguments)
        values: dict[hlo.Instruction, Leaves] = {
            op: [next(rest) for _ in op.any_shape.leaves] for op in computation.parameters
        }
        for op in self.program.schedule.get(computation) or computation.instructions:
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

    def empty(self, shape: hlo.Shape) -> SSAValue:
        return self.add(tensor.EmptyOp((), tensor_type(shape)))

    def fill(self, scalar: SSAValue, shape: hlo.Shape) -> SSAValue:
        return self.add(linalg.FillOp([scalar], [self.empty(shape)], [tensor_type(shape)]))

    def scalar(self, x: SSAValue) -> SSAValue:
        """The element of a tensor of rank 0."""
        if isinstance(x.owner, linalg.FillOp):
            return x.owner.inputs[0]
        return self.add(tensor.ExtractOp(x, [], array_shape(x.type).element.type))

    def index(self, value: int) -> SSAValue:
        return self.add(arith.ConstantOp(builtin.IntegerAttr(value, builtin.IndexType())))

    def dense(self, array: np.ndarray[Any, Any]) -> SSAValue:
        type = tensor_type(hlo.Shape(hlo.element_of(array.dtype), array.shape))
        values = cast(Any, builtin.DenseIntOrFPElementsAttr).from_list(type, array.ravel().tolist())
        return self.add(arith.ConstantOp(values))

    def generic(
        self,
        inputs: Sequence[tuple[SSAValue, Indexing]],
        outputs: Sequence[SSAValue],
        body: Callable[[Scalars, Leaves], Leaves],
        kept: Sequence[int],
        loops: int,
    ) -> Leaves:
        """A nest of `loops` loops. The outputs run along those in `kept`, and the others reduce."""
        maps = [_affine_map(loops, dims) for dims in [dims for _, dims in inputs] + [kept] * len(outputs)]
        xs = [x for x, _ in inputs]
        block = Block(arg_types=[array_shape(x.type).element.type for x in (*xs, *outputs)])
        block.add_op(linalg.YieldOp(*body(Scalars(block), list(block.args))))
        kinds = [
            IteratorTypeAttr.parallel() if d in kept else IteratorTypeAttr.reduction() for d in range(loops)
        ]
        return self.add_all(
            linalg.GenericOp(xs, outputs, Region(block), maps, kinds, [x.type for x in outputs])
        )

    def map(
        self,
        shape: hlo.AnyShape,
        inputs: Sequence[tuple[SSAValue, Indexing]],
        body: Callable[[Scalars, Leaves], Leaves] = lambda _, xs: xs,
    ) -> Leaves:
        """Each element of the result from one element of each input."""
        rank, outputs = shape.leaves[0].rank, [self.empty(leaf) for leaf in shape.leaves]
        return self.generic(inputs, outputs, lambda s, xs: body(s, xs[: len(inputs)]), range(rank), rank)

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
        offsets: Leaves = []
        elements = [x.shape.element for x in op.inputs[len(op.inputs) - len(starts) :]]
        for start, element, whole, size in zip(starts, elements, op.inputs[0].shape.dims, part.dims):
            x = self.convert(self.scalar(start), element, hlo.S64)
            if element.kind == "signed":
                x = self.add(arith.MaxSIOp(x, self.constant(0, hlo.S64)))
            kind = arith.MinSIOp if element.kind == "signed" else arith.MinUIOp
            x = self.add(kind(x, self.constant(whole - size, hlo.S64)))
            offsets.append(self.add(arith.IndexCastOp(x, builtin.IndexType())))
        return offsets


def _affine_map(loops: int, dims: Indexing) -> builtin.AffineMapAttr:
    results = tuple(AffineExpr.dimension(d) if isinstance(d, int) else d for d in dims)
    return builtin.AffineMapAttr(AffineMap(loops, 0, results))


def _whole(xs: Leaves) -> list[tuple[SSAValue, Indexing]]:
    return [(x, range(array_shape(x.type).rank)) for x in xs]


def _constant(t: Tensors, op: hlo.ConstantOp, _: Leaves) -> SSAValue | Leaves:
    array, element = op.array(), op.shape.element
    if array.size < 2:
        return t.fill(t.constant(array.item() if array.size else 0, element), op.shape)
    if element.kind != "float" or survives_text(array):
        return t.dense(array.astype(signless(element).dtype))
    bits = t.dense(array.view(f"i{element.bytes}"))
    return t.map(op.shape, _whole([bits]), lambda s, xs: [s.bitcast(xs[0], element)])


def _iota(t: Tensors, op: hlo.IotaOp, _: Leaves) -> Leaves:
    def body(s: Scalars, _: Leaves) -> Leaves:
        index = s.add(arith.IndexCastOp(s.add(linalg.IndexOp(op.iota_dimension.data)), builtin.i64))
        return [s.convert(index, hlo.S64, op.shape.element)]

    return t.map(op.shape, [], body)


def _elementwise(t: Tensors, op: hlo.Instruction, xs: Leaves) -> Leaves:
    if isinstance(op, hlo.BitcastConvertOp) and op.shape.dims != op.inputs[0].shape.dims:
        raise hlo.HloError("the two types differ in width")
    return t.map(op.shape, _whole(xs), lambda s, xs: [s.apply(op, xs)])


def _reverse(t: Tensors, op: hlo.ReverseOp, xs: Leaves) -> Leaves:
    backwards = {d: AffineExpr.dimension(d) * -1 + (op.shape.dims[d] - 1) for d in op.dimensions.data}
    return t.map(op.shape, [(xs[0], [backwards.get(d, d) for d in range(op.shape.rank)])])


def _unfold(t: Tensors, op: hlo.UnfoldOp, xs: Leaves) -> Leaves:
    loop, window = AffineExpr.dimension, op.window.data
    dims = [
        loop(d) * dim.stride + loop(len(window) + d) * dim.window_dilation for d, dim in enumerate(window)
    ]
    return t.map(op.shape, [(xs[0], dims)])


def _bitcast(t: Tensors, op: hlo.BitcastOp, xs: Leaves) -> SSAValue:
    if op.shape.element is not op.inputs[0].shape.element:
        raise hlo.HloError("it changes the element type")
    order = op.result_layout.data[::-1]
    stored = t.transpose(xs[0], op.operand_layout.data[::-1])
    stored = t.reshape(stored, op.shape.with_dims(op.shape.dims[d] for d in order))
    return t.transpose(stored, [order.index(d) for d in range(len(order))])


def _slice(t: Tensors, op: hlo.SliceOp, xs: Leaves) -> SSAValue:
    return t.extract(xs[0], [r[0] for r in op.slice.data], op.shape, [r[2] for r in op.slice.data])


def _pad(t: Tensors, op: hlo.PadOp, xs: Leaves) -> SSAValue:
    """Pad first, and then cut what negative edges take away."""
    padding = op.padding.data
    uncut = [size - min(low, 0) - min(high, 0) for size, (low, high, _) in zip(op.shape.dims, padding)]
    whole = t.fill(t.scalar(xs[1]), op.shape.with_dims(uncut))
    whole = t.insert(xs[0], whole, [max(low, 0) for low, _, _ in padding], [gap + 1 for _, _, gap in padding])
    if tuple(uncut) == op.shape.dims:
        return whole
    return t.extract(whole, [max(-low, 0) for low, _, _ in padding], op.shape)


def _dot(t: Tensors, op: hlo.DotOp, xs: Leaves) -> Leaves:
    element = op.widest_element()
    if element.kind == "float" and element.bits < 32:
        element = hlo.F32
    elements, axes, rank = [x.shape.element for x in op.inputs], op.axes(), op.shape.rank
    dims = [[axis.operands[side] for axis in axes] for side in (0, 1)]
    loops = [[dims[side].index(d) for d in range(op.inputs[side].shape.rank)] for side in (0, 1)]

    def multiply_add(s: Scalars, xs: Leaves) -> Leaves:
        factors = (s.convert(x, old, element) for x, old in zip(xs, elements))
        return [s.plain(hlo.AddOp, element, xs[2], s.plain(hlo.MultiplyOp, element, *factors))]

    zeros = t.fill(t.constant(0, element), op.shape.with_element(element))
    if loops == [[0, 2], [2, 1]] and rank == 2 and elements == [element] * 2 and element is not hlo.PRED:
        sums = t.add_all(linalg.MatmulOp(xs, [zeros], [zeros.type]))
    else:
        sums = t.generic(list(zip(xs, loops)), [zeros], multiply_add, range(rank), len(axes))
    if element is op.shape.element:
        return sums
    return t.map(op.shape, _whole(sums), lambda s, xs: [s.convert(xs[0], element, op.shape.element)])


def _reduce(t: Tensors, op: hlo.ReduceOp, xs: Leaves) -> Leaves:
    count, rank = op.count, op.inputs[0].shape.rank
    inits = [t.fill(t.scalar(x), leaf) for x, leaf in zip(xs[count:], op.any_shape.leaves)]
    combiner = op.callees()[0]
    return t.generic(
        _whole(xs[:count]), inits, lambda s, xs: s.run(combiner, xs[count:] + xs[:count]), op.kept, rank
    )


def _fusion(t: Tensors, op: hlo.FusionOp, xs: Leaves) -> Leaves:
    """One loop nest where every instruction works at the same index. Otherwise the body is written out."""
    dims = {leaf.dims for leaf in op.any_shape.leaves}

    def at_same_index(inner: hlo.Instruction) -> bool:
        if isinstance(inner, hlo.BroadcastOp | hlo.ConstantOp):
            return not (inner.inputs or [inner])[0].shape.dims
        if isinstance(inner, hlo.ParameterOp):
            return isinstance(inner.any_shape, hlo.Shape)
        return type(inner) in SCALAR_OPS or isinstance(inner, hlo.TupleOp)

    body = op.body
    if len(dims) == 1 and all(map(at_same_index, body.instructions)):
        if all(x.shape.dims in ((), *dims) for x in body.parameters):
            return t.map(op.any_shape, _whole(xs), lambda s, xs: s.run(body, xs))
    return t.inline(body, xs)


def _call(t: Tensors, op: hlo.CallOp, xs: Leaves) -> Leaves:
    return t.add_all(func.CallOp(t.program.function(op.callees()[0]).sym_name.data, xs, _types(op)))


def _while(t: Tensors, op: hlo.WhileOp, xs: Leaves) -> Leaves:
    (condition, body), types = op.callees(), _types(op)
    before = t.program.region(types, lambda t, xs: scf.ConditionOp(t.scalar(*t.inline(condition, xs)), *xs))
    after = t.program.region(types, lambda t, xs: scf.YieldOp(*t.inline(body, xs)))
    return t.add_all(scf.WhileOp(xs, types, before, after))


def _conditional(t: Tensors, op: hlo.ConditionalOp, xs: Leaves) -> Leaves:
    selector, rest = t.scalar(xs[0]), iter(xs[1:])

    def branch(callee: hlo.ComputationOp) -> Region:
        arguments = [next(rest) for _ in callee.parameters[0].any_shape.leaves]
        return t.program.region([], lambda t, _: scf.YieldOp(*t.inline(callee, arguments)))

    *first, last = map(branch, op.callees())
    if op.inputs[0].shape.element is hlo.PRED:
        return t.add_all(scf.IfOp(selector, _types(op), first[0], last))
    index = t.add(arith.IndexCastOp(selector, builtin.IndexType()))
    cases = builtin.DenseArrayBase.from_list(builtin.i64, range(len(first)))
    return t.add_all(scf.IndexSwitchOp(index, cases, last, first, _types(op)))


def _tile_loop(t: Tensors, op: hlo.TileLoopOp, xs: Leaves) -> Leaves:
    def tile(t: Tensors, state: Leaves) -> Operation:
        number = t.fill(t.add(arith.IndexCastOp(state[0], builtin.i32)), hlo.Shape(hlo.S32))
        return scf.YieldOp(*t.inline(op.body, [number, *state[1:], *xs[op.count :]]))

    body = t.program.region([builtin.IndexType(), *_types(op)], tile)
    return t.add_all(scf.ForOp(t.index(0), t.index(op.trips.data), t.index(1), xs[: op.count], body))


Rule = Callable[[Tensors, Any, Leaves], SSAValue | Leaves]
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
    hlo.GetTupleElementOp: lambda t, op, xs: xs[op.inputs[0].any_shape.leaf_range(op.index.data)],
    hlo.IotaOp: _iota,
    hlo.MapOp: lambda t, op, xs: t.map(op.shape, _whole(xs), lambda s, xs: s.run(op.callees()[0], xs)),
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
    program, entry = Program(module, Names(taken)), module.entry
    function = program.function(entry)
    inputs, root = [op.result.type for op in entry.parameters], entry.root.result.type
    results = list(function.function_type.outputs)
    is_plain = root == (results[0] if len(results) == 1 else builtin.TupleType(builtin.ArrayAttr(results)))
    if not is_plain or inputs != list(function.function_type.inputs):
        function.attributes[SIGNATURE] = builtin.FunctionType.from_lists(inputs, [root])
    return list(program.functions.values())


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
