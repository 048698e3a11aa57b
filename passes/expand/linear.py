"""Linear algebra. Cholesky and triangular-solve become loops over blocks of rows.

Each trip is one dot with the rows done so far, and the same problem on a diagonal block, which is
a loop over single rows. Rows not yet done are zeros, so every trip has the same shapes.
"""

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.expand.formulas import Formulas, at_least_f32

# Matrices with more rows than this are cut into blocks of at most this many.
BLOCK = 32


def narrow_result(b: Formulas, op: hlo.Contraction) -> hlo.Instruction | None:
    """A product whose result is narrower than its operands rounds at the end, not before."""
    if (wide := op.widest_element()) is op.shape.element:
        return None
    return b.convert(b.copy(op, op.inputs, op.shape.with_element(wide)), op.shape.element)


def _blocks(size: int) -> tuple[int, int]:
    """The number of blocks, and the rows in each."""
    count = size if size <= BLOCK else -(-size // BLOCK)
    return count, -(-size // count)


def _matrices(b: Formulas, x: hlo.Instruction, transposed: bool) -> hlo.Instruction:
    """`x` with exactly one batch dimension, in f32 at least."""
    rows, columns = x.shape.dims[-2:]
    x = b.reshape(
        b.convert(x, at_least_f32(x.shape.element)), [x.shape.size // (rows * columns), rows, columns]
    )
    return b.transpose(x, [0, 2, 1]) if transposed else x


def _result(b: Formulas, x: hlo.Instruction, transposed: bool, shape: hlo.Shape) -> hlo.Instruction:
    """The inverse of `_matrices`."""
    return b.convert(b.reshape(b.transpose(x, [0, 2, 1]) if transposed else x, shape.dims), shape.element)


def _conjugate(b: Formulas, x: hlo.Instruction) -> hlo.Instruction:
    if x.shape.element.kind != "complex":
        return x
    return b(hlo.ComplexOp, b(hlo.RealOp, x), b(hlo.NegateOp, b(hlo.ImagOp, x)))


def _row_is(b: Formulas, direction: str, x: hlo.Instruction) -> hlo.Instruction:
    """Compare each element's row with its column."""
    return b.compare(b.iota(x.shape.dims, 1), direction, b.iota(x.shape.dims, 2))


def _extended(b: Formulas, a: hlo.Instruction, size: int) -> hlo.Instruction:
    """`a` in the corner of a larger identity matrix."""
    extra = size - a.shape.dims[1]
    if not extra:
        return a
    a = b.pad(a, 0, [(0, 0, 0), (0, extra, 0), (0, extra, 0)])
    is_old = b.compare(b.iota(a.shape.dims, 1), "LT", size - extra)
    return b.select(b(hlo.OrOp, is_old, _row_is(b, "NE", a)), a, 1)


def triangular_solve(b: Formulas, op: hlo.TriangularSolveOp) -> hlo.Instruction:
    # Every form becomes a x = b with a lower triangle. x a = b is a.T x.T = b.T.
    left = op.left_side.data
    transposed = (op.transpose_a.data == "NO_TRANSPOSE") != left
    a, rhs = _matrices(b, op.inputs[0], transposed), _matrices(b, op.inputs[1], not left)
    if op.transpose_a.data == "ADJOINT":
        a = _conjugate(b, a)
    if op.unit_diagonal.data:
        a = b.select(_row_is(b, "NE", a), a, 1)
    if op.lower.data != transposed:
        x = _substitute(b, a, rhs)
    else:
        a, rhs = b(hlo.ReverseOp, a, dimensions=[1, 2]), b(hlo.ReverseOp, rhs, dimensions=[1])
        x = b(hlo.ReverseOp, _substitute(b, a, rhs), dimensions=[1])
    return _result(b, x, not left, op.shape)


def _substitute(b: Formulas, a: hlo.Instruction, rhs: hlo.Instruction) -> hlo.Instruction:
    """The x of a x = rhs, reading only the lower triangle of `a`."""
    batch, size, _ = a.shape.dims
    if size == 1:
        return b.divide(rhs, b.broadcast(b.reshape(a, [batch]), rhs.shape.dims, [0]))
    count, block = _blocks(size)

    def step(
        b: Formulas, i: hlo.Instruction, x: hlo.Instruction, a: hlo.Instruction, rhs: hlo.Instruction
    ) -> hlo.Instruction:
        start = b.multiply(i, block)
        rows = b.dynamic_slice(a, 1, start, block)
        before = b.select(b.compare(b.iota(rows.shape.dims, 2), "LT", start), rows, 0)
        rest = b.subtract(b.dynamic_slice(rhs, 1, start, block), b.dot(before, x, [[2], [1]], [[0], [0]]))
        return b.update_slice(x, _substitute(b, b.dynamic_slice(rows, 2, start, block), rest), 1, start)

    rhs = b.pad(rhs, 0, [(0, 0, 0), (0, count * block - size, 0), (0, 0, 0)])
    return b.slice(b.loop(count, step, b.like(rhs, 0), _extended(b, a, count * block), rhs), 1, 0, size)


def cholesky(b: Formulas, op: hlo.CholeskyOp) -> hlo.Instruction:
    """A matrix that is not positive definite gives NaN throughout, as in XLA."""
    factor = _upper_factor(b, _matrices(b, op.inputs[0], op.lower.data))
    is_sound = b(hlo.OrOp, _row_is(b, "NE", factor), b.compare(b(hlo.AbsOp, factor), "GT", 0))
    succeeded = b.broadcast(b.reduce(is_sound, [1, 2], hlo.AndOp), factor.shape.dims, [0])
    return _result(b, b.select(succeeded, factor, float("nan")), op.lower.data, op.shape)


def _upper_factor(b: Formulas, a: hlo.Instruction) -> hlo.Instruction:
    """The u of conj(u).T u = a, reading only the upper triangle of `a`."""
    size, element = a.shape.dims[1], a.shape.element
    if size == 1:
        return b.convert(b(hlo.SqrtOp, b.convert(a, element.real)), element)
    count, block = _blocks(size)

    def step(b: Formulas, i: hlo.Instruction, u: hlo.Instruction, a: hlo.Instruction) -> hlo.Instruction:
        start = b.multiply(i, block)
        above = _conjugate(b, b.dynamic_slice(u, 2, start, block))
        rows = b.subtract(b.dynamic_slice(a, 1, start, block), b.dot(above, u, [[1], [1]], [[0], [0]]))
        corner = _upper_factor(b, b.dynamic_slice(rows, 2, start, block))
        solved = _substitute(b, _conjugate(b, b.transpose(corner, [0, 2, 1])), rows)
        right = b.select(b.compare(b.iota(rows.shape.dims, 2), "GE", start), solved, 0)
        return b.update_slice(u, b.update_slice(right, corner, 2, start), 1, start)

    a = _extended(b, a, count * block)
    return b.slices(
        b.loop(count, step, b.like(a, 0), a), [(0, a.shape.dims[0], 1), (0, size, 1), (0, size, 1)]
    )
