"""Programs that once gave a wrong result, a crash or a hang."""

import numpy as np
import pytest
from helpers import check_compiled, check_pass

import xdsl_hlo
from xdsl_hlo.analysis.kernels import panel_elements
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.writer import write
from xdsl_hlo.lowering.cpu import contraction
from xdsl_hlo.lowering.cpu.program import MAX_BLOCK, emit_program
from xdsl_hlo.passes.fusion.fuse import Fuse
from xdsl_hlo.passes.fusion.scratch import ReserveScratch
from xdsl_hlo.passes.memory.pipeline import plan_memory
from xdsl_hlo.passes.simplify.reshape_mover import ReshapeMover
from xdsl_hlo.passes.tiling.tile import Tile


def built(function, *shapes):
    b = hlo.Builder.new_module()
    b.finish(function(b, *(b.parameter(number, shape) for number, shape in enumerate(shapes))))
    return b.module


def s32(*dims):
    return hlo.Shape(hlo.S32, dims)


@pytest.mark.parametrize("depth", [40, 1500])
def test_a_panel_along_a_batch_dimension_fits_its_scratch(depth, monkeypatch):
    """Where one operand is broadcast along the batch, the other's columns can run through it."""
    emit = contraction._Contraction.emit

    def checked(self):
        assert self.width * self.block <= panel_elements(self.dot, self.kernel.target)[0]
        emit(self)

    def product(b, x, w):
        repeated = b.broadcast(w, (60, 4, depth), [2, 1])
        return b.transpose(b.dot(x, repeated, ([0], [2]), ([1], [0])), [2, 0, 1])

    monkeypatch.setattr(contraction._Contraction, "emit", checked)
    check_compiled(str(built(product, s32(depth, 60, 5), s32(depth, 4))))


def test_a_region_whose_largest_member_is_computed_again_elsewhere():
    def layers(b, x, *weights):
        values = [x]
        for w in weights:
            values.append(b.dot(values[-1], w, ([1], [0])))
        total = b.broadcast(b.reduce(values[1], [0, 1]), values[-1].shape.dims)
        return b.reduce(b(hlo.MaximumOp, values[-1], total), [1])

    module = built(layers, s32(1024, 4), s32(4, 24), s32(24, 32), s32(32, 24))
    check_pass(str(module), Tile(budget=32768, recompute=True))


def test_a_chain_of_shuffles_does_not_grow_its_addresses_without_bound():
    def shuffles(b, x):
        for _ in range(40):
            x = b.reshape(b.transpose(x, [1, 0]), (35, 6))
        return x

    check_compiled(str(built(shuffles, s32(35, 6))))


def test_a_long_chain_of_indices_needs_no_deep_recursion():
    def chase(b, table, i):
        for _ in range(400):
            i = b.reshape(b.dynamic_slice(table, 0, i, 1), ())
        return i

    table = np.roll(np.arange(512, dtype=np.int32), -1)
    assert xdsl_hlo.compile(built(chase, s32(512), s32()))(table, np.int32(5)) == 405


def test_long_runs_of_kernels_are_split_among_functions():
    def sums(b, x):
        for _ in range(300):
            x = b(hlo.AddOp, x, b.broadcast(b.reduce(x, [0]), x.shape.dims, [1]))
        return x

    executable = check_compiled(str(built(sums, s32(16, 4))))
    blocks = [block for f in emit_program(executable.module).llvm.functions for block in f.blocks]
    assert max(len(block.instructions) for block in blocks) < 2 * MAX_BLOCK


def _square(b, x):
    return b.dot(x, x, ([1], [0]))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda b, x: _square(b, _square(b, x)), "one dot"),
        (lambda b, x: b.reduce(_square(b, x), [0]), "one dot"),
        (lambda b, x: [b.reduce(x, [0]), b.reduce(x, [1])], "one set of loops"),
        (lambda b, x: b(hlo.NegateOp, b.reduce(x, [0])), "only be one of its outputs"),
        (lambda b, x: [b.update_slice(x, b.slice(x, 0, 0, 1), 0, b.constant(3, hlo.S32))] * 2, "several"),
    ],
)
def test_a_fusion_that_is_no_kernel_is_refused(body, cause):
    module = built(lambda b, x: b.fusion(body, x), s32(12, 12))
    with pytest.raises(xdsl_hlo.HloError, match=cause):
        ReserveScratch().run(module)
        plan_memory(module)
        emit_program(module)


