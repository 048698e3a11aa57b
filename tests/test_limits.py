"""Modules past the stated limits are refused before any long work. tests/test_formats.py has the reader's."""

import numpy as np
import pytest
from helpers import check_compiled, parse

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import MAX_CALL_DEPTH
from xdsl_hlo.formats import reader
from xdsl_hlo.passes import pipelines
from xdsl_hlo.tools import hlo_opt, hlo_run

# Ways for `x` to go through the computation `callee`.
USES = {
    "call": "call({x}), to_apply={callee}",
    "map": "map({x}), dimensions={{}}, to_apply={callee}",
    "reduce": "reduce({x}, {x}), dimensions={{}}, to_apply={callee}.combiner",
    "while": "while({x}), condition=test, body={callee}",
    "conditional": "conditional(index, {x}, {x}), branch_computations={{{callee}, {callee}}}",
}


def tower(use, height):
    """Each level runs the one below twice."""
    lines = [
        "HloModule m",
        "test { x = f32[] parameter(0) y = f32[] constant(1) ROOT go = pred[] compare(x, y), direction=LT }",
        "c0 { x = f32[] parameter(0) ROOT y = f32[] exponential(x) }",
    ]
    for level in range(height):
        y, z = (USES[use].format(x=x, callee=f"c{level}") for x in "xy")
        body = f"x = f32[] parameter(0) index = s32[] convert(x) y = f32[] {y} ROOT z = f32[] {z}"
        call = f"ROOT y = f32[] call(x), to_apply=c{level}"
        lines.append(f"c{level}.combiner {{ x = f32[] parameter(0) unused = f32[] parameter(1) {call} }}")
        lines.append(f"c{level + 1} {{ {body} }}")
    return "\n".join(lines)


@pytest.mark.parametrize("use", USES)
def test_calls_that_expand_exponentially(use):
    with pytest.raises(xdsl_hlo.HloError, match="instructions, over the limit"):
        xdsl_hlo.compile(tower(use, 30))


@pytest.mark.parametrize(
    "body",
    [
        "x = f32[16777216,16777217] parameter(0)",
        "x = f32[16777217] parameter(0) y = dot(x, x)",
        "x = f32[1] parameter(0) z = f32[] constant(0) y = pad(x, z), padding=0_281474976710656",
    ],
)
def test_too_many_elements(body):
    with pytest.raises(xdsl_hlo.HloError, match=r"2\^48|2\*\*48"):
        xdsl_hlo.parse(f"e {{ {body} }}")


def test_too_much_text(monkeypatch):
    monkeypatch.setattr(reader, "MAX_TEXT_BYTES", 10)
    with pytest.raises(xdsl_hlo.HloError, match=r"big\.hlo:1:1: the text is over the limit"):
        xdsl_hlo.parse("e { x = f32[] parameter(0) }", "big.hlo")


@pytest.mark.parametrize("command", [hlo_opt, hlo_run])
def test_a_huge_file_is_not_loaded(command, tmp_path):
    with open(tmp_path / "huge.hlo", "wb") as file:
        file.truncate(2**40)  # a hole, which takes no room
    with pytest.raises(SystemExit, match=r"huge\.hlo:1:1: the text is over the limit of 2 GiB"):
        command.main([file.name])


@pytest.mark.parametrize(
    ("key", "value"),
    [("threads", 1025), ("vector_bytes", 2**31), ("vector_bytes", 24), ("vector_registers", 1), ("sm", 7)],
)
def test_a_machine_that_no_kernel_could_be_shaped_for(key, value):
    stated = {"threads": 1, "vector_bytes": 16, "vector_registers": 16, "cache_bytes": 4096, key: value}
    module = parse("e { x = f32[] parameter(0) }")
    module.target = hlo.PairsAttr(tuple((name, str(number)) for name, number in stated.items()))
    with pytest.raises(xdsl_hlo.HloError, match=f"{key} must be .*, not {value}"):
        xdsl_hlo.compile(module)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            f"x = c64[{2**40}] parameter(0) y = fft(x), fft_type=FFT, fft_length={{{2**40}}}",
            "limit of 2\\^26",
        ),
        (
            f"x = f32[{2**40}] parameter(0) y = reduce-window(x, z), window={{size={2**39}}}",
            "2\\^48 elements",
        ),
        (
            f"x = f32[{'2,' * 16}2] parameter(0) y = reduce-window(x, z), window={{size={'1x' * 16}2}}",
            "rank 34",
        ),
    ],
)
def test_an_op_whose_simpler_form_passes_a_limit(body, message):
    add = "add { a = f32[] parameter(0) b = f32[] parameter(1) c = add(a, b) }"
    with pytest.raises(xdsl_hlo.HloError, match=f"%y: .*{message}"):
        xdsl_hlo.compile(f"{add} e {{ z = f32[] constant(0) {body}{', to_apply=add' * ('window' in body)} }}")


def test_the_compiler_runs_out_of_memory(monkeypatch):
    monkeypatch.setattr(pipelines, "plan", lambda *_: np.empty(2**60, np.uint8))
    with pytest.raises(xdsl_hlo.HloError, match="out of memory while compiling"):
        xdsl_hlo.compile("e { x = f32[] parameter(0) }")


@pytest.mark.parametrize("use", ["call", "conditional"])
def test_the_deepest_nesting_compiles(use):
    lines = ["c0 { x = f32[] parameter(0) }"]
    for level in range(1, MAX_CALL_DEPTH):
        inner = USES[use].format(x="x", callee=f"c{level - 1}").replace(f", c{level - 1}}}", ", c0}")
        lines.append(
            f"c{level} {{ x = f32[] parameter(0) index = s32[] convert(x) y = {inner} z = sine(y) }}"
        )
    check_compiled("\n".join(lines), np.float32(0.5))


def test_the_highest_rank_compiles():
    dims, backwards = ",".join(["2", "1", "1", "1"] * 8), ",".join(map(str, range(31, -1, -1)))
    check_compiled(f"e {{ x = f32[{dims}] parameter(0) y = transpose(x), dimensions={{{backwards}}} }}")
