"""HLO text to the dialect: modules, computations and instructions."""

import re
from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation

from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.names import Names
from xdsl_hlo.dialects.verify import verify_module
from xdsl_hlo.formats import old_dumps
from xdsl_hlo.formats.attribute_text import IMPLICIT, PRIVATE, read_value
from xdsl_hlo.formats.literals import read_literal
from xdsl_hlo.formats.scanner import MAX_NESTING, NAME, SKIP, Scanner, token
from xdsl_hlo.formats.shape_text import SHAPE_AHEAD, LaidOut, layouts_of, minor_to_major, read_shape
from xdsl_hlo.formats.stack_frames import TABLES, StackFrames

# Each fusion gets its own copy of a shared body, and nested sharing multiplies. The copies may have
# this many instructions, and some more for each one in the text.
MAX_COPIED_INSTRUCTIONS = 10_000
_COPIES_PER_INSTRUCTION = 16
MAX_UNWRITTEN_ITEMS = 10_000

_HEADER = token(r"HloModule(?![\w.\-])")
_MODULE_NAME = token(r"%?([\w.\-]++):?")
_ENTRY = token(r"ENTRY(?![\w.\-])")
_DEFINITION = token(rf"(ROOT(?![\w.\-]){SKIP})?%?({NAME}){SKIP}=")
_OPCODE = token(rf"({NAME}){SKIP}\(")
_PLAIN_OPERANDS = token(rf"(%?{NAME}(?:, %?{NAME})*+)\)")
_KEY = token(rf",{SKIP}({NAME}){SKIP}=")
_DEVICE_IDS = token(rf",{SKIP}device_ids=")
_NUMBER = token(r"(\d{1,9})(?!\d)")
_AFTER_VALUE = re.compile(rf"[,}}]|{_DEFINITION.pattern}")

_OUR_OWN = (hlo.EmptyOp, hlo.UnfoldOp, hlo.PrefixReduceOp, hlo.TileLoopOp, hlo.OpaqueOp)
_OPCODES = {opcode: kind for opcode, kind in hlo.OPCODES.items() if kind not in _OUR_OWN}
_DYNAMIC_OPCODES = ("set-dimension-size", "dynamic-reshape")
_ONE_CALLEE = ("calls", "to_apply", "condition", "body", "select", "scatter")
_BRANCHES = ("true_computation", "false_computation")
# Attributes that do not change what an op computes here. Any other unknown one is likely a typo.
_KEPT = frozenset(
    {"sharding", "frontend_attributes", "backend_config", "origin", "statistics", "parameter_replication"}
    | {"operand_precision", "precision_config", "algorithm", "result_accuracy", "convolution_kind"}
    | {"output_to_operand_aliasing", "is_composite", "infeed_config", "outfeed_config", "outfeed_shape"}
    | {"outer_dimension_partitions", "is_stable", "constrain_layout", "barrier"}
)


def parse_hlo(text: str, source: str) -> list[hlo.HloModuleOp]:
    scanner = Scanner(text, source)
    modules = [_ModuleParser(scanner).module()]
    while not scanner.at_end:
        modules.append(_ModuleParser(scanner).module())
    return modules


class _Scope:
    """The computation that is being read."""

    def __init__(self) -> None:
        self.instructions: list[hlo.Instruction] = []
        self.by_name: dict[str, hlo.Instruction] = {}
        self.fusion_depth = 0

    def add(self, op: hlo.Instruction) -> hlo.Instruction:
        self.instructions.append(op)
        return op

    def name_the_rest(self) -> None:
        """Sugar makes instructions that the text does not name. They take names that it leaves free."""
        if len(self.by_name) < len(self.instructions):
            names = Names(self.by_name)
            for op in self.instructions:
                if self.by_name.get(op.id) is not op:
                    op.set(name=names.fresh(op.id))


