"""Writes docs/ops.md and docs/passes.md from the definitions: python -m xdsl_hlo.tools.reference docs"""

import argparse
import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import TypeVar

from xdsl.irdl import OptionalDef, VariadicDef
from xdsl.passes import ModulePass

from xdsl_hlo.dialects import hlo
from xdsl_hlo.universe import UNIVERSE

T = TypeVar("T")

_GENERATED = "Generated from the definitions by `python -m xdsl_hlo.tools.reference docs`."
_OPS_INTRODUCTION = """\
An instruction reads `%r = hlo.NAME "its name"(%a, %b) key = value, ... : type`. In HLO text its
opcode is NAME with `-` for `_`. An operand marked `...` stands for any number. An attribute in
brackets may be left out, and then has the value shown, if any.

Every instruction may also have `metadata`, `layouts`, `extras` and `after`, which
[formats.md](formats.md) describes, and `slots`, `scratch` and `scratch_slot` once it has buffers."""
_PASSES_INTRODUCTION = """\
Run passes with `hlo-opt FILE -p 'first,second{option=value}'`, and add `-t hlo` for HLO text.
Each one acts on every `hlo.module` in the file, and keeps its schedule up to date."""


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups.values()


def _heading(module_name: str) -> str:
    """A module's name as a title, and the first paragraph of its docstring."""
    summary = (inspect.getdoc(sys.modules[module_name]) or "").partition("\n\n")[0]
    return f"## {module_name.rpartition('.')[2].capitalize()}\n\n{summary}"


def _prose(definition: type) -> str:
    """The docstring, with the characters that Markdown would take for markup escaped outside code."""
    text = inspect.getdoc(definition) or ""
    return re.sub(r"(`[^`]*`)|([*|<])", lambda found: found[1] or f"\\{found[2]}", text)


def _attributes(kind: type[hlo.Instruction]) -> Iterable[str]:
    for key, definition in kind.get_irdl_definition().properties.items():
        if isinstance(default := definition.default_value, hlo.PlainAttr):
            yield f"[`{key} = {str(default).partition('<')[2][:-1]}`]"
        elif key not in hlo.NOTES:
            yield f"[`{key}`]" if isinstance(definition, OptionalDef) else f"`{key}`"


def _op_row(kind: type[hlo.Instruction]) -> str:
    operands = kind.get_irdl_definition().operands
    names = ", ".join(name + "..." * isinstance(operand, VariadicDef) for name, operand in operands)
    meaning = " ".join(_prose(kind).split())
    if issubclass(kind, hlo.Elementwise) and kind.KINDS != hlo.ANY:
        meaning += f" Takes {', '.join(kind.KINDS)}."
    return f"| `{kind.name}({names})` | {', '.join(_attributes(kind))} | {meaning} |"


def ops_page() -> str:
    parts = ["# Ops", _GENERATED, _OPS_INTRODUCTION]
    parts.append(f"Element types: {', '.join(f'`{name}`' for name in hlo.ELEMENTS)}.")
    parts += ["## Structure"]
    parts += [f"`{op.name}`: {_prose(op)}" for op in (hlo.HloModuleOp, hlo.ComputationOp, hlo.ReturnOp)]
    kinds = sorted(hlo.OPCODES.values(), key=lambda kind: (kind.__module__, kind.name))
    for family in _grouped(kinds, lambda kind: kind.__module__):
        table = ["| Op | Attributes | Result |", "|---|---|---|", *map(_op_row, family)]
        parts += [_heading(family[0].__module__), "\n".join(table)]
    return "\n\n".join(parts) + "\n"


def _package(definition: type[ModulePass]) -> str:
    """The group of a pass: xdsl_hlo.passes.GROUP."""
    return ".".join(definition.__module__.split(".")[:3])


def _option(field: dataclasses.Field[object]) -> str:
    name = f"`{field.name.replace('_', '-')}`"
    if field.default is dataclasses.MISSING:
        return f"{name} (required)"
    default = str(field.default).lower() if isinstance(field.default, bool) else field.default
    return name if default in (None, "", ()) else f"{name} (default `{default}`)"


def passes_page() -> str:
    parts = ["# Passes", _GENERATED, _PASSES_INTRODUCTION]
    for group in _grouped((load() for load in UNIVERSE.all_passes.values()), _package):
        parts.append(_heading(_package(group[0])))
        for definition in sorted(group, key=lambda definition: definition.name):
            parts += [f"### `{definition.name}`", _prose(definition)]
            if fields := [field for field in dataclasses.fields(definition) if field.init]:
                parts.append(f"Options: {', '.join(map(_option, fields))}.")
    return "\n\n".join(parts) + "\n"


PAGES = {"ops.md": ops_page, "passes.md": passes_page}


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the op and pass reference.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, page in PAGES.items():
        (folder / name).write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    main()
