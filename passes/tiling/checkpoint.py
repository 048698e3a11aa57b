"""Loop checkpointing: keeping a loop's state every k trips, and not the rows that it stacks.

    forward(n trips, stacking)         for each segment:  keep the state;  forward(k trips)
    backward(n trips, reading)   =>    for each segment, last first:
                                           forward(k trips from the kept state, stacking)
                                           backward(k trips, reading)

Both loops' own counters are carried like any other state, so whatever else they index, such as a
stacked input or an output, needs no change. The two inner loops are again a pair of this kind, and
checkpointing those gives the next level.
"""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl_hlo.analysis.loops import Loop, items_read
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.algebraic import AlgebraicSimplifier
from xdsl_hlo.passes.simplify.loop_state import CopyBudget, add_slots, unshare_loops
from xdsl_hlo.passes.simplify.while_loops import STATE_STEPS, simplify_control_flow
from xdsl_hlo.passes.tiling.checkpoint_plan import Pair, demand, find_pairs, least, recurrent_slots, rows

MAX_LEVELS = 4

# Values, by the slot of the original loop that they stand for.
State = dict[int, hlo.Instruction]
Body = Callable[[hlo.Builder, hlo.Instruction, Sequence[State]], Sequence[State]]


def _repeat(b: hlo.Builder, name: str, trips: int, states: Sequence[State], body: Body) -> Sequence[State]:
    """A counted loop. `body` takes the trip's number and the states, and may read values from outside."""
    if trips < 2:
        return body(b, b.constant(0, hlo.S32), states) if trips else states

    def unpack(builder: hlo.Builder, holder: hlo.Instruction) -> list[State]:
        positions = iter(range(1, 1 + sum(map(len, states))))
        return [{slot: builder.item(holder, next(positions)) for slot in state} for state in states]

    def pack(builder: hlo.Builder, trip: hlo.Instruction, values: Sequence[State]) -> hlo.Instruction:
        return builder.tuple([trip, *(new[slot] for new, old in zip(values, states) for slot in old)])

    init = pack(b, b.constant(0, hlo.S32), states)
    test, inside = (
        hlo.Builder.new_computation(b.module, f"{name}.{part}", b.origin) for part in ("test", "body")
    )
    for builder in (test, inside):
        b.module.add(builder.computation)
    test.finish(
        test.compare(test.item(test.parameter(0, init.any_shape), 0), "LT", test.constant(trips, hlo.S32))
    )
    holder = inside.parameter(0, init.any_shape)
    trip = inside.item(holder, 0)
    results = body(inside, trip, unpack(inside, holder))
    inside.finish(pack(inside, inside(hlo.AddOp, trip, inside.constant(1, hlo.S32)), results))
    op = b(hlo.WhileOp, init, condition=test.computation.id, body=inside.computation.id, name=name)
    _pass_in_outside_values(Loop(op))
    return unpack(b, op)


def _pass_in_outside_values(loop: Loop) -> None:
    block = loop.body.block
    outside = list(
        dict.fromkeys(x for op in loop.body.instructions for x in op.inputs if x.parent is not block)
    )
    reads = dict(zip(outside, add_slots(loop, outside)))
    for op in loop.body.instructions:
        if not reads.keys().isdisjoint(op.inputs):
            op.operands = [reads.get(x, x).result for x in op.inputs]


def _one_trip(
    b: hlo.Builder,
    loop: Loop,
    state: State,
    wanted: Iterable[hlo.Instruction],
    given: Mapping[hlo.Instruction, hlo.Instruction] = {},
) -> dict[hlo.Instruction, hlo.Instruction]:
    """Copy what the body computes for the next `state` and for `wanted`, except what is `given`."""
    body, values = loop.body.instructions, dict(given)
    needed = {*wanted, *(loop.nexts[slot] for slot in state)}
    for op in reversed(body):
        if op in needed and op not in given and loop.slot(op) is None:
            needed.update(op.inputs)
    for op in body:
        if op in needed and op not in given:
            slot = loop.slot(op)
            if slot is None:
                values[op] = b.copy(op, [values[x] for x in op.inputs])
            else:
                values[op] = state.get(slot, loop.inits[slot])
    return values


def _next(loop: Loop, state: State, values: Mapping[hlo.Instruction, hlo.Instruction]) -> State:
    return {slot: values[loop.nexts[slot]] for slot in state}


def _from_the_end(b: hlo.Builder, trips: int, trip: hlo.Instruction) -> hlo.Instruction:
    return b(hlo.SubtractOp, b.constant(trips - 1, hlo.S32), trip)


