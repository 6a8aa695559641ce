// RUN: fuser-opt %s --split-input-file --pass chain-products | filecheck %s

// CHECK-LABEL: @the_scale_moves_behind_the_maximum
// CHECK: fuser.matmul %q, %k approx
// CHECK-NEXT: %[[Z:.*]] = fuser.cast
// CHECK-NEXT: fuser.reduce max %[[Z]]
// CHECK: %[[SHIFTED:.*]] = fuser.sub %[[Z]]
// CHECK: %[[SCALED:.*]] = fuser.mul %[[SHIFTED]]
// CHECK-NEXT: %[[WEIGHTS:.*]] = fuser.exp %[[SCALED]] approx
// CHECK: fuser.reduce add %[[WEIGHTS]]
// CHECK: fuser.matmul %p, %v approx chained
func.func @the_scale_moves_behind_the_maximum(%q: !fuser.tv<[512, 64], bf16>, %k: !fuser.tv<[64, 640], bf16>, %v: !fuser.tv<[640, 64], bf16>) -> (!fuser.tv<[512, 64, red 640], bf16>, !fuser.tv<[512, red 640], f32>) {
  %s = fuser.matmul %q, %k : !fuser.tv<[512, 640, red 64], bf16>
  %wide = fuser.cast %s : !fuser.tv<[512, 640], f32>
  %c = fuser.constant 0.125 : !fuser.tv<[], f32>
  %x = fuser.mul %wide, %c : !fuser.tv<[512, 640], f32>
  %peak, %total = fuser.reduce max_sum_exp %x : !fuser.tv<[512, red 640], f32>, !fuser.tv<[512, red 640], f32>
  %spread = fuser.broadcast %peak axes [1] : !fuser.tv<[512, 1], f32>
  %shifted = fuser.sub %x, %spread : !fuser.tv<[512, 640], f32>
  %e = fuser.exp %shifted : !fuser.tv<[512, 640], f32>
  %p = fuser.cast %e : !fuser.tv<[512, 640], bf16>
  %o = fuser.matmul %p, %v approx : !fuser.tv<[512, 64, red 640], bf16>
  func.return %o, %total : !fuser.tv<[512, 64, red 640], bf16>, !fuser.tv<[512, red 640], f32>
}

// -----

// CHECK-LABEL: @each_direction_gets_its_own_scores
// CHECK-COUNT-2: fuser.matmul %q, %k approx :
// CHECK-COUNT-2: approx chained
func.func @each_direction_gets_its_own_scores(%q: !fuser.tv<[512, 64], bf16>, %k: !fuser.tv<[64, 640], bf16>, %v: !fuser.tv<[640, 64], bf16>, %u: !fuser.tv<[64, 512], bf16>) -> (!fuser.tv<[512, 64, red 640], bf16>, !fuser.tv<[64, 640, red 512], bf16>) {
  %s = fuser.matmul %q, %k : !fuser.tv<[512, 640, red 64], bf16>
  %a = fuser.matmul %s, %v approx : !fuser.tv<[512, 64, red 640], bf16>
  %b = fuser.matmul %u, %s approx : !fuser.tv<[64, 640, red 512], bf16>
  func.return %a, %b : !fuser.tv<[512, 64, red 640], bf16>, !fuser.tv<[64, 640, red 512], bf16>
}

// -----

// CHECK-LABEL: @wide_products_stay_apart
// CHECK-NOT: chained
func.func @wide_products_stay_apart(%x: !fuser.tv<[512, 768], bf16>, %up: !fuser.tv<[768, 640], bf16>, %down: !fuser.tv<[640, 64], bf16>) -> !fuser.tv<[512, 64, red 640], bf16> {
  %h = fuser.matmul %x, %up : !fuser.tv<[512, 640, red 768], bf16>
  %y = fuser.matmul %h, %down approx : !fuser.tv<[512, 64, red 640], bf16>
  func.return %y : !fuser.tv<[512, 64, red 640], bf16>
}

// -----

// CHECK-LABEL: @a_gradient_needs_fewer_factors
// CHECK: %[[S:.*]] = fuser.contract %q, %k
// CHECK: %[[Z:.*]] = fuser.where %visible, %[[S]]
// CHECK: fuser.mul %[[Z]]
// CHECK: %[[D:.*]] = fuser.sub %dp, %delta
// CHECK-NEXT: %[[DS:.*]] = fuser.mul %p, %[[D]]
// CHECK-NEXT: fuser.cast %[[DS]]
// CHECK-NEXT: %[[DQ:.*]] = fuser.contract {{.*}} chained
// CHECK: fuser.mul %[[DQ]]
func.func @a_gradient_needs_fewer_factors(%q: !fuser.tv<[512, 64], bf16>, %k: !fuser.tv<[640, 64], bf16>, %v: !fuser.tv<[640, 64], bf16>, %do: !fuser.tv<[512, 64], bf16>, %visible: !fuser.tv<[512, 640], i1>, %lse: !fuser.tv<[512, 1], f32>, %delta: !fuser.tv<[512, 1], f32>) -> !fuser.tv<[512, 64, red 640], f32> {
  %c = fuser.constant 0.125 : !fuser.tv<[], f32>
  %hidden = fuser.constant -inf : !fuser.tv<[], f32>
  %s = fuser.contract %q, %k left [0, 2] right [1, 2] : !fuser.tv<[512, 640, red 64], f32>
  %dp = fuser.contract %do, %v left [0, 2] right [1, 2] : !fuser.tv<[512, 640, red 64], f32>
  %x = fuser.mul %s, %c : !fuser.tv<[512, 640], f32>
  %masked = fuser.where %visible, %x, %hidden : !fuser.tv<[512, 640], f32>
  %shifted = fuser.sub %masked, %lse : !fuser.tv<[512, 640], f32>
  %p = fuser.exp %shifted : !fuser.tv<[512, 640], f32>
  %own = fuser.mul %dp, %p : !fuser.tv<[512, 640], f32>
  %shared = fuser.mul %p, %delta : !fuser.tv<[512, 640], f32>
  %dx = fuser.sub %own, %shared : !fuser.tv<[512, 640], f32>
  %ds = fuser.mul %dx, %c : !fuser.tv<[512, 640], f32>
  %narrow = fuser.cast %ds : !fuser.tv<[512, 640], bf16>
  %dq = fuser.contract %narrow, %k left [0, 2] right [2, 1] : !fuser.tv<[512, 64, red 640], f32>
  func.return %dq : !fuser.tv<[512, 64, red 640], f32>
}
