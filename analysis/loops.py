"""What a while loop does with its state: counters, trip counts, invariants and stacks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, cached_property
from typing import NamedTuple

import ml_dtypes

from xdsl_hlo.dialects import hlo


@cache
def integer_limits(element: hlo.Element) -> tuple[int, int]:
    if element is hlo.PRED:
        return 0, 1
    limits = ml_dtypes.iinfo(element.dtype)
    return int(limits.min), int(limits.max)


def sole_callers(module: hlo.HloModuleOp) -> dict[hlo.ComputationOp, hlo.Instruction]:
    """For each computation that only one instruction runs, in only one role, that instruction."""
    callers: dict[hlo.ComputationOp, list[hlo.Instruction]] = {}
    for computation in module.computations():
        for op in computation.instructions:
            for callee in op.callees() if op.regions or op.callee_keys() else ():
                callers.setdefault(callee, []).append(op)
    return {callee: ops[0] for callee, ops in callers.items() if len(ops) == 1}


def items_read(holder: hlo.Instruction) -> dict[int, list[hlo.GetTupleElementOp]]:
    """The instructions that take each item out of a tuple."""
    found: dict[int, list[hlo.GetTupleElementOp]] = {}
    for user in holder.users:
        if isinstance(user, hlo.GetTupleElementOp):
            found.setdefault(user.index.data, []).append(user)
    return found


def is_read_by_item(holder: hlo.Instruction) -> bool:
    return all(isinstance(use.operation, hlo.GetTupleElementOp) for use in holder.result.uses)


def note_trips(op: hlo.WhileOp, trips: int | None) -> None:
    notes = {key: value for key, value in (op.extras.data if op.extras else ()) if key != "backend_config"}
    if trips is not None:
        notes["backend_config"] = f'{{"known_trip_count":{{"n":"{trips}"}}}}'
    op.set(extras=list(notes.items()) or None)


def noted_trips(op: hlo.WhileOp) -> int | None:
    config = dict(op.extras.data if op.extras else ()).get("backend_config", "")
    found = re.search(r'"known_trip_count":\{"n":"([0-9]{1,18})"', config)
    return int(found[1]) if found else None


class Affine(NamedTuple):
    """An integer that is `start + step * trip`, where the first trip is number 0."""

    start: int
    step: int = 0

    def at(self, trip: int) -> int:
        return self.start + self.step * trip

    def fits(self, element: hlo.Element, last_trip: int) -> bool:
        lowest, highest = integer_limits(element)
        return lowest <= self.start <= highest and lowest <= self.at(last_trip) <= highest


class Row(NamedTuple):
    """A part of an array that has one position in `dim`, and all positions in the other dimensions."""

    dim: int
    position: Affine


class Stack(NamedTuple):
    """A slot whose every row one trip writes, and which the loop never reads."""

    write: hlo.DynamicUpdateSliceOp
    row: Row


class Loop:
    """A while whose state is a flat tuple. The positions in that tuple are its slots.

    The answers describe the loop as it was when they were first asked for.
    """

    def __init__(self, op: hlo.WhileOp):
        self.op = op
        self.condition, self.body = op.callees()
        self.inits = op.inputs[0].inputs
        self.nexts = self.body.root.inputs
        self._states = self.condition.parameters[0], self.body.parameters[0]

    @staticmethod
    def of(op: hlo.WhileOp) -> Loop | None:
        """None, unless the state is built by `tuple` and only ever taken apart by `get-tuple-element`."""
        shape, (condition, body) = op.any_shape, op.callees()
        is_flat = isinstance(shape, hlo.TupleShape) and shape.items == shape.leaves
        is_built = isinstance(op.inputs[0], hlo.TupleOp) and isinstance(body.root, hlo.TupleOp)
        is_taken_apart = all(is_read_by_item(c.parameters[0]) for c in (condition, body))
        return Loop(op) if is_flat and is_built and is_taken_apart else None

    @property
    def holders(self) -> tuple[hlo.Instruction, ...]:
        """Where the state is read from: the condition's parameter, the body's, and the loop's result."""
        return *self._states, self.op

    def slot(self, op: hlo.Instruction) -> int | None:
        """The slot that an instruction of the body or the condition reads, if that is all it does."""
        if isinstance(op, hlo.GetTupleElementOp) and op.inputs[0] in self._states:
            return op.index.data
        return None

    @cached_property
    def tested(self) -> dict[int, list[hlo.GetTupleElementOp]]:
        """The reads of each slot in the condition."""
        return items_read(self._states[0])

    @cached_property
    def reads(self) -> dict[int, list[hlo.GetTupleElementOp]]:
        """The reads of each slot in the body."""
        return items_read(self._states[1])

    @cached_property
    def results(self) -> dict[int, list[hlo.GetTupleElementOp]]:
        """The reads of each slot after the loop."""
        return items_read(self.op)

    @cached_property
    def invariant(self) -> set[int]:
        """The slots that always hold their initial value."""
        return {slot for slot, value in enumerate(self.nexts) if self.slot(value) == slot}

    def dependencies(self, wanted: Iterable[hlo.Instruction]) -> tuple[set[hlo.Instruction], set[int]]:
        """The instructions and the slots that some values depend on, over any number of trips."""
        pending, instructions, slots = list(wanted), set(), set()
        while pending:
            if (op := pending.pop()) not in instructions:
                instructions.add(op)
                if (slot := self.slot(op)) is None:
                    pending += op.inputs
                else:
                    slots.add(slot)
                    pending.append(self.nexts[slot])
        return instructions, slots

    def _fixed(self, op: hlo.Instruction) -> int | None:
        slot = self.slot(op)
        return _integer(self.inits[slot] if slot is not None and slot in self.invariant else op)

    @cached_property
    def steps(self) -> dict[int, int]:
        """The induction variables: the slots to which each trip adds a constant, and that constant."""
        found = dict.fromkeys(self.invariant, 0)
        for slot, value in enumerate(self.nexts):
            if isinstance(value, hlo.AddOp | hlo.SubtractOp):
                x, y = value.inputs
                if isinstance(value, hlo.AddOp) and self.slot(y) == slot:
                    x, y = y, x
                if self.slot(x) == slot and (step := self._fixed(y)) is not None:
                    found[slot] = step if isinstance(value, hlo.AddOp) else -step
        return found

    @cached_property
    def counters(self) -> dict[int, Affine]:
        """The induction variables that start from a constant. They may wrap around."""
        starts = {slot: _integer(self.inits[slot]) for slot in self.steps}
        return {slot: Affine(start, self.steps[slot]) for slot, start in starts.items() if start is not None}

    def _forms(self, computation: hlo.ComputationOp, last_trip: int | None) -> dict[hlo.Instruction, Affine]:
        """The affine values. Wrapping commutes with their arithmetic, so each is right wherever it fits."""
        forms: dict[hlo.Instruction, Affine] = {}
        for op in computation.instructions:
            if not _is_integer_scalar(op):
                continue
            if (slot := self.slot(op)) is not None:
                form = self.counters.get(slot)
            elif (value := _integer(op)) is not None:
                form = Affine(value)
            elif all(x in forms for x in op.inputs):
                form = _combined(op, [forms[x] for x in op.inputs], last_trip)
            else:
                form = None
            if form is not None:
                forms[op] = form
        return forms

    @cached_property
    def trips(self) -> int | None:
        """How many times the body runs, where constants decide that."""
        test = self.condition.root
        if isinstance(test, hlo.ConstantOp):
            return 0 if test.value is not None and not test.array() else None
        forms = self._forms(self.condition, None)
        if not isinstance(test, hlo.CompareOp) or not all(x in forms for x in test.inputs):
            return None
        (x, y), element = (forms[x] for x in test.inputs), test.inputs[0].shape.element
        trips = _first_false(Affine(x.start - y.start, x.step - y.step), test.direction.data)
        return trips if trips is not None and x.fits(element, trips) and y.fits(element, trips) else None

    @cached_property
    def affine(self) -> dict[hlo.Instruction, Affine]:
        """In a counted loop, the body's values that are affine in the trip's number, such as `n - 1 - i`."""
        if not self.trips:
            return {}
        last = self.trips - 1
        forms = self._forms(self.body, last)
        return {op: form for op, form in forms.items() if form.fits(op.shape.element, last)}

    def counter_ranges(self) -> dict[hlo.Instruction, tuple[int, int]]:
        """The lowest and highest values of those instructions of the body that count."""
        if self.trips:
            ends = {op: (form.start, form.at(self.trips - 1)) for op, form in self.affine.items()}
            return {op: (min(pair), max(pair)) for op, pair in ends.items()}
        # Whatever n is, counting up by one while i < n never wraps around.
        test = self.condition.root
        if not isinstance(test, hlo.CompareOp) or test.direction.data != "LT":
            return {}
        slot = self.slot(test.inputs[0])
        if slot is None or slot not in self.counters or self.counters[slot].step != 1:
            return {}
        limits = self.counters[slot].start, integer_limits(test.inputs[0].shape.element)[1] - 1
        return dict.fromkeys(self.reads[slot], limits) if limits[0] <= limits[1] else {}

    def row(self, access: hlo.DynamicSliceOp | hlo.DynamicUpdateSliceOp) -> Row | None:
        """The row that a slice or an update touches, where the trips visit each row exactly once."""
        whole = access.inputs[0].shape
        part = access.shape if isinstance(access, hlo.DynamicSliceOp) else access.inputs[1].shape
        cut = [d for d in range(whole.rank) if part.dims[d] != whole.dims[d]]
        if len(cut) != 1 or part.dims[cut[0]] != 1 or whole.dims[cut[0]] != self.trips:
            return None
        position = self.affine.get(access.inputs[cut[0] - whole.rank])
        is_sweep = position in (Affine(0, 1), Affine(whole.dims[cut[0]] - 1, -1))
        return Row(cut[0], position) if position and is_sweep else None

    @cached_property
    def stacks(self) -> dict[int, Stack]:
        found: dict[int, Stack] = {}
        for slot, write in enumerate(self.nexts):
            if not isinstance(write, hlo.DynamicUpdateSliceOp) or slot in self.tested:
                continue
            old = write.inputs[0]
            is_unread = self.reads.get(slot) == [old] and old.result.has_one_use()
            if is_unread and write.result.has_one_use() and (row := self.row(write)):
                found[slot] = Stack(write, row)
        return found


