// RUN: fuser-opt %s --split-input-file -p differentiate | filecheck %s
// RUN: fuser-opt %s --split-input-file -p 'differentiate{part=forward}' | filecheck %s --check-prefix FORWARD
// RUN: fuser-opt %s --split-input-file -p 'differentiate{part=backward}' | filecheck %s --check-prefix BACKWARD
// RUN: fuser-opt %s --split-input-file -p concretize | filecheck %s --check-prefix PLAIN

// A broadcast's gradient is a sum. The inputs are saved, and the sine is computed again.
// CHECK-LABEL: func.func @scaled_sine
// CHECK-DAG:   fuser.cos %x
// CHECK-DAG:   fuser.reduce add {{.*}} : !fuser.tv<[red M, N], f32>
// CHECK:       func.return %y, %{{.*}}, %{{.*}} :
// FORWARD-LABEL: func.func @scaled_sine
// FORWARD:       func.return %y :
// BACKWARD-LABEL: func.func @scaled_sine_backward
// BACKWARD:       fuser.sin
func.func @scaled_sine(%x: !fuser.tv<[M, N], f32>, %w: !fuser.tv<[N], f32>) -> !fuser.tv<[M, N], f32> {
  %s = fuser.sin %x : !fuser.tv<[M, N], f32>
  %b = fuser.broadcast %w axes [0] : !fuser.tv<[1, N], f32>
  %y = fuser.mul %s, %b : !fuser.tv<[M, N], f32>
  func.return %y : !fuser.tv<[M, N], f32>
}

// -----

// The maximum cancels, so nothing looks for its place. Each row's statistics are saved.
// CHECK-LABEL: func.func @log_sum_exp
// CHECK-NOT:   fuser.eq
// CHECK:       func.return
// FORWARD-LABEL: func.func @log_sum_exp
// FORWARD:       func.return %y, %m, %s :
// BACKWARD-LABEL: func.func @log_sum_exp_backward
// BACKWARD-NOT:   fuser.reduce
// BACKWARD:       func.return
func.func @log_sum_exp(%x: !fuser.tv<[M, N], f32>) -> !fuser.tv<[M], f32> {
  %m = fuser.reduce max %x : !fuser.tv<[M, red N], f32>
  %b = fuser.broadcast %m axes [1] : !fuser.tv<[M, 1], f32>
  %z = fuser.sub %x, %b : !fuser.tv<[M, N], f32>
  %e = fuser.exp %z : !fuser.tv<[M, N], f32>
  %s = fuser.reduce add %e : !fuser.tv<[M, red N], f32>
  %l = fuser.log %s : !fuser.tv<[M], f32>
  %y = fuser.add %l, %m : !fuser.tv<[M], f32>
  func.return %y : !fuser.tv<[M], f32>
}

// -----

// Here it does not cancel.
// CHECK-LABEL: func.func @shifted_sum
// CHECK:       fuser.eq %x
func.func @shifted_sum(%x: !fuser.tv<[M, N], f32>) -> !fuser.tv<[M, red N], f32> {
  %m = fuser.reduce max %x : !fuser.tv<[M, red N], f32>
  %b = fuser.broadcast %m axes [1] : !fuser.tv<[M, 1], f32>
  %z = fuser.sub %x, %b : !fuser.tv<[M, N], f32>
  %e = fuser.exp %z : !fuser.tv<[M, N], f32>
  %y = fuser.reduce add %e : !fuser.tv<[M, red N], f32>
  func.return %y : !fuser.tv<[M, red N], f32>
}

// -----

// A rounding passes its gradient on, doubled. Compiled as it is, the function only rounds.
// CHECK-LABEL: func.func @straight_through
// CHECK-SAME:  %[[G:[0-9]+]]: !fuser.tv<[N], f32>
// CHECK:       %[[DX:[0-9]+]] = fuser.add %[[G]], %[[G]]
// CHECK:       func.return %y, %[[DX]] :
// PLAIN-LABEL: func.func @straight_through
// PLAIN-NEXT:  %r = fuser.round %x
// PLAIN-NEXT:  func.return %r
func.func @straight_through(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %r = fuser.round %x : !fuser.tv<[N], f32>
  %s = fuser.stop_gradient %r : !fuser.tv<[N], f32>
  %g = fuser.gradient %s : !fuser.tv<[N], f32>
  %dx = fuser.add %g, %g : !fuser.tv<[N], f32>
  %y = fuser.custom_gradient %s, %x, %dx : !fuser.tv<[N], f32>
  func.return %y : !fuser.tv<[N], f32>
}
