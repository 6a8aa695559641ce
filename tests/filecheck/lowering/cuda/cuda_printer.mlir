// RUN: fuser-opt %s --split-input-file --pass fuser-pipeline -t cuda | filecheck %s

// Only the letters and digits of the function's name reach the source, and no other name does.
// A kernel gets only the support code that it uses.
// CHECK-NOT: {{#include|struct|template}}
// CHECK: extern "C" __global__ void __launch_bounds__(32)
// CHECK-NEXT: evil_user_exp_mul_k0(const float* __restrict__ in0, float s0, float* __restrict__ out0) {
// CHECK-NOT: {{while|threadIdx_x|evil}}
// CHECK: float [[X:v[0-9]+]] = in0[
// CHECK-NEXT: float [[E:v[0-9]+]] = exp([[X]]);
// CHECK-NEXT: float [[Y:v[0-9]+]] = [[E]] * s0;
// CHECK-NEXT: out0[{{.*}}] = [[Y]];
!v = !fuser.tv<[32], f32>
func.func @"*/ evil();"(%while: !v, %threadIdx_x: !fuser.scalar<f32>) -> !v {
  %evil = fuser.exp %while : !v
  %y = fuser.mul %evil, %threadIdx_x : !v domain<loop [TIDx: d0]>
  func.return %y : !v
}

// -----

// CHECK-LABEL: // -----
// CHECK-DAG: struct bf16
// CHECK-DAG: ex2.approx.ftz.f32
// CHECK: __launch_bounds__(32) __cluster_dims__(2)
// CHECK: *(const Pairs<bf16, 8>*)&in0[
// CHECK: #pragma unroll{{$}}
// CHECK: widen(
// CHECK: ex2_approx_ftz(
// CHECK: *(Pairs<bf16, 8>*)&out0[
!narrow = !fuser.tv<[2, 32, 8], bf16>
!wide = !fuser.tv<[2, 32, 8], f32>
func.func @narrow(%x: !narrow) -> !narrow {
  %w = fuser.cast %x : !wide
  %e = fuser.exp %w approx : !wide
  %y = fuser.cast %e : !narrow domain<loop [Cluster: d0, TIDx: d1, Vectorize: d2]>
  func.return %y : !narrow
}

// -----

// Constants keep their bits, and integer arithmetic wraps without undefined behaviour.
// CHECK-LABEL: // -----
// CHECK-DAG: * (-0.1f);
// CHECK-DAG: __uint_as_float(0xff800000)
// CHECK-DAG: unsigned({{v[0-9]+}}) + (-2147483647 - 1);
!floats = !fuser.tv<[32], f32>
!ints = !fuser.tv<[32], i32>
func.func @constants(%x: !floats, %n: !ints) -> (!floats, !ints) {
  %tenth = fuser.constant -0.1 : !fuser.tv<[], f32>
  %low = fuser.constant -inf : !fuser.tv<[], f32>
  %least = fuser.constant -2147483648 : !fuser.tv<[], i32>
  %p = fuser.mul %x, %tenth : !floats
  %y = fuser.div %p, %low : !floats domain<loop [TIDx: d0]>
  %m = fuser.add %n, %least : !ints domain<loop [TIDx: d0]>
  func.return %y, %m : !floats, !ints
}
