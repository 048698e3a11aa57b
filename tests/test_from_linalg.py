"""Linalg as other compilers write it, compiled and compared with NumPy."""

import itertools
import re

import numpy as np
import pytest
from helpers import arguments_for, assert_close
from test_linalg import count, raised, stock_parse

import xdsl_hlo
from xdsl_hlo.dialects import hlo


def spelled(text):
    """T<2x3> is a tensor of f32, and M(i,j -> j) an affine map."""
    text = re.sub(r"T<([\dx]*)>", lambda m: f"tensor<{m[1]}{'x' * bool(m[1])}f32>", text)
    return re.sub(r"M\((.*?) -> (.*?)\)", r"affine_map<(\1) -> (\2)>", text)


def check(text, reference, *arguments):
    module = raised(xdsl_hlo.parse(spelled(text)))
    arguments = arguments or arguments_for(module)
    want = reference(*arguments)
    want = tuple(map(np.asarray, want)) if isinstance(want, tuple) else want
    assert_close(xdsl_hlo.compile(module)(*arguments), want)
    return module


def test_named_ops():
    text = """
    func.func @f(%x: T<3x4>, %w: T<5x4>, %bias: T<5>) -> (T<3x5>, T<5>) {
      %half = arith.constant 0.5 : f32
      %e = tensor.empty() : T<4x5>
      %wt = linalg.transpose ins(%w : T<5x4>) outs(%e : T<4x5>) permutation = [1, 0]
      %out = tensor.empty() : T<3x5>
      %start = linalg.fill ins(%half : f32) outs(%out : T<3x5>) -> T<3x5>
      %y = linalg.matmul ins(%x, %wt : T<3x4>, T<4x5>) outs(%start : T<3x5>) -> T<3x5>
      %b = linalg.broadcast ins(%bias : T<5>) outs(%out : T<3x5>) dimensions = [0]
      %z = linalg.add ins(%y, %b : T<3x5>, T<3x5>) outs(%out : T<3x5>) -> T<3x5>
      %t = math.tanh %z : T<3x5>
      %u = arith.mulf %t, %b : T<3x5>
      %low = arith.constant dense<0xFF800000> : T<5>
      %top = linalg.reduce ins(%z : T<3x5>) outs(%low : T<5>) dimensions = [0] (%in: f32, %acc: f32) {
        %m = arith.maximumf %in, %acc : f32
        linalg.yield %m : f32
      }
      func.return %u, %top : T<3x5>, T<5>
    }"""
    module = check(text, lambda x, w, b: (np.tanh(z := x @ w.T + 0.5 + b) * b, z.max(0)))
    assert count(module, hlo.DotOp) == 1
    with pytest.raises(hlo.HloError, match="hexadecimal infinity"):
        raised(stock_parse(spelled(text)))


SIZES = {"b": 2, "i": 3, "j": 4, "k": 5, "l": 6}


@pytest.mark.parametrize(
    ("formula", "dots"),
    [("kbi,jkb->jbi", 1), ("ikl,lkj->ji", 1), ("ik,k->i", 1), ("ik,ik->i", 0), ("i,j->ji", 0),
     ("ik,j->ij", 0), ("kk,kj->j", 1), ("ik,kj->", 0)],
)  # fmt: skip
def test_contractions(formula, dots):
    parts = re.split(",|->", formula)
    loops = sorted(set("".join(parts)))
    x, y, z = (f"T<{'x'.join(str(SIZES[loop]) for loop in part)}>" for part in parts)
    maps = ", ".join(f"M({','.join(loops)} -> {','.join(part)})" for part in parts)
    kinds = ", ".join('"parallel"' if loop in parts[2] else '"reduction"' for loop in loops)
    text = f"""
    func.func @f(%x: {x}, %y: {y}, %z: {z}) -> {z} {{
      %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins(%x, %y : {x}, {y}) outs(%z : {z}) {{
      ^bb0(%a: f32, %b: f32, %c: f32):
        %p = arith.mulf %a, %b : f32
        %s = arith.addf %p, %c : f32
        linalg.yield %s : f32
      }} -> {z}
      func.return %r : {z}
    }}"""
    assert count(check(text, lambda x, y, z: z + np.einsum(formula, x, y)), hlo.DotOp) == dots


