"""From a function of tensor, linalg and scf ops to an `hlo.module`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, scf, tensor
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import LinalgStructuredOperation
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineExpr
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.interop import from_arith
from xdsl_hlo.passes.interop.common import SIGNATURE, array_shape, captured, signless
from xdsl_hlo.passes.interop.structured import gather, loop_nest, yields

Value = hlo.Instruction
Values = Sequence[Value]

DIALECTS = ("arith", "func", "linalg", "math", "scf", "tensor")


class _Refusal(hlo.HloError):
    """An error that names its op already."""


class Callees:
    """The computation for each function that is called."""

    def __init__(self, entry: func.FuncOp):
        self.functions = _functions(entry.parent)
        self.computations: dict[str, hlo.ComputationOp | None] = {}

    def get(self, b: hlo.Builder, name: str) -> hlo.ComputationOp:
        if name not in self.functions:
            raise hlo.HloError(f"there is no function @{name}")
        if name not in self.computations:
            self.computations[name] = None
            block = _only_block(self.functions[name])
            shapes = (array_shape(x.type) for x in block.args)
            computation = b.subcomputation(name, lambda b, *xs: Reader(b, self).run(block, xs), *shapes)
            self.computations[name] = b.module.add(computation)
        if (found := self.computations[name]) is None:
            raise hlo.HloError(f"@{name} is recursive")
        return found


def _functions(block: Block | None) -> dict[str, func.FuncOp]:
    return {op.sym_name.data: op for op in (block.ops if block else ()) if isinstance(op, func.FuncOp)}


def _only_block(function: func.FuncOp) -> Block:
    if len(function.body.blocks) != 1:
        raise hlo.HloError(f"@{function.sym_name.data} needs a body of one block")
    return function.body.block


class Reader:
    """Turns ops into the instructions of one computation."""

    def __init__(self, b: hlo.Builder, callees: Callees, known: Iterable[tuple[SSAValue, Value]] = ()):
        self.b, self.callees, self.values = b, callees, dict(known)

    def __getitem__(self, x: SSAValue) -> Value:
        """A constant from an enclosing region is made again, so that loop bounds stay visible."""
        if x not in self.values:
            if not isinstance(x.owner, arith.ConstantOp):
                raise hlo.HloError("it reads a value before its definition")
            self.values[x] = from_arith.constant(self.b, x.owner)
        return self.values[x]

    def run(self, block: Block, arguments: Values) -> list[Value]:
        """The operands of the block's terminator."""
        self.values.update(zip(block.args, arguments))
        for op in list(block.ops)[:-1]:
            try:
                results = self._convert(op, [self[x] for x in op.operands])
            except _Refusal:
                raise
            except hlo.HloError as error:
                raise _Refusal(f"hlo-from-linalg cannot convert {_described(op)}: {error}") from None
            self.values.update(zip(op.results, [results] if isinstance(results, Value) else results))
        return [self[x] for x in yields(block)]

    def _convert(self, op: Operation, xs: Values) -> Value | Values:
        for x in op.results:
            array_shape(x.type)
        if isinstance(op, LinalgStructuredOperation):
            return _structured(self, op, xs)
        if type(op) in _RULES:
            return _RULES[type(op)](self, op, xs)
        return from_arith.elementwise(self.b, op, xs)

    def outside(self, op: Operation) -> dict[SSAValue, Value]:
        """What a computation for one of the op's regions has to be given."""
        return {x: self[x] for x in captured(op) if not isinstance(x.owner, arith.ConstantOp)}

    def inside(self, b: hlo.Builder, outside: Iterable[SSAValue], state: Values) -> "Reader":
        """A reader for another computation, whose `state` starts with the values from outside."""
        return Reader(b, self.callees, zip(outside, state))

    def nest(self, op: Operation, xs: Values, maps: Sequence[Sequence[AffineExpr]], loops: int) -> Values:
        outside = {x: self[x] for x in captured(op)}
        return loop_nest(self.b, op.regions[0].block, xs, maps, loops, outside)


def _described(op: Operation) -> str:
    function = op
    while function is not None and not isinstance(function, func.FuncOp):
        function = function.parent_op()
    name = f" %{op.results[0].name_hint}" if op.results and op.results[0].name_hint else ""
    return op.name + name + (f" in @{function.sym_name.data}" if function else "")


def _shape(op: Operation) -> hlo.Shape:
    return array_shape(op.results[0].type)


# linalg


def _structured(r: Reader, op: LinalgStructuredOperation, xs: Values) -> Values:
    if not op.results:
        raise hlo.HloError("it has no tensor result")
    maps = [attribute.data for attribute in op.get_indexing_maps()]
    return r.nest(op, xs, [each.results for each in maps], maps[0].num_dims)


