"""Batch normalization as reductions and elementwise ops, in f32 at least."""

import math

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.expand.formulas import Formulas, at_least_f32


class _Features:
    """Moves between arrays like the operand and vectors with one number for each feature."""

    def __init__(self, b: Formulas, op: hlo.BatchNorm):
        self.b, self.shape = b, op.inputs[0].shape
        self.dim, self.epsilon = op.feature_index.data, float(op.epsilon.data)
        self.others = [d for d in range(self.shape.rank) if d != self.dim]
        self.count = math.prod(self.shape.dims[d] for d in self.others)
        self.inputs = [b.convert(x, at_least_f32(self.shape.element)) for x in op.inputs]

    def sum(self, x: hlo.Instruction) -> hlo.Instruction:
        return self.b.reduce(x, self.others)

    def mean(self, x: hlo.Instruction) -> hlo.Instruction:
        return self.b.divide(self.sum(x), self.count)

    def spread(self, vector: hlo.Instruction) -> hlo.Instruction:
        return self.b.broadcast(vector, self.shape.dims, [self.dim])

    def times(self, x: hlo.Instruction, vector: hlo.Instruction) -> hlo.Instruction:
        return self.b.multiply(x, self.spread(vector))

    def minus(self, x: hlo.Instruction, vector: hlo.Instruction) -> hlo.Instruction:
        return self.b.subtract(x, self.spread(vector))

    def inverse_deviation(self, variance: hlo.Instruction) -> hlo.Instruction:
        return self.b(hlo.RsqrtOp, self.b.add(variance, self.epsilon))

    def normalize(self, centered: hlo.Instruction, variance: hlo.Instruction) -> hlo.Instruction:
        scale, offset = self.inputs[1:3]
        factor = self.b.multiply(scale, self.inverse_deviation(variance))
        return self.b.add(self.times(centered, factor), self.spread(offset))

    def results(self, *values: hlo.Instruction) -> hlo.Instruction:
        return self.b.pack([self.b.convert(x, self.shape.element) for x in values])


def inference(b: Formulas, op: hlo.BatchNormInferenceOp) -> hlo.Instruction:
    each = _Features(b, op)
    x, _, _, mean, variance = each.inputs
    return each.results(each.normalize(each.minus(x, mean), variance))


def training(b: Formulas, op: hlo.BatchNormTrainingOp) -> hlo.Instruction:
    """The variance is taken around the mean, since E[x^2] - E[x]^2 cancels when the mean is large."""
    each = _Features(b, op)
    mean = each.mean(each.inputs[0])
    centered = each.minus(each.inputs[0], mean)
    variance = each.mean(b.multiply(centered, centered))
    return each.results(each.normalize(centered, variance), mean, variance)


def gradient(b: Formulas, op: hlo.BatchNormGradOp) -> hlo.Instruction:
    """With n the normalized operand: dx = (dy - E[dy] - n E[dy n]) scale / deviation."""
    each = _Features(b, op)
    x, scale, mean, variance, dy = each.inputs
    inverse_deviation = each.inverse_deviation(variance)
    normalized = each.times(each.minus(x, mean), inverse_deviation)
    by_scale, by_offset = each.sum(b.multiply(dy, normalized)), each.sum(dy)
    centered = each.minus(dy, b.divide(by_offset, each.count))
    projected = b.subtract(centered, each.times(normalized, b.divide(by_scale, each.count)))
    return each.results(each.times(projected, b.multiply(scale, inverse_deviation)), by_scale, by_offset)
