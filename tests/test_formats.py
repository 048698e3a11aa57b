"""Reading and writing text: exact constants, XLA's view of what we print, limits, and mutations."""

import random
import re
import sys
from io import StringIO
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, hlo_of, parse, run_xla
from jaxlib import _hlo
from xdsl.printer import Printer

from xdsl_hlo import HloError, evaluate
from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.reader import read
from xdsl_hlo.formats.writer import write
from xdsl_hlo.tools import hlo_opt

FILECHECK = Path(__file__).parent / "filecheck"
DUMP = (FILECHECK / "formats" / "gpu-dump.hlo").read_text()
X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)


def dialect(module, generic=False):
    Printer(stream := StringIO(), print_generic_format=generic).print_op(module)
    return stream.getvalue()


def through_xla(text):
    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    return _hlo.hlo_module_from_text(text).to_string(options)


def builder():
    main = hlo.ComputationOp.make("main")
    return hlo.Builder(hlo.HloModuleOp.make("built", [main]), main)


def finished(b, *results):
    b.finish(b.tuple(results))
    b.module.verify()
    return b.module


def patterns(element):
    """Every value of a narrow type. Of a wide one: the edges, NaNs, and random bits."""
    real = element.real
    if real.bits <= 8:
        return np.arange(2**real.bits, dtype=np.uint8).view(element.dtype)
    unsigned = np.dtype(f"u{real.bytes}")
    bits = np.random.default_rng(0).integers(2**real.bits, size=60, dtype=unsigned)
    top = 2 ** (real.bits - 1)
    edges = [0, 1, top - 1, top, top + 1, 2 * top - 1]
    if real.kind == "float":
        infinity, nan, awkward = np.array([np.inf, np.nan, 7.038531e-26]).astype(real.dtype).view(unsigned)
        edges += [infinity - 1, infinity, infinity + 1, int(infinity) + top, nan, int(nan) + top, awkward, 2]
    return np.concatenate([np.array(edges, unsigned), bits]).view(element.dtype)


@pytest.mark.parametrize("element", [e for e in hlo.ELEMENTS.values() if e is not hlo.TOKEN], ids=str)
def test_constants_survive_bit_for_bit(element):
    b, values = builder(), patterns(element)
    arrays = [values, np.tile(values, (2, 1, 20)), values[0], values[:0].reshape(2, 0, 3)]
    module = finished(b, *map(b.constant, arrays))
    texts = [write(module), dialect(module), dialect(module, generic=True), through_xla(write(module))]
    # Where the real part is a NaN, XLA prints it as the imaginary part too.
    for text in texts[:-1] if element.kind == "complex" else texts:
        constants = parse(text).entry.root.inputs
        assert [constant.array().tobytes() for constant in constants] == [x.tobytes() for x in arrays]


def mixed(x):
    order = jnp.argsort(x[0])
    pooled = jax.grad(lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (2, 2), (2, 2), "SAME").sum())
    looped = jax.lax.fori_loop(0, 3, lambda i, x: x.at[i].set(jnp.tanh(x[i + 1])), x)
    chosen = jax.lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x)
    image = jax.lax.conv(x[None, None], x[None, None, :2, :3], (1, 2), "SAME")
    return x[:, order].T @ looped, pooled(x), chosen.at[order % 4].add(1).T, image, jax.lax.top_k(x, 2)[0]


@pytest.mark.parametrize("optimized", [False, True])
def test_text_of_jax_round_trips(optimized):
    module = parse(hlo_of(mixed, X, optimized=optimized))
    text = write(module)
    for form in (text, dialect(module), dialect(module, generic=True)):
        assert write(parse(form)) == text
    assert_close(evaluate(through_xla(text), X), tuple(map(np.asarray, jax.jit(mixed)(X))))


def test_xla_compiles_what_we_print_once_it_is_unfused(tmp_path):
    """XLA's compiler takes no bitcasts and few fusions, not even in its own optimized text."""
    (tmp_path / "in").write_text(hlo_of(mixed, X, optimized=True))
    hlo_opt.main(
        [str(tmp_path / "in"), "-p", "hlo-unfuse,hlo-expand", "-t", "hlo", "-o", str(tmp_path / "out")]
    )
    assert_close(run_xla((tmp_path / "out").read_text(), X), tuple(map(np.asarray, jax.jit(mixed)(X))))


def test_stablehlo():
    text = jax.jit(mixed).lower(X).as_text(debug_info=True)
    assert any(re.search(r"test_formats\.py:\d+", op.source()) for op in parse(text).entry.instructions)
    assert_close(evaluate(text, X), run_xla(write(parse(text)), X))
    with pytest.raises(HloError, match=r"in\.mlir:\d+:\d+: bad StableHLO"):
        read(text.replace("stablehlo.tanh", "stablehlo.tahn"), "in.mlir")