@pytest.mark.parametrize(
    ("op", "type", "values", "want"),
    [
        ("maxnumf", "f32", np.float32([np.nan, -3, -5]), -3),
        ("minui", "i32", np.int32([-1, -2, -3]), -3),
        ("maxui", "i32", np.int32([1, -2, 3]), -2),
        ("minsi", "i8", np.int8([127, 126, 127]), 126),
        ("addi", "i1", np.array([True, True, False]), True),
        ("subi", "i32", np.int32([1, 2, 4]), -6),
    ],
)
def test_reductions_start_from_their_output(op, type, values, want):
    text = f"""
    func.func @f(%x: tensor<3x{type}>, %y: tensor<{type}>) -> tensor<{type}> {{
      %r = linalg.reduce ins(%x : tensor<3x{type}>) outs(%y : tensor<{type}>) dimensions = [0]
          (%a: {type}, %b: {type}) {{
        %c = arith.{op} %b, %a : {type}
        linalg.yield %c : {type}
      }}
      func.return %r : tensor<{type}>
    }}"""
    module = check(text, lambda x, y: np.array(want, x.dtype), values, values[0])
    assert count(module, hlo.ReduceOp) == (op != "subi")


def test_convolution_is_a_dot():
    text = """
    func.func @f(%x: T<2x9x8x3>, %k: T<3x2x3x4>, %z: T<2x4x6x4>) -> T<2x4x6x4> {
      %r = linalg.conv_2d_nhwc_hwcf {dilations = dense<[1, 2]> : tensor<2xi64>, strides = dense<[2, 1]> :
          tensor<2xi64>} ins(%x, %k : T<2x9x8x3>, T<3x2x3x4>) outs(%z : T<2x4x6x4>) -> T<2x4x6x4>
      func.return %r : T<2x4x6x4>
    }"""

    def reference(x, k, z):
        return z + sum(x[:, i : i + 7 : 2, 2 * j : 2 * j + 6] @ k[i, j] for i in range(3) for j in range(2))

    assert count(check(text, reference), hlo.DotOp) == 1


def test_indices_lookups_and_ordered_reductions():
    text = """
    func.func @f(%x: T<4x6>, %row: T<1x3>, %scale: f32) -> (T<4x6>, tensor<4xi64>) {
      %e = tensor.empty() : T<4x6>
      %three = arith.constant 3 : index
      %y = linalg.generic {indexing_maps = [M(i,j -> 0, j mod 3), M(i,j -> i,j)],
          iterator_types = ["parallel", "parallel"]} ins(%row : T<1x3>) outs(%e : T<4x6>) {
      ^bb0(%a: f32, %unused: f32):
        %i = linalg.index 0 : index
        %j = linalg.index 1 : index
        %k = arith.subi %three, %i : index
        %v = tensor.extract %x[%k, %j] : T<4x6>
        %p = arith.cmpf ugt, %v, %a : f32
        %w = scf.if %p -> (f32) {
          %s = arith.mulf %v, %scale : f32
          scf.yield %s : f32
        } else {
          scf.yield %a : f32
        }
        linalg.yield %w : f32
      } -> T<4x6>
      %low = arith.constant dense<-1.0e30> : T<4>
      %zero = arith.constant dense<0> : tensor<4xi64>
      %top, %at = linalg.generic {indexing_maps = [M(i,j -> i,j), M(i,j -> i), M(i,j -> i)],
          iterator_types = ["parallel", "reduction"]}
          ins(%x : T<4x6>) outs(%low, %zero : T<4>, tensor<4xi64>) {
      ^bb0(%v: f32, %best: f32, %where: i64):
        %j = linalg.index 1 : index
        %n = arith.index_cast %j : index to i64
        %p = arith.cmpf ogt, %v, %best : f32
        %m = arith.maximumf %v, %best : f32
        %s = arith.select %p, %n, %where : i64
        linalg.yield %m, %s : f32, i64
      } -> T<4>, tensor<4xi64>
      func.return %y, %at : T<4x6>, tensor<4xi64>
    }"""
    check(text, lambda x, row, s: (np.where(x[::-1] > (a := np.tile(row, 2)), x[::-1] * s, a), x.argmax(1)))