def test_a_gpu_kernel_claims_no_more_alignment_than_a_small_constant_has():
    text = "e { ROOT t = tuple(s8[2] constant({1, 0}), s8[2] constant({2, 3}), s8[2] constant({4, 5})) }"
    check_compiled(text, target="cuda-sim")


def test_a_fusion_that_pads_a_scalar_can_be_written_and_read():
    def padded(b, x):
        return b.fusion(lambda b, x: b(hlo.PadOp, x, b.constant(0, hlo.S32), padding=[]), x)

    assert xdsl_hlo.evaluate(write(built(padded, s32())), np.int32(7)) == 7


def summed_by_threads(b, x, each):
    """A tile loop with threads that adds up `each(b, x + the tile's number)`."""

    def tile(b, i, total, x):
        return [b(hlo.AddOp, total, each(b, b(hlo.AddOp, x, b.broadcast(i, x.shape.dims))))]

    body = b.subcomputation("tile", tile, s32(), x.shape, x.shape)
    return b.item(
        b(hlo.TileLoopOp, b.full(x.shape, 0), x, body=body, trips=2, combiners=["add"], threads=2), 0
    )


def test_a_loop_with_threads_inside_another():
    def nested(b, x):
        return summed_by_threads(b, x, lambda b, y: summed_by_threads(b, y, lambda b, z: z))

    check_compiled(str(built(nested, s32(4))), threads=2)


def test_a_computation_that_runs_both_inside_and_outside_threads_has_scratch_for_either():
    def both(b, x):
        square = b.call(lambda b, y: b.dot(y, y, ([1], [0])), x)
        return summed_by_threads(b, square, lambda b, y: b.copy(square, [y]))

    module, x = built(both, s32(256, 256)), np.ones((256, 256), np.int32)
    Target(threads=2).write(module)
    Fuse().run(module)
    ReserveScratch().run(module)
    plan_memory(module)
    assert (xdsl_hlo.Executable(module)(x) == 256 * (256**2 + 257**2)).all()


def test_moving_the_reshape_of_an_empty_broadcast():
    text = (
        "e { x = s16[4,1] parameter(0) b = s16[0,4,1] broadcast(x), dimensions={1,2} r = s16[0] reshape(b) }"
    )
    check_pass(text, ReshapeMover())


def test_a_large_window_with_dilation_and_negative_padding():
    """XLA's CPU back end gets this wrong, so NumPy is the judge."""
    window = "size=1x3 stride=1x3 pad=-1_0x-1_0 lhs_dilate=2x1"
    text = f"""add {{ c = add(f32[] parameter(0), f32[] parameter(1)) }}
      e {{ x = f32[256,256] parameter(0)
        r = reduce-window(x, f32[] constant(0)), window={{{window}}}, to_apply=add }}"""
    x, dilated = np.arange(256**2, dtype=np.float32).reshape(256, 256), np.zeros((511, 256), np.float32)
    dilated[::2] = x
    assert (check_compiled(text, x)(x) == dilated[1:, 1:].reshape(510, 85, 3).sum(-1)).all()


def test_an_executable_refuses_a_plan_that_leaves_its_arena():
    def cubed(b, x):
        return b.dot(b.dot(x, x, ([1], [0])), x, ([1], [0]))

    module = xdsl_hlo.compile(built(cubed, s32(32, 32))).module
    module.arena_bytes = hlo.NumberAttr(64)
    with pytest.raises(hlo.HloError, match="leave the 64 bytes that there are"):
        xdsl_hlo.Executable(module)
