"""What holds for every fusion. The pass's own choices are in filecheck/fusion."""

import pytest
from helpers import check_pass, parse

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.fusion.fuse import Fuse
from xdsl_hlo.passes.memory.scheduler import MemoryScheduler
from xdsl_hlo.passes.simplify.reshape_mover import ReshapeMover


def fused(body, operands="x, y", shape="f32[6]", others=""):
    return f"""{others}
    body {{ {body} }}
    ENTRY main {{
      a = f32[2,3] parameter(0)
      b = f32[2,3] parameter(1)
      x = f32[6] reshape(a)
      y = f32[6] reshape(b)
      ROOT f = {shape} fusion({operands}), kind=kLoop, calls=body
    }}"""


PARAMETERS = "p = f32[6] parameter(0)  q = f32[6] parameter(1)"
SUM = f"{PARAMETERS}  ROOT s = f32[6] add(p, q)"


def test_the_originals_vanish():
    text = "ENTRY e { a = f32[2] constant({1, 2})  b = f32[2] constant({3, 4})  ROOT s = f32[2] add(a, b) }"
    a, b, fusion = check_pass(text, Fuse()).entry.instructions
    assert fusion.inputs == [a, b]
    assert a.users == b.users == [fusion]


def test_a_clone_has_a_body_of_its_own():
    module = parse(fused(SUM))
    fusion = module.entry.root
    clone = hlo.Builder.before(fusion).copy(fusion, fusion.inputs)
    module.verify()
    assert clone.body.id != fusion.body.id
    assert [op.opcode() for op in clone.body.instructions] == ["parameter", "parameter", "add"]
    assert set(clone.body.instructions).isdisjoint(fusion.body.instructions)


def test_a_body_is_no_sequential_computation_and_is_the_only_callee():
    scalar = "negated { v = f32[] parameter(0)  ROOT n = f32[] negate(v) }"
    body = f"{PARAMETERS}  s = f32[6] add(p, q)  ROOT m = f32[6] map(s), dimensions={{0}}, to_apply=negated"
    module = check_pass(fused(body, others=scalar), MemoryScheduler())
    fusion = module.entry.root
    assert fusion.callees() == module.computations(hlo.Role.FUSION) == [fusion.body]
    assert [c.id for c in module.computations(hlo.Role.SCALAR)] == ["negated"]
    assert [name for name, _ in module.schedule.data] == ["main"]


def test_reshapes_move_past_a_fusion_unless_it_broadcasts():
    assert isinstance(check_pass(fused(SUM), ReshapeMover()).entry.root, hlo.ReshapeOp)
    body = f"{PARAMETERS}  s = f32[6] add(p, q)  ROOT w = f32[6,2] broadcast(s), dimensions={{0}}"
    assert isinstance(check_pass(fused(body, shape="f32[6,2]"), ReshapeMover()).entry.root, hlo.FusionOp)


@pytest.mark.parametrize(
    "text, message",
    [
        (fused(SUM, "x"), "must take"),
        (fused(SUM, "x, a"), "must take"),
        (fused(f"{SUM}  n = f32[6] negate(s)"), "its root has users"),
        (fused(f"{SUM}  n = f32[6] negate(p)"), "%n inside it is unused"),
    ],
)
def test_the_verifier(text, message):
    with pytest.raises(hlo.HloError, match=message):
        parse(text)
