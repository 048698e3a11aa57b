// RUN: hlo-opt %s -p hlo-algebraic-simplifier | filecheck %s

// The forms that HLO text cannot show: running reductions, empty arrays and tile loops.
hlo.module @m entry = @main {
  hlo.computation @add {
    %p = hlo.parameter "p"() number = 0 : tensor<f32>
    %q = hlo.parameter "q"() number = 1 : tensor<f32>
    %r = hlo.add "r"(%p, %q) : tensor<f32>
    hlo.return %r : tensor<f32>
  }
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<4xf32>
    %zero = hlo.constant "zero"() value = f32 [0.0] : tensor<f32>
    %one = hlo.constant "one"() value = f32 [1.0] : tensor<f32>

    // CHECK:      hlo.prefix_reduce "up"(%x, %zero) dimension = 0, to_apply
    // CHECK-NEXT: hlo.prefix_reduce "down"(%x, %zero) {{.*}}reverse = true
    // CHECK-NEXT: hlo.prefix_reduce "from_one"(%x, %one)
    %up = hlo.reduce_window "up"(%x, %zero) to_apply = @add, window = [<size 4, pad_low 3>] : tensor<4xf32>
    %down = hlo.reduce_window "down"(%x, %zero) to_apply = @add, window = [<size 4, pad_high 3>] : tensor<4xf32>
    %ones = hlo.reduce_window "from_one"(%x, %one) to_apply = @add, window = [<size 4, pad_low 3>] : tensor<4xf32>

    // CHECK-NEXT: hlo.empty "a"
    // CHECK-NEXT: hlo.empty "b"
    %a = hlo.empty "a"() : tensor<4xf32>
    %b = hlo.empty "b"() : tensor<4xf32>

    // The update covers everything and the sum has one element, yet both stay.
    // CHECK:      %written = hlo.dynamic_update_slice "written"(%out, %in,
    // CHECK-NEXT: %sum = hlo.add "sum"(%total, %head)
    // CHECK-NEXT: hlo.tuple "results"(%written, %sum)
    %start = hlo.broadcast "start"(%zero) : tensor<1xf32>
    %tiles = hlo.tile_loop "tiles"(%a, %start, %x) trips = 1, combiners = ["concatenate", "add"] : tuple<tensor<4xf32>, tensor<1xf32>> {
      hlo.computation @tile {
        %i = hlo.parameter "i"() number = 0 : tensor<i32>
        %out = hlo.parameter "out"() number = 1 : tensor<4xf32>
        %total = hlo.parameter "total"() number = 2 : tensor<1xf32>
        %in = hlo.parameter "in"() number = 3 : tensor<4xf32>
        %head = hlo.slice "head"(%in) slice = [[0, 1, 1]] : tensor<1xf32>
        %part = hlo.dynamic_slice "part"(%in, %i) dynamic_slice_sizes = [4] : tensor<4xf32>
        %written = hlo.dynamic_update_slice "written"(%out, %part, %i) : tensor<4xf32>
        %sum = hlo.add "sum"(%total, %head) : tensor<1xf32>
        %results = hlo.tuple "results"(%written, %sum) : tuple<tensor<4xf32>, tensor<1xf32>>
        hlo.return %results : tuple<tensor<4xf32>, tensor<1xf32>>
      }
    }
    %r = hlo.tuple "r"(%up, %down, %ones, %b, %tiles) : tuple<tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tuple<tensor<4xf32>, tensor<1xf32>>>
    hlo.return %r : tuple<tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tuple<tensor<4xf32>, tensor<1xf32>>>
  }
}
