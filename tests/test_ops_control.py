"""Loops, branches, calls and tuples."""

from op_cases import USUAL, family

from xdsl_hlo.dialects import hlo


def unary_computation(c, shape, build):
    inner = c.nested("branch")
    return inner.define(build(inner, inner.parameter(0, shape)))


@family
def test_conditional(c):
    branches = [
        lambda b, x: x,
        lambda b, x: b.add(x, x),
        lambda b, x: b.like(x, 1),
        lambda b, x: b.multiply(x, x),
    ]
    for selector in (True, False, 0, 1, 2, 3, -1, 2**31 - 1):
        element, dims, is_flag = c.choice(USUAL), c.dims(), isinstance(selector, bool)
        operands = [c.array(element, dims) for _ in range(2 if is_flag else c.between(1, 3))]
        callees = [unary_computation(c, x.shape, build) for x, build in zip(operands, c.shuffled(branches))]
        index = c.given(selector, hlo.PRED if is_flag else hlo.S32)
        c.case(c(hlo.ConditionalOp, index, *operands, shape=operands[0].shape, branch_computations=callees))


@family
def test_while_with_shuffled_state(c):
    """Each trip swaps, repeats, updates and passes on the state's arrays, which share buffers at first."""
    for _ in range(10):
        dims, count = c.dims(1, 2), c.between(1, 4)
        pool = [c.array(hlo.S32, dims), c.full(hlo.Shape(hlo.S32, tuple(dims)), 3), c.iota(dims, 0)]

        def step(b, i, state):
            items = b.unpack(state)
            row = b.dynamic_slice(c.choice(items), 0, b.add(i, 1), min(items[0].shape.dims[0], 2))
            items += [
                b.add(c.choice(items), c.choice(items)),
                b.update_slice(c.choice(items), b.add(row, i), 0, i),
                b(hlo.ReverseOp, c.choice(items), dimensions=[0]),
            ]
            return b.tuple([c.choice(items) for _ in state.any_shape.items])

        c.case(c.loop(c.choice([0, 1, 2, 5, 11]), step, c.tuple([c.choice(pool) for _ in range(count)])))
        c.case(pool[0])


@family
def test_nested_control_flow(c):
    def collatz(b, _, x):
        halve = unary_computation(b, x.shape, lambda b, x: b.divide(x, 2))
        triple = unary_computation(b, x.shape, lambda b, x: b.add(b.multiply(x, 3), 1))
        parity = b.binary(hlo.AndOp, b.reduce(x, [0]), 1)
        return b(hlo.ConditionalOp, parity, x, x, shape=x.shape, branch_computations=[halve, triple])

    def outer(b, i, x):
        return b.add(b.loop(c.between(1, 9), collatz, x), i)

    for size in (1, 19):
        c.case(c.loop(c.between(2, 7), outer, c.array(hlo.S32, [size])))


@family
def test_calls_and_tuples(c):
    x, y = c.array(hlo.F32, c.dims()), c.array(hlo.S8, c.dims())
    nested = c.tuple([x, c.tuple([y, c.tuple([])]), x])
    callee = unary_computation(
        c, nested.any_shape, lambda b, t: b.tuple([b.item(b.item(t, 1), 0), b.item(t, 2)])
    )
    for wrap in (hlo.CopyOp, hlo.OptBarrierOp):
        shape = hlo.TupleShape((y.shape, x.shape))
        c.case(c(hlo.CallOp, c(wrap, nested), shape=shape, to_apply=callee), scale=0, xla=False)
    c.case(c(hlo.OptBarrierOp, c.tuple([x, y, x])), scale=0)
