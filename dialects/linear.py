"""Contractions, and the linear algebra that expands into them."""

import re
from typing import ClassVar, NamedTuple

from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from xdsl_hlo.dialects.attributes import DimsAttr, FlagAttr, NumberAttr, TextAttr, WindowAttr
from xdsl_hlo.dialects.instruction import Axis
from xdsl_hlo.dialects.movement import check_window
from xdsl_hlo.dialects.shapes import C64, C128, F32, F64, AnyShape, Dims, Element, Shape, TupleShape
from xdsl_hlo.dialects.values import PureInstruction

NONE = DimsAttr(())
NO = FlagAttr(False)


class Contraction(PureInstruction):
    """The result's element type may differ from the operands'. All are converted to the widest."""

    lhs = operand_def()
    rhs = operand_def()

    def element(self) -> Element:
        return self.declared().element if self.results else self.arrays()[0].element

    def widest_element(self) -> Element:
        """The type of the arithmetic. After `hlo-expand` it is the result's."""
        kinds = {"pred": 0, "signed": 1, "unsigned": 1, "float": 2, "complex": 3}
        elements = [x.shape.element for x in (self, *self.inputs)]
        return max(elements, key=lambda element: (kinds[element.kind], element.bits))


@irdl_op_definition
class DotOp(Contraction):
    """A general matrix product. The result has the batch dimensions, then lhs's others, then rhs's."""

    name = "hlo.dot"
    lhs_batch_dims = prop_def(DimsAttr, default_value=NONE)
    lhs_contracting_dims = prop_def(DimsAttr, default_value=NONE)
    rhs_batch_dims = prop_def(DimsAttr, default_value=NONE)
    rhs_contracting_dims = prop_def(DimsAttr, default_value=NONE)

    def batch(self, side: int) -> Dims:
        return (self.lhs_batch_dims, self.rhs_batch_dims)[side].data

    def contracting(self, side: int) -> Dims:
        return (self.lhs_contracting_dims, self.rhs_contracting_dims)[side].data

    def free(self, side: int) -> Dims:
        taken = self.batch(side) + self.contracting(side)
        return tuple(d for d in range(self.inputs[side].shape.rank) if d not in taken)

    def infer(self) -> AnyShape:
        lhs, rhs = self.arrays()
        for side, shape in enumerate((lhs, rhs)):
            self.require_dims(self.batch(side) + self.contracting(side), shape.rank)
        for what, dims in (("batch", self.batch), ("contracting", self.contracting)):
            left, right = [lhs.dims[d] for d in dims(0)], [rhs.dims[d] for d in dims(1)]
            if left != right:
                self.fail(f"the {what} dimensions of {lhs} and {rhs} differ: {left} and {right}")
        dims = [lhs.dims[d] for d in self.batch(0) + self.free(0)] + [rhs.dims[d] for d in self.free(1)]
        return Shape(self.element(), tuple(dims))

    def axes(self) -> list[Axis]:
        """The result's dimensions in order, then the contracted ones."""
        kept: list[tuple[int | None, int | None]] = list(zip(self.batch(0), self.batch(1)))
        kept += [(d, None) for d in self.free(0)] + [(None, d) for d in self.free(1)]
        contracted = [Axis(None, pair) for pair in zip(self.contracting(0), self.contracting(1))]
        return [Axis(d, pair) for d, pair in enumerate(kept)] + contracted


class ConvolutionDims(NamedTuple):
    """The dimensions of each array, in a standard order."""

    input: Dims  # batch, feature, spatial...
    kernel: Dims  # output feature, input feature, spatial...
    output: Dims  # batch, feature, spatial...