def _is_integer_scalar(op: hlo.Instruction) -> bool:
    shape = op.any_shape
    return isinstance(shape, hlo.Shape) and not shape.dims and shape.element.is_integer


def _integer(op: hlo.Instruction) -> int | None:
    if isinstance(op, hlo.ConstantOp) and op.value is not None and _is_integer_scalar(op):
        return int(op.array().item())
    return None


def _combined(op: hlo.Instruction, forms: list[Affine], last_trip: int | None) -> Affine | None:
    match op, forms:
        case hlo.AddOp(), [x, y]:
            return Affine(x.start + y.start, x.step + y.step)
        case hlo.SubtractOp(), [x, y]:
            return Affine(x.start - y.start, x.step - y.step)
        case hlo.MultiplyOp(), [x, y] if not (x.step and y.step):
            return Affine(x.start * y.start, x.start * y.step + x.step * y.start)
        case hlo.NegateOp(), [x]:
            return Affine(-x.start, -x.step)
        case hlo.ConvertOp(), [x] if last_trip is not None and x.fits(op.inputs[0].shape.element, last_trip):
            return x
    return None


def _first_false(difference: Affine, direction: str) -> int | None:
    """The first trip on which comparing `difference` with zero fails."""
    start, step = difference
    if direction == "EQ":
        return 0 if start else 1 if step else None
    if direction == "NE":
        return 0 if not start else -start // step if start * step < 0 and start % step == 0 else None
    if direction in ("GT", "GE"):
        start, step = -start, -step
    if direction in ("LE", "GE"):
        start -= 1
    return 0 if start >= 0 else -(start // step) if step > 0 else None
