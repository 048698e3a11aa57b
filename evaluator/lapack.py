"""The LAPACK routines that JAX's linear algebra calls on the CPU, by way of SciPy.

A target is named like `lapack_sgetrf_ffi`. Leading dimensions are a batch. Each function here
handles one matrix, and returns the target's results in order, with None for one that is unused.
"""

import re
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.semantics import Array

_TARGET = re.compile(r"lapack_([sdcz])(\w+)_ffi")
_ELEMENTS = {"s": hlo.F32, "d": hlo.F64, "c": hlo.C64, "z": hlo.C128}
# Room for LAPACK's blocked algorithms, per column.
_BLOCK = 64
# The status of a routine that was not given its matrix, which holds an infinity or a NaN.
_NOT_FINITE = -4


class Call:
    """SciPy's wrapper of a routine, with the attributes of the op that asks for it."""

    def __init__(self, wrapper: Callable[..., Any], config: Any):
        self.run = wrapper
        self.config = config

    def letter(self, key: str) -> str:
        """Options are LAPACK's own letters, as numbers."""
        return chr(self.config[key])

    @property
    def lower(self) -> bool:
        return self.letter("uplo") == "L"


def _getrf(call: Call, a: Array) -> Sequence[Any]:
    lu, pivots, info = call.run(a)
    return lu, pivots + 1, info  # SciPy counts from 0, LAPACK from 1


def _trsm(call: Call, a: Array, b: Array) -> Sequence[Any]:
    side, transpose = "LR".index(call.letter("side")), "NTC".index(call.letter("trans_x"))
    return [
        call.run(1, a, b, side=side, lower=call.lower, trans_a=transpose, diag=call.letter("diag") == "U")
    ]


def _potrf(call: Call, a: Array) -> Sequence[Any]:
    return call.run(a, lower=call.lower, clean=False)


def _geqrf(call: Call, a: Array) -> Sequence[Any]:
    return call.run(a, lwork=_BLOCK * a.shape[1])[:2]


def _geqp3(call: Call, a: Array, fixed_columns: Array) -> Sequence[Any]:
    if fixed_columns.any():
        raise ValueError("SciPy cannot fix columns in advance")
    return call.run(a)[:3]


def _orgqr(call: Call, a: Array, taus: Array) -> Sequence[Any]:
    return call.run(a, taus, lwork=_BLOCK * a.shape[1])[:1]


def _syevd(call: Call, a: Array) -> Sequence[Any]:
    values, vectors, info = call.run(a, compute_v=call.letter("mode") == "V", lower=call.lower)
    return vectors, values, info


def _gesdd(call: Call, a: Array) -> Sequence[Any]:
    mode = call.letter("mode")
    if not np.isfinite(a).all():  # LAPACK would print a complaint, or never finish
        return a, None, None, None, _NOT_FINITE
    u, values, vt, info = call.run(a, compute_uv=mode != "N", full_matrices=mode == "A")
    return (a, values, None, None, info) if mode == "N" else (a, values, u, vt, info)


def _geev(call: Call, a: Array) -> Sequence[Any]:
    is_real = a.dtype.kind == "f"
    if not np.isfinite(a).all():
        return *[None] * (3 + is_real), _NOT_FINITE
    wanted = [call.letter(key) == "V" for key in ("compute_left", "compute_right")]
    *values, left, right, info = call.run(a, compute_vl=wanted[0], compute_vr=wanted[1])
    vectors = [
        None if not is_wanted else _unpacked(side, values[1]) if is_real else side
        for side, is_wanted in zip((left, right), wanted)
    ]
    return *values, *vectors, info


def _unpacked(vectors: Array, imaginary_parts: Array) -> Array:
    """A real routine stores two conjugate eigenvectors as a column of real and one of imaginary parts."""
    result = vectors + 0j
    for j in np.flatnonzero(imaginary_parts > 0):
        result[:, j] += 1j * vectors[:, j + 1]
        result[:, j + 1] = result[:, j].conj()
    return result


def _gees(call: Call, a: Array) -> Sequence[Any]:
    wanted = call.letter("mode") == "V"
    t, selected, *values, vectors, _, info = call.run(lambda *_: False, a, compute_v=wanted)
    return t, vectors if wanted else None, *values, selected, info


def _gehrd(call: Call, a: Array) -> Sequence[Any]:
    return call.run(a, lo=call.config["low"] - 1, hi=call.config["high"] - 1)


def _sytrd(call: Call, a: Array) -> Sequence[Any]:
    return call.run(a, lower=call.lower)


def _gtsv(call: Call, below: Array, diagonal: Array, above: Array, b: Array) -> Sequence[Any]:
    if len(diagonal) == 1:  # SciPy refuses empty diagonals
        return None, None, None, b / diagonal, diagonal[0] == 0
    return None, None, None, *call.run(below[1:], diagonal, above[:-1], b)[3:]


_ROUTINES: dict[str, Callable[..., Sequence[Any]]] = {
    "getrf": _getrf,
    "trsm": _trsm,
    "potrf": _potrf,
    "geqrf": _geqrf,
    "geqp3": _geqp3,
    "orgqr": _orgqr,
    "ungqr": _orgqr,
    "syevd": _syevd,
    "heevd": _syevd,
    "gesdd": _gesdd,
    "gesvd": _gesdd,
    "geev": _geev,
    "gees": _gees,
    "gehrd": _gehrd,
    "sytrd": _sytrd,
    "hetrd": _sytrd,
    "gtsv": _gtsv,
}


def find(
    target: str, operands: Sequence[hlo.Shape], results: Sequence[hlo.Shape], config: Any, where: str
) -> Callable[..., list[Array]] | None:
    """The function for a target, if it is one of ours."""
    found = _TARGET.fullmatch(target)
    if not found or found[2] not in _ROUTINES:
        return None
    prefix, name = found.groups()
    try:
        library = import_module("scipy.linalg.blas" if name == "trsm" else "scipy.linalg.lapack")
    except ImportError:
        raise hlo.HloError(f"{where} needs SciPy: pip install scipy") from None
    if not hasattr(library, prefix + name):
        return None
    matrix = max(operands, key=lambda shape: shape.rank, default=None)
    if matrix is None or matrix.rank < 2 or matrix.element is not _ELEMENTS[prefix]:
        raise hlo.HloError(f"{where} takes matrices of {_ELEMENTS[prefix]}")
    call, routine, batch = Call(getattr(library, prefix + name), config), _ROUTINES[name], matrix.dims[:-2]

    def batched(*arrays: Array) -> list[Array]:
        outputs = [np.zeros(shape.dims, shape.element.dtype) for shape in results]
        try:
            with np.errstate(all="ignore"):
                for index in np.ndindex(batch) if matrix.size else ():
                    for output, value in zip(
                        outputs, routine(call, *(x[index] for x in arrays)), strict=True
                    ):
                        output[index] = 0 if value is None else value
        except Exception as error:  # each of SciPy's compiled modules has an error class of its own
            raise hlo.HloError(f"{where} does not fit its operands or attributes: {error}") from error
        return outputs

    return batched
