"""Module groups: their metadata, their results on threads and under MPI, and how they fail."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import group_failures
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh
from jax.sharding import PartitionSpec as P
from random_groups import COMBINER, RandomGroup

import xdsl_hlo
from xdsl_hlo import HloError, MemoryLimitError, ModuleGroup, compile_group, evaluate_group
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.compare import mismatch, random_arguments
from xdsl_hlo.examples import data_parallel, two_stages
from xdsl_hlo.formats.replica_groups import read_groups
from xdsl_hlo.formats.writer import write
from xdsl_hlo.tools import hlo_run

PIPELINE = Path(two_stages.__file__).with_suffix(".hlo")
DEADLOCKED = {28}  # the seeds whose groups have a cycle


def spmd(header, body, callees=COMBINER):
    return f"HloModule m, {header}\n{callees}\nENTRY main {{\n{body}\n}}"


def both(texts, *arguments, **callbacks):
    """The compiled group's results, which have to be the evaluator's."""
    results = compile_group(texts)(*arguments, **callbacks)
    assert mismatch(results, evaluate_group(texts, *arguments, **callbacks)) is None
    return results


def test_metadata():
    a, b = modules = hlo.hlo_modules(xdsl_hlo.parse("".join(group_failures.TEXTS)))
    group = ModuleGroup(modules)
    assert list(group.channels) == [7] and group.max_id == 7 and len(group.host_transfers) == 4
    send, send_done, recv, recv_done = group.channels[7]
    assert (group.peer(send), group.peer(recv_done)) == (recv, send_done)
    assert (send.module, group.device(send), recv.module, group.device(recv)) == (a, 0, b, 1)
    assert [[op.id for op in ops] for ops in group.companions] == [["ran", "ran"], ["loop", "loop"]]
    instructions = [op for op in a.walk() if isinstance(op, hlo.Instruction)]
    assert {op.id for op in instructions if group.is_communicating(op)} == {"s", "done", "ran", "loop"}
    assert ModuleGroup(hlo.hlo_modules(xdsl_hlo.parse("e { x = f32[] parameter(0) }"))).max_id == -1


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("{}", ()),
        ("{{0, 2},{1}}", ((0, 2), (1,))),
        ("[2,2]<=[2,2]T(1,0)", ((0, 2), (1, 3))),
        ("mesh['a'=2,'b'=1,'c'=2] {'a'}", ((0, 2), (1, 3))),
        ("mesh['a'=2,'b'=2] {'b','a'}", ((0, 2, 1, 3),)),
        ("mesh['a'=4] {'a':(2)2}", ((0, 1), (2, 3))),
        ("mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'b'}", ((0, 2), (1, 3))),
    ],
)
def test_spellings_of_groups(text, groups):
    assert read_groups(text) == groups
    module = xdsl_hlo.parse(
        spmd("a=b", f"y = all-reduce(s32[] parameter(0)), replica_groups={text}, to_apply=mix")
    )
    for again in (write(module), str(module)):
        assert hlo.only_module(xdsl_hlo.parse(again)).entry.root.listed() == groups


@pytest.mark.parametrize(
    "text", ["{0}", "[2,2]<=[3]", "[0,2]<=[0]", "mesh['a'=2] {'b'}", "mesh['a'=2] {'a','a'}"]
)
def test_bad_groups(text):
    with pytest.raises(HloError, match="bad value for 'replica_groups'"):
        xdsl_hlo.parse(
            spmd("a=b", f"y = all-reduce(s32[] parameter(0)), replica_groups={text}, to_apply=mix")
        )


def test_the_four_meanings_of_replica_groups():
    text = spmd(
        "replica_count=2, num_partitions=2",
        """x = u32[1] reshape(add(multiply(u32[] replica-id(), u32[] constant(10)), u32[] partition-id()))
        a = u32[2] all-gather(x), dimensions={0}, replica_groups={{1,0}}
        b = u32[4] all-gather(x), dimensions={0}, channel_id=1
        c = u32[2] all-gather(x), dimensions={0}, channel_id=2,
            replica_groups={{0,3},{2,1}}, use_global_device_ids=true
        d = collective-permute(x), channel_id=3, source_target_pairs={{1,0}}
        e = all-to-all(x, d), channel_id=4
        ROOT all = concatenate(a, b, c, d, e#0, e#1), dimensions={0}""",
    )
    assert [result.tolist() for result in both(text, [], [], [], [])] == [
        [10, 0, 0, 1, 10, 11, 0, 11, 1, 0, 1],
        [11, 1, 0, 1, 10, 11, 10, 1, 0, 1, 0],
        [10, 0, 0, 1, 10, 11, 10, 1, 11, 10, 11],
        [11, 1, 0, 1, 10, 11, 0, 11, 0, 11, 0],
    ]