class _Checkpointer:
    """Rewrites one pair of loops."""

    def __init__(self, pair: Pair, segment: int, effects: hlo.Effects):
        self.pair, self.forward, self.backward = pair, pair.forward, pair.backward
        self.segment = segment
        self.segments, self.left_over = divmod(self.forward.trips or 0, segment)
        self.recurrent = recurrent_slots(self.forward, pair.stacks)
        self.dims = {slot: self.forward.stacks[slot].row.dim for slot in pair.stacks}
        self.effectful = {loop: [x for x in loop.body.instructions if x in effects] for loop in pair[:2]}
        # The new loops that stack rows: the next level starts from these.
        self.recorders: list[hlo.Instruction] = []

    def rewrite(self) -> None:
        forward, backward = self.forward, self.backward
        b = hlo.Builder.before(forward.op)
        state, kept = self._run_and_keep(b, _changing(forward, self.pair.stacks))
        last_start = {slot: state[slot] for slot in self.recurrent}
        final = self._advance(b, state, self.left_over)

        b = hlo.Builder.before(backward.op)
        state = self._reverse(b, last_start, _changing(backward, ()), self.left_over)
        _replace_loop(backward, self._reverse_segments(b, kept, state))
        _replace_loop(forward, final)

    def _advance(self, b: hlo.Builder, start: State, trips: int) -> State:
        """The forward loop's one true run, side effects included."""

        def step(b: hlo.Builder, trip: hlo.Instruction, states: Sequence[State]) -> list[State]:
            values = _one_trip(b, self.forward, states[0], self.effectful[self.forward])
            return [_next(self.forward, states[0], values)]

        return _repeat(b, "advance", trips, [start], step)[0]

    def _run_and_keep(self, b: hlo.Builder, start: State) -> Sequence[State]:
        """The state after the whole segments, and the stacked states from which each began."""

        def step(b: hlo.Builder, trip: hlo.Instruction, states: Sequence[State]) -> list[State]:
            state, kept = states
            shaped = {slot: b.reshape(state[slot], (1, *state[slot].shape.dims)) for slot in kept}
            kept = {slot: b.update_slice(kept[slot], shaped[slot], 0, trip) for slot in kept}
            return [self._advance(b, state, self.segment), kept]

        shapes = {slot: start[slot].shape for slot in self.recurrent}
        empty: State = {
            s: b(hlo.EmptyOp, shape=x.with_dims((self.segments, *x.dims))) for s, x in shapes.items()
        }
        return _repeat(b, "checkpoint", self.segments, [start, empty], step)

    def _reverse_segments(self, b: hlo.Builder, kept: State, state: State) -> State:
        def step(b: hlo.Builder, trip: hlo.Instruction, states: Sequence[State]) -> list[State]:
            index = _from_the_end(b, self.segments, trip)
            start = {s: b.reshape(b.dynamic_slice(x, 0, index, 1), x.shape.dims[1:]) for s, x in kept.items()}
            return [self._reverse(b, start, states[0], self.segment)]

        return _repeat(b, "restore", self.segments, [state], step)[0]

    def _reverse(self, b: hlo.Builder, start: State, state: State, trips: int) -> State:
        """The backward state after `trips` more trips, which undo the forward trips that begin at `start`."""
        if not trips:
            return state
        backward, stacks = self.backward, self._record(b, start, trips)

        def step(b: hlo.Builder, trip: hlo.Instruction, states: Sequence[State]) -> list[State]:
            index, given = _from_the_end(b, trips, trip), {}
            for slot, source in self.pair.sources.items():
                row = b.dynamic_slice(stacks[source], self.dims[source], index, 1)
                users = (user for read in backward.reads[slot] for user in read.users)
                given.update((user, row) for user in users if isinstance(user, hlo.DynamicSliceOp))
            return [
                _next(backward, states[0], _one_trip(b, backward, states[0], self.effectful[backward], given))
            ]

        return _repeat(b, "replay", trips, [state], step)[0]

    def _record(self, b: hlo.Builder, start: State, trips: int) -> State:
        """The stacks of one segment, recomputed."""
        written = dict(zip(self.pair.stacks, rows(self.forward, self.pair.stacks)))

        def step(b: hlo.Builder, trip: hlo.Instruction, states: Sequence[State]) -> list[State]:
            state, stacks = states
            values = _one_trip(b, self.forward, state, written.values())
            if trips == 1:
                self.recorders += [op for op in values.values() if isinstance(op, hlo.WhileOp)]
            stacks = {s: b.update_slice(x, values[written[s]], self.dims[s], trip) for s, x in stacks.items()}
            return [_next(self.forward, state, values), stacks]

        empty: State = {
            s: b(hlo.EmptyOp, shape=x.shape.with_dim(self.dims[s], trips)) for s, x in written.items()
        }
        stacks = _repeat(b, "record", trips, [start, empty], step)[1]
        if trips > 1:
            self.recorders.append(stacks[self.pair.stacks[0]].inputs[0])
        return stacks


