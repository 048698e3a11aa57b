"""A compiled module, ready to call."""

import ctypes
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import verify
from xdsl_hlo.evaluator.arguments import flatten_arguments, unflatten
from xdsl_hlo.lowering.cpu.frame import Entry
from xdsl_hlo.lowering.cpu.program import ENTRY_POINT
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers
from xdsl_hlo.runtime.bridge import bridge, descriptor
from xdsl_hlo.runtime.host import Host, resolve_targets
from xdsl_hlo.runtime.image import Image
from xdsl_hlo.runtime.link import Link
from xdsl_hlo.runtime.native import NativeCode
from xdsl_hlo.runtime.threads import pool
from xdsl_hlo.runtime.workspace import Array, Block, Workspace

_CONTIGUOUS_AND_ALIGNED = 0x101  # NumPy's flag bits


class KernelTime(NamedTuple):
    op: hlo.Instruction
    seconds: float


class Executable:
    """Call it with one NumPy array, or nested tuple of them, for each parameter.

    It is made from a planned module, or from the image of one. `memory` is the bytes that a call takes.
    """

    def __init__(
        self,
        planned: hlo.HloModuleOp | Image,
        custom_calls: Mapping[str, Any] | None = None,
        profile: bool = False,
    ):
        program = planned if isinstance(planned, Image) else Image.of(_verified(planned), profile)
        self._module, self.memory = program.module, program.memory
        self._custom_calls = custom_calls
        self._parameters = program.parameters
        self._expected = [
            (s.element.dtype, s.dims) if isinstance(s, hlo.Shape) else (None, None) for s in self._parameters
        ]
        self._result = result = program.result
        self._is_flat_tuple = isinstance(result, hlo.TupleShape) and result.items == result.leaves
        self._aliases = program.aliases
        self._idle: list[Workspace] = []  # one for each call that has ever been running at once

        self._host_calls, self._timed, self._threads = program.host_calls, program.timed, program.threads
        self._targets = resolve_targets(program.host_calls, custom_calls)
        self._code = NativeCode(program.code)
        self._constants = Block(len(program.constants)).view((len(program.constants),), np.dtype(np.uint8))
        self._constants[:] = np.frombuffer(program.constants, np.uint8)
        self._times = np.zeros(len(program.timed), np.int64)
        self._native = bridge().call
        self._entries = {
            Entry.POLL: bridge().poll_address,
            Entry.TIMES: self._times.ctypes.data,
            Entry.CONSTANTS: self._constants.ctypes.data,
        }
        if self._threads > 1:
            self._entries |= {Entry.POOL: pool().address, Entry.RUN: pool().run_address}
        self._function = self._code.address(ENTRY_POINT), program.frame_size
        self._descriptor = descriptor(*self._function, self._entries)

    @property
    def module(self) -> hlo.HloModuleOp:
        """The planned module that it runs."""
        return self._module()

    def __call__(
        self,
        *arguments: Any,
        donate: Collection[int] = (),
        infeed: Iterable[Any] = (),
        outfeed: Callable[[Any], object] | None = None,
        peers: Link | None = None,
    ) -> Any:
        """Run the module. It may overwrite the arguments at the positions in `donate`, and no others."""
        inputs = arguments if self._are_ready(arguments) else flatten_arguments(self._parameters, arguments)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.memory.temp_bytes, self._result.leaves)
        try:
            if self._aliases:
                inputs, outputs = self._aliased_buffers(workspace, list(inputs), donate)
            else:
                outputs = [make(dims, dtype) for make, dims, dtype in workspace.results]
            if self._threads > 1:
                pool().ensure(self._threads)
            if self._host_calls or peers:
                host = Host(self._host_calls, self._targets, infeed, outfeed, peers)
                self._run_with_host([workspace.arena, *inputs, *outputs], host)
            else:
                self._native(self._descriptor, [workspace.arena, *inputs, *outputs])
        finally:
            self._idle.append(workspace)
        if type(self._result) is hlo.Shape:
            return outputs[0]
        return tuple(outputs) if self._is_flat_tuple else unflatten(self._result, outputs)

    def _are_ready(self, arguments: Sequence[Any]) -> bool:
        """The usual case, checked quickly."""
        for array, (dtype, dims) in zip(arguments, self._expected):
            if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != dims:
                return False
            if array.flags.num & _CONTIGUOUS_AND_ALIGNED != _CONTIGUOUS_AND_ALIGNED:
                return False
        return len(arguments) == len(self._expected)

    def _aliased_buffers(
        self, workspace: Workspace, inputs: list[Array], donate: Collection[int]
    ) -> tuple[list[Array], list[Array]]:
        """An aliased output is computed in its argument, so one that must stay as it is gets copied."""
        owners = [number for number, shape in enumerate(self._parameters) for _ in shape.leaves]
        shared = overlapping(inputs) if donate else set()
        outputs: list[Array] = []
        for leaf, (make, dims, dtype) in enumerate(workspace.results):
            if (source := self._aliases.get(leaf)) is None:
                outputs.append(make(dims, dtype))
                continue
            given = inputs[source]
            if owners[source] in donate and given.flags.writeable and source not in shared:
                outputs.append(np.ndarray(dims, dtype, given.reshape(-1).view(np.uint8)))
            else:
                outputs.append(make(dims, dtype))
                inputs[source] = outputs[-1].reshape(-1).view(given.dtype)
                inputs[source][:] = given.reshape(-1)
        return inputs, outputs

    def _run_with_host(self, buffers: list[Array], host: Host) -> None:
        callbacks = host.callbacks()
        entries = self._entries | {
            k: ctypes.cast(f, ctypes.c_void_p).value or 0 for k, f in callbacks.items()
        }
        self._native(descriptor(*self._function, entries), buffers)
        if host.error is not None:
            raise host.error

    def profile(self, *arguments: Any, repeat: int = 3) -> list[KernelTime]:
        """Each kernel's time in one call, slowest first. This compiles the module again, with timers."""
        timed = Executable(self.module, self._custom_calls, profile=True)
        runs: list[Array] = []
        for _ in range(repeat + 1):
            timed._times[:] = 0
            timed(*arguments)
            runs.append(timed._times / 1e9)
        times = zip(timed._timed, np.median(runs[1:], axis=0))
        return sorted(
            (KernelTime(op, total / copies) for (op, copies), total in times), key=lambda time: -time.seconds
        )


def _verified(module: hlo.HloModuleOp) -> hlo.HloModuleOp:
    """A plan that comes from outside may have been edited, and native code would trust it."""
    verify(module)
    verify_buffers(module)
    return module


def overlapping(arrays: Sequence[Array]) -> set[int]:
    """The positions of the arrays that share memory with another."""
    found: set[int] = set()
    reach, furthest = 0, 0
    for (start, end), position in sorted((byte_bounds(array), i) for i, array in enumerate(arrays)):
        if start < reach:
            found |= {position, furthest}
        if end > reach:
            reach, furthest = end, position
    return found
