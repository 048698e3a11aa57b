"""The compilation cache: one file for each image, in a folder that the user names.

An entry is a zip archive followed by a SHA-256 of its key and that archive. So one that is damaged,
cut short or stored under another's name is seen to be so before any of it is read.
"""

import hashlib
import json
import logging
import os
import time
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import astuple
from functools import cache
from importlib import import_module, metadata
from io import BytesIO
from pathlib import Path
from typing import Any

from llvmlite import binding

from xdsl_hlo.analysis.memory import Memory
from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.dialect_parser import parse_dialect
from xdsl_hlo.lowering.machine import host_processor
from xdsl_hlo.lowering.walk import HostCall, Place
from xdsl_hlo.runtime.files import replacing
from xdsl_hlo.runtime.image import Image

_PACKAGES = ("xdsl-hlo", "xdsl", "llvmlite", "numpy", "ml_dtypes")
_FOLDERS = ("", ".analysis", ".dialects", ".evaluator", ".formats", ".lowering", ".passes", ".runtime")
_SEAL_BYTES = hashlib.sha256().digest_size
_IMPORTED_AT = time.time()

_log = logging.getLogger(__name__)


def cached_image(
    folder: str | os.PathLike[str], text: bytes, options: object, build: Callable[[], Image]
) -> Image:
    """The stored image of this text and these options, or else the one that `build` gives, now stored."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fspath(folder):
        raise hlo.HloError(f"cache_dir must be the path of a folder, not {folder!r}")
    circumstances = repr((options, host_processor(), _compiler_version()))
    key = hashlib.sha256(circumstances.encode() + b"\0" + text).hexdigest()
    path = Path(os.path.expanduser(folder)) / f"{key}.hlo-cache"
    if archive := _read(path):
        _log.info("loading from the cache")
        return _unpack(archive)
    image = build()
    _log.info("writing to the cache")
    _write(path, _pack(image))
    return image


@cache
def _compiler_version() -> str:
    """A checkout changes under one version number, so its source counts too."""
    digest = hashlib.sha256(repr([binding.llvm_version_info, *map(metadata.version, _PACKAGES)]).encode())
    roots = [Path(root) for name in _FOLDERS for root in import_module(f"xdsl_hlo{name}").__path__]
    for path in sorted({path for root in roots for path in root.rglob("*.py") if path.is_file()}):
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
        if _IMPORTED_AT < path.stat().st_mtime <= time.time():
            digest.update(os.urandom(16))  # This process may be running the file as it was before.
    return digest.hexdigest()


def _seal(path: Path, archive: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + archive).digest()


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    archive = content[:-_SEAL_BYTES]
    return archive if content[-_SEAL_BYTES:] == _seal(path, archive) else None


def _write(path: Path, archive: bytes) -> None:
    """The compilation has succeeded, so a folder that cannot take it is only worth a warning."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(archive + _seal(path, archive))
    except (OSError, hlo.HloError) as error:
        warnings.warn(f"cannot write to the compilation cache in {path.parent}: {error}", stacklevel=2)


def _pack(image: Image) -> bytes:
    facts = {
        "frame_size": image.frame_size,
        "threads": image.threads,
        "memory": astuple(image.memory),
        "parameters": [_plain(shape) for shape in image.parameters],
        "result": _plain(image.result),
        "aliases": list(image.aliases.items()),
        "host_calls": [(op.computation.id, op.id, *places) for op, *places in image.host_calls],
    }
    content = BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("image.json", json.dumps(facts))
        archive.writestr("code.o", image.code)
        archive.writestr("constants", image.constants, zipfile.ZIP_STORED)
        archive.writestr("module.mlir", str(image.module()))
    return content.getvalue()


def _unpack(content: bytes) -> Image:
    archive = zipfile.ZipFile(BytesIO(content))
    facts = json.loads(archive.read("image.json"))

    @cache
    def module() -> hlo.HloModuleOp:
        text = archive.read("module.mlir").decode()
        return hlo.only_module(parse_dialect(text, "<cache>", None, verify=False))

    return Image(
        archive.read("code.o"),
        archive.read("constants"),
        facts["frame_size"],
        facts["threads"],
        Memory(*facts["memory"]),
        tuple(map(_shape, facts["parameters"])),
        _shape(facts["result"]),
        dict(facts["aliases"]),
        module,
        _host_calls(module(), facts["host_calls"]) if facts["host_calls"] else [],
    )


def _host_calls(module: hlo.HloModuleOp, calls: list[Any]) -> list[HostCall]:
    ops = {(c.id, op.id): op for c in module.computations(hlo.Role.SEQUENTIAL) for op in c.instructions}
    return [
        HostCall(ops[computation, name], [Place(*x) for x in inputs], [Place(*x) for x in outputs])
        for computation, name, inputs, outputs in calls
    ]


def _plain(shape: hlo.AnyShape) -> Any:
    if isinstance(shape, hlo.TupleShape):
        return [_plain(item) for item in shape.items]
    return {"element": shape.element.name, "dims": shape.dims}


def _shape(plain: Any) -> hlo.AnyShape:
    if isinstance(plain, list):
        return hlo.TupleShape(tuple(map(_shape, plain)))
    return hlo.Shape(hlo.ELEMENTS[plain["element"]], tuple(plain["dims"]))
