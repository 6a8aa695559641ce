// RUN: fuser-opt %s --split-input-file --pass unify-extents | filecheck %s

// CHECK-LABEL: @a_common_factor_cancels
// CHECK: fuser.linear %a, %b : !fuser.tv<[M, N, red 2 * K], f32>
func.func @a_common_factor_cancels(%x: !fuser.tv<[M, K], f32>, %w: !fuser.tv<[N, L], f32>) -> !fuser.tv<[M, N, red 2 * K], f32> {
  %a = fuser.cat %x, %x axis 1 : !fuser.tv<[M, 2 * K], f32>
  %b = fuser.cat %w, %w axis 1 : !fuser.tv<[N, 2 * L], f32>
  %y = fuser.linear %a, %b : !fuser.tv<[M, N, red 2 * K], f32>
  func.return %y : !fuser.tv<[M, N, red 2 * K], f32>
}

// -----

// CHECK-LABEL: @an_operand_takes_the_extents_of_its_product
// CHECK: %[[VIEW:.*]] = fuser.reshape %b : !fuser.tv<[N, 2 * K], f32>
// CHECK-NEXT: fuser.linear %a, %[[VIEW]]
func.func @an_operand_takes_the_extents_of_its_product(%x: !fuser.tv<[M, K], f32>, %w: !fuser.tv<[N, L], f32>) -> !fuser.tv<[M, N, red 2 * K], f32> {
  %a = fuser.cat %x, %x axis 1 : !fuser.tv<[M, 2 * K], f32>
  %b = fuser.cat %w, %w, %w axis 1 : !fuser.tv<[N, 3 * L], f32>
  %y = fuser.linear %a, %b : !fuser.tv<[M, N, red 2 * K], f32>
  func.return %y : !fuser.tv<[M, N, red 2 * K], f32>
}
