"""The dialect to HLO text that XLA reads."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from io import StringIO
from typing import Any, cast

from xdsl.ir import Operation
from xdsl.printer import Printer

from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.names import Names
from xdsl_hlo.formats.attribute_text import IMPLICIT, PRIVATE, braced, write_value
from xdsl_hlo.formats.literals import write_literal
from xdsl_hlo.formats.shape_text import layouts_of, write_shape
from xdsl_hlo.formats.stack_frames import StackFrames
from xdsl_hlo.formats.standard_ops import in_standard_ops

# XLA's parser wants these even where they have our default value.
_ALWAYS = frozenset({"dimensions", "kind", "largest", "transpose_a", "replica_groups"})
_FUSION_KINDS = ("kLoop", "kInput", "kOutput", "kCustom")
# XLA refuses names that start like this, or that are a type's.
_RESERVED = re.compile(r"[^A-Za-z_]|__(?!xla_)|(pred|token|opaque|buffer|[sufc]\d+|bf16|f\de\dm\d\w*|)$")
_KEYWORD = re.compile(r"HloModule|ENTRY|ROOT|true|false|inf|nan|maximal|replicated|manual|unknown")


def write(op: Operation) -> str:
    """The text of an hlo.module, or of all those inside an op, which is left as it is."""
    return "\n".join(_ModuleWriter(in_standard_ops(module)).text() for module in hlo.hlo_modules(op))


def _legal(name: str) -> str:
    name = re.sub(r"[^\w.\-]", "_", name, flags=re.ASCII)
    return f"x{name}" if _RESERVED.match(name) else name


def _legal_names(wanted: Iterable[str]) -> dict[str, str]:
    """How to refer to each. A name that is legal already stays."""
    legal = {name: _legal(name) for name in wanted}
    names = Names(name for name in legal if legal[name] == name)
    return {name: "%" + (new if new == name else names.fresh(new)) for name, new in legal.items()}


def _comment(op: Operation, keys: Iterable[str]) -> str:
    """Properties that only we know, where they are seen but do no harm."""
    notes: list[str] = []
    for key in keys:
        if isinstance(value := op.properties.get(key), hlo.PlainAttr):
            value.print_bare(Printer(stream := StringIO()))
            notes.append(f"{key}={stream.getvalue()}")
    return f"  // {', '.join(notes)}" if notes else ""


@cache
def _own_attributes(kind: type[hlo.Instruction]) -> list[tuple[str, Any]]:
    """The keys that an op prints before those that all ops have, each with the value that goes unsaid."""
    return [
        (key, None if key in _ALWAYS else definition.default_value)
        for key, definition in kind.get_irdl_definition().properties.items()
        if key not in (*hlo.NOTES, *IMPLICIT, *PRIVATE)
    ]


class _ModuleWriter:
    def __init__(self, module: hlo.HloModuleOp):
        self.module = module
        self.frames = StackFrames(module.tables.data if module.tables else "")
        self.sequences = hlo.read_schedule(module) if module.schedule is not None else {}
        self.callee_names = _legal_names(computation.id for computation in module.all_computations())
        self.written: dict[hlo.ComputationOp, str] = {}

    def text(self) -> str:
        module = self.module
        for computation in sorted(module.top_level, key=lambda computation: computation is module.entry):
            self.computation(computation)
        tables = [module.tables.data] if module.tables else []
        return "\n\n".join([self.header(), *tables, *self.written.values()]) + "\n"

    def header(self) -> str:
        module = self.module
        parts = [f"HloModule {'x' * bool(_KEYWORD.fullmatch(module.id))}{_legal(module.id)}"]
        if module.schedule is not None:
            parts.append("is_scheduled=true")
        if module.aliases is not None and module.aliases.data:
            parts.append(f"input_output_alias={write_value('aliases', hlo.AliasesAttr, module.aliases.data)}")
        parts += [f"{key}={value}" for key, value in (module.extras.data if module.extras else ())]
        return ", ".join(parts) + _comment(module, ("target", "arena_bytes"))

    def computation(self, computation: hlo.ComputationOp) -> str:
        """Write it, after its callees, and give its name."""
        name = self.callee_names[computation.id]
        if computation not in self.written:
            instructions = self.sequences.get(computation) or computation.instructions
            names, root = _legal_names(op.id for op in instructions), computation.root
            lines = [f"  {'ROOT ' * (op is root)}{self.instruction(op, names)}\n" for op in instructions]
            entry = "ENTRY " * (computation is self.module.entry)
            self.written[computation] = f"{entry}{name} {{\n{''.join(lines)}}}"
        return name

    def instruction(self, op: hlo.Instruction, names: dict[str, str]) -> str:
        shape = write_shape(op.any_shape, iter(layouts_of(op))) if op.layouts else str(op.any_shape)
        opcode = op.operation.data if isinstance(op, hlo.OpaqueOp) else op.opcode()
        if type(op) is hlo.ParameterOp:
            inside = str(op.number.data)
        elif type(op) is hlo.ConstantOp:
            inside = write_literal(op.value.data if op.value else None, op.shape)
        else:
            inside = ", ".join([names[operand.id] for operand in op.inputs])
        attributes = "".join([f", {key}={value}" for key, value in self.attributes(op, names)])
        return f"{names[op.id]} = {shape} {opcode}({inside}){attributes}{_comment(op, PRIVATE)}"

    def attributes(self, op: hlo.Instruction, names: dict[str, str]) -> Iterator[tuple[str, str]]:
        for key, default in _own_attributes(type(op)):
            value = cast(Any, op.properties.get(key))
            if value is None or value == default:
                continue
            if isinstance(value, hlo.CalleeAttr):
                yield key, self.computation(self.module.lookup(value.data))
            elif isinstance(value, hlo.CalleesAttr):
                yield from self.callee_list(op, key)
            elif key == "kind" and value.data not in _FUSION_KINDS:
                yield key, "kCustom"
            else:
                yield key, write_value(key, type(value), value.data)
        if isinstance(op, hlo.FusionOp):
            yield "calls", self.computation(op.body)
        yield from op.extras.data if op.extras else ()
        if op.after and op.after.data:
            yield "control-predecessors", braced((names[name] for name in op.after.data), ", ")
        if op.metadata and op.metadata.data:
            yield "metadata", write_value("metadata", hlo.PairsAttr, self.frames.as_read(op.metadata.data))

    def callee_list(self, op: hlo.Instruction, key: str) -> Iterable[tuple[str, str]]:
        callees = [self.computation(callee) for callee in op.callees()]
        if isinstance(op, hlo.ConditionalOp) and op.inputs[0].shape.element is hlo.PRED:
            return zip(("true_computation", "false_computation"), callees)
        keys = op.called_as.data if isinstance(op, hlo.OpaqueOp) else (key,)
        if keys[0].endswith("_computations"):
            return [(keys[0], braced(callees, ", "))]
        return zip(keys, callees)
