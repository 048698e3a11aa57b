"""The hlo-run command."""

import ml_dtypes
import numpy as np
import pytest

from xdsl_hlo.tools import hlo_run

TEXT = """HloModule m
ENTRY e {
  x = f32[3] parameter(0)
  y = bf16[3] parameter(1)
  wide = f32[3] convert(y)
  sum = f32[3] add(x, wide), metadata={op_name="f/add" source_file="f.py" source_line=7}
  ROOT both = (f32[3], f32[3]) tuple(sum, x)
}"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.hlo").write_text(TEXT)
    (tmp_path / "bad.hlo").write_text(TEXT.replace("add(x, wide)", "add(x, y)"))
    np.save("x.npy", np.array([1, 2, 3], np.float32))
    np.save("y.npy", np.array([0.5, 1, 8], ml_dtypes.bfloat16))


def test_runs_checks_profiles_and_saves(capsys):
    hlo_run.main(["m.hlo", "x.npy", "y.npy", "-o", "out.npz", "--check", "--profile"])
    output = capsys.readouterr().out
    assert "result 0: f32[3] 1.5, 3.0, 11.0" in output
    assert "match the evaluator" in output
    assert "f/add (f.py:7)" in output
    assert [array.tolist() for array in np.load("out.npz").values()] == [[1.5, 3, 11], [1, 2, 3]]


def test_the_check_fails_on_a_wrong_result(monkeypatch):
    monkeypatch.setattr(hlo_run, "evaluate", lambda module, x, y: (x, x))
    with pytest.raises(SystemExit, match=r"the check failed: result\[0\]"):
        hlo_run.main(["m.hlo", "--random", "--check"])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("bad.hlo --random", r"error: bad.hlo:6:\d+: add %sum: the operands differ"),
        ("missing.hlo --random", "error: missing.hlo: No such file"),
        ("m.hlo x.npy", "takes 2 arrays, but got 1"),
        ("m.hlo x.npy x.npy", r"argument 1 must be bf16\[3\], but got f32\[3\]"),
        ("m.hlo x.npy m.hlo", "m.hlo: not a .npy array"),
        ("m.hlo --random --memory-limit 10", "does not fit in 10 B"),
        ("m.hlo --random -o nowhere/out.npz", "nowhere/out.npz: No such file"),
    ],
)
def test_errors_are_messages(arguments, message):
    with pytest.raises(SystemExit, match=message):
        hlo_run.main(arguments.split())
