// RUN: fuser-opt %s --split-input-file --pass fuse-multiply-add | filecheck %s

// CHECK-LABEL: @product_with_one_use
// CHECK: fuser.fma %a, %b, %c
func.func @product_with_one_use(%a: !fuser.tv<[N], f32>, %b: !fuser.tv<[N], f32>, %c: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %p = fuser.mul %a, %b : !fuser.tv<[N], f32>
  %s = fuser.add %c, %p : !fuser.tv<[N], f32>
  func.return %s : !fuser.tv<[N], f32>
}

// -----

// CHECK-LABEL: @product_minus_itself
// CHECK-NOT: fuser.fma
// CHECK: fuser.sub %p, %p
func.func @product_minus_itself(%a: !fuser.tv<[N], f32>, %b: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %p = fuser.mul %a, %b : !fuser.tv<[N], f32>
  %d = fuser.sub %p, %p : !fuser.tv<[N], f32>
  func.return %d : !fuser.tv<[N], f32>
}
