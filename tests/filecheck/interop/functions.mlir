// RUN: hlo-opt %s -p hlo-func-scheduler | filecheck %s --check-prefix=ORDER
// RUN: hlo-opt %s -p 'hlo-func-rematerialization{memory-limit=1100}' 2>&1 | filecheck %s --check-prefix=REMAT

// REMAT-DAG: the peak of @effects went from 2004 to 2004 bytes
// REMAT-DAG: warning: @effects misses the memory limit of 1100 bytes
// REMAT-DAG: the peak of @pure went from 2004 to 1008 bytes

// ORDER-LABEL: @pure
// ORDER-NEXT:  %[[FIRST:.]] = "test.op"()
// ORDER-NEXT:  "test.op"(%[[FIRST]])
// ORDER-NEXT:  "test.op"()
func.func @pure() -> (tensor<f32>, tensor<f32>) {
  %a = "test.op"() {hlo.pure} : () -> tensor<250xf32>
  %b = "test.op"() {hlo.pure, hlo.bytes = 1000} : () -> tensor<?xf32>
  %c = "test.op"(%a) {hlo.pure} : (tensor<250xf32>) -> tensor<f32>
  %d = "test.op"(%b) {hlo.pure} : (tensor<?xf32>) -> tensor<f32>
  func.return %c, %d : tensor<f32>, tensor<f32>
}

// ORDER-LABEL: @effects
// ORDER-NEXT:  %a =
// ORDER-NEXT:  %b =
// ORDER-NEXT:  %c =
// ORDER-NEXT:  %d =
func.func @effects() -> (tensor<f32>, tensor<f32>) {
  %a = "test.op"() : () -> tensor<250xf32>
  %b = "test.op"() : () -> tensor<250xf32>
  %c = "test.op"(%a) : (tensor<250xf32>) -> tensor<f32>
  %d = "test.op"(%b) : (tensor<250xf32>) -> tensor<f32>
  func.return %c, %d : tensor<f32>, tensor<f32>
}

// REMAT-LABEL: func.func @again
// REMAT-NEXT:  %a = "test.op"() {hlo.pure, hlo.seconds
// REMAT-NEXT:  %b = "test.op"(%a)
// REMAT-NEXT:  %c = "test.op"(%b)
// REMAT-NEXT:  %d = "test.op"(%c)
// REMAT-NEXT:  %[[CLONE:.*]] = "test.op"() {hlo.pure, hlo.seconds
// REMAT-NEXT:  %e = "test.op"(%[[CLONE]], %d)
func.func @again() -> tensor<f32> {
  %a = "test.op"() {hlo.pure, hlo.seconds = 0.001} : () -> tensor<250xf32>
  %b = "test.op"(%a) : (tensor<250xf32>) -> tensor<f32>
  %c = "test.op"(%b) : (tensor<f32>) -> tensor<250xf32>
  %d = "test.op"(%c) : (tensor<250xf32>) -> tensor<f32>
  %e = "test.op"(%a, %d) : (tensor<250xf32>, tensor<f32>) -> tensor<f32>
  func.return %e : tensor<f32>
}
