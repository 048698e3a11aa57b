"""The compilation cache."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import check_compiled

import xdsl_hlo
from xdsl_hlo.lowering.machine import host_processor
from xdsl_hlo.runtime import cache
from xdsl_hlo.runtime.image import Image
from xdsl_hlo.tools import hlo_run

TEXT = """HloModule m, input_output_alias={ {0}: (1, {}, may-alias) }
ENTRY e {
  p = (f32[300,200], bf16[3]) parameter(0)
  y = f32[300,300] parameter(1)
  x = f32[300,200] get-tuple-element(p), index=0
  h = bf16[3] get-tuple-element(p), index=1
  d = f32[300,300] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  s = f32[300,300] add(d, y), metadata={op_name="é\\n"}
  k = bf16[3] constant({1, 2, -inf})
  t = bf16[3] add(h, k)
  u = (bf16[3]) tuple(t)
  ROOT r = (f32[300,300], (bf16[3])) tuple(s, u)
}"""
SMALL = "ENTRY e { x = f32[2] parameter(0) k = f32[2] constant({1, 2}) ROOT y = f32[2] add(x, k) }"


@pytest.fixture
def builds(monkeypatch):
    """The modules for which code has been generated."""
    modules, build = [], Image.of
    monkeypatch.setattr(Image, "of", lambda module, *rest: modules.append(module) or build(module, *rest))
    return modules


def test_a_hit_gives_the_same_executable(tmp_path, builds):
    first, second = (check_compiled(TEXT, scale=20, threads=2, cache_dir=tmp_path / "a/b") for _ in range(2))
    assert len(builds) == 1 and first.memory == second.memory
    assert str(second.module) == str(first.module)


def test_a_second_process_neither_parses_nor_plans(tmp_path):
    xdsl_hlo.compile(SMALL, cache_dir=tmp_path)
    script = f"""
import numpy as np, xdsl_hlo
from xdsl_hlo import compiler
from xdsl_hlo.runtime import cache
compiler.private_module = compiler.CpuPipeline = cache.parse_dialect = None
print(xdsl_hlo.compile({SMALL!r}, cache_dir={str(tmp_path)!r})(np.ones(2, "f")))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[2. 3.]\n"


def test_the_key(tmp_path, builds, monkeypatch):
    def is_new(program=SMALL, **options):
        count = len(builds)
        xdsl_hlo.compile(program, cache_dir=str(tmp_path), **options)
        return len(builds) > count

    assert is_new() and not is_new()
    other = SMALL.replace("{1, 2}", "{1, 3}")
    assert is_new(other)
    assert (
        is_new(xdsl_hlo.parse(SMALL)) and is_new(xdsl_hlo.parse(other)) and not is_new(xdsl_hlo.parse(SMALL))
    )
    assert is_new(threads=7)
    assert is_new(memory_limit="1KiB") and not is_new(memory_limit=1024)
    monkeypatch.setattr(cache, "host_processor", lambda: host_processor()._replace(features=()))
    assert is_new()
    monkeypatch.setattr(cache, "_compiler_version", lambda: "another")
    assert is_new()


def test_the_version_follows_the_source(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "import_module", lambda _: SimpleNamespace(__path__=[tmp_path]))
    source, version = tmp_path / "kernel.py", cache._compiler_version.__wrapped__
    source.write_text("a = 1")
    assert version() != version(), "it has changed since this process imported it"
    monkeypatch.setattr(cache, "_IMPORTED_AT", float("inf"))
    before = version()
    assert version() == before
    source.write_text("a = 2")
    assert version() != before


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped", "foreign"])
def test_a_bad_entry_is_compiled_again(tmp_path, builds, damage):
    xdsl_hlo.compile(SMALL.replace("add", "multiply"), cache_dir=tmp_path / "other")
    xdsl_hlo.compile(SMALL, cache_dir=tmp_path)
    (entry,), (foreign,) = tmp_path.glob("*.hlo-cache"), (tmp_path / "other").iterdir()
    good = entry.read_bytes()
    flipped = good[:400] + bytes([good[400] ^ 1]) + good[401:]
    bad = {"empty": b"", "truncated": good[:-1], "flipped": flipped, "foreign": foreign.read_bytes()}
    entry.write_bytes(bad[damage])
    for _ in range(2):
        check_compiled(SMALL, cache_dir=tmp_path)
    assert len(builds) == 3


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot write to the compilation cache"):
        check_compiled(SMALL, cache_dir=tmp_path / "file")
    with pytest.raises(xdsl_hlo.HloError, match="cache_dir must be the path of a folder"):
        xdsl_hlo.compile(SMALL, cache_dir=True)


def test_callbacks_are_those_of_the_caller(tmp_path, builds):
    x = np.arange(3, dtype=np.float32)
    for factor in (2, 3):

        def function(x, factor=factor):
            return jax.lax.fori_loop(0, 9, lambda _, x: jax.pure_callback(lambda y: y * factor, x, x), x)

        assert xdsl_hlo.jit(function, cache_dir=tmp_path)(x).tolist() == (x * factor**9).tolist()
    assert len(builds) == 1


def test_hlo_run(tmp_path, builds):
    (tmp_path / "m.hlo").write_text(SMALL)
    for _ in range(2):
        hlo_run.main([str(tmp_path / "m.hlo"), "--random", "--check", f"--cache-dir={tmp_path}"])
    assert len(builds) == 1
