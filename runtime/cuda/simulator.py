"""The device of the target `cuda-sim`: host memory, host threads, and NumPy in place of the libraries.

It takes every liberty that a GPU has. New memory is poisoned, and a graph's nodes run in the order
furthest from the schedule's that their edges allow.
"""

import ctypes
import heapq
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xdsl_hlo.analysis.target import DEFAULT_SM
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.plan import Batch, Convolution, Launch, Node, Product
from xdsl_hlo.lowering.gpu.program import Program
from xdsl_hlo.runtime.cuda.cublas import DATA_TYPES, Call, Matrices
from xdsl_hlo.runtime.cuda.device import Device, Handle, address_of, arguments_of
from xdsl_hlo.runtime.cuda.dlpack import HOST
from xdsl_hlo.runtime.cuda.threads import POISON, HostKernels
from xdsl_hlo.runtime.workspace import Array, Block

_ELEMENTS = {number: element for element, number in DATA_TYPES.items()}


class _Code(NamedTuple):
    program: Program
    kernels: HostKernels


@cache
def simulator() -> "Simulator":
    return Simulator()


class Simulator(Device):
    sm, dlpack = DEFAULT_SM, (HOST, 0)

    def allocate(self, size: int) -> Handle:
        memory = [Block(size).view((size,), np.dtype(np.uint8))]
        memory[0][:] = POISON
        return Handle(self, memory[0].ctypes.data, memory.clear)

    def upload(self, address: int, array: Array) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array: Array, address: int) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def synchronize(self, everything: bool = False) -> None:
        """All work is done by the time that it has been given."""

    def load(self, program: Program) -> _Code:
        return _Code(program, HostKernels(program.llvm))

    def record(self, code: _Code, batch: Batch, addresses: Sequence[int]) -> list[Callable[[], None]]:
        def action(node: Node) -> Callable[[], None]:
            if not isinstance(node, Launch):
                work, arrays = (
                    node.work,
                    [address_of(x.place, addresses) for x in (*node.reads, node.writes[0])],
                )
                return (
                    partial(multiply, Call.of(work, arrays))
                    if isinstance(work, Product)
                    else partial(convolve, work, arrays)
                )
            name, kernel = code.program.kernels[node.kernel], node.kernel
            return partial(
                code.kernels.launch, name, kernel.blocks, kernel.shared_bytes, arguments_of(node, addresses)
            )

        return [action(batch.nodes[number]) for number in latest_first(batch.needs)]

    def launch(self, graph: list[Callable[[], None]]) -> None:
        for action in graph:
            action()


def latest_first(needs: Sequence[Sequence[int]]) -> Iterator[int]:
    """The nodes, always taking the last of those that are ready."""
    waiting, users = list(map(len, needs)), [list[int]() for _ in needs]
    for number, earlier in enumerate(needs):
        for other in earlier:
            users[other].append(number)
    ready = sorted(-number for number, count in enumerate(waiting) if not count)
    while ready:
        yield (number := -heapq.heappop(ready))
        for user in users[number]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, -user)


def _bytes_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address))


def multiply(call: Call) -> None:
    """What cublasGemmStridedBatchedEx computes."""

    def view(matrices: Matrices, rows: int, columns: int, is_transposed: bool) -> Array:
        if is_transposed:
            return view(matrices, columns, rows, False).mT
        element, dims = _ELEMENTS[matrices.data_type], (call.batch, rows, columns)
        strides = [element.bytes * stride for stride in (matrices.stride, 1, matrices.leading)]
        size = element.bytes + sum((count - 1) * stride for count, stride in zip(dims, strides))
        return np.ndarray(dims, element.dtype, _bytes_at(matrices.address, size), 0, strides)

    c = view(call.c, call.m, call.n, False)
    a, b = view(call.a, call.m, call.k, call.transpose_a), view(call.b, call.k, call.n, call.transpose_b)
    with np.errstate(all="ignore"):
        c[...] = a.astype(c.dtype) @ b.astype(c.dtype)


def convolve(work: Convolution, arrays: Sequence[int]) -> None:
    """What cudnnConvolutionForward computes."""

    def view(address: int, dims: hlo.Dims) -> Array:
        return np.ndarray(dims, work.element.dtype, _bytes_at(address, hlo.Shape(work.element, dims).bytes))

    x, kernel, result = map(view, arrays, (work.input, work.kernel, work.output))
    padded = np.pad(x.astype(np.float32), [(0, 0), *zip(work.padding, work.padding), (0, 0)])
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(work.kernel[1:3], work.dilations)]
    (u, v), (a, b) = work.strides, work.dilations
    windows = sliding_window_view(padded, (1, *reach, 1))[:, ::u, ::v, :, 0, ::a, ::b, 0]
    with np.errstate(all="ignore"):
        result[...] = np.tensordot(windows, kernel.astype(np.float32), ((4, 5, 3), (1, 2, 3)))
