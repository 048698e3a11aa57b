// RUN: hlo-opt %s --split-input-file --verify-diagnostics -p hlo-from-linalg | filecheck %s

func.func private @product(%x: tensor<4x8xf32>, %w: tensor<4x2xf32>) -> tensor<8x2xf32> {
  %zero = arith.constant dense<0.0> : tensor<8x2xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (i, j)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%w, %x : tensor<4x2xf32>, tensor<4x8xf32>) outs(%zero : tensor<8x2xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %sum, %p : f32
    linalg.yield %s : f32
  } -> tensor<8x2xf32>
  func.return %y : tensor<8x2xf32>
}
func.func @layer(%x: tensor<4x8xf32>, %w: tensor<4x2xf32>) -> tensor<8x2xf32> {
  %y = func.call @product(%x, %w) : (tensor<4x8xf32>, tensor<4x2xf32>) -> tensor<8x2xf32>
  func.return %y : tensor<8x2xf32>
}
func.func @foreign(%x: tensor<4xf32>) {
  "test.op"(%x) : (tensor<4xf32>) -> ()
  func.return
}
// CHECK-NOT:  func.func
// CHECK:      hlo.module @layer
// CHECK-NEXT:   hlo.computation @product
// CHECK-NEXT:     hlo.parameter
// CHECK-NEXT:     hlo.parameter
// CHECK-NEXT:     hlo.dot {{.*}} lhs_contracting_dims = [0], rhs_contracting_dims = [0] : tensor<8x2xf32>
// CHECK-NEXT:     hlo.tuple
// CHECK:          hlo.call
// CHECK:      func.func @foreign

// -----

func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  func.return %x : tensor<?xf32>
}
// CHECK: error: hlo-from-linalg cannot convert @dynamic: tensor<?xf32> has a dynamic dimension

// -----

func.func @wide(%x: tensor<4xi32>) -> tensor<4xi32> {
  %low, %high = arith.mului_extended %x, %x : tensor<4xi32>
  func.return %high : tensor<4xi32>
}
// CHECK: error: hlo-from-linalg cannot convert arith.mului_extended %low in @wide: HLO has nothing like it

// -----

func.func private @again(%x: tensor<4xi32>) -> tensor<4xi32> {
  %y = func.call @again(%x) : (tensor<4xi32>) -> tensor<4xi32>
  func.return %y : tensor<4xi32>
}
func.func @start(%x: tensor<4xi32>) -> tensor<4xi32> {
  %y = func.call @again(%x) : (tensor<4xi32>) -> tensor<4xi32>
  func.return %y : tensor<4xi32>
}
// CHECK: error: hlo-from-linalg cannot convert func.call %y in @again: @again is recursive
