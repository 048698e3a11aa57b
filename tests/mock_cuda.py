"""A CUDA driver, a cuBLAS and a cuDNN that run on the simulator, and that insist on the documented rules.

Handles, enums and structures are those of `cuda-bindings`. Work on a stream is put off until
something waits for it.
"""

import ctypes
import itertools
import re
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as real

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.plan import Convolution
from xdsl_hlo.lowering.gpu.ptx import ptx_of
from xdsl_hlo.runtime.cuda.cublas import Call, Matrices
from xdsl_hlo.runtime.cuda.simulator import convolve, latest_first, multiply
from xdsl_hlo.runtime.cuda.threads import HostKernels

WITHOUT_CONTEXT = ("cuInit", "cuDevice", "cuCtxPushCurrent")
ACCEPTED = set()  # the functions whose arguments the real bindings have taken


@cache
def has_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def check_argument_types(name, arguments):
    """Where there is no driver, the bindings convert their arguments and only then fail to find it."""
    if name not in ACCEPTED and not has_driver():
        try:
            getattr(real, name)(*arguments)
        except RuntimeError:
            ACCEPTED.add(name)


class Driver:
    """`failures` has the status that a function gives in place of working."""

    def __init__(self, capability=(9, 0), devices=1):
        self.capability, self.devices, self.failures = capability, devices, {}
        self.calls, self.contexts, self.pending = [], 0, []
        self.live, self.memory, self.nvvm, self.capturing = {}, {}, {}, None
        self.numbers = itertools.count(16, 16)

    def __getattr__(self, name):
        return partial(self.call, name) if name.startswith("cu") else getattr(real, name)

    def call(self, name, *arguments):
        check_argument_types(name, arguments)
        assert self.contexts or name.startswith(WITHOUT_CONTEXT), f"{name} needs a current context"
        assert self.capturing is None or name == "cuStreamEndCapture", f"{name} during a capture"
        self.calls.append(name)
        if name in self.failures:
            return getattr(real.CUresult, self.failures[name]), None
        result = getattr(type(self), name.removeprefix("cu"))(self, *arguments)
        return (real.CUresult.CUDA_SUCCESS,) + (result,) * (result is not None)

    def new(self, kind, value=None):
        number = next(self.numbers)
        self.live[kind, number] = value
        return kind(number)

    def get(self, handle):
        return self.live[type(handle), int(handle)]

    def count(self, kind):
        return sum(known is kind for known, _ in self.live)

    def destroy(self, handle):
        del self.live[type(handle), int(handle)]

    def check_memory(self, address, size=0):
        assert any(start <= address and address + size <= start + len(x) for start, x in self.memory.items())

    def ptx_of(self, program):
        """In place of the real function, so that the kernels in a module of PTX can be found again."""
        ptx = ptx_of(program)
        self.nvvm[ptx] = program.llvm
        return ptx

    # Devices and streams

    def Init(self, flags):
        assert flags == 0

    def DeviceGetCount(self):
        return self.devices

    def DeviceGet(self, ordinal):
        return real.CUdevice(ordinal)

    def DeviceGetAttribute(self, attribute, device):
        return self.capability[["MAJOR", "MINOR"].index(attribute.name[-5:])]

    def DevicePrimaryCtxRetain(self, device):
        return self.new(real.CUcontext)

    def CtxPushCurrent(self, context):
        self.get(context)
        self.contexts += 1

    def CtxPopCurrent(self):
        self.contexts -= 1
        return real.CUcontext(0)

    def StreamCreate(self, flags):
        return self.new(real.CUstream)

    def CtxSynchronize(self):
        while self.pending:
            self.pending.pop(0)()

    def StreamSynchronize(self, stream):
        self.get(stream)
        self.CtxSynchronize()

    # Memory

    def MemAlloc(self, size):
        assert size > 0
        memory = np.full(size + 256, 0xFF, np.uint8)
        memory = memory[-memory.ctypes.data % 256 :][:size]
        self.memory[memory.ctypes.data] = memory
        return real.CUdeviceptr(memory.ctypes.data)

    def MemFree(self, address):
        assert not self.pending
        del self.memory[address]

    def copy(self, on_device, target, source, size, stream):
        self.get(stream)
        for side in on_device:
            self.check_memory((target, source)[side], size)
        self.pending.append(partial(ctypes.memmove, target, source, size))

    def MemcpyHtoDAsync(self, *arguments):
        self.copy([0], *arguments)

    def MemcpyDtoHAsync(self, *arguments):
        self.copy([1], *arguments)

    def MemcpyDtoDAsync(self, *arguments):
        self.copy([0, 1], *arguments)

    # Modules and graphs

    def ModuleLoadData(self, image):
        assert image.endswith(b"\0")
        ptx = image[:-1].decode()
        assert int(re.search(r"\.target sm_(\d+)", ptx)[1]) <= 10 * self.capability[0] + self.capability[1]
        return self.new(real.CUmodule, (ptx, HostKernels(self.nvvm[ptx])))

    def ModuleGetFunction(self, module, name):
        ptx, kernels = self.get(module)
        parameters = re.findall(r"\.param \.(\w+)", re.search(rf"\.entry {name.decode()}\(([^)]*)", ptx)[1])
        assert set(parameters) <= {"u64", "b64"}
        return self.new(real.CUfunction, (partial(kernels.launch, name.decode()), len(parameters)))

    def GraphCreate(self, flags):
        return self.new(real.CUgraph, [])

    def add(self, graph, needs, count, action):
        nodes = self.get(graph)
        assert count == len(needs) == len(set(map(int, needs)))
        nodes.append((action, [int(node) - 1 for node in needs]))
        return real.CUgraphNode(len(nodes))

    def GraphAddKernelNode(self, graph, needs, count, node):
        launch, parameters = self.get(node.func)
        assert (node.blockDimX, node.blockDimY, node.blockDimZ, node.gridDimY, node.gridDimZ) == (
            256,
            1,
            1,
            1,
            1,
        )
        assert node.gridDimX > 0 and node.sharedMemBytes <= 48 * 1024 and not node.extra
        pointers = (c_void_p * parameters).from_address(node.kernelParams)
        values = [ctypes.c_uint64.from_address(pointer).value for pointer in pointers]
        return self.add(graph, needs, count, partial(launch, node.gridDimX, node.sharedMemBytes, values))

    def GraphAddChildGraphNode(self, graph, needs, count, child):
        return self.add(graph, needs, count, partial(run_graph, list(self.get(child))))

    def GraphInstantiate(self, graph, flags):
        return self.new(real.CUgraphExec, list(self.get(graph)))

    def GraphLaunch(self, graph, stream):
        self.get(stream)
        self.pending.append(partial(run_graph, self.get(graph)))

    def StreamBeginCapture(self, stream, mode):
        self.capturing = int(stream), []

    def StreamEndCapture(self, stream):
        (captured, nodes), self.capturing = self.capturing, None
        assert captured == int(stream)
        return self.new(real.CUgraph, nodes)

    GraphDestroy = GraphExecDestroy = ModuleUnload = destroy


