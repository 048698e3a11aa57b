"""A compiler for a dialect of its own, `net`, with xdsl-hlo as its back end.

It lowers each function to an `hlo.module`, and gets fusion, a memory limit and native code from there.
Run it with `python -m xdsl_hlo.examples.tiny_compiler`.
"""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin, func
from xdsl.ir import Dialect, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.traits import Pure
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import xdsl_hlo
from xdsl_hlo.dialects import hlo

PROGRAM = """
func.func @classify(%x: tensor<8192x64xf32>, %w1: tensor<64x512xf32>, %w2: tensor<512x10xf32>)
    -> tensor<8192x10xf32> {
  %0 = net.dense %x, %w1 : (tensor<8192x64xf32>, tensor<64x512xf32>) -> tensor<8192x512xf32>
  %1 = net.relu %0 : (tensor<8192x512xf32>) -> tensor<8192x512xf32>
  %2 = net.dense %1, %w2 : (tensor<8192x512xf32>, tensor<512x10xf32>) -> tensor<8192x10xf32>
  %3 = net.softmax %2 : (tensor<8192x10xf32>) -> tensor<8192x10xf32>
  func.return %3 : tensor<8192x10xf32>
}
"""


class Layer(IRDLOperation):
    x = operand_def(builtin.TensorType)
    result = result_def(builtin.TensorType)
    traits = traits_def(Pure())
    assembly_format = "operands attr-dict `:` functional-type(operands, results)"

    def lower(self, b: hlo.Builder, x: hlo.Instruction, *weights: hlo.Instruction) -> hlo.Instruction:
        raise NotImplementedError


@irdl_op_definition
class DenseOp(Layer):
    name = "net.dense"
    weights = operand_def(builtin.TensorType)

    def lower(self, b: hlo.Builder, x: hlo.Instruction, *weights: hlo.Instruction) -> hlo.Instruction:
        return b.dot(x, weights[0])


@irdl_op_definition
class ReluOp(Layer):
    name = "net.relu"

    def lower(self, b: hlo.Builder, x: hlo.Instruction, *weights: hlo.Instruction) -> hlo.Instruction:
        return b(hlo.MaximumOp, x, b.full(x.shape, 0))


@irdl_op_definition
class SoftmaxOp(Layer):
    name = "net.softmax"

    def lower(self, b: hlo.Builder, x: hlo.Instruction, *weights: hlo.Instruction) -> hlo.Instruction:
        def along_rows(y: hlo.Instruction, kind: hlo.Combiner) -> hlo.Instruction:
            return b.broadcast(b.reduce(y, [1], kind), y.shape.dims, [0])

        powers = b(hlo.ExponentialOp, b(hlo.SubtractOp, x, along_rows(x, hlo.MaximumOp)))
        return b(hlo.DivideOp, powers, along_rows(powers, hlo.AddOp))


NET = Dialect("net", [DenseOp, ReluOp, SoftmaxOp])


@dataclass(frozen=True)
class NetToHlo(ModulePass):
    name = "net-to-hlo"

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        for function in [f for f in op.ops if isinstance(f, func.FuncOp)]:
            b = hlo.Builder.new_module(function.sym_name.data)
            values: dict[SSAValue, hlo.Instruction] = {
                x: b.parameter(x.index, hlo.shape_of(x.type)) for x in function.args
            }
            for inner in function.body.ops:
                inputs = [values[x] for x in inner.operands]
                if isinstance(inner, Layer):
                    values[inner.result] = inner.lower(b, *inputs)
                elif isinstance(inner, func.ReturnOp):
                    b.finish(inputs[0] if len(inputs) == 1 else inputs)
                else:
                    raise ValueError(f"{inner.name} is not a layer")
            Rewriter.replace_op(function, b.module)


def front_end(text: str) -> builtin.ModuleOp:
    ctx = Context()
    for dialect in (builtin.Builtin, func.Func, NET, hlo.HLO):
        ctx.load_dialect(dialect)
    module = Parser(ctx, text).parse_module()
    module.verify()
    for each in (CommonSubexpressionElimination(), NetToHlo()):
        each.apply(ctx, module)
    return module


def main() -> None:
    classify = xdsl_hlo.compile(front_end(PROGRAM), memory_limit="4MiB")  # the hidden layer alone is 16 MiB
    rng = np.random.default_rng(0)
    x, w1, w2 = (rng.standard_normal(dims, np.float32) / 8 for dims in ((8192, 64), (64, 512), (512, 10)))
    print("first row:", classify(x, w1, w2)[0].round(3))
    print("peak bytes:", classify.memory.peak_bytes)


if __name__ == "__main__":
    main()
