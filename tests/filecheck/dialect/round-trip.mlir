// RUN: hlo-opt %s --print-op-generic | hlo-opt | filecheck %s

// An hlo.module can stand beside another compiler's ops.
func.func private @foreign()

hlo.module @m entry = @main, schedule = [["main", ["x", "a/b", "windows", "f"]]] {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0, layouts = ["0:T(8)"] : tensor<4xf32>
    %0 = hlo.constant "a/b"() value = f32 [-inf, -0.0, 123456792.0, bits 0x7fc00001] : tensor<4xf32>
    %windows = hlo.unfold "windows"(%x) window = [<size 2, stride 2>], after = ["a/b"] : tensor<2x2xf32>
    %f = hlo.fusion "f"(%0) metadata = [["op_name", "größe"]] : tensor<4xf32> {
      hlo.computation @body {
        %p = hlo.parameter "p"() number = 0 : tensor<4xf32>
        %e = hlo.exponential "e"(%p) : tensor<4xf32>
        hlo.return %e : tensor<4xf32>
      }
    }
    hlo.return %f : tensor<4xf32>
  }
}

// CHECK:      func.func private @foreign()
// CHECK-NEXT: hlo.module @m entry = @main, schedule = [{{.}}"main", ["x", "a/b", "windows", "f"]]] {
// CHECK-NEXT:   hlo.computation @main {
// CHECK-NEXT:     %x = hlo.parameter "x"() number = 0, layouts = ["0:T(8)"] : tensor<4xf32>
// CHECK-NEXT:     %0 = hlo.constant "a/b"() value = f32 [-inf, -0.0, 1.2345679e+08, bits 0x7fc00001]
// CHECK-NEXT:     %windows = hlo.unfold "windows"(%x) window = [<size 2, stride 2>], after = ["a/b"]
// CHECK-NEXT:     %f = hlo.fusion "f"(%0) metadata = [{{.}}"op_name", "gr\C3\B6\C3\9Fe"]] : tensor<4xf32> {
// CHECK-NEXT:       hlo.computation @body {
