// RUN: hlo-opt %s --disable-verify -p hlo-update-schedule | filecheck %s

// A foreign pass has deleted %gone and added %new.
hlo.module @m entry = @main, schedule = [["main", ["p", "b", "gone", "a", "c"]]] {
  hlo.computation @main {
    %p = hlo.parameter "p"() number = 0 : tensor<64xf32>
    %a = hlo.sine "a"(%p) : tensor<64xf32>
    %b = hlo.cosine "b"(%p) : tensor<64xf32>
    %new = hlo.negate "new"(%b) : tensor<64xf32>
    %c = hlo.add "c"(%a, %new) : tensor<64xf32>
    hlo.return %c : tensor<64xf32>
  }
}
// CHECK: schedule = {{.}}["main", ["p", "b", "new", "a", "c"]]]