def test_reductions_follow_to_apply_in_the_order_of_uneven_groups():
    body = """small = s32[] parameter(0)
        large = s32[5,1001] parameter(1)
        empty = s32[0] parameter(2)
        ROOT all = all-reduce(small, large, empty), replica_groups={{2,0,3},{1}}, to_apply=mix"""
    shapes = [hlo.Shape(hlo.S32, dims) for dims in [(), (5, 1001), (0,)]]
    a, b, c, d = arguments = [random_arguments(shapes, seed) for seed in range(4)]
    mixed = [2 * (2 * z - x) - w for x, z, w in zip(a, c, d)]
    assert mismatch(both(spmd("replica_count=4", body), *arguments), [mixed, b, mixed, mixed]) is None


@pytest.mark.parametrize(
    ("element", "op"), [("bf16", "add"), ("pred", "or"), ("c64", "add"), ("s4", "maximum")]
)
def test_element_types(element, op):
    combiner = f"f {{ c = {op}({element}[] parameter(0), {element}[] parameter(1)) }}"
    text = spmd("replica_count=2", f"y = all-reduce({element}[20001] parameter(0)), to_apply=f", combiner)
    shape = hlo.Shape(hlo.ELEMENTS[element], (20001,))
    first, second = both(text, random_arguments([shape], 0), random_arguments([shape], 1))
    assert first.tobytes() == second.tobytes()


def test_host_transfers_and_feeds():
    body = """t = token[] after-all()
        r = ((s32[2], f32[]), u32[], token[]) recv(t), channel_id=3, is_host_transfer=true
        got = recv-done(r), channel_id=3, is_host_transfer=true
        fed = (s32[2], token[]) infeed(t)
        total = all-reduce(add(got#0#0, fed#0)), to_apply=mix
        s = send(total, t), channel_id=4, is_host_transfer=true
        sent = send-done(s), channel_id=4, is_host_transfer=true
        ROOT out = outfeed(got#0#1, sent)"""
    text, seen = spmd("replica_count=2", body), []
    callbacks = {
        "from_host": lambda member, id: ([member, id], 0.5),
        "to_host": lambda member, id, value: seen.append((member, id, *value.tolist())),
        "infeed": {0: [[10, 20]], 1: [[0, 0]]},
        "outfeed": lambda member, value: seen.append((member, float(value))),
    }
    both(text, [], [], **callbacks)
    assert sorted(seen) == sorted([(0, 4, 19, 43), (1, 4, 19, 43), (0, 0.5), (1, 0.5)] * 2)
    with pytest.raises(HloError, match="recv %r on host channel 3 needs a from_host function"):
        evaluate_group(text, [], [])


@pytest.mark.parametrize("seed", range(30))
def test_random_groups_that_verify_finish(seed):
    group = RandomGroup(seed)
    arguments = [random_arguments([hlo.Shape(hlo.S32, (6, 12))], seed + m) for m in range(group.size)]
    try:
        both(group.texts, *arguments)
    except HloError as error:
        assert str(error).startswith("deadlock: each of these waits") and seed in DEADLOCKED
    else:
        assert seed not in DEADLOCKED


@pytest.mark.parametrize("seed", [1, 5])
def test_large_random_groups_in_the_least_memory(seed):
    """Tiling and rematerialization have to keep the order of communication, and transfers' buffers."""
    texts = [re.sub(r"\[(\d+),(\d+)\]", r"[\g<1>0,\g<2>00]", text) for text in RandomGroup(seed).texts]
    limits = [1] * len(texts)
    while 1 in limits:
        with pytest.raises(MemoryLimitError) as caught:
            compile_group(texts, memory_limit=limits)
        limits[limits.index(1)] = caught.value.lowest_peak
    arguments = [random_arguments([hlo.Shape(hlo.S32, (60, 1200))], m) for m in range(len(texts))]
    assert mismatch(compile_group(texts, limits)(*arguments), evaluate_group(texts, *arguments)) is None


def test_each_module_keeps_its_own_limit():
    def module(name, length):
        body = f"""x = f32[{length}] parameter(0)
            rows = f32[{length},{length}] broadcast(x), dimensions={{0}}
            columns = f32[{length},{length}] broadcast(x), dimensions={{1}}
            table = tanh(multiply(rows, columns))
            square = dot(table, table), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
            total = reduce(square, f32[] constant(0)), dimensions={{0,1}}, to_apply=sum
            ROOT all = all-reduce(total), channel_id=1, to_apply=sum"""
        return (
            f"HloModule {name}\nsum {{ c = add(f32[] parameter(0), f32[] parameter(1)) }}\nmain {{ {body} }}"
        )

    texts, arguments = [module("a", 512), module("b", 512)], [[np.linspace(0, 1, 512, dtype=np.float32)]] * 2
    free = compile_group(texts).memory[0].peak_bytes
    group = compile_group(texts, memory_limit=[None, free - 1])
    assert group.memory[1].peak_bytes < free == group.memory[0].peak_bytes
    assert mismatch(group(*arguments), evaluate_group(texts, *arguments), scale=10) is None
    with pytest.raises(MemoryLimitError, match="@a does not fit"):
        compile_group(texts, memory_limit=[100, None])