def test_slices_and_shapes():
    text = """
    func.func @f(%x: T<6x8>, %at: index) -> (T<6x8>, T<2x2x4>, T<9>, T<2>) {
      %part = tensor.extract_slice %x[%at, 1] [2, 4] [2, 2] : T<6x8> to T<2x4>
      %y = tensor.insert_slice %part into %x[0, %at] [2, 4] [3, 1] : T<2x4> into T<6x8>
      %flat = tensor.collapse_shape %part [[0, 1]] : T<2x4> into T<8>
      %row = tensor.extract_slice %x[5, 0] [1, 8] [1, 1] : T<6x8> to T<8>
      %both = tensor.concat dim(0) %flat, %row : (T<8>, T<8>) -> T<16>
      %z = tensor.expand_shape %both [[0, 1, 2]] output_shape [2, 2, 4] : T<16> into T<2x2x4>
      %v = tensor.extract %row[%at] : T<8>
      %changed = tensor.insert %v into %flat[%at] : T<8>
      %padded = tensor.pad %changed low[1] high[0] {
      ^bb0(%i: index):
        tensor.yield %v : f32
      } : T<8> to T<9>
      %pair = tensor.from_elements %v, %v : T<2>
      func.return %y, %z, %padded, %pair : T<6x8>, T<2x2x4>, T<9>, T<2>
    }"""

    def reference(x, at):
        part, y, v = x[at : at + 3 : 2, 1::2], x.copy(), x[5, at]
        y[0:4:3, at : at + 4] = part
        padded = np.append(v, part)
        padded[1 + at] = v
        return y, np.append(part, x[5]).reshape(2, 2, 4), padded, np.array([v, v])

    check(text, reference, np.arange(48, dtype=np.float32).reshape(6, 8), np.int64(2))


@pytest.mark.parametrize("n", [0, 5])
def test_control_flow_and_calls(n):
    text = """
    func.func private @twice(%x: T<3>) -> T<3> {
      %y = arith.addf %x, %x : T<3>
      func.return %y : T<3>
    }
    func.func @f(%x: T<3>, %n: index) -> (T<3>, T<3>, T<3>) {
      %0 = arith.constant 0 : index
      %2 = arith.constant 2 : index
      %sum = scf.for %i = %0 to %n step %2 iter_args(%s = %x) -> (T<3>) {
        %p = arith.cmpi eq, %i, %2 : index
        %next = scf.if %p -> (T<3>) {
          %d = func.call @twice(%s) : (T<3>) -> T<3>
          scf.yield %d : T<3>
        } else {
          %a = arith.addf %s, %x : T<3>
          scf.yield %a : T<3>
        }
        scf.yield %next : T<3>
      }
      %doubled, %last = scf.while (%i = %0, %s = %x) : (index, T<3>) -> (T<3>, index) {
        %d = func.call @twice(%s) : (T<3>) -> T<3>
        %p = arith.cmpi slt, %i, %n : index
        scf.condition(%p) %d, %i : T<3>, index
      } do {
      ^bb0(%s: T<3>, %i: index):
        %j = arith.addi %i, %2 : index
        scf.yield %j, %s : index, T<3>
      }
      %picked = scf.index_switch %n -> T<3>
      case 5 {
        scf.yield %sum : T<3>
      }
      default {
        scf.yield %doubled : T<3>
      }
      func.return %sum, %doubled, %picked : T<3>, T<3>, T<3>
    }"""
    x = np.array([1, 2, 3], np.float32)
    check(text, lambda x, n: (5 * x, 16 * x, 5 * x) if n else (x, 2 * x, 2 * x), x, np.int64(n))


