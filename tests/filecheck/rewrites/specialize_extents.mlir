// RUN: fuser-opt %s --split-input-file -p 'configure{sizes=N=64},specialize-extents' | filecheck %s
// RUN: fuser-opt %s --split-input-file -p 'configure{sizes=N=513},specialize-extents' | filecheck %s --check-prefix KEPT

// CHECK-LABEL: func.func @half(%x: !fuser.tv<[2 * size.0], f32>) -> !fuser.tv<[sym size.0], f32>
// KEPT-LABEL:  func.func @half(%x: !fuser.tv<[N], f32>)
func.func @half(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[sym N floordiv 2], f32> {
  %y = fuser.slice %x start [0] stop [N floordiv 2] : !fuser.tv<[sym N floordiv 2], f32>
  func.return %y : !fuser.tv<[sym N floordiv 2], f32>
}

// -----

// CHECK-LABEL: func.func @scaled_scores
// CHECK:       %r = fuser.constant 0.125
// KEPT-LABEL:  func.func @scaled_scores
// KEPT:        %r = fuser.rsqrt
func.func @scaled_scores(%q: !fuser.tv<[8, N], bf16>, %k: !fuser.tv<[N, 8], bf16>) -> !fuser.tv<[8, 8], f32> {
  %s = fuser.matmul %q, %k : !fuser.tv<[8, 8, red N], bf16>
  %w = fuser.cast %s : !fuser.tv<[8, 8], f32>
  %n = fuser.size N : !fuser.tv<[], i64>
  %f = fuser.cast %n : !fuser.tv<[], f32>
  %r = fuser.rsqrt %f : !fuser.tv<[], f32>
  %y = fuser.mul %w, %r : !fuser.tv<[8, 8], f32>
  func.return %y : !fuser.tv<[8, 8], f32>
}