def _without(rank: int, dims: builtin.DenseArrayBase[Any]) -> list[int]:
    return [d for d in range(rank) if d not in dims.get_values()]


def _broadcast(r: Reader, op: linalg.BroadcastOp, xs: Values) -> Value:
    return r.b.broadcast(xs[0], xs[1].shape.dims, _without(xs[1].shape.rank, op.dimensions))


def _reduce(r: Reader, op: linalg.ReduceOp, xs: Values) -> Values:
    loops = [AffineExpr.dimension(d) for d in range(xs[0].shape.rank)]
    return r.nest(op, xs, [loops, [loops[d] for d in _without(len(loops), op.dimensions)]], len(loops))


# tensor


def _numbers(
    r: Reader, static: builtin.DenseArrayBase[Any], dynamic: Iterable[SSAValue]
) -> list[int | Value]:
    rest = iter(dynamic)
    numbers = [r[next(rest)] if n == builtin.DYNAMIC_INDEX else cast(int, n) for n in static.get_values()]
    return [int(n.array()) if isinstance(n, hlo.ConstantOp) else n for n in numbers]


def _static(numbers: Sequence[int | Value], what: str, lowest: int = 0) -> list[int]:
    if not all(isinstance(n, int) and n >= lowest for n in numbers):
        raise hlo.HloError(f"its {what} must be constants of at least {lowest}")
    return cast(list[int], numbers)


class _Slice:
    """Where a slice lies. Its span is all that it covers, with what its strides skip."""

    def __init__(self, r: Reader, op: tensor.ExtractSliceOp | tensor.InsertSliceOp):
        self.b, self.offsets = r.b, _numbers(r, op.static_offsets, op.offsets)
        self.sizes = _static(_numbers(r, op.static_sizes, op.sizes), "sizes")
        self.strides = _static(_numbers(r, op.static_strides, op.strides), "strides", 1)
        self.spans = [max(0, (size - 1) * stride + 1) for size, stride in zip(self.sizes, self.strides)]

    def starts(self) -> list[Value]:
        return [self.b.constant(n, hlo.S64) if isinstance(n, int) else n for n in self.offsets]

    def span_of(self, x: Value) -> Value:
        if all(isinstance(n, int) for n in self.offsets):
            ranges = [(n, n + span, 1) for n, span in zip(cast(list[int], self.offsets), self.spans)]
            return self.b(hlo.SliceOp, x, slice=ranges)
        return self.b(hlo.DynamicSliceOp, x, *self.starts(), dynamic_slice_sizes=self.spans)


def _extract_slice(r: Reader, op: tensor.ExtractSliceOp, xs: Values) -> Value:
    place = _Slice(r, op)
    x = place.span_of(xs[0])
    for d, (span, stride) in enumerate(zip(place.spans, place.strides)):
        x = r.b.slice(x, d, 0, span, stride)
    return r.b.reshape(x, _shape(op).dims)


def _insert_slice(r: Reader, op: tensor.InsertSliceOp, xs: Values) -> Value:
    b, place = r.b, _Slice(r, op)
    part = b.reshape(xs[0], place.sizes)
    if place.spans != place.sizes:
        gaps = [(0, 0, stride - 1) for stride in place.strides]
        written = b.full(part.shape.with_element(hlo.PRED), True)
        spread = (b(hlo.PadOp, x, b.constant(0, x.shape.element), padding=gaps) for x in (written, part))
        part = b(hlo.SelectOp, *spread, place.span_of(xs[1]))
    return b(hlo.DynamicUpdateSliceOp, xs[1], part, *place.starts())


def _insert(r: Reader, op: tensor.InsertOp, xs: Values) -> Value:
    return r.b(hlo.DynamicUpdateSliceOp, xs[1], r.b.reshape(xs[0], [1] * xs[1].shape.rank), *xs[2:])


def _pad(r: Reader, op: tensor.PadOp, xs: Values) -> Value:
    if any(x.uses for x in op.region.block.args):
        raise hlo.HloError("its padding value depends on the position")
    low = _static(_numbers(r, op.static_low, op.low), "edges")
    high = _static(_numbers(r, op.static_high, op.high), "edges")
    return r.b(
        hlo.PadOp, xs[0], *r.run(op.region.block, []), padding=[(*edges, 0) for edges in zip(low, high)]
    )


def _from_elements(r: Reader, op: tensor.FromElementsOp, xs: Values) -> Value:
    return r.b.reshape(r.b.concatenate([r.b.reshape(x, [1]) for x in xs], 0), _shape(op).dims)


def _dim(r: Reader, op: tensor.DimOp, xs: Values) -> Value:
    dims, index = xs[0].shape.dims, xs[1]
    if isinstance(index, hlo.ConstantOp) and 0 <= int(index.array()) < len(dims):
        return r.b.constant(dims[int(index.array())], hlo.S64)
    return gather(r.b, r.b.constant(dims, hlo.S64), [index])


