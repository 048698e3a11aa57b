"""The calls that native code makes back into Python: custom calls, infeed, outfeed and communication."""

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.arguments import checked_leaves, unflatten
from xdsl_hlo.evaluator.custom_calls import resolve
from xdsl_hlo.evaluator.semantics import token
from xdsl_hlo.lowering.cpu.frame import Entry
from xdsl_hlo.lowering.walk import HostCall, Place
from xdsl_hlo.runtime.link import Link
from xdsl_hlo.runtime.workspace import Array

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_size_t), ctypes.c_int64)
_POLL = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64))

Target = Callable[[Sequence[Array]], Sequence[Array]]


def resolve_targets(
    calls: Sequence[HostCall], extra: Mapping[str, Any] | None
) -> dict[hlo.Instruction, Target]:
    return {call.op: resolve(call.op, extra) for call in calls if isinstance(call.op, hlo.CustomCallOp)}


class Host:
    """Serves one run of a module. An exception ends the run, and is kept in `error`."""

    def __init__(
        self,
        calls: Sequence[HostCall],
        targets: Mapping[hlo.Instruction, Target],
        infeed: Iterable[Any],
        outfeed: Callable[[Any], object] | None,
        peers: Link | None = None,
    ):
        self._peers = peers
        self._calls, self._targets, self._infeed, self._outfeed = calls, targets, iter(infeed), outfeed
        self.error: BaseException | None = None

    def callbacks(self) -> dict[Entry, Any]:
        """In a group, a long loop also has to notice that another member has failed."""
        polling = {Entry.POLL: _POLL(self._poll)} if self._peers else {}
        return {Entry.HOST: _CALLBACK(self._serve), **polling}

    def _poll(self, stop: Any) -> None:
        try:
            if self._peers is not None:
                self._peers.check()
        except BaseException as error:
            self.error, stop[0] = error, 1

    def _serve(self, frame: Any, number: int) -> bool:
        try:
            op, inputs, outputs = self._calls[number]
            shapes = [leaf for operand in op.inputs for leaf in operand.any_shape.leaves]
            operands = [_view(frame, place, shape) for place, shape in zip(inputs, shapes)]
            buffers = [_view(frame, place, shape) for place, shape in zip(outputs, op.any_shape.leaves)]
            if isinstance(op, hlo.GroupInstruction) and self._peers is not None:
                self._peers.serve(op, operands, buffers)
            else:
                # Copies, because the function may keep or change what it is given.
                for buffer, result in zip(buffers, self.results(op, [x.copy() for x in operands])):
                    buffer[...] = result
        except BaseException as error:
            self.error = error
        return self.error is not None

    def results(self, op: hlo.Instruction, operands: list[Array]) -> Sequence[Array]:
        if isinstance(op, hlo.InfeedOp):
            for value in self._infeed:
                return checked_leaves(op.any_shape, (value, None), f"infeed %{op.id}")
            raise hlo.HloError(f"infeed %{op.id}: there are no more values to read")
        if isinstance(op, hlo.OutfeedOp):
            if self._outfeed is not None:
                self._outfeed(unflatten(op.inputs[0].any_shape, operands))
            return [token()]
        op.require(op in self._targets, "runs only in a group")
        return self._targets[op](operands)


def _view(frame: Any, place: Place, shape: hlo.Shape) -> Array:
    if not shape.bytes:
        return np.empty(shape.dims, shape.element.dtype)
    memory = (ctypes.c_char * shape.bytes).from_address(frame[place.entry] + place.offset)
    return np.frombuffer(memoryview(memory), shape.element.dtype).reshape(shape.dims)