def test_stablehlo_without_jax(monkeypatch):
    monkeypatch.setitem(sys.modules, "jaxlib._jax", None)
    with pytest.raises(HloError, match="reading StableHLO needs JAX"):
        read("module { func.func @main() { stablehlo.return } }")


def test_xla_reads_a_dump_of_another_device():
    assert "all-reduce-start" in through_xla(write(parse(DUMP)))
    with pytest.raises(HloError, match="unsupported op all-reduce-start"):
        evaluate("e { x = f32[] parameter(0) y = f32[] all-reduce-start(x) }", 1.0)


def test_stack_frames_give_source_lines():
    (gemm,) = (op for op in parse(DUMP).entry.instructions if op.id == "gemm")
    assert gemm.source() == "jit(step)/dot_general (model.py:7)"


def our_own_ops():
    b = builder()
    x = b.parameter(0, hlo.Shape(hlo.F32, X.shape))
    zero, add = b.constant(0, hlo.F32), b.combiner(hlo.AddOp, hlo.F32)
    rows, total = b(hlo.EmptyOp, shape=x.shape), b.full(hlo.Shape(hlo.F32, (6,)), 0)
    t = hlo.Builder.new_computation(b.module, "tile")
    i, out, so_far, whole = (
        t.parameter(n, shape) for n, shape in enumerate([hlo.Shape(hlo.S32), x.shape, total.shape, x.shape])
    )
    row = t(hlo.TanhOp, t.dynamic_slice(whole, 0, i, 1))
    tile = t.finish(t.tuple([t.update_slice(out, row, 0, i), t(hlo.AddOp, so_far, t.reshape(row, [6]))]))
    window = [hlo.WindowDim(2, stride=2), hlo.WindowDim(2, window_dilation=3)]
    module = finished(
        b,
        b(hlo.TileLoopOp, rows, total, x, body=tile, trips=4, threads=2, combiners=["concatenate", "add"]),
        b(hlo.UnfoldOp, x, window=window),
        b(hlo.UnfoldOp, x, window=[hlo.WindowDim(5), hlo.WindowDim(1)]),
        b(hlo.PrefixReduceOp, x, zero, dimension=1, to_apply=add),
        b(hlo.PrefixReduceOp, x, zero, dimension=0, reverse=True, to_apply=add),
        b(hlo.CopyOp, x, reason="the output is a parameter", slots=[("arena", 64)]),
    )
    hlo.write_schedule(module)
    return module


def test_our_own_ops_print_as_standard_hlo():
    module = our_own_ops()
    before, text = dialect(module), write(module)
    assert dialect(module) == before
    assert '// reason="the output is a parameter", slots=[["arena", 64]]' in text
    assert_close(run_xla(text, X), evaluate(module, X))


def test_a_bitcast_keeps_its_meaning_when_its_operand_loses_its_layout():
    b = builder()
    x = b.parameter(0, hlo.Shape(hlo.F32, X.shape))
    layouts = {"operand_layout": [0, 1], "result_layout": [0, 2, 1]}
    module = finished(b, b(hlo.BitcastOp, x, shape=x.shape.with_dims([2, 3, 4]), **layouts))
    assert_close(evaluate(through_xla(write(module)), X), evaluate(module, X))


def test_the_schedule_decides_the_order():
    module = parse(
        "HloModule m, is_scheduled=true e { a = f32[] parameter(0) ROOT b = abs(a) c = negate(a) }"
    )
    module.schedule = hlo.ScheduleAttr((("e", ("a", "c", "b")),))
    assert parse(write(module)).schedule.data == module.schedule.data


