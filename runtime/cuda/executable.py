"""A module compiled for a GPU, ready to call."""

import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from xdsl_hlo.analysis.memory import memory_of
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import aliased_leaves
from xdsl_hlo.evaluator.arguments import checked_leaves, flatten_arguments, unflatten
from xdsl_hlo.lowering.gpu import plan
from xdsl_hlo.lowering.gpu.program import emit_program
from xdsl_hlo.lowering.gpu.vectors import VECTOR_BYTES
from xdsl_hlo.lowering.walk import HostCall, Place
from xdsl_hlo.runtime.cuda.device import Device, Handle, address_of
from xdsl_hlo.runtime.cuda.dlpack import DeviceArray, download, on_device
from xdsl_hlo.runtime.executable import overlapping
from xdsl_hlo.runtime.host import Host, resolve_targets
from xdsl_hlo.runtime.workspace import Array

# A graph holds its buffers' addresses, so there is one for each of the latest few sets of them.
KEPT_GRAPHS = 4


class _Lease:
    """The use of some memory. It ends when the last array that refers to it is dropped."""

    def __init__(self, memory: Handle):
        self.memory = memory


class _Buffers:
    """The memory of one argument or result, which comes back once it is dropped.

    The same addresses can replay the same graphs. Two buffers are enough for `x = step(x)`.
    """

    def __init__(self, device: Device, shape: hlo.Shape):
        self._device, self._shape = device, shape
        self._known: list[tuple[Handle, weakref.ref[_Lease]]] = []

    def take(self) -> DeviceArray:
        idle, busy = None, []
        for known in self._known:
            if known[1]() is None:
                idle = idle or known[0]
            else:
                busy = [known]
        lease = _Lease(idle or self._device.allocate(self._shape.bytes))
        self._known = [*busy, (lease.memory, weakref.ref(lease))]
        return DeviceArray(self._device, lease.memory.value, self._shape, lease)


