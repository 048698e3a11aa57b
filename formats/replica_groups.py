"""The three ways in which HLO text spells groups of devices."""

import math
import re
from typing import Any

import numpy as np

from xdsl_hlo.dialects import hlo

MAX_DEVICES = 65_536

_FORM = "groups like {{0,1},{2,3}}, [2,2]<=[4] or mesh['x'=2,'y'=2] {'y'}"
_NUMBERS = r"\d{1,9}(?:,\d{1,9})*+"
_GROUP = rf"\{{(?:{_NUMBERS})?\}}"
# The ids from 0, reshaped and then transposed.
_IOTA = rf"\[({_NUMBERS})\](?:T\(({_NUMBERS})\))?"
_AXIS = r"'([^']*)'(?::\((\d{1,9})\)(\d{1,9}))?"
_MESH = r"mesh\[([^\]]*)\](?:,device_ids=\((.*)\))?\{(.*)\}"


def read_groups(text: str) -> tuple[hlo.Dims, ...]:
    text = "".join(text.split())
    if re.fullmatch(rf"\{{(?:{_GROUP}(?:,{_GROUP})*+)?\}}", text):
        return tuple(map(_numbers, re.findall(_GROUP, text[1:-1])))
    if found := re.fullmatch(rf"\[(\d{{1,9}}),(\d{{1,9}})\]<=({_IOTA})", text):
        groups = _ids(found[3], int(found[1]) * int(found[2])).reshape(int(found[1]), -1)
    elif found := re.fullmatch(_MESH, text):
        groups = _mesh_groups(*found.groups())
    else:
        raise ValueError(_FORM)
    return tuple(map(tuple, groups.tolist()))


def _numbers(text: str) -> hlo.Dims:
    return tuple(map(int, re.findall(r"\d{1,9}", text)))


def _ids(text: str | None, count: int) -> np.ndarray[Any, Any]:
    if not 0 < count <= MAX_DEVICES:
        raise ValueError(f"from 1 to {MAX_DEVICES} devices")
    if text is None:
        return np.arange(count)
    if found := re.fullmatch(_IOTA, text):
        dims, order = map(_numbers, found.groups(""))
        if (
            math.prod(dims) == count
            and len(dims) <= hlo.MAX_RANK
            and sorted(order) in ([], [*range(len(dims))])
        ):
            return np.arange(count).reshape(dims).transpose(order or range(len(dims))).ravel()
    elif sorted(_numbers(text)) == list(range(count)):
        return np.array(_numbers(text))
    raise ValueError(_FORM)


def _mesh_groups(mesh: str, device_ids: str | None, axes: str) -> np.ndarray[Any, Any]:
    """The members of a group differ only along `axes`. 'x':(a)b is a factor b of x, after factors of a."""
    sizes = {name: int(size) for name, size in re.findall(r"'([^']*)'=(\d{1,9})", mesh)}
    ids = _ids(device_ids, math.prod(sizes.values()))
    positions = np.arange(ids.size)
    firsts, offsets = positions, np.zeros(1, int)
    for name, before, factor in re.findall(_AXIS, axes):
        size = int(factor or sizes.get(name, 0))
        outer = int(before or 1) * size
        if name not in sizes or not outer or sizes[name] % outer or offsets.size * size > ids.size:
            raise ValueError(_FORM)
        stride = math.prod(list(sizes.values())[list(sizes).index(name) :]) // outer
        firsts = firsts[firsts // stride % size == 0]
        offsets = np.add.outer(offsets, stride * np.arange(size)).ravel()
    groups = np.add.outer(firsts, offsets)
    if not np.array_equal(np.sort(groups, None), positions):
        raise ValueError(_FORM)
    return ids[groups]
