// RUN: fuser-opt %s --split-input-file --pass simplify-contractions | filecheck %s

// CHECK-LABEL: @outer_product
// CHECK-NOT: fuser.matmul
// CHECK: fuser.mul {{.*}} : !fuser.tv<[M, N], f32>
// CHECK: fuser.cast {{.*}} : !fuser.tv<[M, N], bf16>
func.func @outer_product(%a: !fuser.tv<[M, 1], bf16>, %b: !fuser.tv<[1, N], bf16>) -> !fuser.tv<[M, N, red 1], bf16> {
  %c = fuser.matmul %a, %b : !fuser.tv<[M, N, red 1], bf16>
  func.return %c : !fuser.tv<[M, N, red 1], bf16>
}

// -----

// CHECK-LABEL: @only_the_bias_is_left
// CHECK: %[[ZEROS:.*]] = fuser.full {{.*}} : !fuser.tv<[M, N], f32>
// CHECK: %[[BIAS:.*]] = fuser.broadcast %bias axes [0]
// CHECK: fuser.add %[[ZEROS]], %[[BIAS]]
func.func @only_the_bias_is_left(%x: !fuser.tv<[M, 0], f32>, %w: !fuser.tv<[N, 0], f32>, %bias: !fuser.tv<[N], f32>) -> !fuser.tv<[M, N, red 0], f32> {
  %y = fuser.linear %x, %w, %bias : !fuser.tv<[M, N, red 0], f32>
  func.return %y : !fuser.tv<[M, N, red 0], f32>
}

// -----

// CHECK-LABEL: @inner_product
// CHECK: fuser.matmul %a, %b
func.func @inner_product(%a: !fuser.tv<[1, K], f32>, %b: !fuser.tv<[K, 1], f32>) -> !fuser.tv<[1, 1, red K], f32> {
  %c = fuser.matmul %a, %b : !fuser.tv<[1, 1, red K], f32>
  func.return %c : !fuser.tv<[1, 1, red K], f32>
}