def unsigned(x):
    return x.astype(np.uint32).astype(np.int64)


def unordered(function):
    return lambda x, y: function(x, y) | np.isnan(x) | np.isnan(y)


ON_INTEGERS = {
    "arith.floordivsi %a, %b : i32": lambda x, y: x // y,
    "arith.ceildivsi %a, %b : i32": lambda x, y: -(-x // y),
    "arith.ceildivui %a, %b : i32": lambda x, y: -(-unsigned(x) // unsigned(y)),
    "arith.remui %a, %b : i32": lambda x, y: unsigned(x) % unsigned(y),
    "arith.remsi %a, %b : i32": np.fmod,
    "arith.maxui %a, %b : i32": lambda x, y: np.maximum(unsigned(x), unsigned(y)),
    "math.cttz %a : i32": lambda x, y: np.log2(x & -x),
    "arith.cmpi ult, %a, %b : i32": lambda x, y: unsigned(x) < unsigned(y),
    "arith.trunci %a : i32 to i1": lambda x, y: x & 1,
}
ON_FLOATS = {
    "arith.maxnumf %a, %b : f32": np.fmax,
    "arith.minnumf %a, %b : f32": np.fmin,
    "math.copysign %a, %b : f32": np.copysign,
    "math.trunc %a : f32": lambda x, y: np.trunc(x),
    "math.atan %a : f32": lambda x, y: np.arctan(x),
    "math.exp2 %a : f32": lambda x, y: np.exp2(x),
    "math.log2 %a : f32": lambda x, y: np.log2(x),
    "math.log10 %a : f32": lambda x, y: np.log10(x),
    "math.fma %a, %b, %a : f32": lambda x, y: x * y + x,
    "arith.cmpf one, %a, %b : f32": lambda x, y: (x < y) | (x > y),
    "arith.cmpf ueq, %a, %b : f32": unordered(np.equal),
    "arith.cmpf ule, %a, %b : f32": unordered(np.less_equal),
    "arith.cmpf uno, %a, %b : f32": unordered(lambda x, y: False),
}


@pytest.mark.parametrize("line", ON_INTEGERS | ON_FLOATS)
def test_scalar_ops_that_hlo_lacks(line):
    type, result = line.split(" : ")[1][:3], "i1" if "cmp" in line else line.split()[-1]
    given, made = f"tensor<36x{type}>", f"tensor<36x{result}>"
    text = f"""
    func.func @f(%x: {given}, %y: {given}) -> {made} {{
      %e = tensor.empty() : {made}
      %r = linalg.generic {{indexing_maps = [M(i -> i), M(i -> i), M(i -> i)], iterator_types = ["parallel"]}}
          ins(%x, %y : {given}, {given}) outs(%e : {made}) {{
      ^bb0(%a: {type}, %b: {type}, %unused: {result}):
        %c = {line}
        linalg.yield %c : {result}
      }} -> {made}
      func.return %r : {made}
    }}"""
    values = (
        np.int32([-7, -6, -2, 2, 3, 8]) if type == "i32" else np.float32([-2.5, -0.0, 0.5, 3, np.inf, np.nan])
    )
    x, y = np.array(list(itertools.product(values, values))).T
    got = xdsl_hlo.evaluate(raised(stock_parse(spelled(text))), x, y)
    with np.errstate(all="ignore"):
        assert_close(got, (ON_INTEGERS | ON_FLOATS)[line](x, y).astype(got.dtype))