def run_graph(nodes):
    for number in latest_first([needs for _, needs in nodes]):
        nodes[number][0]()


class Library:
    """`functions` are C functions with the prototypes in NVIDIA's headers, which their callers cannot see."""

    INVALID = 7

    def __init__(self, driver, describe, prototypes):
        self.driver, self.status, self.stream = driver, 0, None
        self.name = ctypes.create_string_buffer(b"THE_STATUS_OF_THE_MOCK")
        self.callbacks = {
            name: ctypes.CFUNCTYPE(c_int, *types)(f) for name, (f, *types) in prototypes.items()
        }
        self.callbacks[describe] = ctypes.CFUNCTYPE(c_void_p, c_int)(lambda _: ctypes.addressof(self.name))
        untyped = ctypes.CFUNCTYPE(c_int)
        self.functions = SimpleNamespace(**{k: ctypes.cast(f, untyped) for k, f in self.callbacks.items()})

    def create(self, handle):
        handle[0] = 2**40
        return 0

    def set_stream(self, handle, stream):
        self.stream = stream
        return self.INVALID * (handle != 2**40)

    def capture(self, is_valid, scalar, factors, workspace, action):
        def run():
            self.driver.check_memory(*workspace)
            ctypes.memset(workspace[0], 0xFF, workspace[1])
            action()

        stream, nodes = self.driver.capturing
        nodes.append((run, []))
        factors = [np.frombuffer(ctypes.string_at(x, scalar().itemsize), scalar)[0] for x in factors]
        return self.status or self.INVALID * (not is_valid or (stream, factors) != (self.stream, [1, 0]))