class _ModuleParser:
    def __init__(self, scanner: Scanner):
        self.scanner = scanner
        self.frames = StackFrames()
        self.scope = _Scope()
        self.computations: dict[str, hlo.ComputationOp] = {}
        self.fusion_depths: dict[hlo.ComputationOp, int] = {}
        self.called_by_name: set[str] = set()
        self.copied = 0
        self.positions: dict[Operation | None, int] = {}

    # Modules

    def module(self) -> hlo.HloModuleOp:
        scanner, start = self.scanner, self.scanner.position
        module = hlo.HloModuleOp.make("module")
        is_scheduled = scanner.match(_HEADER) is not None and self.header(module)
        entry = last = None
        while last is None or not (scanner.at_end or scanner.peek(_HEADER)):
            position, is_entry = scanner.position, scanner.match(_ENTRY)
            last = self.computation(scanner.name("a computation"), position)
            while scanner.match(_KEY):  # execution_thread: there is only one here
                scanner.value()
            if is_entry and entry:
                scanner.fail("a module has only one ENTRY", position)
            entry = last if is_entry else entry
        module.entry_name = hlo.CalleeAttr((entry or last).id)
        self.called_by_name.add((entry or last).id)
        self.place_computations(module)
        try:
            verify_module(module)
        except hlo.HloError as error:
            scanner.fail(str(error), self.positions.get(getattr(error, "op", None), start))
        if is_scheduled:
            hlo.write_schedule(module)
        return module

    def header(self, module: hlo.HloModuleOp) -> bool:
        """Read the name, the attributes and the tables, and say whether the module is scheduled."""
        scanner, is_scheduled = self.scanner, False
        module.sym_name = StringAttr((scanner.match(_MODULE_NAME) or scanner.expected("a name"))[1])
        extras: list[tuple[str, str]] = []
        while found := scanner.match(_KEY):
            if found[1] == "is_scheduled":
                is_scheduled = self.value(found[1], hlo.FlagAttr)
            elif found[1] == "input_output_alias":
                module.aliases = hlo.AliasesAttr(self.value(found[1], hlo.AliasesAttr))
            else:
                extras.append((found[1], scanner.value()))
        module.extras = hlo.PairsAttr(tuple(extras)) if extras else None
        if found := scanner.match(TABLES):
            module.tables, self.frames = hlo.TextAttr(found[1]), StackFrames(found[1])
        return is_scheduled

    def place_computations(self, module: hlo.HloModuleOp) -> None:
        """Put those that are not just fusions' bodies in the module, and give copies their own names."""
        for name, computation in self.computations.items():
            if computation.parent is None:
                module.body.block.add_op(computation)
            elif name in self.called_by_name:
                module.body.block.add_op(self.copy(computation))
        if self.copied:
            names, seen = Names(self.computations), {computation.id for computation in module.top_level}
            for computation in module.all_computations():
                if computation.parent_op() is not module and computation.id in seen:
                    computation.sym_name = StringAttr(names.fresh(computation.id))
                seen.add(computation.id)

    # Computations

    def computation(self, name: str, position: int) -> hlo.ComputationOp:
        scanner, outer, root = self.scanner, self.scope, None
        declared = self.signature() if scanner.accept("(") else None
        scanner.expect("{")
        self.scope = scope = _Scope()
        while not scope.instructions or not scanner.accept("}"):
            start = scanner.position
            is_root, label = (scanner.match(_DEFINITION) or scanner.expected("an instruction")).groups()
            if label in scope.by_name:
                scanner.fail(f"%{label} is defined twice", start)
            if is_root and root:
                scanner.fail("a computation has only one ROOT", start)
            scope.by_name[label] = op = self.instruction(label, start, self.optional_shape())
            root = op if is_root else root
        root, self.scope = root or scope.instructions[-1], outer
        if declared and declared != root.any_shape:
            scanner.fail(f"@{name} is declared to give {declared}, but gives {root.any_shape}", position)
        if name in self.computations:
            scanner.fail(f"two computations are named @{name}", position)
        scope.name_the_rest()
        self.computations[name] = computation = hlo.ComputationOp.make(name, scope.instructions, root)
        self.positions[computation], self.fusion_depths[computation] = position, scope.fusion_depth
        return computation

    def signature(self) -> hlo.AnyShape:
        for _ in self.scanner.items(")"):
            self.scanner.name("a parameter")
            self.scanner.expect(":")
            read_shape(self.scanner)
        self.scanner.expect("->")
        return read_shape(self.scanner).shape

    def callee(self) -> str:
        """The name of a computation, which may also be written out in place."""
        scanner = self.scanner
        if not scanner.sees("{"):
            return scanner.name("the name of a computation")
        with scanner.nested():
            return self.computation(f"inline_at_{scanner.position}", scanner.position).id

    def defined(self, name: str, position: int) -> hlo.ComputationOp:
        if name not in self.computations:
            self.scanner.fail(f"there is no computation @{name} before this line", position)
        return self.computations[name]

    def fusion_body(self, name: str, position: int) -> hlo.ComputationOp:
        body = self.defined(name, position)
        self.scope.fusion_depth = max(self.scope.fusion_depth, self.fusion_depths[body] + 1)
        if self.scope.fusion_depth > MAX_NESTING:
            self.scanner.fail(f"fusions are nested more than {MAX_NESTING} deep", position)
        return body if body.parent is None else self.copy(body)

    def copy(self, computation: hlo.ComputationOp) -> hlo.ComputationOp:
        self.copied += sum(1 for _ in computation.walk())
        if self.copied > MAX_COPIED_INSTRUCTIONS + _COPIES_PER_INSTRUCTION * len(self.positions):
            self.scanner.fail("shared fusion bodies expand too far", self.positions[computation])
        return computation.clone()

    # Instructions

    def optional_shape(self) -> LaidOut | None:
        return None if self.scanner.peek(_OPCODE) else read_shape(self.scanner)

    def instruction(self, name: str, start: int, shape: LaidOut | None) -> hlo.Instruction:
        """Read from the opcode on. A nested instruction has no name, and no attributes."""
        scanner, position = self.scanner, self.scanner.position
        opcode = (scanner.match(_OPCODE) or scanner.expected("an opcode and '('"))[1]
        kind, values = (_OPCODES[opcode], {}) if opcode in _OPCODES else self.rare_opcode(opcode, position)
        inputs: list[hlo.Instruction] = []
        if kind is hlo.ParameterOp:
            values["number"] = int((scanner.match(_NUMBER) or scanner.expected("a parameter's number"))[1])
            scanner.expect(")")
        elif kind is hlo.ConstantOp and shape:
            kind, inputs, values = self.constant(shape.shape, name or opcode)
            scanner.expect(")")
        else:
            inputs = self.operands()
        if name:
            self.attributes(kind, values)
        if "calls" in values:
            values["body"] = self.fusion_body(values.pop("calls"), start)
        result = shape.shape if shape else self.callee_result(kind, inputs, values, start)
        if kind is hlo.TupleOp and not shape:
            self.check_unwritten(hlo.TupleShape(tuple(x.any_shape for x in inputs)), start)
        if shape and any(shape.layouts):
            values["layouts"] = shape.layouts
        try:
            if kind is hlo.BitcastOp and shape and len(inputs) == 1:
                values |= _bitcast_layouts(inputs[0], shape)
            elif kind is hlo.DynamicSliceOp or kind is hlo.DynamicUpdateSliceOp:
                inputs = old_dumps.with_scalar_starts(kind, inputs, self.scope.add)
            op = kind.make(*inputs, shape=result, name=name, **values)
        except hlo.HloError as error:
            scanner.fail(str(error), start)
        self.positions[op] = start
        return self.scope.add(op)

    def check_unwritten(self, shape: hlo.AnyShape, start: int) -> None:
        """Tuples of tuples whose shapes are left out can grow deep, or double on each line."""
        level, count = [shape], 0
        for _ in range(MAX_NESTING + 1):
            level = [item for outer in level if isinstance(outer, hlo.TupleShape) for item in outer.items]
            count += len(level)
            if count > MAX_UNWRITTEN_ITEMS:
                self.scanner.fail(
                    f"a tuple of over {MAX_UNWRITTEN_ITEMS} items needs its shape written", start
                )
        if level:
            self.scanner.fail(f"tuples are nested more than {MAX_NESTING} deep", start)

    def rare_opcode(self, opcode: str, position: int) -> tuple[type[hlo.Instruction], dict[str, Any]]:
        if opcode in old_dumps.COMPARISONS:
            return hlo.CompareOp, {"direction": old_dumps.COMPARISONS[opcode]}
        if opcode == "cross-replica-sum":
            return hlo.AllReduceOp, {}
        stem = hlo.ASYNC_SUFFIX.sub("", opcode)
        if stem in hlo.OPAQUE_OPCODES or stem in _OPCODES:
            return hlo.OpaqueOp, {"operation": opcode}
        why = "; only static shapes are supported" if opcode in _DYNAMIC_OPCODES else ""
        self.scanner.fail(f"unsupported op {opcode}{why}", position)

    def callee_result(
        self, kind: type[hlo.Instruction], inputs: list[hlo.Instruction], values: dict[str, Any], start: int
    ) -> hlo.AnyShape | None:
        """The shape that the text left out, where a callee decides it."""
        name = (values.get("branch_computations") or [values.get("to_apply")])[0]
        if kind not in (hlo.CallOp, hlo.ConditionalOp, hlo.MapOp) or name is None:
            return None
        shape = self.defined(name, start).root.any_shape
        first = inputs[0].any_shape if inputs else None
        if kind is hlo.MapOp and isinstance(shape, hlo.Shape) and isinstance(first, hlo.Shape):
            return shape.with_dims(first.dims)
        return shape

    def operands(self) -> list[hlo.Instruction]:
        scanner = self.scanner
        if found := scanner.peek(_PLAIN_OPERANDS):
            known = self.scope.by_name
            inputs = [known[name] for name in found[1].replace("%", "").split(", ") if name in known]
            if len(inputs) == found[1].count(",") + 1:
                scanner.position = found.end()
                return inputs
        return [self.operand() for _ in scanner.items(")")]

    def operand(self) -> hlo.Instruction:
        scanner, start = self.scanner, self.scanner.position
        shape = read_shape(scanner) if scanner.peek(SHAPE_AHEAD) else None
        if scanner.peek(_OPCODE):
            with scanner.nested():
                return self.instruction("", start, shape)
        name = scanner.name("an operand")
        op = self.scope.by_name.get(name) or scanner.fail(f"%{name} is not defined", start)
        while scanner.accept("#"):
            index = int((scanner.match(_NUMBER) or scanner.expected("a tuple index"))[1])
            try:
                op = self.scope.add(hlo.GetTupleElementOp.make(op, index=index, name=f"{op.id}.{index}"))
            except hlo.HloError as error:
                scanner.fail(str(error), start)
        if shape and shape.shape != op.any_shape:
            scanner.fail(f"%{name} is {op.any_shape}, not {shape.shape}", start)
        return op

    def constant(
        self, shape: hlo.AnyShape, name: str, is_elided: bool = False
    ) -> tuple[type[hlo.Instruction], list[hlo.Instruction], dict[str, Any]]:
        """The op, inputs and properties for a literal. A tuple becomes a tuple of constants."""
        scanner = self.scanner
        if not is_elided:
            old_dumps.skip_repeated_shape(scanner, shape)
        start = scanner.position
        if shape == hlo.Shape(hlo.TOKEN):
            scanner.fail("a constant cannot be a token")
        if isinstance(shape, hlo.Shape):
            try:
                return (
                    hlo.ConstantOp,
                    [],
                    {} if is_elided else {"value": read_literal(scanner.value(), shape)},
                )
            except ValueError as error:
                scanner.fail(f"bad {shape} constant: {error}", start)
        is_elided = is_elided or scanner.accept("{...}")
        if not is_elided:
            scanner.expect("(")
        items: list[hlo.Instruction] = []
        for index, item in enumerate(shape.items):
            if index and not is_elided:
                scanner.expect(",")
            kind, inputs, values = self.constant(item, f"{name}.{index}", is_elided)
            items.append(self.scope.add(kind.make(*inputs, shape=item, name=f"{name}.{index}", **values)))
        if not is_elided:
            scanner.expect(")")
        return hlo.TupleOp, items, {}

    # Attributes

    def attributes(self, kind: type[hlo.Instruction], values: dict[str, Any]) -> None:
        scanner, kinds, seen = self.scanner, kind.property_kinds(), set[str]()
        while found := scanner.match(_KEY):
            key = old_dumps.RENAMED.get(found[1], found[1])
            if key in seen:
                scanner.fail(f"the attribute '{key}' is given twice", found.start(1))
            seen.add(key)
            if key == "control-predecessors":
                values["after"] = self.value("after", hlo.TextsAttr) or None
            elif key == "metadata":
                values[key] = self.frames.resolved(self.value(key, hlo.PairsAttr)) or None
            elif key == "padding" and key in kinds and scanner.peek(_AFTER_VALUE):  # of a scalar
                values[key] = ()
            elif key == "order" and kind is hlo.CompareOp:  # how JAX 0.11 writes the type
                if scanner.accept("TOTAL"):
                    values["type"] = "TOTALORDER"
                elif not scanner.accept("PARTIAL"):
                    scanner.expected("TOTAL or PARTIAL")
            elif not self.callee_attribute(kind, key, values):
                if key in kinds and key not in IMPLICIT and key not in PRIVATE and key != "after":
                    values[key] = self.value(key, kinds[key])
                elif key in _KEPT or kind is hlo.OpaqueOp or kind is hlo.CustomCallOp:
                    values["extras"] = (*values.get("extras", ()), (key, self.kept_value(key)))
                else:
                    scanner.fail(f"{kind.opcode()} has no attribute '{key}'", found.start(1))
        if _BRANCHES[0] in values or _BRANCHES[1] in values:
            values["branch_computations"] = tuple(values.pop(key) for key in _BRANCHES if key in values)

    def callee_attribute(self, kind: type[hlo.Instruction], key: str, values: dict[str, Any]) -> bool:
        """Read the attribute if it names computations."""
        is_list = key in ("called_computations", "branch_computations")
        if kind is hlo.FusionOp and key == "calls":
            values[key] = self.callee()
            return True
        is_own = key in kind.callee_keys() or (kind is hlo.ConditionalOp and key in _BRANCHES)
        is_foreign = kind in (hlo.OpaqueOp, hlo.CustomCallOp) and (is_list or key in _ONE_CALLEE)
        if not (is_own or is_foreign):
            return False
        if is_list:
            self.scanner.expect("{")
        names = tuple(self.callee() for _ in (self.scanner.items("}") if is_list else [0]))
        self.called_by_name.update(names)
        if is_foreign:
            values["called_computations"] = values.get("called_computations", ()) + names
        else:
            values[key] = names if is_list else names[0]
        if kind is hlo.OpaqueOp:
            values["called_as"] = values.get("called_as", ()) + (key,) * len(names)
        return True

    def value(self, key: str, kind: type) -> Any:
        start = self.scanner.position
        try:
            text = self.scanner.value()
            if kind is hlo.GroupsAttr and self.scanner.match(_DEVICE_IDS):
                text += f",device_ids={self.scanner.value()}"
            return read_value(key, kind, text)
        except ValueError as error:
            self.scanner.fail(f"bad value for '{key}': expected {error}", start)

    def kept_value(self, key: str) -> str:
        text = self.scanner.value()
        if key == "literal" and not self.scanner.peek(_AFTER_VALUE):
            text += " " + self.scanner.value()  # the elements, after their shape
        return text


def _bitcast_layouts(operand: hlo.Instruction, result: LaidOut) -> dict[str, Any]:
    if not isinstance(result.shape, hlo.Shape):
        raise hlo.HloError(f"a bitcast gives an array, not {result.shape}")
    rank = operand.shape.rank
    return {
        "operand_layout": minor_to_major(layouts_of(operand)[0], rank),
        "result_layout": minor_to_major(result.layouts[0], result.shape.rank),
    }
