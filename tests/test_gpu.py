"""The GPU's kernels and launch plans: on the simulator, through ptxas, and on a GPU where there is one.

GPU_SWEEP=1 adds every family of ops, and assembles every workload.
FUZZ_SEEDS=0:500 runs more random programs.
"""

import contextlib
import importlib
import os
import random
import re
import runpy
import shutil
import subprocess
import sysconfig
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import random_graphs
import random_layers
from helpers import arguments_for, assert_close, check_compiled, hlo_of, parse, skip_without_a_gpu
from jax import lax
from op_cases import Cases
from test_kernels import CASES as SHARED_CASES
from test_kernels import convolve, with_gradient

import xdsl_hlo
from xdsl_hlo import HloError
from xdsl_hlo.analysis import gpu
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.lowering.gpu import network, plan
from xdsl_hlo.lowering.gpu.program import emit_program
from xdsl_hlo.lowering.gpu.ptx import ptx_of
from xdsl_hlo.lowering.walk import Place
from xdsl_hlo.passes import pipelines
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers
from xdsl_hlo.passes.tiling import tile
from xdsl_hlo.passes.tiling.sizes import Tiling
from xdsl_hlo.runtime.cuda.threads import HostKernels

SWEEP = "GPU_SWEEP" in os.environ
SEEDS = range(*map(int, os.environ.get("FUZZ_SEEDS", "0:4").split(":")))
WORKLOADS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "workloads.py"))["WORKLOADS"]
PTXAS = shutil.which("ptxas", path=f"{sysconfig.get_path('purelib')}/nvidia/cu13/bin") or shutil.which(
    "ptxas"
)


