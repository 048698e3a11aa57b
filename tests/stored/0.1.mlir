builtin.module {
  hlo.module @m0 entry = @main, extras = [["replica_count", "3"]] {
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<2xf32>
      %all = hlo.all_gather "all"(%x) dimensions = [0] : tensor<4xf32>
      hlo.return %all : tensor<4xf32>
    }
  }
  hlo.module @m1 entry = @main {
    hlo.computation @main {
      %t = hlo.after_all "t"() : !hlo.token
      %r = hlo.recv "r"(%t) channel_id = 1 : tuple<tensor<2xf32>, tensor<ui32>, !hlo.token>
      %r_done = hlo.recv_done "r_done"(%r) channel_id = 1 : tuple<tensor<2xf32>, !hlo.token>
      %got = hlo.get_tuple_element "got"(%r_done) index = 0 : tensor<2xf32>
      %s = hlo.send "s"(%got, %t) channel_id = 2 : tuple<tensor<2xf32>, tensor<ui32>, !hlo.token>
      %s_done = hlo.send_done "s_done"(%s) channel_id = 2 : !hlo.token
      %zero = hlo.constant "zero"() value = f32 [0.0] : tensor<f32>
      hlo.return %zero : tensor<f32>
    }
  }
  hlo.module @m2 entry = @main {
    hlo.computation @main {
      %parameter.87 = hlo.parameter "parameter.87"() number = 0 : tensor<f32>
      %broadcast.73 = hlo.broadcast "broadcast.73"(%parameter.87) : tensor<5xf32>
      %slice.5 = hlo.slice "slice.5"(%broadcast.73) slice = [[2, 5, 1]] : tensor<3xf32>
      %broadcast.82 = hlo.broadcast "broadcast.82"(%parameter.87) : tensor<5xf32>
      %convert.22 = hlo.convert "convert.22"(%broadcast.82) : tensor<5xi32>
      %gather.2 = hlo.gather "gather.2"(%slice.5, %convert.22) offset_dims = [], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1, slice_sizes = [1] : tensor<5xf32>
      %tuple.43 = hlo.tuple "tuple.43"(%gather.2) : tuple<tensor<5xf32>>
      hlo.return %tuple.43 : tuple<tensor<5xf32>>
    }
  }
  hlo.module @m3 entry = @main {
    hlo.computation @main {
      %m = hlo.parameter "m"() number = 0 : tensor<32x64xbf16>
      %v = hlo.parameter "v"() number = 1 : tensor<64xbf16>
      %y = hlo.dot "y"(%m, %v) lhs_contracting_dims = [1], rhs_contracting_dims = [0] : tensor<32xbf16>
      hlo.return %y : tensor<32xbf16>
    }
  }
  hlo.module @m4 entry = @main {
    hlo.computation @main {
      %a = hlo.parameter "a"() number = 0 : tensor<128x128xf32>
      %b = hlo.parameter "b"() number = 1 : tensor<128x5xf32>
      %x = hlo.triangular_solve "x"(%a, %b) left_side = true, lower = true : tensor<128x5xf32>
      hlo.return %x : tensor<128x5xf32>
    }
  }
  hlo.module @m5 entry = @main {
    hlo.computation @main {
      %low = hlo.parameter "low"() number = 0 : tensor<f32>
      %high = hlo.parameter "high"() number = 1 : tensor<f32>
      %noise = hlo.rng "noise"(%low, %high) distribution = "rng_uniform" : tensor<9xf32>
      %top = hlo.custom_call "top"(%noise) custom_call_target = "TopK" : tuple<tensor<2xf32>, tensor<2xi32>>
      hlo.return %top : tuple<tensor<2xf32>, tensor<2xi32>>
    }
  }
  hlo.module @m6 entry = @main {
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<4xf32>
      %top = hlo.topk "top"(%x) k = 2, metadata = [["op_name", "best"]] : tuple<tensor<2xf32>, tensor<2xi32>>
      %z = hlo.complex "z"(%x, %x) : tensor<4xcomplex<f32>>
      hlo.return %z : tensor<4xcomplex<f32>>
    }
  }
  hlo.module @m7 entry = @main, arena_bytes = 512, schedule = [["main", ["p", "a", "b", "c"]]] {
    hlo.computation @main {
      %p = hlo.parameter "p"() number = 0 : tensor<64xf32>
      %a = hlo.sine "a"(%p) slots = [["arena", 0]] : tensor<64xf32>
      %b = hlo.cosine "b"(%p) slots = [["arena", 192]] : tensor<64xf32>
      %c = hlo.add "c"(%a, %b) slots = [["output", 0]] : tensor<64xf32>
      hlo.return %c : tensor<64xf32>
    }
  }
  hlo.module @m8 entry = @main {
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0, layouts = ["0,1"] : tensor<2x3xf32>
      %flat = hlo.bitcast "flat"(%x) operand_layout = [0, 1], result_layout = [0] : tensor<6xi32>
      %bytes = hlo.bitcast_convert "bytes"(%flat) : tensor<6x4xui8>
      hlo.return %bytes : tensor<6x4xui8>
    }
  }
  hlo.module @m9 entry = @main {
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<2x8x8x4xf32>
      %w = hlo.parameter "w"() number = 1 : tensor<3x3x4x16xf32>
      %c = hlo.convolution "c"(%x, %w) window = [<size 3, stride 2, pad_high 1>, <size 3, stride 2, pad_high 1>], dim_labels = "b01f_01io->b01f" : tensor<2x4x4x16xf32>
      %y = hlo.tanh "y"(%c) : tensor<2x4x4x16xf32>
      hlo.return %y : tensor<2x4x4x16xf32>
    }
  }
  hlo.module @m10 entry = @main {
    hlo.computation @minimum_f16 {
      %parameter.3 = hlo.parameter "parameter.3"() number = 0 : tensor<f16>
      %parameter.4 = hlo.parameter "parameter.4"() number = 1 : tensor<f16>
      %minimum = hlo.minimum "minimum"(%parameter.3, %parameter.4) : tensor<f16>
      hlo.return %minimum : tensor<f16>
    }
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<5x3x5xi16>
      %parameter.1 = hlo.parameter "parameter.1"() number = 1 : tensor<5x5x2xf16>
      %parameter.2 = hlo.parameter "parameter.2"() number = 2 : tensor<5x2x3x5xf16>
      %scatter = hlo.scatter "scatter"(%parameter.1, %parameter, %parameter.2) update_window_dims = [1], inserted_window_dims = [], scatter_dims_to_operand_dims = [2], input_batching_dims = [0, 1], scatter_indices_batching_dims = [2, 0], index_vector_dim = 3, to_apply = @minimum_f16 : tensor<5x5x2xf16>
      %tuple.1 = hlo.tuple "tuple.1"(%scatter) : tuple<tensor<5x5x2xf16>>
      hlo.return %tuple.1 : tuple<tensor<5x5x2xf16>>
    }
  }
  hlo.module @m11 entry = @main {
    hlo.computation @main {
      %iota = hlo.iota "iota"() iota_dimension = 1 : tensor<8x1x1xi8>
      %tuple.1 = hlo.tuple "tuple.1"(%iota) : tuple<tensor<8x1x1xi8>>
      hlo.return %tuple.1 : tuple<tensor<8x1x1xi8>>
    }
  }
  hlo.module @m12 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<3x16xcomplex<f64>>
      %fft = hlo.fft "fft"(%parameter) fft_type = "FFT", fft_length = [16] : tensor<3x16xcomplex<f64>>
      %tuple.1 = hlo.tuple "tuple.1"(%fft) : tuple<tensor<3x16xcomplex<f64>>>
      hlo.return %tuple.1 : tuple<tensor<3x16xcomplex<f64>>>
    }
  }
  hlo.module @m13 entry = @e {
    hlo.computation @e {
      %t = hlo.after_all "t"() : !hlo.token
      %in = hlo.infeed "in"(%t) : tuple<tensor<4xf32>, !hlo.token>
      %x = hlo.get_tuple_element "x"(%in) index = 0 : tensor<4xf32>
      %o = hlo.outfeed "o"(%x, %t) : !hlo.token
      %d = hlo.add_dependency "d"(%x, %o) : tensor<4xf32>
      %r = hlo.replica_id "r"() : tensor<ui32>
      %a = hlo.all_to_all "a"(%d) dimensions = [0], replica_groups = [[0, 1]] : tensor<4xf32>
      %p = hlo.collective_permute "p"(%a) source_target_pairs = [[0, 1]] : tensor<4xf32>
      %y = hlo.tuple "y"(%p, %r) : tuple<tensor<4xf32>, tensor<ui32>>
      hlo.return %y : tuple<tensor<4xf32>, tensor<ui32>>
    }
  }
  hlo.module @m14 entry = @main {
    hlo.computation @less {
      %a = hlo.parameter "a"() number = 0 : tensor<f32>
      %b = hlo.parameter "b"() number = 1 : tensor<f32>
      %i = hlo.bitcast "i"(%a) operand_layout = [], result_layout = [] : tensor<i32>
      %j = hlo.bitcast "j"(%b) operand_layout = [], result_layout = [] : tensor<i32>
      %lt = hlo.compare "lt"(%i, %j) direction = "LT" : tensor<i1>
      hlo.return %lt : tensor<i1>
    }
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<5x3xf32>
      %sorted = hlo.sort "sorted"(%x) dimensions = [0], to_apply = @less : tensor<5x3xf32>
      hlo.return %sorted : tensor<5x3xf32>
    }
  }
  hlo.module @m15 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<56xf16>
      %reduce-precision = hlo.reduce_precision "reduce-precision"(%parameter) exponent_bits = 5, mantissa_bits = 10 : tensor<56xf16>
      %tuple.1 = hlo.tuple "tuple.1"(%reduce-precision) : tuple<tensor<56xf16>>
      hlo.return %tuple.1 : tuple<tensor<56xf16>>
    }
  }
  hlo.module @m16 entry = @main {
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<4xf32>
      %y = hlo.parameter "y"() number = 1 : tensor<6xf32>
      %zero = hlo.constant "zero"() value = f32 [0.0] : tensor<f32>
      %both = hlo.concatenate "both"(%x, %y) dimensions = [0] : tensor<10xf32>
      %padded = hlo.pad "padded"(%both, %zero) padding = [[1, 2, 0]] : tensor<13xf32>
      %far = hlo.constant "far"() value = s32 [99] : tensor<i32>
      %tail = hlo.dynamic_slice "tail"(%padded, %far) dynamic_slice_sizes = [8] : tensor<8xf32>
      %z = hlo.slice "z"(%tail) slice = [[1, 5, 2]] : tensor<2xf32>
      hlo.return %z : tensor<2xf32>
    }
  }
  hlo.module @m17 entry = @main {
    hlo.computation @sum {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<f32>
      %parameter.1 = hlo.parameter "parameter.1"() number = 1 : tensor<f32>
      %c = hlo.maximum "c"(%parameter, %parameter.1) : tensor<f32>
      hlo.return %c : tensor<f32>
    }
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<2xf32>
      %all = hlo.all_reduce "all"(%x) to_apply = @sum, channel_id = 1 : tensor<2xf32>
      hlo.return %all : tensor<2xf32>
    }
  }
  hlo.module @m18 entry = @main {
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<8x4xbf16>
      %scale = hlo.parameter "scale"() number = 1 : tensor<4xbf16>
      %offset = hlo.parameter "offset"() number = 2 : tensor<4xbf16>
      %trained = hlo.batch_norm_training "trained"(%x, %scale, %offset) epsilon = "0.5", feature_index = 1 : tuple<tensor<8x4xbf16>, tensor<4xbf16>, tensor<4xbf16>>
      %mean = hlo.get_tuple_element "mean"(%trained) index = 1 : tensor<4xbf16>
      %variance = hlo.get_tuple_element "variance"(%trained) index = 2 : tensor<4xbf16>
      %y = hlo.batch_norm_inference "y"(%x, %scale, %offset, %mean, %variance) epsilon = "0.5", feature_index = 1, metadata = [["op_name", "norm"]] : tensor<8x4xbf16>
      %grads = hlo.batch_norm_grad "grads"(%x, %scale, %mean, %variance, %y) epsilon = "0.5", feature_index = 1 : tuple<tensor<8x4xbf16>, tensor<4xbf16>, tensor<4xbf16>>
      %copied = hlo.copy "copied"(%grads) : tuple<tensor<8x4xbf16>, tensor<4xbf16>, tensor<4xbf16>>
      hlo.return %copied : tuple<tensor<8x4xbf16>, tensor<4xbf16>, tensor<4xbf16>>
    }
  }
  hlo.module @m19 entry = @main {
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<4xf32>
      %a = hlo.negate "a"(%x) : tensor<4xf32>
      %held = hlo.opt_barrier "held"(%a) : tensor<4xf32>
      %b = hlo.exponential "b"(%x) : tensor<4xf32>
      %c = hlo.add "c"(%held, %b) after = ["b"] : tensor<4xf32>
      hlo.return %c : tensor<4xf32>
    }
  }
  hlo.module @m20 entry = @main {
    hlo.computation @add_pred {
      %parameter.1 = hlo.parameter "parameter.1"() number = 0 : tensor<i1>
      %parameter.2 = hlo.parameter "parameter.2"() number = 1 : tensor<i1>
      %add = hlo.add "add"(%parameter.1, %parameter.2) : tensor<i1>
      hlo.return %add : tensor<i1>
    }
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<17x1xi1>
      %constant = hlo.constant "constant"() value = pred [false] : tensor<i1>
      %prefix-reduce = hlo.prefix_reduce "prefix-reduce"(%parameter, %constant) dimension = 0, to_apply = @add_pred : tensor<17x1xi1>
      %tuple.2 = hlo.tuple "tuple.2"(%prefix-reduce) : tuple<tensor<17x1xi1>>
      hlo.return %tuple.2 : tuple<tensor<17x1xi1>>
    }
  }
  hlo.module @m21 entry = @main {
    hlo.computation @main {
      %parameter.89 = hlo.parameter "parameter.89"() number = 0 : tensor<2x0x3xui16>
      %transpose = hlo.transpose "transpose"(%parameter.89) dimensions = [0, 2, 1] : tensor<2x3x0xui16>
      %tuple.8 = hlo.tuple "tuple.8"(%transpose) : tuple<tensor<2x3x0xui16>>
      hlo.return %tuple.8 : tuple<tensor<2x3x0xui16>>
    }
  }
  hlo.module @m22 entry = @main {
    hlo.computation @twice {
      %a = hlo.parameter "a"() number = 0 : tensor<f32>
      %two = hlo.constant "two"() value = f32 [2.0] : tensor<f32>
      %product = hlo.multiply "product"(%a, %two) : tensor<f32>
      hlo.return %product : tensor<f32>
    }
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<4xf32>
      %bound = hlo.parameter "bound"() number = 1 : tensor<f32>
      %mapped = hlo.map "mapped"(%x) dimensions = [0], to_apply = @twice : tensor<4xf32>
      %clamped = hlo.clamp "clamped"(%bound, %mapped, %x) : tensor<4xf32>
      hlo.return %clamped : tensor<4xf32>
    }
  }
  hlo.module @m23 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<2xui64>
      %rng-bit-generator = hlo.rng_bit_generator "rng-bit-generator"(%parameter) algorithm = "rng_three_fry" : tuple<tensor<2xui64>, tensor<ui32>>
      %get-tuple-element = hlo.get_tuple_element "get-tuple-element"(%rng-bit-generator) index = 0 : tensor<2xui64>
      %tuple.1 = hlo.tuple "tuple.1"(%get-tuple-element) : tuple<tensor<2xui64>>
      hlo.return %tuple.1 : tuple<tensor<2xui64>>
    }
  }
  hlo.module @m24 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<3x0xf64>
      %unfold = hlo.unfold "unfold"(%parameter) window = [<size 1, window_dilation 2>, <size 2, stride 3, window_dilation 2>] : tensor<3x0x1x2xf64>
      %tuple.1 = hlo.tuple "tuple.1"(%unfold) : tuple<tensor<3x0x1x2xf64>>
      hlo.return %tuple.1 : tuple<tensor<3x0x1x2xf64>>
    }
  }
  hlo.module @m25 entry = @main {
    hlo.computation @sum {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<f32>
      %parameter.1 = hlo.parameter "parameter.1"() number = 1 : tensor<f32>
      %c = hlo.add "c"(%parameter, %parameter.1) : tensor<f32>
      hlo.return %c : tensor<f32>
    }
    hlo.computation @no {
      %x = hlo.parameter "x"() number = 0 : tensor<2xf32>
      %c = hlo.constant "c"() value = pred [false] : tensor<i1>
      hlo.return %c : tensor<i1>
    }
    hlo.computation @f {
      %x = hlo.parameter "x"() number = 0 : tensor<2xf32>
      %all = hlo.all_reduce "all"(%x) to_apply = @sum, channel_id = 1 : tensor<2xf32>
      hlo.return %all : tensor<2xf32>
    }
    hlo.computation @g {
      %x = hlo.parameter "x"() number = 0 : tensor<2xf32>
      %loop = hlo.while "loop"(%x) condition = @no, body = @f : tensor<2xf32>
      hlo.return %loop : tensor<2xf32>
    }
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<2xf32>
      %c = hlo.call "c"(%x) to_apply = @g : tensor<2xf32>
      hlo.return %c : tensor<2xf32>
    }
  }
  hlo.module @m26 entry = @main {
    hlo.computation @body {
      %p = hlo.parameter "p"() number = 0 : tensor<f32>
      %n = hlo.negate "n"(%p) : tensor<f32>
      hlo.return %n : tensor<f32>
    }
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<f32>
      %a = hlo.fusion "a"(%x) : tensor<f32> {
        hlo.computation @body.1 {
          %p = hlo.parameter "p"() number = 0 : tensor<f32>
          %n = hlo.negate "n"(%p) : tensor<f32>
          hlo.return %n : tensor<f32>
        }
      }
      %b = hlo.fusion "b"(%a) : tensor<f32> {
        hlo.computation @body.2 {
          %p = hlo.parameter "p"() number = 0 : tensor<f32>
          %n = hlo.negate "n"(%p) : tensor<f32>
          hlo.return %n : tensor<f32>
        }
      }
      %p = hlo.constant "p"() value = pred [true] : tensor<i1>
      %c = hlo.conditional "c"(%p, %a, %b) branch_computations = [@body, @body] : tensor<f32>
      hlo.return %c : tensor<f32>
    }
  }
  hlo.module @m27 entry = @main {
    hlo.computation @add {
      %p = hlo.parameter "p"() number = 0 : tensor<f32>
      %q = hlo.parameter "q"() number = 1 : tensor<f32>
      %r = hlo.add "r"(%p, %q) : tensor<f32>
      hlo.return %r : tensor<f32>
    }
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<4x8xf32>
      %zero = hlo.constant "zero"() value = f32 [0.0] : tensor<f32>
      %sum = hlo.reduce "sum"(%x, %zero) dimensions = [1], to_apply = @add : tensor<4xf32>
      %column = hlo.reshape "column"(%sum) : tensor<4x1xf32>
      %log = hlo.log "log"(%column) metadata = [["op_name", "log"]] : tensor<4x1xf32>
      %same = hlo.broadcast "same"(%log) dimensions = [0, 1] : tensor<4x1xf32>
      %flat = hlo.reshape "flat"(%same) : tensor<4xf32>
      %wide = hlo.broadcast "wide"(%flat) dimensions = [0] : tensor<4x8xf32>
      %y = hlo.subtract "y"(%x, %wide) : tensor<4x8xf32>
      hlo.return %y : tensor<4x8xf32>
    }
  }
  hlo.module @m28 entry = @main {
    hlo.computation @main {
      %parameter.1 = hlo.parameter "parameter.1"() number = 0 : tensor<13xi4>
      %convert.10 = hlo.convert "convert.10"(%parameter.1) : tensor<13xf8E5M2>
      %tuple.11 = hlo.tuple "tuple.11"(%convert.10) : tuple<tensor<13xf8E5M2>>
      hlo.return %tuple.11 : tuple<tensor<13xf8E5M2>>
    }
  }
  hlo.module @m29 entry = @main {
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
      %up = hlo.reduce_window "up"(%x, %zero) window = [<size 4, pad_low 3>], to_apply = @add : tensor<4xf32>
      %down = hlo.reduce_window "down"(%x, %zero) window = [<size 4, pad_high 3>], to_apply = @add : tensor<4xf32>
      %from_one = hlo.reduce_window "from_one"(%x, %one) window = [<size 4, pad_low 3>], to_apply = @add : tensor<4xf32>
      %a = hlo.empty "a"() : tensor<4xf32>
      %b = hlo.empty "b"() : tensor<4xf32>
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
      %r = hlo.tuple "r"(%up, %down, %from_one, %b, %tiles) : tuple<tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tuple<tensor<4xf32>, tensor<1xf32>>>
      hlo.return %r : tuple<tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tuple<tensor<4xf32>, tensor<1xf32>>>
    }
  }
  hlo.module @m30 entry = @main {
    hlo.computation @main {
      %parameter.144 = hlo.parameter "parameter.144"() number = 0 : tensor<8x8xf32>
      %reverse = hlo.reverse "reverse"(%parameter.144) dimensions = [0] : tensor<8x8xf32>
      %tuple.44 = hlo.tuple "tuple.44"(%reverse) : tuple<tensor<8x8xf32>>
      hlo.return %tuple.44 : tuple<tensor<8x8xf32>>
    }
  }
  hlo.module @m31 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<1x1xcomplex<f32>>
      %cholesky = hlo.cholesky "cholesky"(%parameter) : tensor<1x1xcomplex<f32>>
      %tuple.2 = hlo.tuple "tuple.2"(%cholesky) : tuple<tensor<1x1xcomplex<f32>>>
      hlo.return %tuple.2 : tuple<tensor<1x1xcomplex<f32>>>
    }
  }
  hlo.module @m32 entry = @main {
    hlo.computation @scalar {
      %parameter.1 = hlo.parameter "parameter.1"() number = 0 : tensor<f32>
      %parameter.2 = hlo.parameter "parameter.2"() number = 1 : tensor<f32>
      %compare = hlo.compare "compare"(%parameter.1, %parameter.2) direction = "GE" : tensor<i1>
      hlo.return %compare : tensor<i1>
    }
    hlo.computation @add_f32 {
      %parameter.5 = hlo.parameter "parameter.5"() number = 0 : tensor<f32>
      %parameter.6 = hlo.parameter "parameter.6"() number = 1 : tensor<f32>
      %add = hlo.add "add"(%parameter.5, %parameter.6) : tensor<f32>
      hlo.return %add : tensor<f32>
    }
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<2x2xf32>
      %parameter.4 = hlo.parameter "parameter.4"() number = 1 : tensor<9x12xf32>
      %constant = hlo.constant "constant"() value = f32 [0.0] : tensor<f32>
      %select-and-scatter = hlo.select_and_scatter "select-and-scatter"(%parameter.4, %parameter, %constant) window = [<size 7, stride 3, pad_low 1, pad_high 2>, <size 6, stride 5>], select = @scalar, scatter = @add_f32 : tensor<9x12xf32>
      %tuple.1 = hlo.tuple "tuple.1"(%select-and-scatter) : tuple<tensor<9x12xf32>>
      hlo.return %tuple.1 : tuple<tensor<9x12xf32>>
    }
  }
  hlo.module @m33 entry = @main, aliases = [[[2], 0, [], false]], target = [["threads", "2"], ["vector_bytes", "64"], ["vector_registers", "32"], ["cache_bytes", "1048576"]], arena_bytes = 3072, schedule = [["main", ["parameter", "copy", "copy.1", "copy.2", "fusion.dot", "copy.3", "tuple.2"]]] {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<16x16xf32>
      %copy = hlo.copy "copy"(%parameter) reason = "a constant or an argument is a result", slots = [["output", 0]] : tensor<16x16xf32>
      %copy.1 = hlo.copy "copy.1"(%parameter) reason = "a constant or an argument is a result", slots = [["output", 1]] : tensor<16x16xf32>
      %copy.2 = hlo.copy "copy.2"(%parameter) reason = "a constant or an argument is a result", slots = [["output", 3]] : tensor<16x16xf32>
      %fusion.dot = hlo.fusion "fusion.dot"(%parameter) kind = "kOutput", slots = [["arena", 0]], scratch = 2048, scratch_slot = [["arena", 1024]] : tensor<16x16xf32> {
        hlo.computation @fused.dot {
          %parameter.3 = hlo.parameter "parameter.3"() number = 0 : tensor<16x16xf32>
          %dot = hlo.dot "dot"(%parameter.3, %parameter.3) lhs_contracting_dims = [1], rhs_contracting_dims = [0] : tensor<16x16xf32>
          %constant.3 = hlo.constant "constant.3"() value = f32 [0.0625] : tensor<f32>
          %broadcast.2 = hlo.broadcast "broadcast.2"(%constant.3) : tensor<16x16xf32>
          %multiply.1 = hlo.multiply "multiply.1"(%dot, %broadcast.2) : tensor<16x16xf32>
          %add.1 = hlo.add "add.1"(%multiply.1, %parameter.3) : tensor<16x16xf32>
          %tanh = hlo.tanh "tanh"(%add.1) : tensor<16x16xf32>
          hlo.return %tanh : tensor<16x16xf32>
        }
      }
      %copy.3 = hlo.copy "copy.3"(%fusion.dot) reason = "the result's buffer is still in use when it is computed", after = ["fusion.dot", "copy", "copy.1", "copy.2"], slots = [["argument", 0]] : tensor<16x16xf32>
      %tuple.2 = hlo.tuple "tuple.2"(%copy, %copy.1, %copy.3, %copy.2) : tuple<tensor<16x16xf32>, tensor<16x16xf32>, tensor<16x16xf32>, tensor<16x16xf32>>
      hlo.return %tuple.2 : tuple<tensor<16x16xf32>, tensor<16x16xf32>, tensor<16x16xf32>, tensor<16x16xf32>>
    }
  }
  hlo.module @m34 entry = @main {
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<2xf32>
      %dead = hlo.abs "dead"(%x) : tensor<2xf32>
      %y = hlo.negate "y"(%x) : tensor<2xf32>
      hlo.return %y : tensor<2xf32>
    }
  }
  hlo.module @m35 entry = @main, aliases = [[[0], 0, [], false]], extras = [["buffer_donor", "{ (1, {}) }"], ["entry_computation_layout", "{(bf16[8,128]{1,0:T(8,128)(2,1)}, /*index=1*/bf16[128,128]{0,1})->(bf16[8,128]{1,0}, f32[8]{0})}"], ["num_partitions", "2"], ["frontend_attributes", "{fingerprint_before_lhs=\22a1\22}"]], tables = "FileNames\0A1 \22model.py\22\0A\0AFunctionNames\0A1 \22step\22\0A\0AFileLocations\0A1 {file_name_id=1 function_name_id=1 line=7 end_line=7 column=2 end_column=9}\0A\0AStackFrames\0A1 {file_location_id=1 parent_frame_id=1}", schedule = [["main", ["w", "x", "table", "id", "copy-start", "gemm", "copy-done", "fusion", "start", "y", "done", "async", "part", "slice-start", "slice-done", "out"]]] {
    hlo.computation @sum {
      %a = hlo.parameter "a"() number = 0, layouts = [":T(128)"] : tensor<f32>
      %b = hlo.parameter "b"() number = 1, layouts = [":T(128)"] : tensor<f32>
      %add = hlo.add "add"(%a, %b) layouts = [":T(128)"] : tensor<f32>
      hlo.return %add : tensor<f32>
    }
    hlo.computation @wrapped {
      %q = hlo.parameter "q"() number = 0 : tensor<8xf32>
      %scatter = hlo.reduce_scatter "scatter"(%q) dimensions = [0], to_apply = @sum, use_global_device_ids = true, replica_groups = [[0, 1]], channel_id = 2 : tensor<4xf32>
      hlo.return %scatter : tensor<4xf32>
    }
    hlo.computation @main {
      %w = hlo.parameter "w"() number = 1, layouts = ["0,1"], extras = [["sharding", "{devices=[1,2]<=[2]}"], ["parameter_replication", "{false}"]] : tensor<128x128xbf16>
      %x = hlo.parameter "x"() number = 0, layouts = ["1,0:T(8,128)(2,1)"], extras = [["sharding", "{replicated}"]] : tensor<8x128xbf16>
      %table = hlo.constant "table"() : tensor<64xi32>
      %id = hlo.partition_id "id"() : tensor<ui32>
      %copy-start = hlo.opaque "copy-start"(%x) operation = "copy-start", layouts = ["1,0:T(8,128)(2,1)S(1)", "1,0:T(8,128)(2,1)", ":S(2)"], extras = [["cross_program_prefetch_index", "0"]] : tuple<tensor<8x128xbf16>, tensor<8x128xbf16>, tensor<ui32>>
      %gemm = hlo.custom_call "gemm"(%x, %w) custom_call_target = "__cublas$gemm", backend_config = "{\22gemm_backend_config\22:{\22alpha_real\22:1,\22dims\22:[\221\22],\22note\22:\22}\22},\22wait_on_operation_queues\22:[]}", metadata = [["op_name", "jit(step)/dot_general"], ["stack_frame_id", "1"], ["source_file", "model.py"], ["source_line", "7"]] : tuple<tensor<8x128xbf16>, tensor<4096xi8>>
      %copy-done = hlo.opaque "copy-done"(%copy-start) operation = "copy-done", layouts = ["1,0:T(8,128)(2,1)S(1)"] : tensor<8x128xbf16>
      %fusion = hlo.fusion "fusion"(%copy-done) kind = "kInput", after = ["gemm"] : tensor<8xf32> {
        hlo.computation @fused_reduce {
          %p = hlo.parameter "p"() number = 0, layouts = ["1,0:T(8,128)(2,1)S(1)"] : tensor<8x128xbf16>
          %wide = hlo.convert "wide"(%p) : tensor<8x128xf32>
          %view = hlo.bitcast "view"(%wide) operand_layout = [1, 0], result_layout = [0, 1], layouts = ["0,1"] : tensor<128x8xf32>
          %zero = hlo.constant "zero"() value = f32 [0.0] : tensor<f32>
          %reduce = hlo.reduce "reduce"(%view, %zero) dimensions = [0], to_apply = @sum : tensor<8xf32>
          hlo.return %reduce : tensor<8xf32>
        }
      }
      %start = hlo.opaque "start"(%fusion) operation = "all-reduce-start", called_computations = [@sum], called_as = ["to_apply"], extras = [["channel_id", "1"], ["replica_groups", "[1,2]<=[2]"], ["use_global_device_ids", "true"]] : tensor<8xf32>
      %y = hlo.get_tuple_element "y"(%gemm) index = 0 : tensor<8x128xbf16>
      %done = hlo.opaque "done"(%start) operation = "all-reduce-done" : tensor<8xf32>
      %async = hlo.opaque "async"(%done) operation = "async-start", called_computations = [@wrapped], called_as = ["calls"] : tuple<tuple<tensor<8xf32>>, tensor<4xf32>>
      %part = hlo.opaque "part"(%async) operation = "async-done" : tensor<4xf32>
      %slice-start = hlo.opaque "slice-start"(%done) operation = "slice-start", extras = [["slice", "{[0:2]}"]] : tuple<tuple<tensor<8xf32>>, tensor<2xf32>, tensor<i32>>
      %slice-done = hlo.opaque "slice-done"(%slice-start) operation = "slice-done" : tensor<2xf32>
      %out = hlo.tuple "out"(%y, %done) : tuple<tensor<8x128xbf16>, tensor<8xf32>>
      hlo.return %out : tuple<tensor<8x128xbf16>, tensor<8xf32>>
    }
  }
  hlo.module @m36 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<4xi1>
      %not = hlo.not "not"(%parameter) : tensor<4xi1>
      %tuple.1 = hlo.tuple "tuple.1"(%not) : tuple<tensor<4xi1>>
      hlo.return %tuple.1 : tuple<tensor<4xi1>>
    }
  }
  hlo.module @m37 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %erf = hlo.erf "erf"(%parameter) : tensor<37xbf16>
      %tuple.18 = hlo.tuple "tuple.18"(%erf) : tuple<tensor<37xbf16>>
      hlo.return %tuple.18 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m38 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %tan = hlo.tan "tan"(%parameter) : tensor<37xbf16>
      %tuple.21 = hlo.tuple "tuple.21"(%tan) : tuple<tensor<37xbf16>>
      hlo.return %tuple.21 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m39 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %real = hlo.real "real"(%parameter) : tensor<37xbf16>
      %tuple.2 = hlo.tuple "tuple.2"(%real) : tuple<tensor<37xbf16>>
      hlo.return %tuple.2 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m40 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %imag = hlo.imag "imag"(%parameter) : tensor<37xbf16>
      %tuple.3 = hlo.tuple "tuple.3"(%imag) : tuple<tensor<37xbf16>>
      hlo.return %tuple.3 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m41 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %sign = hlo.sign "sign"(%parameter) : tensor<37xbf16>
      %tuple.5 = hlo.tuple "tuple.5"(%sign) : tuple<tensor<37xbf16>>
      hlo.return %tuple.5 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m42 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %ceil = hlo.ceil "ceil"(%parameter) : tensor<37xbf16>
      %tuple.7 = hlo.tuple "tuple.7"(%ceil) : tuple<tensor<37xbf16>>
      hlo.return %tuple.7 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m43 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %sqrt = hlo.sqrt "sqrt"(%parameter) : tensor<37xbf16>
      %tuple.10 = hlo.tuple "tuple.10"(%sqrt) : tuple<tensor<37xbf16>>
      hlo.return %tuple.10 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m44 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %cbrt = hlo.cbrt "cbrt"(%parameter) : tensor<37xbf16>
      %tuple.12 = hlo.tuple "tuple.12"(%cbrt) : tuple<tensor<37xbf16>>
      hlo.return %tuple.12 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m45 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %asin = hlo.asin "asin"(%parameter) : tensor<37xbf16>
      %tuple.22 = hlo.tuple "tuple.22"(%asin) : tuple<tensor<37xbf16>>
      hlo.return %tuple.22 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m46 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %acos = hlo.acos "acos"(%parameter) : tensor<37xbf16>
      %tuple.23 = hlo.tuple "tuple.23"(%acos) : tuple<tensor<37xbf16>>
      hlo.return %tuple.23 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m47 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %sinh = hlo.sinh "sinh"(%parameter) : tensor<37xbf16>
      %tuple.24 = hlo.tuple "tuple.24"(%sinh) : tuple<tensor<37xbf16>>
      hlo.return %tuple.24 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m48 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %cosh = hlo.cosh "cosh"(%parameter) : tensor<37xbf16>
      %tuple.25 = hlo.tuple "tuple.25"(%cosh) : tuple<tensor<37xbf16>>
      hlo.return %tuple.25 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m49 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %floor = hlo.floor "floor"(%parameter) : tensor<37xbf16>
      %tuple.6 = hlo.tuple "tuple.6"(%floor) : tuple<tensor<37xbf16>>
      hlo.return %tuple.6 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m50 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %rsqrt = hlo.rsqrt "rsqrt"(%parameter) : tensor<37xbf16>
      %tuple.11 = hlo.tuple "tuple.11"(%rsqrt) : tuple<tensor<37xbf16>>
      hlo.return %tuple.11 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m51 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %asinh = hlo.asinh "asinh"(%parameter) : tensor<37xbf16>
      %tuple.27 = hlo.tuple "tuple.27"(%asinh) : tuple<tensor<37xbf16>>
      hlo.return %tuple.27 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m52 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %acosh = hlo.acosh "acosh"(%parameter) : tensor<37xbf16>
      %tuple.28 = hlo.tuple "tuple.28"(%acosh) : tuple<tensor<37xbf16>>
      hlo.return %tuple.28 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m53 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %atanh = hlo.atanh "atanh"(%parameter) : tensor<37xbf16>
      %tuple.29 = hlo.tuple "tuple.29"(%atanh) : tuple<tensor<37xbf16>>
      hlo.return %tuple.29 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m54 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<2xi1>
      %convert.1 = hlo.convert "convert.1"(%parameter) : tensor<2xui4>
      %tuple.2 = hlo.tuple "tuple.2"(%convert.1) : tuple<tensor<2xui4>>
      hlo.return %tuple.2 : tuple<tensor<2xui4>>
    }
  }
  hlo.module @m55 entry = @main {
    hlo.computation @main {
      %parameter.2 = hlo.parameter "parameter.2"() number = 0 : tensor<169xi8>
      %popcnt = hlo.popcnt "popcnt"(%parameter.2) : tensor<169xi8>
      %tuple.12 = hlo.tuple "tuple.12"(%popcnt) : tuple<tensor<169xi8>>
      hlo.return %tuple.12 : tuple<tensor<169xi8>>
    }
  }
  hlo.module @m56 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %is-finite = hlo.is_finite "is-finite"(%parameter) : tensor<37xi1>
      %tuple.39 = hlo.tuple "tuple.39"(%is-finite) : tuple<tensor<37xi1>>
      hlo.return %tuple.39 : tuple<tensor<37xi1>>
    }
  }
  hlo.module @m57 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %logistic = hlo.logistic "logistic"(%parameter) : tensor<37xbf16>
      %tuple.17 = hlo.tuple "tuple.17"(%logistic) : tuple<tensor<37xbf16>>
      hlo.return %tuple.17 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m58 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<2xi1>
      %convert.3 = hlo.convert "convert.3"(%parameter) : tensor<2xf8E4M3FN>
      %tuple.4 = hlo.tuple "tuple.4"(%convert.3) : tuple<tensor<2xf8E4M3FN>>
      hlo.return %tuple.4 : tuple<tensor<2xf8E4M3FN>>
    }
  }
  hlo.module @m59 entry = @main {
    hlo.computation @main {
      %parameter.3 = hlo.parameter "parameter.3"() number = 0 : tensor<13xi8>
      %convert.30 = hlo.convert "convert.30"(%parameter.3) : tensor<13xi64>
      %tuple.19 = hlo.tuple "tuple.19"(%convert.30) : tuple<tensor<13xi64>>
      hlo.return %tuple.19 : tuple<tensor<13xi64>>
    }
  }
  hlo.module @m60 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %log-plus-one = hlo.log_plus_one "log-plus-one"(%parameter) : tensor<37xbf16>
      %tuple.16 = hlo.tuple "tuple.16"(%log-plus-one) : tuple<tensor<37xbf16>>
      hlo.return %tuple.16 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m61 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %round-nearest-afz = hlo.round_nearest_afz "round-nearest-afz"(%parameter) : tensor<37xbf16>
      %tuple.8 = hlo.tuple "tuple.8"(%round-nearest-afz) : tuple<tensor<37xbf16>>
      hlo.return %tuple.8 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m62 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %round-nearest-even = hlo.round_nearest_even "round-nearest-even"(%parameter) : tensor<37xbf16>
      %tuple.9 = hlo.tuple "tuple.9"(%round-nearest-even) : tuple<tensor<37xbf16>>
      hlo.return %tuple.9 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m63 entry = @main {
    hlo.computation @main {
      %x = hlo.parameter "x"() number = 0 : tensor<2xui32>
      %q = hlo.divide "q"(%x, %x) : tensor<2xui32>
      %c = hlo.constant "c"() value = f32 [-inf, 1.0] : tensor<2xf32>
      %both = hlo.tuple "both"(%q, %c) : tuple<tensor<2xui32>, tensor<2xf32>>
      hlo.return %both : tuple<tensor<2xui32>, tensor<2xf32>>
    }
  }
  hlo.module @m64 entry = @main {
    hlo.computation @main {
      %parameter.2 = hlo.parameter "parameter.2"() number = 0 : tensor<169xi8>
      %count-leading-zeros = hlo.count_leading_zeros "count-leading-zeros"(%parameter.2) : tensor<169xi8>
      %tuple.13 = hlo.tuple "tuple.13"(%count-leading-zeros) : tuple<tensor<169xi8>>
      hlo.return %tuple.13 : tuple<tensor<169xi8>>
    }
  }
  hlo.module @m65 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<4xi1>
      %parameter.1 = hlo.parameter "parameter.1"() number = 1 : tensor<4xi1>
      %or = hlo.or "or"(%parameter, %parameter.1) : tensor<4xi1>
      %tuple.7 = hlo.tuple "tuple.7"(%or) : tuple<tensor<4xi1>>
      hlo.return %tuple.7 : tuple<tensor<4xi1>>
    }
  }
  hlo.module @m66 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %exponential-minus-one = hlo.exponential_minus_one "exponential-minus-one"(%parameter) : tensor<37xbf16>
      %tuple.14 = hlo.tuple "tuple.14"(%exponential-minus-one) : tuple<tensor<37xbf16>>
      hlo.return %tuple.14 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m67 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<4xi1>
      %parameter.1 = hlo.parameter "parameter.1"() number = 1 : tensor<4xi1>
      %and = hlo.and "and"(%parameter, %parameter.1) : tensor<4xi1>
      %tuple.6 = hlo.tuple "tuple.6"(%and) : tuple<tensor<4xi1>>
      hlo.return %tuple.6 : tuple<tensor<4xi1>>
    }
  }
  hlo.module @m68 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<4xi1>
      %parameter.1 = hlo.parameter "parameter.1"() number = 1 : tensor<4xi1>
      %xor = hlo.xor "xor"(%parameter, %parameter.1) : tensor<4xi1>
      %tuple.8 = hlo.tuple "tuple.8"(%xor) : tuple<tensor<4xi1>>
      hlo.return %tuple.8 : tuple<tensor<4xi1>>
    }
  }
  hlo.module @m69 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %parameter.1 = hlo.parameter "parameter.1"() number = 1 : tensor<37xbf16>
      %power = hlo.power "power"(%parameter, %parameter.1) : tensor<37xbf16>
      %tuple.35 = hlo.tuple "tuple.35"(%power) : tuple<tensor<37xbf16>>
      hlo.return %tuple.35 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m70 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %parameter.1 = hlo.parameter "parameter.1"() number = 1 : tensor<37xbf16>
      %atan2 = hlo.atan2 "atan2"(%parameter, %parameter.1) : tensor<37xbf16>
      %tuple.36 = hlo.tuple "tuple.36"(%atan2) : tuple<tensor<37xbf16>>
      hlo.return %tuple.36 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m71 entry = @main {
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<37xbf16>
      %parameter.1 = hlo.parameter "parameter.1"() number = 1 : tensor<37xbf16>
      %remainder = hlo.remainder "remainder"(%parameter, %parameter.1) : tensor<37xbf16>
      %tuple.34 = hlo.tuple "tuple.34"(%remainder) : tuple<tensor<37xbf16>>
      hlo.return %tuple.34 : tuple<tensor<37xbf16>>
    }
  }
  hlo.module @m72 entry = @main {
    hlo.computation @main {
      %parameter.2 = hlo.parameter "parameter.2"() number = 0 : tensor<169xi8>
      %parameter.3 = hlo.parameter "parameter.3"() number = 1 : tensor<169xi8>
      %shift-left = hlo.shift_left "shift-left"(%parameter.2, %parameter.3) : tensor<169xi8>
      %tuple.18 = hlo.tuple "tuple.18"(%shift-left) : tuple<tensor<169xi8>>
      hlo.return %tuple.18 : tuple<tensor<169xi8>>
    }
  }
  hlo.module @m73 entry = @main {
    hlo.computation @main {
      %parameter.2 = hlo.parameter "parameter.2"() number = 0 : tensor<169xi8>
      %parameter.3 = hlo.parameter "parameter.3"() number = 1 : tensor<169xi8>
      %shift-right-logical = hlo.shift_right_logical "shift-right-logical"(%parameter.2, %parameter.3) : tensor<169xi8>
      %tuple.19 = hlo.tuple "tuple.19"(%shift-right-logical) : tuple<tensor<169xi8>>
      hlo.return %tuple.19 : tuple<tensor<169xi8>>
    }
  }
  hlo.module @m74 entry = @main {
    hlo.computation @main {
      %parameter.2 = hlo.parameter "parameter.2"() number = 0 : tensor<169xi8>
      %parameter.3 = hlo.parameter "parameter.3"() number = 1 : tensor<169xi8>
      %shift-right-arithmetic = hlo.shift_right_arithmetic "shift-right-arithmetic"(%parameter.2, %parameter.3) : tensor<169xi8>
      %tuple.20 = hlo.tuple "tuple.20"(%shift-right-arithmetic) : tuple<tensor<169xi8>>
      hlo.return %tuple.20 : tuple<tensor<169xi8>>
    }
  }
  hlo.module @m75 entry = @main {
    hlo.computation @main {
      %parameter.1 = hlo.parameter "parameter.1"() number = 0 : tensor<7x1x1xi1>
      %parameter.3 = hlo.parameter "parameter.3"() number = 1 : tensor<i1>
      %parameter.4 = hlo.parameter "parameter.4"() number = 2 : tensor<7x1x1xi1>
      %select = hlo.select "select"(%parameter.3, %parameter.1, %parameter.4) : tensor<7x1x1xi1>
      %tuple.1 = hlo.tuple "tuple.1"(%select) : tuple<tensor<7x1x1xi1>>
      hlo.return %tuple.1 : tuple<tensor<7x1x1xi1>>
    }
  }
  hlo.module @m76 entry = @main {
    hlo.computation @scalar {
      %parameter.1 = hlo.parameter "parameter.1"() number = 0 : tensor<bf16>
      %parameter.2 = hlo.parameter "parameter.2"() number = 1 : tensor<bf16>
      %parameter.3 = hlo.parameter "parameter.3"() number = 2 : tensor<i32>
      %parameter.4 = hlo.parameter "parameter.4"() number = 3 : tensor<i32>
      %compare = hlo.compare "compare"(%parameter.1, %parameter.2) direction = "LT", type = "TOTALORDER" : tensor<i1>
      hlo.return %compare : tensor<i1>
    }
    hlo.computation @main {
      %parameter = hlo.parameter "parameter"() number = 0 : tensor<3x37xbf16>
      %iota = hlo.iota "iota"() iota_dimension = 1 : tensor<3x37xi32>
      %sort = hlo.sort "sort"(%parameter, %iota) dimensions = [1], is_stable = true, to_apply = @scalar : tuple<tensor<3x37xbf16>, tensor<3x37xi32>>
      %get-tuple-element = hlo.get_tuple_element "get-tuple-element"(%sort) index = 0 : tensor<3x37xbf16>
      %tuple.1 = hlo.tuple "tuple.1"(%get-tuple-element) : tuple<tensor<3x37xbf16>>
      hlo.return %tuple.1 : tuple<tensor<3x37xbf16>>
    }
  }
}
