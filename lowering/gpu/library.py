"""What a fusion of kind `kCustom` asks of cuBLAS or cuDNN."""

import math

from xdsl_hlo.analysis.gpu import CUDNN_LABELS, matrix_strides, suits_cublas, suits_cudnn
from xdsl_hlo.analysis.kernels import depth_of
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.plan import Convolution, Product


def library_work(fusion: hlo.FusionOp) -> Product | Convolution:
    root, parameters = fusion.body.root, fusion.body.parameters
    if isinstance(root, hlo.DotOp) and suits_cublas(root) and (product := _product(root, parameters)):
        return product
    if (
        isinstance(root, hlo.ConvolutionOp)
        and suits_cudnn(root)
        and (found := _convolution(root, parameters))
    ):
        return found
    fusion.fail("it is not a library call as hlo-library-calls makes them")


def _product(dot: hlo.DotOp, parameters: list[hlo.ParameterOp]) -> Product | None:
    sources = [x.inputs[0] if isinstance(x, hlo.ConvertOp) else x for x in dot.inputs]
    (left, right), result = (matrix_strides(dot, side) for side in (0, 1)), dot.shape.element
    operand, *others = {x.shape.element for x in sources}
    is_known = operand is result or (operand in (hlo.F16, hlo.BF16) and result is hlo.F32)
    if not left or not right or sources != parameters or others or not is_known:
        return None
    rows, columns = (math.prod(x.shape.dims[d] for d in dot.free(side)) for side, x in enumerate(dot.inputs))
    batch = dot.shape.size // (rows * columns)
    return Product(batch, rows, columns, depth_of(dot), (left, right), operand, result)


def _convolution(op: hlo.ConvolutionOp, parameters: list[hlo.ParameterOp]) -> Convolution | None:
    window = op.window.data
    is_plain = all(dim.pad_low == dim.pad_high >= 0 and not dim.reversed for dim in window)
    if op.inputs != parameters or op.dim_labels.data != CUDNN_LABELS or not is_plain:
        return None
    input, kernel = (x.shape.dims for x in op.inputs)
    padding, strides, dilations = zip(*((dim.pad_low, dim.stride, dim.window_dilation) for dim in window))
    return Convolution(op.shape.element, input, kernel, op.shape.dims, padding, strides, dilations)