# scf and func


def _for(r: Reader, op: scf.ForOp, xs: Values) -> Values:
    outside = r.outside(op) | {x: r[x] for x in (op.ub, op.step) if not isinstance(x.owner, arith.ConstantOp)}
    count = len(outside)

    def condition(b: hlo.Builder, *state: Value) -> Value:
        return b.compare(state[count], "LT", r.inside(b, outside, state)[op.ub])

    def body(b: hlo.Builder, *state: Value) -> Values:
        inner = r.inside(b, outside, state)
        return [
            *state[:count],
            b(hlo.AddOp, state[count], inner[op.step]),
            *inner.run(op.body.block, state[count:]),
        ]

    return r.b.while_loop(condition, body, *outside.values(), xs[0], *xs[3:])[count + 1 :]


def _while(r: Reader, op: scf.WhileOp, xs: Values) -> Values:
    outside, before, after = r.outside(op), op.before_region.block, op.after_region.block
    count = len(outside)

    def run(b: hlo.Builder, block: Block, state: Values, arguments: Values) -> list[Value]:
        return r.inside(b, outside, state).run(block, arguments)

    if tuple(yields(before)[1:]) == tuple(before.args):
        return r.b.while_loop(
            lambda b, *state: run(b, before, state, state[count:])[0],
            lambda b, *state: [*state[:count], *run(b, after, state, state[count:])],
            *outside.values(),
            *xs,
        )[count:]
    # The first region also computes the state. So it runs once ahead, and its verdict joins the state.
    return r.b.while_loop(
        lambda b, *state: state[count],
        lambda b, *state: [*state[:count], *run(b, before, state, run(b, after, state, state[count + 1 :]))],
        *outside.values(),
        *r.run(before, xs),
    )[count + 1 :]


def _branch(r: Reader, op: Operation, selector: Value, blocks: Sequence[Block | None]) -> Values:
    outside = r.outside(op)

    def branch(block: Block | None) -> hlo.Body:
        return lambda b, *state: r.inside(b, outside, state).run(block, []) if block else []

    return r.b.items(r.b.conditional(selector, list(map(branch, blocks)), *outside.values()))


def _index_switch(r: Reader, op: scf.IndexSwitchOp, xs: Values) -> Values:
    b, selector = r.b, r.b.constant(len(op.case_regions), hlo.S32)
    for number, case in enumerate(op.cases.get_values()):
        is_it = b.compare(xs[0], "EQ", b.constant(case, hlo.S64))
        selector = b(hlo.SelectOp, is_it, b.constant(number, hlo.S32), selector)
    return _branch(r, op, selector, [region.block for region in (*op.case_regions, op.default_region)])


def _call(r: Reader, op: func.CallOp, xs: Values) -> Values:
    callee = r.callees.get(r.b, op.callee.string_value())
    return r.b.items(r.b(hlo.CallOp, *xs, shape=callee.root.any_shape, to_apply=callee.id))


_RESHAPES = (tensor.CastOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp, tensor.ReshapeOp)
_RULES: dict[type, Callable[[Reader, Any, Values], Value | Values]] = {
    **dict.fromkeys(_RESHAPES, lambda r, op, xs: r.b.reshape(xs[0], _shape(op).dims)),
    arith.ConstantOp: lambda r, op, xs: r[op.result],
    func.CallOp: _call,
    linalg.BroadcastOp: _broadcast,
    linalg.ReduceOp: _reduce,
    scf.ForOp: _for,
    scf.IfOp: lambda r, op, xs: _branch(r, op, xs[0], [region.first_block for region in op.regions]),
    scf.IndexSwitchOp: _index_switch,
    scf.WhileOp: _while,
    tensor.ConcatOp: lambda r, op, xs: r.b.concatenate(xs, op.dim.value.data),
    tensor.DimOp: _dim,
    tensor.EmptyOp: lambda r, op, xs: r.b(hlo.EmptyOp, shape=_shape(op)),
    tensor.ExtractOp: lambda r, op, xs: gather(r.b, xs[0], xs[1:]),
    tensor.ExtractSliceOp: _extract_slice,
    tensor.FromElementsOp: _from_elements,
    tensor.InsertOp: _insert,
    tensor.InsertSliceOp: _insert_slice,
    tensor.PadOp: _pad,
    tensor.SplatOp: lambda r, op, xs: r.b.broadcast(xs[0], _shape(op).dims),
}