@irdl_op_definition
class ConvolutionOp(Contraction):
    """A dot of the kernel with each position of a window. `dim_labels` is like b01f_01io->b01f."""

    name = "hlo.convolution"
    window = prop_def(WindowAttr, default_value=WindowAttr(()))
    dim_labels = prop_def(TextAttr)
    feature_group_count = prop_def(NumberAttr, default_value=NumberAttr(1))
    batch_group_count = prop_def(NumberAttr, default_value=NumberAttr(1))

    def dims(self) -> ConvolutionDims:
        parts = re.split("_|->", self.dim_labels.data)
        spatial = "0123456789"[: max(0, len(parts[0]) - 2)]
        orders = ["bf" + spatial, "oi" + spatial, "bf" + spatial]
        self.require(list(map(sorted, parts)) == list(map(sorted, orders)), "malformed dim_labels")
        return ConvolutionDims(*(tuple(map(part.index, order)) for part, order in zip(parts, orders)))

    def infer(self) -> AnyShape:
        (lhs, rhs), dims = self.arrays(), self.dims()
        self.require(lhs.rank == rhs.rank == len(dims.input), f"dim_labels do not fit {lhs} and {rhs}")
        check_window(self, self.window, lhs.rank - 2)
        batch, features, *lengths = (lhs.dims[d] for d in dims.input)
        outputs, inputs, *reach = (rhs.dims[d] for d in dims.kernel)
        groups, batch_groups = self.feature_group_count.data, self.batch_group_count.data
        self.require(min(groups, batch_groups) == 1, "one group count must be 1, and the other positive")
        self.require(features == inputs * groups, f"{features} features are not {groups} groups of {inputs}")
        self.require(outputs % (groups * batch_groups) == batch % batch_groups == 0, "groups do not divide")
        self.require(reach == [dim.size for dim in self.window.data], f"the window's size is not {reach}")
        sizes = [batch // batch_groups, outputs]
        sizes += [dim.positions(length) for dim, length in zip(self.window.data, lengths)]
        return Shape(self.element(), tuple(size for _, size in sorted(zip(dims.output, sizes))))

    def axes(self) -> list[Axis]:
        if self.batch_group_count.data > 1:
            return []
        input, kernel, output = self.dims()
        features = [Axis(output[1], (None, kernel[0])), Axis(None, (input[1], kernel[1]))]
        return [Axis(output[0], (input[0], None)), *(features if self.feature_group_count.data == 1 else [])]


def _require_square(op: PureInstruction, shape: Shape) -> None:
    square = shape.rank >= 2 and shape.dims[-1] == shape.dims[-2]
    op.require(
        square and shape.element.kind in ("float", "complex"), f"{shape} is not square matrices of floats"
    )


@irdl_op_definition
class CholeskyOp(PureInstruction):
    """The triangular factor of each positive definite matrix. The other triangle is zero."""

    name = "hlo.cholesky"
    operand = operand_def()
    lower = prop_def(FlagAttr, default_value=NO)

    def infer(self) -> AnyShape:
        _require_square(self, self.arrays()[0])
        return self.arrays()[0]


@irdl_op_definition
class TriangularSolveOp(PureInstruction):
    """The x of op(a) x = b on the left side, or of x op(a) = b on the right."""

    name = "hlo.triangular_solve"
    a = operand_def()
    b = operand_def()
    left_side = prop_def(FlagAttr, default_value=NO)
    lower = prop_def(FlagAttr, default_value=NO)
    unit_diagonal = prop_def(FlagAttr, default_value=NO)
    transpose_a = prop_def(TextAttr, default_value=TextAttr("NO_TRANSPOSE"))

    def infer(self) -> AnyShape:
        a, b = self.arrays()
        _require_square(self, a)
        self.require(self.transpose_a.data in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"), "unknown transpose_a")
        free = a.rank - 1 if self.left_side.data else a.rank - 2
        self.require(b.rank == a.rank and b.with_dim(free, a.dims[-1]) == a, f"{b} does not fit {a}")
        return b


@irdl_op_definition
class FftOp(PureInstruction):
    """The Fourier transform (FFT, IFFT, RFFT or IRFFT) of the last dimensions."""

    name = "hlo.fft"
    operand = operand_def()
    fft_type = prop_def(TextAttr)
    fft_length = prop_def(DimsAttr)

    def infer(self) -> AnyShape:
        (operand,), kind, full = self.arrays(), self.fft_type.data, self.fft_length.data
        self.require(kind in ("FFT", "IFFT", "RFFT", "IRFFT"), f"unknown fft_type {kind}")
        self.require(1 <= len(full) <= min(3, operand.rank) and min(full) >= 0, "bad fft_length")
        half = (*full[:-1], full[-1] and full[-1] // 2 + 1)
        takes, gives = {"RFFT": (full, half), "IRFFT": (half, full)}.get(kind, (full, full))
        elements = {"RFFT": {F32: C64, F64: C128}, "IRFFT": {C64: F32, C128: F64}}
        element = elements.get(kind, {C64: C64, C128: C128}).get(operand.element)
        if element is None or operand.dims[-len(full) :] != takes:
            self.fail(f"{kind} of length {list(full)} does not fit {operand}")
        return Shape(element, operand.dims[: -len(full)] + gives)


class BatchNorm(PureInstruction):
    operand = operand_def()
    scale = operand_def()
    # Kept as written, so that it survives printing exactly.
    epsilon = prop_def(TextAttr)
    feature_index = prop_def(NumberAttr)
    PER_FEATURE: ClassVar[int]

    def shapes(self) -> tuple[Shape, Shape]:
        """The shape of the operand, and that of the statistics."""
        operand, *others = self.arrays()
        self.require(operand.element.kind == "float", f"is not defined on {operand.element}")
        self.require(re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", self.epsilon.data), "bad epsilon")
        self.require_dims([self.feature_index.data], operand.rank)
        features = operand.with_dims([operand.dims[self.feature_index.data]])
        expected = [features] * self.PER_FEATURE + [operand] * (len(others) - self.PER_FEATURE)
        self.require(others == expected, f"the other operands are {others}, not {expected}")
        return operand, features


@irdl_op_definition
class BatchNormTrainingOp(BatchNorm):
    """The operand normalised per feature, with its mean and variance."""

    name = "hlo.batch_norm_training"
    offset = operand_def()
    PER_FEATURE: ClassVar[int] = 2

    def infer(self) -> AnyShape:
        operand, features = self.shapes()
        return TupleShape((operand, features, features))


@irdl_op_definition
class BatchNormInferenceOp(BatchNorm):
    """The operand normalised with a given mean and variance."""

    name = "hlo.batch_norm_inference"
    offset = operand_def()
    mean = operand_def()
    variance = operand_def()
    PER_FEATURE: ClassVar[int] = 4

    def infer(self) -> AnyShape:
        return self.shapes()[0]


@irdl_op_definition
class BatchNormGradOp(BatchNorm):
    """The gradients of batch-norm-training's operand, scale and offset."""

    name = "hlo.batch_norm_grad"
    mean = operand_def()
    variance = operand_def()
    gradient = operand_def()
    PER_FEATURE: ClassVar[int] = 3

    def infer(self) -> AnyShape:
        operand, features = self.shapes()
        return TupleShape((operand, features, features))