def test_names_become_legal_and_stay_distinct():
    b = builder()
    x = b.parameter(0, hlo.Shape(hlo.F32))
    wanted = ["a/b", "a_b", "a b", "f32", "tuple", "ROOT", "__x", "1", "é", "inf", "f8e5m2", "-"]
    module = finished(b, *(b(hlo.NegateOp, x, name=name) for name in wanted))
    names = [op.id for op in parse(through_xla(write(module))).entry.root.inputs]
    assert len(set(names)) == len(wanted)
    assert names[1] == "a_b"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: "\ufeff" + text.rstrip().replace("\n  ", "\n\t"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_files_as_people_save_them(save):
    text = DUMP.replace("dot_general", "größe/層")
    for form in (text, dialect(parse(text))):
        assert write(read(save(form))) == write(read(text))


def fusion_tower(height, width):
    lines = ["c0 { p = f32[] parameter(0) }"]
    for level in range(height):
        calls = " ".join(f"x{i + 1} = fusion(x{i}), kind=kLoop, calls=c{level}" for i in range(width))
        lines.append(f"c{level + 1} {{ x0 = f32[] parameter(0) {calls} }}")
    return "\n".join(lines)


def tuple_tower(height, width):
    tuples = " ".join(f"x{i + 1} = tuple({', '.join([f'x{i}'] * width)})" for i in range(height))
    return f"e {{ x0 = f32[] parameter(0) {tuples} }}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("e { x = " + "(" * 10**5, "nested more than 64 deep"),
        ("e { x = " + "negate(" * 10**5, "nested more than 64 deep"),
        ("e { x = f32[] constant(" + "{" * 10**5, "nested more than 64 deep"),
        ("e { " + "x = f32[] call(), to_apply={" * 10**4, "nested more than 64 deep"),
        ("e { x = f32[" + ",".join("1" * 33) + "] parameter(0) }", "rank 33 is over the limit of 32"),
        ("e { x = f32[1000000,1000000] constant({{1}}) }", "the braces do not match"),
        ("hlo.module @m {" * 10**4, "nested too deeply"),
        (fusion_tower(100, 1), "nested more than 64 deep"),
        (fusion_tower(40, 2), "shared fusion bodies expand too far"),
        (tuple_tower(1000, 1), "tuples are nested more than 64 deep"),
        (tuple_tower(40, 2), "needs its shape written"),
        ('hlo.module @m tables = "' + "never closed " * 9, "does not end on its line"),
        ("e { x = f32[] parameter(0), metadata={" + "/* " * 10**5 + "} }", "this comment never ends"),
        ("e { x = f32[] parameter(0), metadata={" + "a" * 10**5 + "} }", "bad value for 'metadata'"),
        ("", "expected a computation, found the end of the text"),
    ],
    ids=lambda value: value[:24],
)
def test_limits(text, message):
    with pytest.raises(HloError, match=message):
        read(text)


def test_a_long_chain_needs_no_recursion():
    chain = " ".join(f"x{i + 1} = negate(x{i})" for i in range(3000))
    assert write(read(f"e {{ x0 = f32[] parameter(0) {chain} }}")).count("negate") == 3000


def mutated(text, rng):
    words = re.findall(rb"\w+|\W", text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randrange(len(words)), rng.randrange(len(words))
        odd = rng.choice([b"-1", b"0", b"9" * 30, b"()", b"{}", b"token[]", rng.randbytes(1)])
        words[at : at + 1] = rng.choice(
            [[], [odd], [words[other]], words[other : other + 6], [words[at]] * 2]
        )
        words = words or [b""]
    return b"".join(words)


def fuzzing_seeds():
    chunks = (FILECHECK / "formats" / "syntax.hlo").read_text().split("// -----")
    texts = [re.sub("//.*", "", text) for text in (DUMP, *chunks)]
    ours = our_own_ops()
    texts += [write(ours), dialect(ours), dialect(ours, generic=True), dialect(read(chunks[2]))]
    return [text.encode() for text in texts]


def check_mutation(text):
    """The module that the text still is, or None."""
    try:
        module = read(text, "fuzz")
    except HloError as error:
        assert re.match(r"fuzz:\d+:\d+: \S", str(error))
        return None
    module.verify()
    write(module)
    return module


def test_mutated_text_gives_a_module_or_an_error():
    rng = random.Random(0)
    for text in fuzzing_seeds():
        for _ in range(100):
            check_mutation(mutated(text, rng))


def test_hlo_opt_reads_by_content_and_writes_a_file(tmp_path):
    (tmp_path / "dump.txt").write_text(DUMP)
    hlo_opt.main([str(tmp_path / "dump.txt"), "-t", "hlo", "-o", str(tmp_path / "out")])
    assert (tmp_path / "out").read_text() == write(read(DUMP))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.hlo"], "missing.hlo: No such file"),
        (["bad.hlo"], "bad.hlo:1:9: expected a shape"),
        (["good.hlo", "-p", "hlo-nothing"], "hlo-nothing"),
        (["good.hlo", "-p", "dce{"], "pass pipeline"),
        (["good.hlo", "-p", "dce{size=1}"], "size"),
        (["good.hlo", "-t", "hlo{size=1}"], "size"),
    ],
)
def test_hlo_opt_fails_with_a_message_and_spares_the_output(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name, text in {"good.hlo": DUMP, "bad.hlo": "e { x = 1 }", "out": "before"}.items():
        Path(name).write_text(text)
    with pytest.raises(SystemExit, match=f"(?s)error: .*{message}"):
        hlo_opt.main([*arguments, "-o", "out"])
    assert Path("out").read_text() == "before"


def test_an_error_after_non_ascii_text_has_its_line_and_column():
    text = dialect(read('e { x = f32[] parameter(0), metadata={op_name="a"} y = negate(x) }'))
    text = text.replace('"a"', f'"{"é" * 200}"').replace('"y"(%x)', '"y"(%nothing)')
    line = next(n for n, content in enumerate(text.splitlines(), 1) if "%nothing" in content)
    with pytest.raises(HloError, match=f":{line}:27: %nothing is not defined"):
        read(text)
