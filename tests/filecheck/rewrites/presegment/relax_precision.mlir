// RUN: fuser-opt %s --split-input-file --pass relax-precision | filecheck %s
// RUN: fuser-opt %s --split-input-file --pass 'pre-segment{approximate=false}' | filecheck %s --check-prefix ACCURATE

// ACCURATE: @only_16_bit_outputs
// ACCURATE-NOT: {{approx|sigmoid}}

!wide = !fuser.tv<[N], f32>
!narrow = !fuser.tv<[N], bf16>
// CHECK-LABEL: @only_16_bit_outputs
func.func @only_16_bit_outputs(%x: !wide) -> (!wide, !narrow) {
  // CHECK-NEXT: %kept = fuser.exp %x :
  %kept = fuser.exp %x : !wide
  // CHECK-NEXT: %rounded = fuser.rsqrt %kept approx :
  %rounded = fuser.rsqrt %kept : !wide
  %y = fuser.cast %rounded : !narrow
  func.return %kept, %y : !wide, !narrow
}

// -----

!wide = !fuser.tv<[N], f32>
!narrow = !fuser.tv<[N], bf16>
// CHECK-LABEL: @values_that_decide_something
// CHECK-NOT: approx
func.func @values_that_decide_something(%x: !wide) -> !narrow {
  %compared = fuser.exp %x : !wide
  %less = fuser.lt %compared, %x : !fuser.tv<[N], i1>
  %truncated = fuser.rsqrt %x : !wide
  %whole = fuser.cast %truncated : !fuser.tv<[N], i32>
  %step = fuser.cast %whole : !wide
  %wrapped = fuser.reciprocal %x : !wide
  %rest = fuser.fmod %wrapped, %x : !wide
  %chosen = fuser.where %less, %step, %rest : !wide
  %y = fuser.cast %chosen : !narrow
  func.return %y : !narrow
}

// -----

!wide = !fuser.tv<[N], f32>
!narrow = !fuser.tv<[N], f16>
// CHECK-LABEL: @one_plus_tanh
// CHECK-DAG: fuser.tanh %exact :
// CHECK-DAG: %[[TWICE:.*]] = fuser.mul %x, %
// CHECK: %[[SIGMOID:.*]] = fuser.sigmoid %[[TWICE]] approx
// CHECK: fuser.mul %[[SIGMOID]], %
func.func @one_plus_tanh(%x: !wide, %exact: !wide) -> (!wide, !narrow) {
  %one = fuser.constant 1.0 : !fuser.tv<[], f32>
  %u = fuser.tanh %exact : !wide
  %z = fuser.add %u, %one : !wide
  %t = fuser.tanh %x : !wide
  %s = fuser.add %one, %t : !wide
  %y = fuser.cast %s : !narrow
  func.return %z, %y : !wide, !narrow
}

// -----

// The gradient of GELU needs one sigmoid, and no tanh.
!wide = !fuser.tv<[N], f32>
!narrow = !fuser.tv<[N], f16>
// CHECK-LABEL: @one_minus_tanh_squared
// CHECK-NOT: fuser.tanh
// CHECK: fuser.sigmoid
// CHECK-NOT: fuser.{{sigmoid|tanh}}
// CHECK: func.return
func.func @one_minus_tanh_squared(%x: !wide) -> !narrow {
  %one = fuser.constant 1.0 : !fuser.tv<[], f32>
  %t = fuser.tanh %x : !wide
  %s = fuser.add %one, %t : !wide
  %square = fuser.mul %t, %t : !wide
  %d = fuser.sub %one, %square : !wide
  %sum = fuser.add %s, %d : !wide
  %y = fuser.cast %sum : !narrow
  func.return %y : !narrow
}

// -----

// By itself, 1 - tanh^2 keeps its tanh, with which it cancels less.
!wide = !fuser.tv<[N], f32>
!narrow = !fuser.tv<[N], f16>
// CHECK-LABEL: @tanh_gradient
// CHECK: fuser.tanh
// CHECK-NOT: fuser.sigmoid
func.func @tanh_gradient(%x: !wide) -> !narrow {
  %one = fuser.constant 1.0 : !fuser.tv<[], f32>
  %t = fuser.tanh %x : !wide
  %square = fuser.mul %t, %t : !wide
  %d = fuser.sub %one, %square : !wide
  %y = fuser.cast %d : !narrow
  func.return %y : !narrow
}