def normalize(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def places(x, count):
    return (x * count / 3 + count / 2).astype(int)


def nested_loops(x):
    def outer(i, x):
        x = lax.fori_loop(0, i, lambda _, y: jnp.roll(y, 1) / y.max(), x)
        return lax.switch(i, [jnp.cos, jnp.cumsum, jnp.sort], x)

    return lax.fori_loop(0, 4, outer, x)


def smoothed(x, trips):
    return lax.fori_loop(0, trips, lambda _, u: u.at[1:-1, 2:].set((u[2:, 2:] + u[:-2, :-2]) / 2), x)


def diffused(x, trips):
    return lax.scan(lambda u, i: (jnp.roll(u, 1) / 2 + u / i, u[0]), x, jnp.arange(2.0, trips + 2))


def forces(x, y):
    offset = y[None] - x[:, None]
    return (offset * lax.rsqrt((offset**2).sum(-1) + 1)[..., None]).sum(1)


CASES = SHARED_CASES | {
    "rows in registers": (lambda a, b: (jax.nn.softmax(a), normalize(b)), (5, 3, 1000), (70, 21)),
    "long rows": (lambda a: (normalize(a), jax.nn.logsumexp(a, -1)), (3, 9001)),
    "split sums": (
        lambda a, b: (a.sum(), (a * a).sum(0), a * a, b.argmin(), b.max(1)),
        (1100, 64),
        (2, 9000),
    ),
    "ties in argmax": (lambda a: (a.round().argmax(0), a.round().argmax(1)), (300, 256)),
    "scans": (
        lambda a, b: (a.cumsum(1), lax.cummax(a, 1, True), lax.cumsum(b, 0, True)),
        (2, 4500),
        (300, 5),
    ),
    "sorts": (lambda a, b: (jnp.argsort(a.round()), jnp.sort(b), *lax.top_k(b, 5)), (2, 4100), (90, 37)),
    "long keys": (lambda a: lax.sort((a.round(), a[::-1].round(), a), num_keys=2), (3, 2500)),
    "the largest few": (lambda a, b: (*lax.top_k(a.round(), 40), *lax.top_k(b, 2)), (11, 1100), (3, 33)),
    "long runs": (lambda a, i: a.at[places(i, 7)].add(i[:, None] * a[0], mode="drop"), (6, 64), (900,)),
    "collisions": (
        lambda a, i: (a.at[places(i, 50)].set(i), a.at[places(i[:20], 9)].mul(i[:20])),
        (50,),
        (2500,),
    ),
    "windows": (lambda a: lax.reduce_window(a, -np.inf, lax.max, (4, 4, 1), (2, 3, 1), "SAME"), (20, 20, 8)),
    "no vectors": (lambda a: (a[1:] - a[:-1], a[::-1][1:]), (263_000,)),
    "shifted vectors": (lambda a: jnp.pad(a, ((1, 0), (3, 0)))[:-1, :-3] + jnp.roll(a, -2, 1), (40, 64)),
    "stencils": (lambda a, b: (smoothed(a, 5), diffused(b, 10)), (512, 516), (2**18,)),
    "forces": (forces, (132, 3), (200, 3)),
    "similarities": (lambda a, b, c: jnp.exp(a @ b / 8) @ c, (700, 5), (5, 900), (900,)),
    "wide products": (lambda a, b: (a.T @ a, b @ b.T, (b @ a).T), (1100, 132), (140, 1100)),
    "wide convolution": (with_gradient(convolve(("NHWC", "HWIO", "NHWC"))), (2, 9, 8, 16), (3, 3, 16, 128)),
    "small loops": (nested_loops, (700,)),
    "large loops": (nested_loops, (1501,)),
}

# The sizes at which the simulator takes a moment.
REDUCED = {
    "gpt_train": {"layers": 1, "batch": 2, "length": 32, "width": 16, "heads": 2, "vocab": 50},
    "mlp_train": {"layers": 4, "batch": 256, "width": 128},
    "resnet_train": {"blocks": 1, "batch": 8, "side": 8, "channels": 32},
    "lstm_train": {"steps": 16, "batch": 4, "width": 8},
}


def text_of(case):
    function, *shapes = CASES[case]
    return hlo_of(function, *(np.zeros(shape, np.float32) for shape in shapes))


def program_of(text, **options):
    module = parse(text)
    pipelines.GpuPipeline(**options).run(module)
    return emit_program(module)


def steps_of(function, *shapes):
    text = hlo_of(function, *(np.zeros(shape, np.float32) for shape in shapes))
    return program_of(text).steps


@pytest.fixture(params=["cuda-sim", "cuda"], ids=["simulated", "on_hardware"])
def target(request):
    if request.param == "cuda":
        skip_without_a_gpu()
    return request.param


@pytest.mark.parametrize("case", CASES)
def test_matches_the_evaluator(case, target):
    verify_buffers(check_compiled(text_of(case), target=target, scale=4).module)


@pytest.mark.parametrize("name", REDUCED)
def test_workloads_with_and_without_a_limit(name, target):
    function, arguments = WORKLOADS[name](**REDUCED[name])
    text, leaves = hlo_of(function, *arguments), jax.tree.leaves(arguments)
    free = check_compiled(text, *leaves, target=target, scale=20).memory
    limit = free.peak_bytes - free.temp_bytes * 2 // 5
    limited = check_compiled(text, *leaves, target=target, memory_limit=limit, scale=20)
    verify_buffers(limited.module)
    assert limited.memory.peak_bytes <= limit


@pytest.mark.parametrize("case", ["odd product", "wide products", "wide convolution"])
def test_wide_tiles(case, target, monkeypatch):
    monkeypatch.setattr(gpu, "MIN_PRODUCTS", 2**60)
    monkeypatch.setattr(gpu, "MIN_WIDE_BLOCKS", 1)
    check_compiled(text_of(case), target=target, scale=4)


def test_a_sort_keeps_the_order_of_zeros_and_of_nans(target, monkeypatch):
    monkeypatch.setattr(network, "MIN_UNROLLED_CHUNKS", 1)
    x = np.random.default_rng(0).standard_normal((6, 700), np.float32)
    x[4, ::5], x[4, ::10], x[5, 3::7], x[5, 3::14] = 0.0, -0.0, np.nan, -np.nan
    want = np.take_along_axis(x, np.argsort(x, kind="stable"), 1)
    assert xdsl_hlo.compile(hlo_of(jnp.sort, x), target)(x).tobytes() == want.tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nans_keep_their_signs(dtype, target):
    def signs(x):
        return [jnp.signbit(y) for y in (-x, abs(x), -abs(x), jnp.copysign(1, -x), x[::-1])]

    x = np.array([np.nan, -np.nan, 0.0, -0.0], dtype)
    with jax.enable_x64():
        check_compiled(hlo_of(signs, x), x, target=target)
        assert not re.search(r"\b(neg|abs)\.", ptx_of(program_of(hlo_of(lambda x: (-x, abs(x)), x))))


@pytest.mark.parametrize("shift", [lax.shift_left, lax.shift_right_logical])
def test_a_long_shift_looks_at_all_of_its_count(shift):
    """PTX's own shift takes 32 bits of it, which the simulator cannot show."""
    with jax.enable_x64():
        assert "min.u64" in ptx_of(program_of(hlo_of(shift, *[np.zeros(4, np.int64)] * 2)))


def test_tiles_run_in_turn_under_a_limit(target):
    text = hlo_of(lambda q, k: jax.nn.softmax(q @ k.T) @ k, *[np.zeros((300, 8), np.float32)] * 2)
    executable = check_compiled(text, target=target, memory_limit="150KiB")
    assert any(isinstance(step, plan.Repeat) for step in executable.program.steps)
    arguments = arguments_for(executable.module)
    assert executable(*arguments).tobytes() == executable(*arguments).tobytes()


@pytest.fixture
def everything_is_large(monkeypatch):
    """Small arrays reach the libraries, the split sums and the sorted scatter."""
    monkeypatch.setattr(gpu, "MIN_PRODUCTS", 1)
    monkeypatch.setattr(gpu, "MIN_SIDE", 2)
    monkeypatch.setattr(gpu, "MAX_SERIAL_SLICES", 1)
    monkeypatch.setattr(gpu, "_parts", lambda length, least, blocks: min(3, length))
    monkeypatch.setattr(gpu, "SORTED_CHUNK", 8)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed, target, monkeypatch, request):
    """Odd seeds also get arbitrary tilings."""
    if seed % 2:
        request.getfixturevalue("everything_is_large")
        monkeypatch.setattr(pipelines, "gpu", lambda sm: Target(cache_bytes=16, sm=sm))
        monkeypatch.setattr(
            tile, "choose_tiling", lambda _, region, *rest: Tiling(max(1, region.extent // 3))
        )
    monkeypatch.setattr(random_graphs.Generator, "most_elements", 6000)
    lengths = (1, 2, 3, 4, 8, 12, 17, 33, 64, 260)
    module, arguments = random_graphs.random_module(seed, [*random_graphs.MAKERS, "dot", "loop"], 14, lengths)
    check_compiled(str(module), *arguments, target=target)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks(seed, target, request):
    if seed % 2:
        request.getfixturevalue("everything_is_large")
    module, arguments = random_layers.random_network(seed, 6)
    check_compiled(str(module), *arguments, target=target)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_work_on_rows(seed, target):
    """Square and other shapes, so that a sum may also come back along the wrong dimension."""
    rng = random.Random(seed)
    shape = rng.choice([(33, 33), (64, 64), (5, 6, 12), (12, 12, 12), (1, 300), (3, 5000), (300, 1, 20)])

    def function(*values):
        values, totals = list(values), []
        for _ in range(rng.randint(2, 6)):
            x, y, axis = rng.choice(values), rng.choice(values), rng.choice([-1, -1, -1, 0, (-1, -2)])
            totals.append(jnp.cos(rng.choice([jnp.mean, jnp.max])(x * y, axis, keepdims=True)))
            back = totals[-1].T if len(set(shape)) == 1 and rng.random() < 0.2 else totals[-1]
            values.append(jnp.tanh(rng.choice([x, y, y, jnp.roll(y, 1, rng.choice([0, -1]))]) - back))
        return rng.choice([values, totals])[-1], *(x for x in values + totals if rng.random() < 0.2)

    text = hlo_of(function, *[np.zeros(shape, np.float32)] * 2)
    free = check_compiled(text, target=target, scale=4).memory
    with contextlib.suppress(xdsl_hlo.MemoryLimitError):
        check_compiled(text, target=target, scale=4, memory_limit=free.peak_bytes - 1)


def families():
    modules = [
        importlib.import_module(path.stem) for path in sorted(Path(__file__).parent.glob("test_ops_*.py"))
    ]
    return [
        test.add_cases for module in modules for test in vars(module).values() if hasattr(test, "add_cases")
    ]


@pytest.mark.skipif(not SWEEP, reason="takes minutes")
@pytest.mark.parametrize("add_cases", families() if SWEEP else [None])
@pytest.mark.parametrize("is_large", [False, True])
def test_families_of_ops(add_cases, is_large, target, request):
    if is_large:
        request.getfixturevalue("everything_is_large")
    cases = Cases([0, *add_cases.__name__.encode()])
    add_cases(cases)
    executable = xdsl_hlo.compile(cases._module_of(cases.results), target)
    cases._compare(target, executable(*cases.arguments), cases.results)
    assemble(executable.program)


def test_softmax_is_one_kernel_that_loads_each_element_once():
    program = program_of(hlo_of(jax.nn.softmax, np.zeros((64, 512), np.float32)))
    ((launch,),), ptx = [batch.nodes for batch in program.steps], ptx_of(program)
    assert launch.kernel.blocks == 8  # a warp for each row, so four vectors for each thread
    assert ptx.count("ld.global") == ptx.count("ld.global.v4") == ptx.count("st.global.v4") == 4


def test_a_small_loop_is_one_launch_and_a_counted_one_waits_for_nothing():
    assert [type(step) for step in steps_of(nested_loops, (700,))] == [plan.Batch]
    (outer,) = (step for step in steps_of(nested_loops, (1501,)) if isinstance(step, plan.Repeat))
    assert outer.trips == 4 and {plan.While, plan.Switch} <= set(map(type, outer.body))


@pytest.mark.parametrize("case", ["forces", "similarities"])
def test_a_sum_over_pairs_stores_none_of_them(case):
    assert xdsl_hlo.compile(text_of(case), "cuda-sim").memory.temp_bytes < 32 * 1024


def test_a_stencil_passes_over_its_array_once_in_each_trip():
    (loop,) = (x for x in steps_of(lambda a: smoothed(a, 20), (512, 516)) if isinstance(x, plan.Repeat))
    assert loop.trips == 10 and sum(launch.kernel.blocks > 1 for launch in loop.body[0].nodes) == 2


def test_a_stencils_gradient_is_still_checkpointed():
    def loss(x):
        return lax.scan(lambda u, _: (jnp.sin(jnp.roll(u, 1) + u), None), x, length=100)[0].sum()

    module = parse(hlo_of(jax.grad(loss), np.zeros(2**18, np.float32)))
    pipelines.GpuPipeline(memory_limit="30MiB").run(module)
    assert module.arena_bytes.data < 30 * 2**20


def test_independent_kernels_have_no_edge():
    (batch,) = steps_of(lambda a, b: (a.sum(0), b.T), (50, 60), (70, 80))
    assert batch.needs == [[], []]


def test_edges_order_every_pair_that_conflicts():
    rng = random.Random(0)

    def spans():
        return [plan.Span(Place(rng.randrange(2), rng.randrange(60)), rng.randrange(12)) for _ in range(2)]

    def overlap(first, second):
        cells = [
            {(x.place.entry, x.place.offset + i) for x in side for i in range(x.size)}
            for side in (first, second)
        ]
        return cells[0] & cells[1]

    nodes, ancestors = [plan.LibraryCall(None, spans(), spans()) for _ in range(80)], []
    for number, (node, needs) in enumerate(zip(nodes, plan.dependencies(nodes))):
        ancestors.append(set(needs).union(*(ancestors[earlier] for earlier in needs)))
        conflicts = {
            i
            for i, other in enumerate(nodes[:number])
            if overlap(node.writes, other.reads + other.writes) or overlap(node.reads, other.writes)
        }
        assert set(needs) <= conflicts <= ancestors[-1]


def test_the_simulator_refuses_a_barrier_that_some_threads_miss():
    kernels = HostKernels("""
declare i32 @"llvm.nvvm.read.ptx.sreg.tid.x"()
declare void @"llvm.nvvm.barrier.cta.sync.aligned.all"(i32)
define ptx_kernel void @"partly"(i64 %"count") {
  %thread = call i32 @"llvm.nvvm.read.ptx.sreg.tid.x"()
  %wide = zext i32 %thread to i64
  %waits = icmp ult i64 %wide, %count
  br i1 %waits, label %wait, label %done
wait:
  call void @"llvm.nvvm.barrier.cta.sync.aligned.all"(i32 0)
  br label %done
done:
  ret void
}""")
    kernels.launch("partly", 2, 0, [256])
    for count in (5, 64):
        with pytest.raises(HloError, match="do not all reach the same barrier"):
            kernels.launch("partly", 2, 0, [count])


def test_the_simulator_refuses_a_misaligned_vector():
    kernels = HostKernels("""
define ptx_kernel void @"wide"(ptr %"to") {
  store <2 x i32> zeroinitializer, ptr %"to", align 8
  ret void
}""")
    memory = np.ones(2, np.int64)
    kernels.launch("wide", 1, 0, [memory.ctypes.data])
    with pytest.raises(HloError, match="misaligned"):
        kernels.launch("wide", 1, 0, [memory.ctypes.data + 4])


def test_options_that_only_the_cpu_has():
    text = hlo_of(jnp.exp, np.float32(1))
    with pytest.raises(HloError, match="options of the target cpu"):
        xdsl_hlo.compile(text, "cuda-sim", threads=2)
    with pytest.raises(HloError, match="only the target cpu can be profiled"):
        xdsl_hlo.compile(text, "cuda-sim").profile(np.float32(1))


def test_jit(target):
    x = np.arange(5, dtype=np.float32)
    assert_close(xdsl_hlo.jit(lambda x: {"y": x * x}, target=target)(x)["y"], x * x)


def assemble(program):
    if PTXAS is None:
        pytest.skip("needs ptxas")
    command = [PTXAS, f"-arch=sm_{program.sm}", "--warning-as-error", "-o", os.devnull, "-"]
    done = subprocess.run(command, input=ptx_of(program), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", WORKLOADS if SWEEP else ["layer_norm_grad", "sort_rows", "ode_scan"])
def test_ptxas_assembles_workloads(name, arch):
    function, arguments = WORKLOADS[name]()
    assemble(program_of(hlo_of(function, *arguments), arch=arch))


@pytest.mark.parametrize(
    ("case", "arch"),
    [
        ("odd product", "sm_75"),
        ("transposes", "sm_86"),
        ("scans", "sm_89"),
        ("collisions", "sm_100"),
        ("windows", "sm_120"),
    ],
)
def test_ptxas_assembles_other_kernels_and_architectures(case, arch):
    assemble(program_of(text_of(case), arch=arch))
