"""NVIDIA's libraries. `cuda-bindings` does not cover them, so they are called through ctypes."""

import ctypes
from collections.abc import Sequence
from importlib import import_module
from typing import Any, ClassVar

from xdsl_hlo.analysis.gpu import WORKSPACE_ALIGNMENT
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.plan import LibraryCall
from xdsl_hlo.runtime.cuda.device import address_of


def load_library(name: str) -> Any:
    try:
        return ctypes.CDLL(import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise hlo.HloError(f"cannot load {name}; pip install 'xdsl-hlo[cuda]' brings it: {cause}") from None


class Library:
    """One handle, whose work goes to `stream`. The device's context has to be current."""

    NAME: ClassVar[str]
    # The functions that make a handle, give it a stream, and describe a status.
    BASICS: ClassVar[tuple[str, str, str]]
    SIGNATURES: ClassVar[dict[str, list[Any]]]

    def __init__(self, stream: int):
        self._functions, (create, set_stream, describe) = load_library(self.NAME), self.BASICS
        basics = {create: [ctypes.c_void_p], set_stream: [ctypes.c_void_p] * 2, describe: [ctypes.c_int]}
        for name, parameters in (basics | self.SIGNATURES).items():
            getattr(self._functions, name).argtypes = parameters
        getattr(self._functions, describe).restype = ctypes.c_char_p
        self._handle = self._create(create)
        self._call(set_stream, self._handle, stream)

    def _call(self, name: str, *arguments: Any) -> None:
        self._check(name, getattr(self._functions, name)(*arguments))

    def _check(self, name: str, status: int) -> None:
        if status:
            raise hlo.HloError(f"{name} failed: {getattr(self._functions, self.BASICS[2])(status).decode()}")

    def _create(self, name: str) -> ctypes.c_void_p:
        self._call(name, ctypes.byref(made := ctypes.c_void_p()))
        return made

    def run(self, call: LibraryCall, addresses: Sequence[int]) -> None:
        """The workspace has the same size wherever the arena lies, so that the same algorithm is chosen."""
        *arrays, workspace = (address_of(span.place, addresses) for span in call.reads + call.writes)
        size = call.writes[-1].size - WORKSPACE_ALIGNMENT
        self._run(call.work, arrays, workspace + -workspace % WORKSPACE_ALIGNMENT, size)

    def _run(self, work: Any, arrays: Sequence[int], workspace: int, size: int) -> None:
        raise NotImplementedError
