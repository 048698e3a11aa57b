"""Arrays in a device's memory, which other libraries give and take through DLPack without a copy."""

import ctypes
from ctypes import c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object
from types import SimpleNamespace
from typing import Any

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.runtime.cuda.device import Device
from xdsl_hlo.runtime.workspace import Array

HOST, CUDA = 1, 2  # DLDeviceType

# DLDataTypeCode. DLPack packs two 4-bit integers in a byte, which we do not.
_CODES = {"signed": 0, "unsigned": 1, "float": 2, "complex": 5, "pred": 6}
_TYPES = {
    element: (
        {hlo.BF16: 4, hlo.F8E4M3FN: 10, hlo.F8E5M2: 12}.get(element, _CODES[element.kind]),
        8 * element.bytes,
    )
    for element in hlo.ELEMENTS.values()
    if element.bits not in (0, 4)
}
_ELEMENTS = {type: element for element, type in _TYPES.items()}

_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """DLTensor, with which a capsule's DLManagedTensor starts."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    @staticmethod
    def inside(capsule: Any) -> "Tensor":
        return Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))


class DeviceArray:
    """A C-contiguous array on a device. `numpy.asarray` copies it to the host.

    Its memory stays valid for as long as `owner` lives.
    """

    def __init__(self, device: Device, address: int, shape: hlo.Shape, owner: object):
        self.gpu, self.address, self.hlo_shape, self.owner = device, address, shape, owner

    @property
    def shape(self) -> hlo.Dims:
        return self.hlo_shape.dims

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.hlo_shape.element.dtype

    def __repr__(self) -> str:
        return f"DeviceArray({self.hlo_shape})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a device array cannot be read on the host without a copy")
        with self.gpu.held():
            self.gpu.synchronize(everything=True)
            return np.asarray(download(self.gpu, self.address, self.hlo_shape), dtype)

    def stand_in(self) -> Array:
        """A NumPy array with the same address and size, which keeps the memory alive. It must not be read."""
        size = self.dtype.itemsize
        type = f"<c{size}" if self.dtype.kind == "c" else f"<u{size}"
        interface = {"version": 3, "shape": self.shape, "typestr": type, "data": (self.address, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.owner))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.gpu.dlpack

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """The array is complete before anyone gets it, so no stream has to wait.

        NumPy makes the capsule, because a deleter has to be native code. Only its device and type change.
        """
        if copy or dl_device not in (None, self.gpu.dlpack) or self.hlo_shape.element not in _TYPES:
            raise BufferError(f"{self} can only be shared as it is, and only if DLPack has its type")
        capsule = self.stand_in().__dlpack__()
        tensor = Tensor.inside(capsule)
        tensor.device_type, tensor.device_id = self.gpu.dlpack
        tensor.code, tensor.bits = _TYPES[self.hlo_shape.element]
        return capsule


def download(device: Device, address: int, shape: hlo.Shape) -> Array:
    array = np.empty(shape.dims, shape.element.dtype)
    if shape.bytes:
        device.download(array, address)
    return array


def on_device(device: Device, value: Any, what: str) -> DeviceArray | None:
    """The value as a device array, or None if it is on the host."""
    if isinstance(value, DeviceArray) and value.gpu is device:
        return value
    where = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (HOST, 0)
    if where[0] != CUDA:
        return None
    if tuple(where) != device.dlpack:
        raise hlo.HloError(f"{what} is on GPU {where[1]}, which is not where the executable runs")
    try:
        capsule = value.__dlpack__(stream=device.stream)
    except (BufferError, RuntimeError, TypeError) as error:
        raise hlo.HloError(f"{what} cannot be shared through DLPack: {error}") from None
    # The capsule is not marked as used, so dropping it is what gives the memory back.
    tensor = Tensor.inside(capsule)
    if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _ELEMENTS:
        raise hlo.HloError(f"{what} has a type that HLO lacks")
    shape = hlo.Shape(_ELEMENTS[tensor.code, tensor.bits], tuple(tensor.shape[d] for d in range(tensor.ndim)))
    moving = [d for d, size in enumerate(shape.dims) if size > 1]
    if shape.size and tensor.strides and any(tensor.strides[d] != shape.strides[d] for d in moving):
        raise hlo.HloError(f"{what} is on the GPU, and has to be C-contiguous there")
    return DeviceArray(device, (tensor.data or 0) + tensor.byte_offset, shape, capsule)
