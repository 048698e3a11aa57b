// The rules that hold across a module.
// RUN: hlo-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: verifier.mlir:8:5: the schedule of @main runs %y before its operand %x
hlo.module @m entry = @main, schedule = [["main", ["y", "x"]]] {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "y"(%x) : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: the schedule of @main leaves out %y
hlo.module @m entry = @main, schedule = [["main", ["x"]]] {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "y"(%x) : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: the schedule of @main names %y twice
hlo.module @m entry = @main, schedule = [["main", ["x", "y", "y"]]] {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "y"(%x) : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: the schedule of @main names %z, which does not exist
hlo.module @m entry = @main, schedule = [["main", ["x", "y", "z"]]] {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "y"(%x) : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: runs %y before its predecessor %z
hlo.module @m entry = @main, schedule = [["main", ["x", "y", "z"]]] {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %z = hlo.abs "z"(%x) : tensor<f32>
    %y = hlo.negate "y"(%x) after = ["z"] : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: the schedule has no sequence for @main
hlo.module @m entry = @main, schedule = [] {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "y"(%x) : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: the schedule has a surplus sequence for @other
hlo.module @m entry = @main, schedule = [["other", []]] {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "y"(%x) : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: @main uses a value before its definition
hlo.module @m entry = @main {
  hlo.computation @main {
    %y = "hlo.negate"(%x) <{name = #hlo.text<"y">}> : (tensor<f32>) -> tensor<f32>
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: the name is used twice in @main
hlo.module @m entry = @main {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "x"(%x) : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: expected parameter number 0
hlo.module @m entry = @main {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 1 : tensor<f32>
    %y = hlo.negate "y"(%x) : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: its control predecessor %z is not defined before it
hlo.module @m entry = @main {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "y"(%x) after = ["z"] : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: there is no computation @missing
hlo.module @m entry = @main {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.call "y"(%x) to_apply = @missing : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: calls are recursive, or nested more than 64 deep
hlo.module @m entry = @main {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.call "y"(%x) to_apply = @main : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: @main takes [f32[]] to f32[], but must take [f32[]] to pred[]
hlo.module @m entry = @main {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.while "y"(%x) condition = @main, body = @main : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: input_output_alias: f32[] has no element 1
hlo.module @m entry = @main, aliases = [[[1], 0, [], false]] {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "y"(%x) : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: unknown attribute 'size'
hlo.module @m entry = @main {
  hlo.computation @main {
    %x = hlo.parameter "x"() number = 0 : tensor<f32>
    %y = hlo.negate "y"(%x) size = 1 : tensor<f32>
    hlo.return %y : tensor<f32>
  }
}

// -----

// CHECK: only static shapes are supported
hlo.module @m entry = @main {
  hlo.computation @main {
    %y = hlo.parameter "y"() number = 0 : tensor<?xf32>
    hlo.return %y : tensor<?xf32>
  }
}
