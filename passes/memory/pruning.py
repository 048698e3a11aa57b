"""Clones of fusions and tile loops that compute only some of the results."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

from xdsl_hlo.analysis.cost import Roofline
from xdsl_hlo.analysis.loops import is_read_by_item, items_read
from xdsl_hlo.dialects import hlo


class Parts:
    """Which results of an op with a body need each instruction inside it, as bit masks."""

    def __init__(self, op: hlo.WithBody):
        self.op = op
        self.masks: dict[hlo.Instruction, int] = {}
        self.nested: dict[hlo.Instruction, list[int]] = {}
        for leaf, output in enumerate(op.outputs()):
            self._need(output, 1 << leaf)
        for inner in reversed(op.body.instructions):
            masks = [self.masks.get(inner, 0)] * len(inner.operands)
            if inner.regions and is_read_by_item(inner) and (parts := Parts.of(inner)):
                leaves = self.nested[inner] = [0] * len(inner.any_shape.leaves)
                for user in inner.users:
                    assert isinstance(user, hlo.GetTupleElementOp)
                    leaves[user.index.data] |= self.masks.get(user, 0)
                masks = [reduce(or_, (leaves[n] for n in _bits(mask)), 0) for mask in parts.operands]
            for x, mask in zip(inner.inputs, masks):
                self._need(x, mask)
        parameters = op.body.parameters[isinstance(op, hlo.TileLoopOp) :]
        self.operands = [self.masks.get(parameter, 0) for parameter in parameters]
        for leaf, number in op.in_place().items():
            self.operands[number] |= 1 << leaf

    @staticmethod
    def of(op: hlo.Instruction) -> "Parts | None":
        """None, unless the op has several arrays as results and can compute any of them alone."""
        shape = op.any_shape
        if not isinstance(op, hlo.WithBody) or not isinstance(shape, hlo.TupleShape):
            return None
        is_flat = len(shape.items) > 1 and shape.items == shape.leaves
        if not is_flat or not isinstance(op.body.root, hlo.TupleOp) or op.body.control_edges():
            return None
        parts = Parts(op)
        carried = parts.operands[: op.count] if isinstance(op, hlo.TileLoopOp) else []
        return parts if all(mask == 1 << leaf for leaf, mask in enumerate(carried)) else None

    def _need(self, op: hlo.Instruction, mask: int) -> None:
        self.masks[op] = self.masks.get(op, 0) | mask

    def operands_of(self, leaves: Sequence[int]) -> list[int]:
        wanted = sum(1 << leaf for leaf in leaves)
        return [number for number, mask in enumerate(self.operands) if mask & wanted]

    def seconds(self, leaf: int, roofline: Roofline) -> float:
        """The time for one result alone."""
        op = self.op
        if not isinstance(op, hlo.TileLoopOp):
            return roofline.kernel(op, [leaf])
        inner, threads = roofline.inside(op)
        needed = [x for x, mask in self.masks.items() if mask >> leaf & 1]
        return sum(map(inner.seconds, needed)) * op.trips.data / threads

    def clone(
        self, build: hlo.Builder, leaves: Sequence[int], operand: Callable[[int], hlo.Instruction], name: str
    ) -> hlo.Instruction:
        """A clone for these results. One of a fusion is an array rather than a tuple of one."""
        op, kept = self.op, self.operands_of(leaves)
        is_loop = isinstance(op, hlo.TileLoopOp)
        shapes = [op.any_shape.leaves[leaf] for leaf in leaves]
        shape = hlo.TupleShape(tuple(shapes)) if is_loop else hlo.one_or_tuple(shapes)
        twin = build.copy(op, map(operand, kept), shape, name)
        outputs = twin.outputs()
        results = [outputs[leaf] for leaf in leaves]
        body, inner = twin.body, hlo.Builder(build.module, twin.body)
        body.root = results[0] if isinstance(shape, hlo.Shape) else inner.tuple(results)
        _prune(body)
        parameters = body.parameters[is_loop:]
        for number, old in enumerate(kept):
            parameters[old].set(number=number + is_loop)
        for old in set(range(len(parameters))).difference(kept):
            hlo.erase(parameters[old])
        if isinstance(op, hlo.TileLoopOp):
            twin.set(combiners=[op.combiners.data[leaf] for leaf in leaves])
        return twin


def _bits(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


def _prune(body: hlo.ComputationOp) -> None:
    for op in reversed(body.instructions):
        if not op.result.uses and not isinstance(op, hlo.ParameterOp):
            hlo.erase(op)
        elif op.regions and is_read_by_item(op) and (parts := Parts.of(op)):
            reads = items_read(op)
            if len(reads) < len(op.any_shape.leaves):
                build, leaves = hlo.Builder.before(op), sorted(reads)
                twin = parts.clone(build, leaves, op.inputs.__getitem__, op.id)
                for index, leaf in enumerate(leaves):
                    item = twin if isinstance(twin.any_shape, hlo.Shape) else build.item(twin, index)
                    for read in reads[leaf]:
                        read.result.replace_all_uses_with(item.result)
                        hlo.erase(read)
                hlo.erase(op)