def _changing(loop: Loop, dropped: Iterable[int]) -> State:
    left_out = loop.invariant.union(dropped)
    return {slot: init for slot, init in enumerate(loop.inits) if slot not in left_out}


def _replace_loop(loop: Loop, results: State) -> None:
    inits = loop.op.inputs[0].inputs
    for slot, reads in items_read(loop.op).items():
        for read in reads:
            hlo.redirect(read, results.get(slot, inits[slot]))
    hlo.erase(loop.op)


def least_bytes(module: hlo.HloModuleOp, levels: int) -> int:
    """The memory for stacks and checkpoints that `CheckpointLoops(levels=levels)` plans for."""
    return sum(least(demand(pair.forward, pair.stacks), levels).bytes for pair in find_pairs(module))


def stacked_bytes(module: hlo.HloModuleOp) -> int:
    """The size of the stacks that checkpointing could shrink."""
    return least_bytes(module, 0)


@dataclass(frozen=True)
class CheckpointLoops(HloPass):
    """Trades the stacks between two loops, such as the residuals of a scan, for recomputation.

    Where a counted loop stacks rows that one later loop reads in reverse, the first keeps only its
    state every k trips, and the second recomputes each segment just before reading it. Each level
    of this costs one more run of the first loop. The pass uses as few levels as bring stacks and
    checkpoints under `memory` bytes, and at most `levels`. Run `hlo-simplify` first.
    """

    name = "hlo-checkpoint-loops"

    memory: int = 0
    levels: int = MAX_LEVELS

    def run(self, module: hlo.HloModuleOp) -> None:
        if self.memory < 0 or not 0 <= self.levels <= MAX_LEVELS:
            raise hlo.HloError(f"{self.name}: needs memory >= 0 and levels from 0 to {MAX_LEVELS}")
        pairs = find_pairs(module)
        allowed = self._levels_for(pairs)
        while allowed := _add_level(module, pairs, allowed):
            pairs = find_pairs(module)

    def _levels_for(self, pairs: list[Pair]) -> dict[hlo.Instruction, int]:
        """Give one level at a time to the pair that saves the most by it, until all fit."""
        needs = {pair.forward.op: demand(pair.forward, pair.stacks) for pair in pairs}
        levels: dict[hlo.Instruction, int] = dict.fromkeys(needs, 0)
        total = sum(least(need, 0).bytes for need in needs.values())

        def change(op: hlo.WhileOp) -> int:
            return least(needs[op], levels[op] + 1).bytes - least(needs[op], levels[op]).bytes

        queue = sorted((change(op), number, op) for number, op in enumerate(needs) if self.levels)
        while queue and total > self.memory:
            added, number, op = heapq.heappop(queue)
            total, levels[op] = total + added, levels[op] + 1
            if levels[op] < self.levels:
                heapq.heappush(queue, (change(op), number, op))
        return levels


def _add_level(
    module: hlo.HloModuleOp, pairs: list[Pair], allowed: dict[hlo.Instruction, int]
) -> dict[hlo.Instruction, int]:
    """Checkpoint the pairs whose forward loops are allowed any levels, and give what is allowed next."""
    plans = {
        pair.forward.op: least(demand(pair.forward, pair.stacks), allowed.get(pair.forward.op, 0))
        for pair in pairs
    }
    due = [(pair, segment) for pair in pairs if (segment := plans[pair.forward.op].segment)]
    busy, effects = (
        _with_callers(module, {pair.forward.op.computation for pair, _ in due}),
        hlo.Effects(module),
    )
    left: dict[hlo.Instruction, int] = {}
    for pair, segment in due:
        levels = allowed[pair.forward.op]
        if pair.forward.body in busy or pair.backward.body in busy:
            left[pair.forward.op] = levels  # Its bodies get copied, so the pairs inside them go first.
            continue
        # An earlier rewrite may have replaced the values that these loops start from.
        fresh = Pair(Loop(pair.forward.op), Loop(pair.backward.op), pair.sources)
        checkpointer = _Checkpointer(fresh, segment, effects)
        checkpointer.rewrite()
        left.update(dict.fromkeys(checkpointer.recorders if levels > 1 else (), levels - 1))
    if due:
        # Copies of one inner loop would otherwise merge, and only some of them need their stacks.
        unshare_loops(module, CopyBudget(module))
        AlgebraicSimplifier().run(module)
        simplify_control_flow(module, STATE_STEPS, lambda: AlgebraicSimplifier().run(module))
    return left


def _with_callers(module: hlo.HloModuleOp, computations: set[hlo.ComputationOp]) -> set[hlo.ComputationOp]:
    found = set(computations)
    for computation in module.computations(hlo.Role.SEQUENTIAL):
        flow = (op for op in computation.instructions if isinstance(op, hlo.ControlFlow))
        if any(callee in found for op in flow for callee in op.callees()):
            found.add(computation)
    return found
