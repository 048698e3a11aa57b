"""Convolutions of f16 and bf16 on cuDNN, which sums them in f32 on tensor cores."""

from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any, ClassVar

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.plan import Convolution
from xdsl_hlo.runtime.cuda.library import Library

DATA_TYPES = {hlo.F32: 0, hlo.F16: 2, hlo.BF16: 9}
NHWC = CROSS_CORRELATION = TENSOR_OP_MATH = 1
# Both algorithms are plain, deterministic sums of products. The first needs no workspace.
IMPLICIT_GEMM, IMPLICIT_PRECOMP_GEMM = 0, 1
NOT_SUPPORTED = range(3000, 4000)

_KINDS = ("Tensor", "Filter", "Convolution")


class Cudnn(Library):
    NAME, BASICS = "cudnn", ("cudnnCreate", "cudnnSetStream", "cudnnGetErrorString")
    SIGNATURES: ClassVar[dict[str, list[Any]]] = {
        **{f"cudnn{verb}{kind}Descriptor": [c_void_p] for verb in ("Create", "Destroy") for kind in _KINDS},
        "cudnnSetTensor4dDescriptor": [c_void_p, *[c_int] * 6],
        "cudnnSetFilter4dDescriptor": [c_void_p, *[c_int] * 6],
        "cudnnSetConvolution2dDescriptor": [c_void_p, *[c_int] * 8],
        "cudnnSetConvolutionMathType": [c_void_p, c_int],
        "cudnnGetConvolutionForwardWorkspaceSize": [*[c_void_p] * 5, c_int, c_void_p],
        "cudnnConvolutionForward": [*[c_void_p] * 7, c_int, c_void_p, c_size_t, *[c_void_p] * 3],
    }

    def _run(self, work: Convolution, arrays: Sequence[int], workspace: int, size: int) -> None:
        alpha, beta = np.ones(1, np.float32), np.zeros(1, np.float32)
        with ExitStack() as cleanup:
            x, w, convolution, y = self._describe(work, cleanup)
            self._call(
                "cudnnConvolutionForward",
                *(self._handle, alpha.ctypes.data, x, arrays[0], w, arrays[1], convolution),
                *(self._algorithm([x, w, convolution, y], size), workspace, size),
                *(beta.ctypes.data, y, arrays[2]),
            )

    def _describe(self, work: Convolution, cleanup: ExitStack) -> list[c_void_p]:
        """cuDNN takes sizes in the order NCHW, whatever the order in memory."""
        descriptors: list[c_void_p] = []
        for kind in (*_KINDS, "Tensor"):
            descriptors.append(self._create(f"cudnnCreate{kind}Descriptor"))
            cleanup.callback(self._call, f"cudnnDestroy{kind}Descriptor", descriptors[-1])
        (x, w, convolution, y), type = descriptors, DATA_TYPES[work.element]
        input, kernel, output = ((n, c, h, w) for n, h, w, c in (work.input, work.kernel, work.output))
        self._call("cudnnSetTensor4dDescriptor", x, NHWC, type, *input)
        self._call("cudnnSetTensor4dDescriptor", y, NHWC, type, *output)
        self._call("cudnnSetFilter4dDescriptor", w, type, NHWC, *kernel)
        window = *work.padding, *work.strides, *work.dilations
        self._call(
            "cudnnSetConvolution2dDescriptor", convolution, *window, CROSS_CORRELATION, DATA_TYPES[hlo.F32]
        )
        self._call("cudnnSetConvolutionMathType", convolution, TENSOR_OP_MATH)
        return descriptors

    def _algorithm(self, descriptors: list[c_void_p], size: int) -> int:
        """The quicker one, if it takes this convolution and fits the workspace."""
        name, needed = "cudnnGetConvolutionForwardWorkspaceSize", c_size_t()
        status = getattr(self._functions, name)(
            self._handle, *descriptors, IMPLICIT_PRECOMP_GEMM, byref(needed)
        )
        if status in NOT_SUPPORTED:
            return IMPLICIT_GEMM
        self._check(name, status)
        return IMPLICIT_PRECOMP_GEMM if needed.value <= size else IMPLICIT_GEMM
