"""Copy insertion: each trap runs, with no more copies than XLA makes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import arguments_for, assert_close, check_compiled, check_pass, hlo_of, parse

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.passes.memory.copies import AddSpecialCaseCopies, CopyInsertion
from xdsl_hlo.passes.memory.elision import RemoveUnnecessaryCopies, VerifyLiveRanges
from xdsl_hlo.passes.memory.pipeline import plan_memory
from xdsl_hlo.passes.memory.scheduler import MemoryScheduler
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers
from xdsl_hlo.runtime.executable import Executable

V = "f32[4]"
STATE = f"(s32[], {V}, {V})"
CONSTANTS = (f"{V} constant({{1, 2, 3, 4}})", f"{V} constant({{5, 6, 7, 8}})")
COMPUTED = (f"{V} sine(p)", f"{V} cosine(p)")
MODIFIED = (f"{V} sine(a)", f"{V} cosine(b)")


def loop(inits, nexts, result=f"({V}, {V}) tuple(u, v)", before="", inside=""):
    """Three trips on a counter and two vectors, `a` and `b`."""
    return f"""
    HloModule m
    test {{
      s = {STATE} parameter(0)
      n = s32[] get-tuple-element(s), index=0
      ROOT go = pred[] compare(n, s32[] constant(3)), direction=LT
    }}
    body {{
      s = {STATE} parameter(0)
      i = s32[] get-tuple-element(s), index=0
      a = {V} get-tuple-element(s), index=1
      b = {V} get-tuple-element(s), index=2
      {inside}
      ROOT t = {STATE} tuple(s32[] add(i, s32[] constant(1)), {", ".join(nexts)})
    }}
    ENTRY main {{
      p = {V} parameter(0)
      zero = s32[] convert(pred[] constant(false))
      {before}
      w = {STATE} while({STATE} tuple(zero, {", ".join(inits)})), condition=test, body=body
      u = {V} get-tuple-element(w), index=1
      v = {V} get-tuple-element(w), index=2
      ROOT r = {result}
    }}
    """


def pair(aliases, order):
    entries = ", ".join(f"{{{n}}}: (0, {{{n}}}, may-alias)" for n in aliases)
    return f"""
    HloModule m{f", input_output_alias={{ {entries} }}" if aliases else ""}
    ENTRY main {{
      p = ({V}, {V}) parameter(0)
      a = {V} get-tuple-element(p), index=0
      b = {V} get-tuple-element(p), index=1
      ROOT t = ({V}, {V}) tuple({order})
    }}
    """


X = f"x = {V} sine(p)"
SUM = f"{V} add(u, v)"
TWICE = f"HloModule m ENTRY main {{ p = {V} parameter(0) {X} ROOT t = ({V}, {V}) tuple(x, x) }}"
# The text, and the copies in the entry and in the loop's body.
TRAPS = {
    "swap": (loop(CONSTANTS, ["b", "a"]), 2, 3),
    "one value in two slots": (loop(["x", "x"], MODIFIED, before=X), 1, 0),
    "and twice in the root": (loop(["x", "x"], ["y", "y"], before=X, inside=f"y = {V} add(a, b)"), 1, 1),
    "constant init": (loop([CONSTANTS[0], COMPUTED[1]], MODIFIED), 1, 0),
    "parameter init": (loop(["p", COMPUTED[1]], MODIFIED), 1, 0),
    "init still needed": (loop(["x", COMPUTED[1]], MODIFIED, f"{V} add({SUM}, x)", X), 1, 0),
    "parameter passes through": (loop([COMPUTED[0], "p"], [f"{V} add(a, b)", "b"], SUM), 0, 0),
    "modified and passed through": (loop(["x", "x"], [f"{V} add(a, b)", "b"], SUM, X), 1, 0),
    "state read by both results": (loop(COMPUTED, [f"{V} sine(a)", f"{V} add(a, b)"]), 0, 0),
    "state read across": (loop(COMPUTED, [f"{V} add(a, b)", f"{V} subtract(a, b)"]), 0, 1),
    "state reversed": (loop(COMPUTED, ["r", "b"], SUM, inside=f"r = {V} reverse(a), dimensions={{0}}"), 0, 1),
    "result repeated": (TWICE, 1, 0),
    "unaliased": (pair([], "a, b"), 2, 0),
    "half aliased": (pair([0], "a, b"), 1, 0),
    "fully aliased": (pair([0, 1], "a, b"), 0, 0),
    "aliased and swapped": (pair([0, 1], "b, a"), 3, 0),
}


def copies(module):
    return [
        op
        for c in module.computations(hlo.Role.SEQUENTIAL)
        for op in c.instructions
        if type(op) is hlo.CopyOp
    ]


@pytest.mark.parametrize("name", TRAPS)
def test_trap_has_the_fewest_copies(name):
    text, in_entry, in_body = TRAPS[name]
    module = check_pass(text, [CopyInsertion(), VerifyLiveRanges()])
    found = copies(module)
    assert sum(op.computation is module.entry for op in found) == in_entry
    assert len(found) == in_entry + in_body
    assert all(op.reason for op in found)
    for again in (CopyInsertion(), RemoveUnnecessaryCopies(), AddSpecialCaseCopies()):
        again.run(module)
        VerifyLiveRanges().run(module)
        assert len(copies(module)) == len(found)


@pytest.mark.parametrize("name", TRAPS)
def test_trap_runs(name):
    verify_buffers(check_compiled(TRAPS[name][0]).module)


@pytest.mark.parametrize("name", [name for name, (_, *counts) in TRAPS.items() if any(counts)])
def test_a_missing_copy_is_found(name):
    with pytest.raises(hlo.HloError, match="hlo-copy-insertion"):
        VerifyLiveRanges().run(parse(TRAPS[name][0]))


def test_a_schedule_is_kept():
    text = TRAPS["state read by both results"][0].replace("HloModule m", "HloModule m, is_scheduled=true")
    module = check_pass(text, [CopyInsertion(), VerifyLiveRanges()])
    assert [op.opcode() for op in module.lookup("body").instructions][-4:] == ["sine", "add", "copy", "tuple"]


def test_rescheduling_keeps_reads_before_writes():
    for algorithm in ("list", "dfs", "post-order", "default"):
        steps = [CopyInsertion(), MemoryScheduler(algorithm), VerifyLiveRanges()]
        assert not copies(check_pass(TRAPS["state read by both results"][0], steps))


def test_a_fusion_never_reads_what_it_has_overwritten():
    text = """
    HloModule m
    shift {
      x = f32[64] parameter(0)
      head = f32[63] slice(x), slice={[0:63]}
      ROOT y = f32[64] dynamic-update-slice(x, f32[63] negate(head), s32[] constant(1))
    }
    first { ROOT y = f32[64] sine(f32[64] parameter(0)) }
    ENTRY main {
      x = f32[64] fusion(f32[64] parameter(0)), kind=kLoop, calls=first
      ROOT y = f32[64] fusion(x), kind=kLoop, calls=shift
    }
    """
    module = parse(text)
    arguments = arguments_for(module)
    want = evaluate(module, *arguments)
    plan_memory(module)
    module.verify()
    verify_buffers(module)
    assert len(copies(module)) == 1
    assert_close(Executable(module, None)(*arguments), want)


def set_row(i, table):
    return table.at[i].set(jnp.sin(table[i - 1]) + table[i])


def rows_in_turn(table):
    return jax.lax.fori_loop(1, 64, set_row, table)


def rows_under_a_conditional(table):
    def step(i, table):
        return jax.lax.cond(table[i, 0] > 0, set_row, lambda _, same: same, i, table)

    return jax.lax.fori_loop(1, 64, step, table)


def old_row_is_read_last(table):
    def step(i, state):
        table, total = state
        return table.at[i].set(1.0), total + table[63 - i].sum()

    return jax.lax.fori_loop(0, 64, step, (table, 0.0))


def gradient_of_rows(table):
    """The backward loop reads a row of the table's gradient, and then clears it."""

    def loss(row):
        def step(i, state):
            table, row = state
            return table.at[i].set(row), jnp.sin(row)

        return (jax.lax.fori_loop(0, 64, step, (table, row))[0] ** 2).sum()

    return jax.grad(loss)(table[0])


@pytest.mark.parametrize(
    "function", [rows_in_turn, rows_under_a_conditional, old_row_is_read_last, gradient_of_rows]
)
def test_updating_one_row_costs_one_row(function):
    table = np.random.default_rng(0).standard_normal((64, 32)).astype(np.float32)
    module = check_compiled(hlo_of(function, table), table, scale=100).module
    verify_buffers(module)
    inner = [
        op for c in module.computations(hlo.Role.SEQUENTIAL) if c is not module.entry for op in c.instructions
    ]
    kernels = [op for op in inner if isinstance(op, hlo.CopyOp | hlo.FusionOp)]
    assert any(op.in_place() for op in kernels)
    for op in kernels:
        written = [x for leaf, x in enumerate(op.any_shape.leaves) if leaf not in op.in_place()]
        assert all(x.bytes < table.nbytes / 2 for x in written), op.id


def test_donation_updates_in_place():
    step = xdsl_hlo.compile(
        """
        HloModule m, input_output_alias={ {}: (0, {}, may-alias) }
        ENTRY main {
          x = f32[4096] parameter(0)
          ROOT y = f32[4096] add(x, f32[4096] sine(x))
        }
        """
    )
    assert step.memory.peak_bytes == 4 * 4096
