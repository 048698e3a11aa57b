// RUN: hlo-opt %s --verify-diagnostics -p hlo-verify-buffers | filecheck %s

hlo.module @m entry = @main, arena_bytes = 512, schedule = [["main", ["p", "a", "b", "c"]]] {
  hlo.computation @main {
    %p = hlo.parameter "p"() number = 0 : tensor<64xf32>
    %a = hlo.sine "a"(%p) slots = [["arena", 0]] : tensor<64xf32>
    %b = hlo.cosine "b"(%p) slots = [["arena", 192]] : tensor<64xf32>
    %c = hlo.add "c"(%a, %b) slots = [["output", 0]] : tensor<64xf32>
    hlo.return %c : tensor<64xf32>
  }
}
// CHECK: error: add %c: %a at ('arena', 0) is overwritten by %b while it is needed