class GpuExecutable:
    """Call it with an array, or nested tuple of them, for each parameter.

    With NumPy arrays alone the results are NumPy arrays. If any argument is on the GPU, the results
    stay there too. `module` is the planned module, and `memory` the device's bytes that a call takes.
    """

    def __init__(
        self, module: hlo.HloModuleOp, device: Device, custom_calls: Mapping[str, Any] | None = None
    ):
        self.module, self.memory, self.program = module, memory_of(module), emit_program(module)
        self._device, self._aliases = device, aliased_leaves(module)
        self._parameters = [parameter.any_shape for parameter in module.entry.parameters]
        self._result = module.entry.root.any_shape
        calls = [step for step in plan.all_steps(self.program.steps) if isinstance(step, HostCall)]
        self._targets = resolve_targets(calls, custom_calls)
        self._inputs = [_Buffers(device, leaf) for shape in self._parameters for leaf in shape.leaves]
        self._owners = [number for number, shape in enumerate(self._parameters) for _ in shape.leaves]
        self._outputs = [_Buffers(device, leaf) for leaf in self._result.leaves]
        self._graphs: dict[tuple[int, ...], dict[plan.Batch, Any]] = {}
        self._is_running = False
        with device.held():
            self._code = device.load(self.program)
            self._arena = device.allocate(self.memory.temp_bytes)
        self._constants = self.to_device(np.frombuffer(self.program.constants, np.uint8))

    def to_device(self, array: Any) -> DeviceArray:
        """An array to pass to any number of calls at little cost. One that is on the host is copied."""
        if (shared := on_device(self._device, array, "the array")) is not None:
            return shared
        array = np.asarray(array, order="C")
        with self._device.held():
            return self._filled(
                _Buffers(self._device, hlo.Shape(hlo.element_of(array.dtype), array.shape)), array
            )

    def __call__(
        self,
        *arguments: Any,
        donate: Collection[int] = (),
        infeed: Iterable[Any] = (),
        outfeed: Callable[[Any], object] | None = None,
    ) -> Any:
        """Run the module. It may overwrite the device arrays at the positions in `donate`, and no others."""
        given = self._leaves(arguments)
        stays = any(isinstance(leaf, DeviceArray) for leaf in given)
        with self._device.held():
            if self._is_running:
                raise hlo.HloError("a GPU executable has one arena, so its own callback cannot call it")
            self._is_running = True
            try:
                # Other libraries may still be writing our arguments, or reading results that we reuse.
                self._device.synchronize(everything=stays)
                inputs, outputs = self._buffers(given, donate)
                addresses = self._constants.address, self._arena.value, *(x.address for x in inputs + outputs)
                graphs, host = self._graphs_for(addresses), Host((), self._targets, infeed, outfeed)
                _Run(self._device, self._code, addresses, graphs, host).steps(self.program.steps)
            finally:
                self._is_running = False
            results: list[Any] = [
                x if stays and x.dtype.itemsize else download(self._device, x.address, x.hlo_shape)
                for x in outputs
            ]
            return unflatten(self._result, results)

    def profile(self, *arguments: Any, repeat: int = 3) -> NoReturn:
        raise hlo.HloError(
            "only the target cpu can be profiled. On a GPU, Nsight Systems shows each kernel under its "
            "instruction's name: nsys profile --cuda-graph-trace=node"
        )

    def _leaves(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """The GPU is idle meanwhile, so our own arrays take the shortest way."""
        shapes = [type(x) is DeviceArray and x.gpu is self._device and x.hlo_shape for x in arguments]
        if shapes == self._parameters:
            return arguments
        return flatten_arguments(self._parameters, arguments, self._checked)

    def _checked(self, shape: hlo.Shape, value: Any, what: str) -> Any:
        if (array := on_device(self._device, value, what)) is None:
            return checked_leaves(shape, value, what)[0]
        if array.hlo_shape != shape:
            raise hlo.HloError(f"{what} must be {shape}, but got {array.hlo_shape}")
        return array

    def _filled(self, buffers: _Buffers, source: Array | DeviceArray) -> DeviceArray:
        array = buffers.take()
        if not (size := array.hlo_shape.bytes):
            return array
        if isinstance(source, DeviceArray):
            self._device.copy(array.address, source.address, size)
        else:
            self._device.upload(array.address, source)
        return array

    def _buffers(
        self, given: Sequence[Any], donate: Collection[int]
    ) -> tuple[list[DeviceArray], list[DeviceArray]]:
        """An aliased output is computed in its argument, so one that must stay as it is gets copied."""
        usable = {
            i: x for i, x in enumerate(given) if isinstance(x, DeviceArray) and not x.address % VECTOR_BYTES
        }
        shared = (
            [[*usable][i] for i in overlapping([x.stand_in() for x in usable.values()])] if donate else []
        )
        outputs: list[DeviceArray] = []
        for leaf, (buffers, shape) in enumerate(zip(self._outputs, self._result.leaves)):
            if (source := self._aliases.get(leaf)) is None:
                outputs.append(buffers.take())
            elif source in usable and self._owners[source] in donate and source not in shared:
                outputs.append(DeviceArray(self._device, usable[source].address, shape, usable[source].owner))
            else:
                outputs.append(self._filled(buffers, given[source]))
                usable[source] = outputs[-1]
        return [usable.get(i) or self._filled(self._inputs[i], x) for i, x in enumerate(given)], outputs

    def _graphs_for(self, addresses: tuple[int, ...]) -> dict[plan.Batch, Any]:
        self._graphs[addresses] = self._graphs.pop(addresses, {})
        if len(self._graphs) > KEPT_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        return self._graphs[addresses]


class _Run:
    """One call's way through the plan."""

    def __init__(
        self, device: Device, code: Any, addresses: Sequence[int], graphs: dict[plan.Batch, Any], host: Host
    ):
        self.device, self.code, self.addresses, self.graphs, self.host = device, code, addresses, graphs, host

    def steps(self, steps: Sequence[plan.Step]) -> None:
        for step in steps:
            match step:
                case plan.Batch():
                    if step not in self.graphs:
                        self.graphs[step] = self.device.record(self.code, step, self.addresses)
                    self.device.launch(self.graphs[step])
                case plan.While():
                    while self._read(step.flag, hlo.Shape(hlo.PRED)):
                        self.steps(step.body)
                case plan.Repeat():
                    for _ in range(step.trips):
                        self.steps(step.body)
                case plan.Switch():
                    selector = int(self._read(step.selector, hlo.Shape(step.element)))
                    number = int(not selector) if step.element is hlo.PRED else selector
                    self.steps(step.branches[number if 0 <= number < len(step.branches) else -1])
                case HostCall():
                    self._host_call(step)

    def _read(self, place: Place, shape: hlo.Shape) -> Array:
        return download(self.device, address_of(place, self.addresses), shape)

    def _host_call(self, call: HostCall) -> None:
        shapes = [leaf for operand in call.op.inputs for leaf in operand.any_shape.leaves]
        self.device.synchronize()
        results = self.host.results(call.op, list(map(self._read, call.inputs, shapes)))
        for place, shape, result in zip(call.outputs, call.op.any_shape.leaves, results):
            if shape.bytes:
                array = np.asarray(result, shape.element.dtype, order="C")
                self.device.upload(address_of(place, self.addresses), array)
