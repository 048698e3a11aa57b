"""Whole programs against XLA, with and without a memory limit."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, hlo_of, parse, run_xla

import xdsl_hlo
from xdsl_hlo.analysis.cost import cost
from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.writer import write
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers
from xdsl_hlo.passes.simplify.inline import Inline
from xdsl_hlo.passes.simplify.pipeline import Simplify
from xdsl_hlo.passes.tiling.tile import Tile

WORKLOADS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "workloads.py"))["WORKLOADS"]
REDUCED = {
    "gpt_train": {"layers": 2, "batch": 2, "length": 96, "width": 32, "heads": 2, "vocab": 50},
    "mlp_train": {"layers": 8, "batch": 1009, "width": 32},
    "resnet_train": {"blocks": 3, "batch": 4, "side": 16, "channels": 16},
    "lstm_train": {"steps": 50, "batch": 16, "width": 16},
}


def program(name):
    function, arguments = WORKLOADS[name](**REDUCED.get(name, {}))
    want = tuple(jax.tree.leaves(jax.jit(function)(*arguments)))
    return hlo_of(function, *arguments), jax.tree.leaves(arguments), want


def results(executable, arguments):
    found = executable(*arguments)
    return found if isinstance(found, tuple) else (found,)


def limit_for(memory, shrink):
    return memory.peak_bytes - memory.temp_bytes + memory.temp_bytes // shrink


@pytest.mark.parametrize("name", sorted(WORKLOADS.keys() - REDUCED.keys()))
def test_workloads_match_xla(name):
    text, arguments, want = program(name)
    assert_close(results(xdsl_hlo.compile(text), arguments), want, scale=20)


@pytest.mark.parametrize("name", REDUCED)
def test_training_steps_fit_in_half_of_their_temporaries(name):
    text, arguments, want = program(name)
    free = xdsl_hlo.compile(text, threads=2)
    limit = limit_for(free.memory, 2)
    tight = xdsl_hlo.compile(text, memory_limit=limit, threads=2)
    assert tight.memory.peak_bytes <= limit
    for executable in (free, tight):
        verify_buffers(executable.module)
        assert_close(results(executable, arguments), want, scale=20)


@pytest.mark.parametrize("name", ["gpt_train", "mlp_train", "lstm_train"])
def test_xla_runs_what_tiling_prints(name):
    text, arguments, want = program(name)
    module = parse(text)
    for step in (Inline(), Simplify(), Tile(budget=32 * 1024, recompute=True, threads=2)):
        step.run(module)
    module.verify()
    assert any(isinstance(op, hlo.TileLoopOp) for op in module.walk())
    assert_close(xdsl_hlo.evaluate(module, *arguments), want, scale=20)
    assert_close(run_xla(write(module.parent_op()), *arguments), want, scale=20)


def test_the_lowest_peak_can_be_had_and_so_can_every_looser_limit():
    function, arguments = WORKLOADS["mlp_train"](layers=3, batch=256, width=16)
    text = hlo_of(function, *arguments)
    with pytest.raises(xdsl_hlo.MemoryLimitError, match="arguments") as caught:
        xdsl_hlo.compile(text, memory_limit=1000)
    lowest = caught.value.lowest_peak
    with pytest.raises(xdsl_hlo.MemoryLimitError):
        xdsl_hlo.compile(text, memory_limit=lowest - 1)
    for limit in (lowest, lowest + 100, lowest + 3000, lowest + 20_000):
        assert xdsl_hlo.compile(text, memory_limit=limit).memory.peak_bytes <= limit


def test_attention_scores_are_recomputed_and_never_whole():
    def loss(q, k, v):
        return (jax.nn.softmax(q @ k.T / 4) @ v).var()

    arguments = list(np.random.default_rng(0).standard_normal((3, 1500, 16), np.float32))
    gradient = jax.grad(loss, (0, 1, 2))
    executable = xdsl_hlo.compile(hlo_of(gradient, *arguments), memory_limit="3MiB")
    assert executable.memory.temp_bytes < 1500 * 1500
    assert_close(executable(*arguments), gradient(*arguments), scale=20)


def test_a_batched_loop_and_its_gradient_run_tile_by_tile():
    def loss(w, x):
        return jax.lax.scan(lambda h, _: (jnp.tanh(h @ w), None), x, length=10)[0].sum()

    rng = np.random.default_rng(0)
    arguments = rng.standard_normal((16, 16), np.float32) / 4, rng.standard_normal((4099, 16), np.float32)
    executable = xdsl_hlo.compile(hlo_of(jax.grad(loss), *arguments), memory_limit=2 * arguments[1].nbytes)
    assert_close(executable(*arguments), jax.grad(loss)(*arguments), scale=20)


def test_the_same_executable_gives_the_same_bits():
    text, arguments, _ = program("mlp_train")
    executable = xdsl_hlo.compile(text, memory_limit="600KiB", threads=3)
    assert len({b"".join(x.tobytes() for x in executable(*arguments)) for _ in range(20)}) == 1


@pytest.mark.parametrize("rows", ["updated", "gathered"])
def test_the_gradient_of_a_loop_over_rows_touches_one_row_a_trip(rows):
    def updated(x):
        return (jax.lax.fori_loop(1, 200, lambda i, x: x.at[i].set(jnp.tanh(x[i - 1]) + x[i]), x) ** 2).sum()

    def gathered(x):
        indices = jnp.arange(600).reshape(200, 3) % 177
        return jax.lax.scan(lambda h, i: (jnp.tanh(h + x[i].sum(0)), None), x[0], indices)[0].sum()

    gradient = jax.grad({"updated": updated, "gathered": gathered}[rows])
    x = np.random.default_rng(0).standard_normal((200, 64), np.float32) / 4
    executable = xdsl_hlo.compile(hlo_of(gradient, x), threads=1)
    assert_close(executable(x), gradient(x), scale=20)
    for loop in (op for op in executable.module.walk() if isinstance(op, hlo.WhileOp)):
        kernels = [op for op in loop.callees()[1].instructions if isinstance(op, hlo.FusionOp | hlo.CopyOp)]
        assert sum(cost(op).bytes for op in kernels) < x.nbytes / 4
