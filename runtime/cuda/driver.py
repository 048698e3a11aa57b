"""A real GPU, through the CUDA driver's API in `cuda-bindings`."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from xdsl_hlo.analysis.gpu import THREADS
from xdsl_hlo.analysis.memory import format_bytes
from xdsl_hlo.analysis.target import PTX_VERSIONS
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.plan import Batch, Convolution, Launch, LibraryCall, Product, all_steps
from xdsl_hlo.lowering.gpu.program import Program
from xdsl_hlo.lowering.gpu.ptx import ptx_of
from xdsl_hlo.runtime.cuda.cublas import Cublas
from xdsl_hlo.runtime.cuda.cudnn import Cudnn
from xdsl_hlo.runtime.cuda.device import Device, Handle, arguments_of
from xdsl_hlo.runtime.cuda.dlpack import CUDA
from xdsl_hlo.runtime.cuda.library import Library
from xdsl_hlo.runtime.workspace import Array

_LIBRARIES = {Product: Cublas, Convolution: Cudnn}
_NO_DEVICE = 'there is no CUDA device; target="cuda-sim" runs without one'
_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": _NO_DEVICE,
    "CUDA_ERROR_OUT_OF_MEMORY": "the GPU is out of memory",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "the NVIDIA driver is too old",
}


@cache
def first_gpu() -> "Gpu":
    """The first of those that CUDA_VISIBLE_DEVICES leaves."""
    try:
        return Gpu(import_module("cuda.bindings.driver"))
    except ImportError:
        raise hlo.HloError("the target cuda needs cuda-bindings: pip install 'xdsl-hlo[cuda]'") from None


class Gpu(Device):
    """It works in the device's primary context, which other libraries in the process share."""

    def __init__(self, api: Any):
        super().__init__()
        self._api, self.dlpack = api, (CUDA, 0)
        self._libraries: dict[type, Library] = {}
        try:
            self._call("cuInit", 0)
        except (RuntimeError, OSError) as error:
            raise hlo.HloError(
                f'there is no NVIDIA driver; target="cuda-sim" runs without one: {error}'
            ) from None
        if not self._call("cuDeviceGetCount"):
            raise hlo.HloError(_NO_DEVICE)
        device, attributes = self._call("cuDeviceGet", 0), api.CUdevice_attribute
        major = self._call(
            "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        minor = self._call(
            "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
        # The driver compiles PTX for any later architecture.
        self.sm = max((sm for sm in PTX_VERSIONS if sm <= 10 * major + minor), default=0)
        if not self.sm:
            raise hlo.HloError(
                f"the GPU is sm_{major}{minor}, and the oldest supported is sm_{min(PTX_VERSIONS)}"
            )
        self._context = self._call("cuDevicePrimaryCtxRetain", device)
        with self._current():
            flags = int(api.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self._stream, self._recording = (self._call("cuStreamCreate", flags) for _ in range(2))
        self.stream = int(self._stream)

    def _call(self, name: str, *arguments: Any) -> Any:
        """Each function gives its status, and then its result if it has one."""
        status, *results = getattr(self._api, name)(*arguments)
        if status != self._api.CUresult.CUDA_SUCCESS:
            failure = f"{name} failed with {status.name}"
            raise hlo.HloError(f"{_ADVICE[status.name]}: {failure}" if status.name in _ADVICE else failure)
        return results[0] if results else None

    @contextmanager
    def _current(self) -> Generator[None]:
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent")

    def allocate(self, size: int) -> Handle:
        try:
            address = int(self._call("cuMemAlloc", max(1, size)))
        except hlo.HloError as error:
            raise hlo.HloError(f"cannot allocate {format_bytes(size)}: {error}") from None
        return Handle(self, address, partial(self._call, "cuMemFree", address))

    def upload(self, address: int, array: Array) -> None:
        self._call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self._stream)
        self.synchronize()  # the array may be pinned memory, which is read only later

    def download(self, array: Array, address: int) -> None:
        self._call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, self._stream)
        self.synchronize()

    def copy(self, target: int, source: int, size: int) -> None:
        self._call("cuMemcpyDtoDAsync", target, source, size, self._stream)

    def synchronize(self, everything: bool = False) -> None:
        if everything:
            self._call("cuCtxSynchronize")
        else:
            self._call("cuStreamSynchronize", self._stream)

    def load(self, program: Program) -> Handle | None:
        for step in all_steps(program.steps):
            if isinstance(step, LibraryCall) and (kind := type(step.work)) not in self._libraries:
                self._libraries[kind] = _LIBRARIES[kind](int(self._recording))
        if not program.kernels:
            return None
        module = self._call("cuModuleLoadData", ptx_of(program).encode() + b"\0")
        code = Handle(self, {}, partial(self._call, "cuModuleUnload", module))
        for kernel, name in program.kernels.items():
            code.value[kernel] = self._call("cuModuleGetFunction", module, name.encode())
        return code

    def record(self, code: Handle, batch: Batch, addresses: Sequence[int]) -> Handle:
        graph, added = self._call("cuGraphCreate", 0), list[Any]()
        try:
            for node, needs in zip(batch.nodes, batch.needs):
                where = graph, [added[number] for number in needs], len(needs)
                if isinstance(node, Launch):
                    added.append(self._add_kernel(where, code.value[node.kernel], node, addresses))
                else:
                    added.append(self._add_library_call(where, node, addresses))
            ready = self._call("cuGraphInstantiate", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)
        return Handle(self, ready, partial(self._call, "cuGraphExecDestroy", ready))

    def _add_kernel(
        self, where: Sequence[Any], function: Any, launch: Launch, addresses: Sequence[int]
    ) -> Any:
        """The driver takes a pointer to each argument, and copies their values before it returns."""
        values = np.array(arguments_of(launch, addresses), np.uint64)
        pointers = np.arange(len(values), dtype=np.uint64) * 8 + values.ctypes.data
        node = self._api.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = function, pointers.ctypes.data
        node.gridDimX, node.gridDimY, node.gridDimZ = launch.kernel.blocks, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = THREADS, 1, 1
        node.sharedMemBytes = launch.kernel.shared_bytes
        return self._call("cuGraphAddKernelNode", *where, node)

    def _add_library_call(self, where: Sequence[Any], call: LibraryCall, addresses: Sequence[int]) -> Any:
        """What the library would launch is captured as a graph, which becomes one node of ours."""
        mode = self._api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._call("cuStreamBeginCapture", self._recording, mode)
        child = None
        try:
            try:
                self._libraries[type(call.work)].run(call, addresses)
            finally:
                child = self._call("cuStreamEndCapture", self._recording)
            return self._call("cuGraphAddChildGraphNode", *where, child)
        finally:
            if child is not None:
                self._call("cuGraphDestroy", child)

    def launch(self, graph: Handle) -> None:
        self._call("cuGraphLaunch", graph.value, self._stream)