def test_loops_that_communicate_are_not_checkpointed():
    def loss(w, x):
        """Only the backward loop communicates: it sums the gradient of w."""
        return lax.psum(lax.scan(lambda x, _: (jnp.sin(x * w), None), x, length=53)[0].sum(), "i")

    mesh = AbstractMesh((2,), ("i",))
    gradient = jax.shard_map(jax.grad(loss), mesh=mesh, in_specs=(P(), P("i")), out_specs=P())
    text = data_parallel.as_text(gradient, np.float32(1), np.ones(4096, np.float32))
    with pytest.raises(MemoryLimitError) as caught:
        compile_group(text, 1)
    modules = [compile_group(text, limit).executables[0].module for limit in (None, caught.value.lowest_peak)]
    assert [sum(isinstance(op, hlo.Collective) for op in module.walk()) for module in modules] == [1, 1]


def test_failures_stop_every_thread():
    group_failures.check_all(compile_group(group_failures.TEXTS))


def test_failures_stop_the_evaluator():
    group_failures.check_all(xdsl_hlo.groups.EvaluatedGroup(group_failures.TEXTS))


def test_mistakes_in_calls():
    text = spmd("replica_count=2", "y = all-reduce(s32[] parameter(0)), to_apply=mix")
    for alone in (xdsl_hlo.compile, xdsl_hlo.evaluate):
        with pytest.raises(HloError, match="all-reduce %y needs a group"):
            alone(text)
    with pytest.raises(HloError, match="takes 2 lists of arguments, but got 1"):
        evaluate_group(text, [1])
    with pytest.raises(HloError, match=r"member 1 \(@m\) failed: its arguments must be a list, not int"):
        evaluate_group(text, [1], 2)
    with pytest.raises(HloError, match="one for each of the 1 modules"):
        compile_group(text, memory_limit=[1, 2])


def test_shard_map_with_dependent_psums():
    def body(x):
        total = lax.psum(x.sum(0), "i")
        return (x - total) / lax.psum(((x - total) ** 2).sum(0), "i")

    sharded = jax.shard_map(body, mesh=AbstractMesh((4,), ("i",)), in_specs=P("i"), out_specs=P("i"))
    x = np.random.default_rng(0).standard_normal((8, 3), np.float32)

    def whole(x):
        return (x - x.sum(0)) / ((x - x.sum(0)) ** 2).sum(0)

    assert mismatch(xdsl_hlo.jit(sharded)(x), whole(x)) is None
    gradients = [xdsl_hlo.jit(jax.grad(lambda x, f=f: jnp.sin(f(x)).sum()))(x) for f in (sharded, whole)]
    assert mismatch(*gradients, scale=10) is None


def test_shard_map_on_two_axes_matches_vmap():
    def body(x):
        return (
            lax.pmax(x, ("i", "j")) + lax.axis_index("i"),
            lax.all_gather(x, "j", axis=1, tiled=True),
            lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
            lax.all_to_all(x, "j", 1, 0, tiled=True),
            lax.ppermute(x, "j", [(0, 1), (1, 2), (2, 0)]),
        )

    x, spec = np.random.default_rng(0).standard_normal((6, 12), np.float32), P("j", "i")
    sharded = jax.shard_map(body, mesh=AbstractMesh((2, 3), ("i", "j")), in_specs=spec, out_specs=spec)
    mapped = jax.vmap(jax.vmap(body, 1, 1, axis_name="i"), axis_name="j")(x.reshape(3, 2, 2, 6))
    expected = [np.reshape(y, (3 * y.shape[1], -1)) for y in mapped]
    assert mismatch(both(data_parallel.as_text(sharded, x), *[[x]] * 6), [expected] * 6) is None


@pytest.mark.parametrize("example", [data_parallel, two_stages])
def test_examples_on_threads(example, capsys):
    example.main()
    assert "matches the single module" in capsys.readouterr().out


def test_hlo_run(capsys, tmp_path):
    hlo_run.main([str(PIPELINE), "--random", "--check", "-o", str(tmp_path / "out.npz")])
    assert "the results match" in capsys.readouterr().out
    assert [x.shape for x in np.load(tmp_path / "out.npz").values()] == [(), (8, 32, 10)]


def mpiexec(*command):
    """Two ranks on this machine, over shared memory."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {
        "PATH": path,
        "UCX_TLS": "self,sm",
        "HYDRA_IFACE": "lo",
        "MPIEXEC_TIMEOUT": "120",
    }
    command = [shutil.which("mpiexec", path=path), "-n", "2", *map(str, command)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("example", [data_parallel, two_stages])
def test_examples_under_mpi(example):
    assert "matches the single module" in mpiexec(sys.executable, example.__file__, "--mpi")


def test_hlo_run_under_mpi():
    assert mpiexec("hlo-run", "--mpi", PIPELINE, "--random", "--check").count("the results match") == 1


def test_failures_stop_every_rank():
    assert mpiexec(sys.executable, group_failures.__file__).count("all stopped") == 2
