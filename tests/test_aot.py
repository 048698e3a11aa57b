"""hlo-aot: objects and headers, built into C programs."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import arguments_for, assert_close, parse
from llvmlite import binding

import xdsl_hlo
from xdsl_hlo.evaluator.arguments import flatten
from xdsl_hlo.runtime.cross import find_processor
from xdsl_hlo.tools import hlo_aot

CC = shutil.which("cc") or shutil.which("gcc")
needs_compiler = pytest.mark.skipif(not CC, reason="needs a C compiler")

LAYER = """HloModule layer
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
ENTRY e {
  x = f32[512,96] parameter(0)
  w = f32[96,200]{0,1} parameter(1)
  h = f32[512,200] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  t = f32[512,200] tanh(h)
  y = f32[512,96] dot(t, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  zero = f32[] constant(0)
  s = f32[96] reduce(y, zero), dimensions={0}, to_apply=add
  ROOT r = (f32[512,96]{0,1}, f32[96]) tuple(y, s)
}"""

# A tuple parameter, a constant, a loop, an empty array and an aliased result.
COUNTER = """HloModule counter, input_output_alias={ {0}: (0, {1}, may-alias) }
test { s = (s32[], f32[4]) parameter(0)  i = s32[] get-tuple-element(s), index=0
  z = s32[] constant(0)  ROOT c = pred[] compare(i, z), direction=GT }
step { s = (s32[], f32[4]) parameter(0)  i = s32[] get-tuple-element(s), index=0
  x = f32[4] get-tuple-element(s), index=1  one = s32[] constant(1)  k = f32[4] constant({1, 2, 3, 4})
  j = s32[] subtract(i, one)  y = f32[4] add(x, k)  ROOT n = (s32[], f32[4]) tuple(j, y) }
ENTRY e {
  p = (s32[], f32[4]) parameter(0)
  nothing = f32[0] parameter(1)
  w = (s32[], f32[4]) while(p), condition=test, body=step
  x = f32[4] get-tuple-element(w), index=1
  h = f16[4] convert(x)
  ROOT r = (f32[4], f16[4]) tuple(x, h)
}"""

# Reads the arguments from standard input, runs in a forked child too, and writes the results.
CALLER = r"""
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "model.h"

int main(void) {
  size_t in[] = {MODEL_ARGUMENT_SIZES}, out[] = {MODEL_RESULT_SIZES};
  const void *arguments[MODEL_ARGUMENT_COUNT];
  void *results[MODEL_RESULT_COUNT];
  char *arena = aligned_alloc(MODEL_ARENA_ALIGNMENT, MODEL_ARENA_BYTES + 64);
  memset(arena, 0xff, MODEL_ARENA_BYTES + 64);
  for (int i = 0; i < MODEL_ARGUMENT_COUNT; i++) {
    void *data = malloc(in[i]);
    assert(fread(data, 1, in[i], stdin) == in[i]);
    arguments[i] = data;
  }
  for (int i = 0; i < MODEL_RESULT_COUNT; i++) results[i] = malloc(out[i]);
  assert(model_run(arena + 4, arguments, results) == 1);
  assert(model_run(arena, arguments, results) == 0);
  for (int i = 0; i < 64; i++) assert(arena[MODEL_ARENA_BYTES + i] == (char)0xff);
#ifndef EMULATED /* QEMU cannot start threads in a forked child */
  if (fork() == 0) {
    void *again[MODEL_RESULT_COUNT];
    for (int i = 0; i < MODEL_RESULT_COUNT; i++) again[i] = malloc(out[i]);
    model_run(arena, arguments, again);
    for (int i = 0; i < MODEL_RESULT_COUNT; i++) assert(memcmp(results[i], again[i], out[i]) == 0);
    _exit(0);
  }
  int status;
  assert(wait(&status) > 0 && status == 0);
#endif
  for (int i = 0; i < MODEL_RESULT_COUNT; i++) fwrite(results[i], 1, out[i], stdout);
}
"""

TWO_MODELS = r"""
#include <stdio.h>
#include <stdlib.h>
#include "layer.h"
#include "2-counter.h"

static float x[512 * 96], w[96 * 200], y[512 * 96], sums[96];
_Alignas(LAYER_ARENA_ALIGNMENT) static char arena[LAYER_ARENA_BYTES + HLO_2_COUNTER_ARENA_BYTES];

int main(void) {
  int trips = 3;
  float state[4] = {0, 0, 0, 100};
  short halves[4];
  x[0] = 50, w[0] = 2;
  layer_run(arena, (const void *[]){x, w}, (void *[]){y, sums});
  for (int i = 0; i < 2; i++)
    hlo_2_counter_run(arena, (const void *[]){&trips, state, NULL}, (void *[]){state, halves});
  printf("%g %g %g\n", sums[0], state[0], state[3]);
}
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def aot(text, name, *options):
    Path("input.hlo").write_text(text)
    hlo_aot.main(["input.hlo", "-o", name, *options])


def build(source, *objects, compiler=(CC,)):
    Path("main.c").write_text(source)
    strict = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wl,--fatal-warnings"]
    libraries = ["-nodefaultlibs", "-lc", "-lm", "-lpthread"] if "-static" not in compiler else ["-lm"]
    subprocess.run([*compiler, *strict, "main.c", *objects, *libraries, "-o", "main"], check=True)


def check_caller(text, arguments, emulator=(), scale=20):
    given = b"".join(np.asarray(leaf).tobytes() for leaf in flatten(tuple(arguments)))
    output = subprocess.run([*emulator, "./main"], input=given, stdout=subprocess.PIPE, check=True).stdout
    for want in flatten(xdsl_hlo.evaluate(text, *arguments)):
        got, output = np.frombuffer(output[: want.nbytes], want.dtype), output[want.nbytes :]
        assert_close(got.reshape(want.shape), want, scale=scale)
    assert not output


def macro(name, file="model.h"):
    return int(re.search(rf"#define {name} (?:\(\(size_t\))?(\d+)", Path(file).read_text())[1])


@needs_compiler
def test_a_c_caller_gets_the_results_within_the_limit():
    aot(LAYER, "model", "--threads=3", "--memory-limit=800KiB")
    assert macro("MODEL_ARENA_BYTES") < macro("MODEL_PEAK_BYTES") <= 800 * 1024
    assert macro("MODEL_THREADS") == 3
    build(CALLER, "model.o")
    check_caller(LAYER, arguments_for(parse(LAYER)))


@needs_compiler
@pytest.mark.parametrize("options", [[], ["--cpu=x86-64"]][: 1 + (platform.machine() == "x86_64")])
def test_an_aliased_result_leaves_its_argument_alone(options):
    aot(COUNTER, "model", *options)
    build(CALLER, "model.o")
    check_caller(COUNTER, [(np.int32(5), np.arange(4, dtype=np.float32)), np.zeros(0, np.float32)])


@needs_compiler
def test_two_models_link_into_one_program_or_library():
    aot(LAYER, "layer", "--threads=2")
    aot(COUNTER, "2-counter.o")
    build(TWO_MODELS, "layer.o", "2-counter.o")
    assert subprocess.check_output("./main", text=True) == "2 6 124\n"
    subprocess.run(
        [CC, "-shared", "-Wl,--fatal-warnings", "layer.o", "2-counter.o", "-o", "x.so"], check=True
    )
    if shutil.which("nm"):
        listing = subprocess.check_output(["nm", "-g", "--defined-only", "layer.o"], text=True)
        assert listing.split()[2::3] == ["layer_run"]


@needs_compiler
def test_names_stay_inside_comments():
    name = r"*/ oops /* ??/\n#error é \\"
    aot(
        f'ENTRY e {{ x = f32[2] parameter(0), metadata={{op_name="{name}"}} ROOT y = f32[2] negate(x) }}',
        "model",
    )
    assert re.search(
        r"ARGUMENT_0_BYTES .* /\* f32\[2\] [^*]*oops[^*]*error[^*]*\*/\n", Path("model.h").read_text()
    )
    build(CALLER, "model.o")


def test_cross_compiles_for_aarch64():
    aot(LAYER, "model", "--triple=aarch64-linux-gnu", "--cpu=neoverse-n1", "--threads=2")
    code = Path("model.o").read_bytes()
    assert code[:4] == b"\x7fELF" and int.from_bytes(code[18:20], "little") == 183
    text = b"".join(s.data() for s in binding.ObjectFileRef.from_data(code).sections() if s.is_text())
    is_fmla_4s = np.frombuffer(text, "<u4") & 0xFFC0F400 == 0x4F801000
    assert is_fmla_4s.any()
    if (compiler := shutil.which("aarch64-linux-gnu-gcc")) and (emulator := shutil.which("qemu-aarch64")):
        build(CALLER, "model.o", compiler=(compiler, "-static", "-DEMULATED"))
        check_caller(LAYER, arguments_for(parse(LAYER)), [emulator])


@pytest.mark.parametrize(
    ("cpu", "features"),
    [("x86-64", set()), (None, {"avx", "f16c"}), ("sapphirerapids", {"avx", "f16c", "avx512f", "avx512vl"})],
)
def test_features_follow_the_cpu(cpu, features):
    assert set(find_processor("x86_64-linux-gnu", cpu).features) == features


PLAIN = "ENTRY e { x = f32[999] parameter(0) ROOT y = f32[999] negate(x) }"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            PLAIN.replace("negate(x)", 'custom-call(x), custom_call_target="mine"'),
            [],
            r"custom call 'mine' \(%y",
        ),
        ("ENTRY e { a = f32[] constant(0) ROOT r = f32[2] rng(a, a), distribution=rng_normal }", [], ": rng"),
        ("ENTRY e { t = token[] after-all() ROOT i = (f32[], token[]) infeed(t) }", [], r"infeed \(%i\)"),
        (PLAIN, ["--memory-limit=1KiB"], "does not fit"),
        (PLAIN, ["--triple=riscv64-linux-gnu"], "unsupported triple"),
        (PLAIN, ["--cpu=pentium9"], "no 64-bit CPU 'pentium9'"),
        (PLAIN, ["-o", "missing/model"], "missing/model.h: No such file"),
    ],
)
def test_a_refusal_leaves_the_files_as_they_were(text, options, message):
    Path("model.o").write_text("old")
    with pytest.raises(SystemExit, match=message):
        aot(text, "model", *options)
    assert sorted(path.name for path in Path().iterdir()) == ["input.hlo", "model.o"]
    assert Path("model.o").read_text() == "old"
