// RUN: fuser-opt %s --split-input-file --pass sink-product-gathers | filecheck %s

// CHECK-LABEL: @math_moves_before_the_gather
// CHECK: %[[MATH:.*]] = fuser.tanh %y
// CHECK-NEXT: %z = fuser.gather %[[MATH]], %rows
func.func @math_moves_before_the_gather(%x: !fuser.tv<[M, K], f32>, %w: !fuser.tv<[N, K], f32>, %rows: !fuser.tv<[R, 1], i64>) -> !fuser.tv<[R, N], f32> {
  %y = fuser.contract %x, %w left [0, 2] right [1, 2] : !fuser.tv<[M, N, red K], f32>
  %kept = fuser.gather %y, %rows axis 0 : !fuser.tv<[R, N], f32>
  %z = fuser.tanh %kept : !fuser.tv<[R, N], f32>
  func.return %z : !fuser.tv<[R, N], f32>
}

// -----

// CHECK-LABEL: @an_operand_has_the_gathered_rows
// CHECK: fuser.mul %kept, %s
func.func @an_operand_has_the_gathered_rows(%x: !fuser.tv<[M, K], f32>, %w: !fuser.tv<[N, K], f32>, %rows: !fuser.tv<[R, 1], i64>, %s: !fuser.tv<[R, 1], f32>) -> !fuser.tv<[R, N], f32> {
  %y = fuser.contract %x, %w left [0, 2] right [1, 2] : !fuser.tv<[M, N, red K], f32>
  %kept = fuser.gather %y, %rows axis 0 : !fuser.tv<[R, N], f32>
  %z = fuser.mul %kept, %s : !fuser.tv<[R, N], f32>
  func.return %z : !fuser.tv<[R, N], f32>
}

// -----

// CHECK-LABEL: @narrow_rows_are_gathered
// CHECK: %[[KEPT:.*]] = fuser.gather %narrow, %rows
// CHECK-NEXT: fuser.cast %[[KEPT]]
func.func @narrow_rows_are_gathered(%x: !fuser.tv<[M, K], f32>, %w: !fuser.tv<[N, K], f32>, %rows: !fuser.tv<[R, 1], i64>) -> !fuser.tv<[R, N], f32> {
  %y = fuser.contract %x, %w left [0, 2] right [1, 2] : !fuser.tv<[M, N, red K], f32>
  %narrow = fuser.cast %y : !fuser.tv<[M, N], bf16>
  %kept = fuser.gather %narrow, %rows axis 0 : !fuser.tv<[R, N], bf16>
  %z = fuser.cast %kept : !fuser.tv<[R, N], f32>
  func.return %z : !fuser.tv<[R, N], f32>
}
