"""Matrix products on cuBLAS."""

from collections.abc import Sequence
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any, ClassVar, NamedTuple

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.plan import Product
from xdsl_hlo.runtime.cuda.library import Library

# cudaDataType, cublasComputeType_t and cublasGemmAlgo_t. These compute types never round to TF32.
DATA_TYPES = {hlo.F32: 0, hlo.F64: 1, hlo.F16: 2, hlo.C64: 4, hlo.C128: 5, hlo.BF16: 14}
COMPUTE_TYPES = {hlo.F32: 68, hlo.F64: 70}
DEFAULT_ALGORITHM = -1

_MATRIX = [c_void_p, c_int, c_int, c_longlong]


class Matrices(NamedTuple):
    """A batch of column-major matrices."""

    address: int
    data_type: int
    leading: int  # the elements from one column to the next
    stride: int  # and from one matrix to the next


class Call(NamedTuple):
    """c = a b, of m x k and k x n, where a and b may each be stored transposed."""

    transpose_a: bool
    transpose_b: bool
    m: int
    n: int
    k: int
    a: Matrices
    b: Matrices
    c: Matrices
    batch: int

    @staticmethod
    def of(product: Product, arrays: Sequence[int]) -> "Call":
        """A row-major matrix is its transpose in column-major order, so the operands change places."""
        batch, rows, columns, depth, (left, right), operand, result = product
        lhs, rhs, output = arrays
        a = Matrices(rhs, DATA_TYPES[operand], max(right.free, right.depth), right.batch)
        b = Matrices(lhs, DATA_TYPES[operand], max(left.free, left.depth), left.batch)
        c = Matrices(output, DATA_TYPES[result], columns, rows * columns)
        return Call(right.free != 1, left.depth != 1, columns, rows, depth, a, b, c, batch)


class Cublas(Library):
    NAME, BASICS = "cublas", ("cublasCreate_v2", "cublasSetStream_v2", "cublasGetStatusName")
    SIGNATURES: ClassVar[dict[str, list[Any]]] = {
        "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
        "cublasGemmStridedBatchedEx": [
            c_void_p,
            *[c_int] * 5,
            c_void_p,
            *_MATRIX * 2,
            c_void_p,
            *_MATRIX,
            *[c_int] * 3,
        ],
    }

    def _run(self, work: Product, arrays: Sequence[int], workspace: int, size: int) -> None:
        """With a workspace from the arena, cuBLAS allocates none of its own for the call."""
        call, element = Call.of(work, arrays), work.result
        self._call("cublasSetWorkspace_v2", self._handle, workspace, size)
        alpha, beta = np.ones(1, element.dtype), np.zeros(1, element.dtype)
        self._call(
            "cublasGemmStridedBatchedEx",
            *(self._handle, call.transpose_a, call.transpose_b, call.m, call.n, call.k),
            *(alpha.ctypes.data, *call.a, *call.b, beta.ctypes.data, *call.c),
            *(call.batch, COMPUTE_TYPES[element.real], DEFAULT_ALGORITHM),
        )