def _signature(function: func.FuncOp) -> tuple[list[hlo.AnyShape], hlo.AnyShape]:
    """The parameters and the root, as `hlo-to-linalg` noted them or else as the function has them."""
    inputs = [array_shape(type) for type in function.function_type.inputs]
    outputs = [array_shape(type) for type in function.function_type.outputs]
    if isinstance(noted := function.attributes.get(SIGNATURE), builtin.FunctionType):
        sides = [[hlo.shape_of(type) for type in types] for types in (noted.inputs, noted.outputs)]
        flat = [
            [x.with_element(signless(x.element)) for shape in side for x in shape.leaves] for side in sides
        ]
        if flat == [inputs, outputs] and len(sides[1]) == 1:  # no pass has changed the function's type since
            return sides[0], sides[1][0]
    return list(inputs), hlo.one_or_tuple(outputs)


def _flattened(b: hlo.Builder, x: Value) -> list[Value]:
    return (
        [x] if isinstance(x.any_shape, hlo.Shape) else [y for item in b.items(x) for y in _flattened(b, item)]
    )


def _nested(b: hlo.Builder, shape: hlo.AnyShape, leaves: Iterator[Value]) -> Value:
    if isinstance(shape, hlo.Shape):
        return b.convert(next(leaves), shape.element)
    return b.tuple([_nested(b, item, leaves) for item in shape.items])


def from_linalg(function: func.FuncOp) -> hlo.HloModuleOp:
    """A new module that computes the same as a function and those that it calls."""
    b, block = hlo.Builder.new_module(function.sym_name.data), _only_block(function)
    try:
        shapes, root = _signature(function)
    except hlo.HloError as error:
        raise hlo.HloError(f"hlo-from-linalg cannot convert @{function.sym_name.data}: {error}") from None
    leaves = [leaf for pair in enumerate(shapes) for leaf in _flattened(b, b.parameter(*pair))]
    arguments = [b.convert(x, array_shape(arg.type).element) for x, arg in zip(leaves, block.args)]
    b.finish(_nested(b, root, iter(Reader(b, Callees(function)).run(block, arguments))))
    # Such as the outputs' initial values that were overwritten, and the products that became dots.
    for computation in b.module.top_level:
        for op in reversed(computation.instructions):
            if not op.result.uses and not isinstance(op, hlo.ParameterOp):
                hlo.erase(op)
    return b.module


def _references(op: Operation) -> set[str]:
    attributes = (x for inner in op.walk() for x in (*inner.properties.values(), *inner.attributes.values()))
    return {x.root_reference.data for x in attributes if isinstance(x, builtin.SymbolRefAttr)}


def _with_callees(name: str, functions: dict[str, func.FuncOp]) -> list[func.FuncOp]:
    """The function and those that it reaches."""
    names = [name]
    for each in names:
        names += sorted(_references(functions[each]) & functions.keys() - set(names))
    return [functions[each] for each in names]


def _is_private(function: func.FuncOp) -> bool:
    return function.sym_visibility is not None and function.sym_visibility.data == "private"


def _is_ours(functions: Sequence[func.FuncOp]) -> bool:
    """Whether they work on tensors, and with the ops of the core dialects alone."""
    ops = [op for function in functions for op in function.walk()]
    values = [x for op in ops for x in (*op.operands, *op.results)]
    return (
        not any(function.is_declaration for function in functions)
        and all(op.dialect_name() in DIALECTS for op in ops)
        and any(isinstance(x.type, builtin.TensorType) for x in values)
        and not any(isinstance(x.type, builtin.MemRefType) for x in values)
    )


@dataclass(frozen=True)
class FromLinalg(ModulePass):
    """Replaces functions of tensor, linalg, arith, math and scf ops by `hlo.module`s.

    It takes the function named `entry`. By default it takes each public function on tensors that
    nothing refers to and that uses those dialects alone. Contractions become dots. An op that cannot
    be converted is an error that names it.
    """

    name = "hlo-from-linalg"
    entry: str | None = None

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        functions, used = _functions(op.body.block), _references(op)
        if self.entry is None:
            unused = [name for name in functions if name not in used and not _is_private(functions[name])]
            entries = [name for name in unused if _is_ours(_with_callees(name, functions))]
        elif self.entry not in functions:
            raise hlo.HloError(f"hlo-from-linalg: there is no function @{self.entry}")
        elif self.entry in used:
            raise hlo.HloError(f"hlo-from-linalg cannot replace @{self.entry}, since other ops refer to it")
        else:
            entries = [self.entry]
        callees = {f: None for name in entries for f in _with_callees(name, functions)[1:] if _is_private(f)}
        for name, module in [(name, from_linalg(functions[name])) for name in entries]:
            Rewriter.replace_op(functions[name], module)
        called = {name for other in op.ops if other not in callees for name in _references(other)}
        needed = {f for name in called & functions.keys() for f in _with_callees(name, functions)}
        for function in callees.keys() - needed:
            Rewriter.erase_op(function)
