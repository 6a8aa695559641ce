// RUN: fuser-opt %s --split-input-file --pass merge-duplicates | filecheck %s

!v = !fuser.tv<[N], f32>
// CHECK-LABEL: @chains_and_swapped_operands
// CHECK-NEXT: %p = fuser.mul %a, %b
// CHECK-NEXT: %e = fuser.exp %p
// CHECK-NEXT: %y = fuser.div %e, %e
// CHECK-NEXT: func.return
func.func @chains_and_swapped_operands(%a: !v, %b: !v) -> !v {
  %p = fuser.mul %a, %b : !v
  %q = fuser.mul %b, %a : !v
  %e = fuser.exp %p : !v
  %f = fuser.exp %q : !v
  %unused = fuser.sin %f : !v
  %y = fuser.div %e, %f : !v
  func.return %y : !v
}

// -----

!v = !fuser.tv<[N], f32>
// CHECK-LABEL: @order_and_the_sign_of_zero_matter
// CHECK: fuser.div %c, %d
// CHECK: fuser.div %plus, %minus
func.func @order_and_the_sign_of_zero_matter(%a: !v, %b: !v) -> (!v, !fuser.tv<[], f32>) {
  %c = fuser.sub %a, %b : !v
  %d = fuser.sub %b, %a : !v
  %y = fuser.div %c, %d : !v
  %plus = fuser.constant 0.0 : !fuser.tv<[], f32>
  %minus = fuser.constant -0.0 : !fuser.tv<[], f32>
  %z = fuser.div %plus, %minus : !fuser.tv<[], f32>
  func.return %y, %z : !v, !fuser.tv<[], f32>
}

// -----

!v = !fuser.tv<[N], f32>
// CHECK-LABEL: @outputs_keep_their_own_storage
// CHECK: func.return %y, %z
func.func @outputs_keep_their_own_storage(%x: !v) -> (!v, !v) {
  %y = fuser.exp %x : !v
  %z = fuser.exp %x : !v
  func.return %y, %z : !v, !v
}
