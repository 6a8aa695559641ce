// RUN: fuser-opt %s --split-input-file --pass expand-powers | filecheck %s

// CHECK-LABEL: @cube
// CHECK: %[[SQUARE:.*]] = fuser.mul %x, %x
// CHECK-NEXT: fuser.mul %[[SQUARE]], %x
// CHECK-NOT: fuser.pow
func.func @cube(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %three = fuser.constant 3.0 : !fuser.tv<[], f32>
  %y = fuser.pow %x, %three : !fuser.tv<[N], f32>
  func.return %y : !fuser.tv<[N], f32>
}

// -----

// CHECK-LABEL: @first_and_inverse_square
// CHECK: %[[INVERSE:.*]] = fuser.reciprocal %x
// CHECK-NEXT: fuser.mul %[[INVERSE]], %[[INVERSE]]
// CHECK-NOT: fuser.pow
func.func @first_and_inverse_square(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %one = fuser.constant 1.0 : !fuser.tv<[], f32>
  %minus_two = fuser.constant -2.0 : !fuser.tv<[], f32>
  %same = fuser.pow %x, %one : !fuser.tv<[N], f32>
  %y = fuser.pow %same, %minus_two : !fuser.tv<[N], f32>
  func.return %y : !fuser.tv<[N], f32>
}

// -----

// CHECK-LABEL: @inverse_root
// CHECK: fuser.rsqrt
// CHECK-NOT: fuser.pow
func.func @inverse_root(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %half = fuser.constant -0.5 : !fuser.tv<[], f32>
  %y = fuser.pow %x, %half : !fuser.tv<[N], f32>
  func.return %y : !fuser.tv<[N], f32>
}

// -----

// CHECK-LABEL: @integers_have_no_reciprocal
// CHECK: fuser.pow
func.func @integers_have_no_reciprocal(%x: !fuser.tv<[N], i32>) -> !fuser.tv<[N], i32> {
  %minus_one = fuser.constant -1 : !fuser.tv<[], i32>
  %y = fuser.pow %x, %minus_one : !fuser.tv<[N], i32>
  func.return %y : !fuser.tv<[N], i32>
}

// -----

// CHECK-LABEL: @other_exponent
// CHECK: fuser.pow
func.func @other_exponent(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %e = fuser.constant 2.5 : !fuser.tv<[], f32>
  %y = fuser.pow %x, %e : !fuser.tv<[N], f32>
  func.return %y : !fuser.tv<[N], f32>
}
