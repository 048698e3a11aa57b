"""Matrix products on cuBLAS. `cuda-bindings` does not cover it, so it is called through ctypes."""

import ctypes
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_longlong, c_size_t, c_void_p
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from xdsl_hlo.analysis.gpu import WORKSPACE_ALIGNMENT
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.plan import Gemm
from xdsl_hlo.runtime.cuda.device import address_of

# cudaDataType, cublasComputeType_t and cublasGemmAlgo_t. These compute types never round to TF32.
DATA_TYPES = {hlo.F32: 0, hlo.F64: 1, hlo.F16: 2, hlo.C64: 4, hlo.C128: 5, hlo.BF16: 14}
COMPUTE_TYPES = {hlo.F32: 68, hlo.F64: 70}
DEFAULT_ALGORITHM = -1

_MATRIX = [c_void_p, c_int, c_int, c_longlong]
SIGNATURES: dict[str, list[Any]] = {
    "cublasCreate_v2": [ctypes.POINTER(c_void_p)],
    "cublasSetStream_v2": [c_void_p, c_void_p],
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
    def of(gemm: Gemm, addresses: Sequence[int]) -> "Call":
        """A row-major matrix is its transpose in column-major order, so the operands change places."""
        batch, rows, columns, depth, (left, right), operand, result = gemm.product
        lhs, rhs, output, _ = (address_of(span.place, addresses) for span in gemm.reads + gemm.writes)
        a = Matrices(rhs, DATA_TYPES[operand], max(right.free, right.depth), right.batch)
        b = Matrices(lhs, DATA_TYPES[operand], max(left.free, left.depth), left.batch)
        c = Matrices(output, DATA_TYPES[result], columns, rows * columns)
        return Call(right.free != 1, left.depth != 1, columns, rows, depth, a, b, c, batch)


def load_library() -> Any:
    try:
        found = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
        return ctypes.CDLL(found.abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise hlo.HloError(f"cannot load cuBLAS; pip install 'xdsl-hlo[cuda]' brings it: {cause}") from None


class Cublas:
    """One handle, whose work goes to `stream`. The context has to be current."""

    def __init__(self, stream: int):
        self._library, self._handle = load_library(), c_void_p()
        for name, parameters in SIGNATURES.items():
            getattr(self._library, name).argtypes = parameters
        self._library.cublasGetStatusName.restype = c_char_p
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, stream)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise hlo.HloError(f"{name} failed: {self._library.cublasGetStatusName(status).decode()}")

    def multiply(self, gemm: Gemm, addresses: Sequence[int]) -> None:
        """With a workspace from the arena, cuBLAS allocates none of its own for the call."""
        call, element, (place, size) = Call.of(gemm, addresses), gemm.product.result, gemm.writes[-1]
        start = address_of(place, addresses)
        skipped = -start % WORKSPACE_ALIGNMENT
        # The same size wherever the arena lies, so that the same algorithm is chosen.
        self._call("cublasSetWorkspace_v2", self._handle, start + skipped, size - WORKSPACE_ALIGNMENT)
        alpha, beta = np.ones(1, element.dtype), np.zeros(1, element.dtype)
        self._call(
            "cublasGemmStridedBatchedEx",
            *(self._handle, call.transpose_a, call.transpose_b, call.m, call.n, call.k),
            *(alpha.ctypes.data, *call.a, *call.b, beta.ctypes.data, *call.c),
            *(call.batch, COMPUTE_TYPES[element.real], DEFAULT_ALGORITHM),
        )