class Cublas(Library):
    def __init__(self, driver):
        matrix = c_void_p, c_int, c_int, c_longlong
        product = c_void_p, *[c_int] * 5, c_void_p, *matrix, *matrix, c_void_p, *matrix, c_int, c_int, c_int
        prototypes = {
            "cublasCreate_v2": (self.create, ctypes.POINTER(c_void_p)),
            "cublasSetStream_v2": (self.set_stream, c_void_p, c_void_p),
            "cublasSetWorkspace_v2": (self.set_workspace, c_void_p, c_void_p, c_size_t),
            "cublasGemmStridedBatchedEx": (self.gemm, *product),
        }
        super().__init__(driver, "cublasGetStatusName", prototypes)

    def set_workspace(self, handle, address, size):
        self.workspace = address, size
        return self.INVALID * (address % 256 != 0 or size < 16 * 1024)

    def gemm(self, handle, transpose_a, transpose_b, m, n, k, alpha, *rest):
        a, b, c = (Matrices(*rest[first : first + 4]) for first in (0, 4, 9))
        beta, (batch, compute, algorithm) = rest[8], rest[13:]
        scalar = {0: np.float32, 1: np.float64, 4: np.complex64, 5: np.complex128}[c.data_type]
        is_valid = (
            (compute, algorithm) == (68 + 2 * (c.data_type in (1, 5)), -1)
            and a.leading >= (k if transpose_a else m)
            and b.leading >= (n if transpose_b else k)
            and c.leading >= m
        )
        action = partial(multiply, Call(transpose_a, transpose_b, m, n, k, a, b, c, batch))
        return self.capture(is_valid, scalar, (alpha, beta), self.workspace, action)


class Cudnn(Library):
    """`needed` is the workspace of algorithm 1, or None where that is not supported."""

    def __init__(self, driver):
        self.descriptors, self.needed, self.algorithms = {}, 0, []
        pointer, size = c_void_p, ctypes.POINTER(c_size_t)
        prototypes = {
            "cudnnCreate": (self.create, ctypes.POINTER(pointer)),
            "cudnnSetStream": (self.set_stream, pointer, pointer),
            "cudnnSetTensor4dDescriptor": (self.describe, pointer, *[c_int] * 6),
            "cudnnSetFilter4dDescriptor": (self.describe, pointer, *[c_int] * 6),
            "cudnnSetConvolution2dDescriptor": (self.describe, pointer, *[c_int] * 8),
            "cudnnSetConvolutionMathType": (self.describe, pointer, c_int),
            "cudnnGetConvolutionForwardWorkspaceSize": (self.workspace_size, *[pointer] * 5, c_int, size),
            "cudnnConvolutionForward": (
                self.forward,
                *[pointer] * 7,
                c_int,
                pointer,
                c_size_t,
                *[pointer] * 3,
            ),
        }
        for kind in ("Tensor", "Filter", "Convolution"):
            prototypes[f"cudnnCreate{kind}Descriptor"] = partial(self.new, kind), ctypes.POINTER(pointer)
            prototypes[f"cudnnDestroy{kind}Descriptor"] = partial(self.destroy, kind), pointer
        super().__init__(driver, "cudnnGetErrorString", prototypes)

    def new(self, kind, made):
        made[0] = 2**41 + next(self.driver.numbers)
        self.descriptors[made[0]] = [kind]
        return 0

    def destroy(self, kind, descriptor):
        return self.INVALID * (self.descriptors.pop(descriptor)[0] != kind)

    def describe(self, descriptor, *numbers):
        self.descriptors[descriptor] += numbers
        return 0

    def workspace_size(self, *arguments):
        arguments[-1][0] = self.needed or 0
        return 3003 * (self.needed is None)

    def forward(self, handle, alpha, xd, x, wd, w, cd, algorithm, workspace, size, beta, yd, y):
        xd, wd, cd, yd = (self.descriptors[descriptor] for descriptor in (xd, wd, cd, yd))
        element = {2: hlo.F16, 9: hlo.BF16}[type := wd[1]]
        is_valid = (
            xd[:3] == yd[:3] == ["Tensor", 1, type] and wd[:3] == ["Filter", type, 1] and cd[7:] == [1, 0, 1]
        )
        dims = [(n, h, w, c) for n, c, h, w in (xd[3:], wd[3:], yd[3:])]
        action = partial(convolve, Convolution(element, *dims, cd[1:3], cd[3:5], cd[5:7]), (x, w, y))
        self.algorithms.append(algorithm)
        return self.capture(is_valid, np.float32, (alpha, beta), (workspace, size), action)
