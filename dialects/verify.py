"""The rules that hold across a module. Each op checks its own shape."""

from xdsl.utils.exceptions import VerifyException

from xdsl_hlo.dialects.errors import HloError, InvalidOpError
from xdsl_hlo.dialects.instruction import Instruction
from xdsl_hlo.dialects.module import ComputationOp, HloModuleOp, ReturnOp
from xdsl_hlo.dialects.schedule import verify_schedule
from xdsl_hlo.dialects.shapes import AnyShape, Dims, TupleShape

MAX_CALL_DEPTH = 64


def verify(module: HloModuleOp) -> None:
    """Check all of a module, and raise only `HloError`."""
    try:
        module.verify()
    except VerifyException as error:
        raise HloError(str(error)) from None


def verify_module(module: HloModuleOp) -> None:
    if not all(isinstance(op, ComputationOp) for op in module.body.block.ops):
        raise InvalidOpError("an hlo.module holds only computations", module)
    computations: dict[str, ComputationOp] = {}
    for computation in module.all_computations():
        if computations.setdefault(computation.id, computation) is not computation:
            raise InvalidOpError(f"two computations are named @{computation.id}", computation)
        _verify_computation(computation)
    callable_names = {computation.id for computation in module.top_level}
    if module.entry_name.data not in callable_names:
        raise InvalidOpError(f"the entry, @{module.entry_name.data}, does not exist", module)
    callers = [op for c in computations.values() for op in c.instructions if op.regions or op.callee_keys()]
    for op in callers:
        for name in op.callee_names():
            op.require(name in callable_names, f"there is no computation @{name}")
        op.check_callees()
    _verify_nesting(callers)
    _verify_aliases(module)
    if module.schedule is not None:
        verify_schedule(module, module.schedule)


def _verify_computation(computation: ComputationOp) -> None:
    """xDSL's verifier accepts a use before its definition, so the order is checked here."""
    defined: set[object] = set()
    names: set[str] = set()
    if not isinstance(computation.block.last_op, ReturnOp) or computation.block.args:
        raise InvalidOpError(f"@{computation.id} needs an hlo.return and no block arguments", computation)
    for op in computation.block.ops:
        if not all(operand.owner in defined for operand in op.operands):
            raise InvalidOpError(f"@{computation.id} uses a value before its definition", op)
        if isinstance(op, Instruction):
            op.require(op.id not in names, f"the name is used twice in @{computation.id}")
            for name in op.after.data if op.after else ():
                op.require(name in names, f"its control predecessor %{name} is not defined before it")
            names.add(op.id)
        elif not isinstance(op, ReturnOp):
            raise InvalidOpError(f"{op.name} is not an HLO instruction", op)
        defined.add(op)
    for number, parameter in enumerate(computation.parameters):
        parameter.require(parameter.number.data == number, f"expected parameter number {number}")


def _verify_nesting(callers: list[Instruction]) -> None:
    """Follow calls one level at a time. Recursion never runs out of levels."""
    for _ in range(MAX_CALL_DEPTH):
        called = {callee for op in callers for callee in op.callees()}
        callers = [op for op in callers if op.computation in called]
    for op in callers:
        op.fail(f"calls are recursive, or nested more than {MAX_CALL_DEPTH} deep")


def find_leaves(shape: AnyShape, index: Dims) -> range:
    """The leaf numbers under a tuple index such as {1, 0}."""
    first = 0
    for step in index:
        if not isinstance(shape, TupleShape) or not 0 <= step < len(shape.items):
            raise HloError(f"{shape} has no element {step}")
        first, shape = first + shape.leaf_range(step).start, shape.items[step]
    return range(first, first + len(shape.leaves))


def aliased_leaves(module: HloModuleOp) -> dict[int, int]:
    """For each output leaf that reuses an argument, that leaf's number among all the parameters' leaves."""
    arguments = TupleShape(tuple(parameter.any_shape for parameter in module.entry.parameters))
    result = module.entry.root.any_shape
    pairs: dict[int, int] = {}
    for output, number, index, _ in module.aliases.data if module.aliases else ():
        outputs, inputs = find_leaves(result, output), find_leaves(arguments, (number, *index))
        if [result.leaves[o].bytes for o in outputs] != [arguments.leaves[i].bytes for i in inputs]:
            raise HloError(f"output {list(output)} and parameter {number} differ in size")
        if not pairs.keys().isdisjoint(outputs):
            raise HloError(f"output {list(output)} appears twice")
        pairs.update(zip(outputs, inputs))
    if len(set(pairs.values())) < len(pairs):
        raise HloError("two outputs share a parameter")
    return pairs


def _verify_aliases(module: HloModuleOp) -> None:
    try:
        aliased_leaves(module)
    except HloError as error:
        raise InvalidOpError(f"input_output_alias: {error}", module) from None
