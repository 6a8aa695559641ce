// RUN: fuser-opt %s --split-input-file --pass reduce-product-picks | filecheck %s

// CHECK-LABEL: @the_rows_are_only_reduced
// CHECK-NOT: fuser.gather %y
// CHECK: %[[KEPT:.*]] = fuser.where
// CHECK-NEXT: fuser.reduce max %[[KEPT]]
func.func @the_rows_are_only_reduced(%x: !fuser.tv<[M, K], f32>, %w: !fuser.tv<[N, K], f32>, %labels: !fuser.tv<[M, 1], i64>) -> (!fuser.tv<[M, red N], f32>, !fuser.tv<[M, 1], f32>) {
  %y = fuser.linear %x, %w : !fuser.tv<[M, N, red K], f32>
  %sum = fuser.reduce add %y : !fuser.tv<[M, red N], f32>
  %picked = fuser.gather %y, %labels axis 1 : !fuser.tv<[M, 1], f32>
  func.return %sum, %picked : !fuser.tv<[M, red N], f32>, !fuser.tv<[M, 1], f32>
}

// -----

// CHECK-LABEL: @the_rows_are_stored_anyway
// CHECK: fuser.gather %y, %labels
func.func @the_rows_are_stored_anyway(%x: !fuser.tv<[M, K], f32>, %w: !fuser.tv<[N, K], f32>, %labels: !fuser.tv<[M, 1], i64>) -> (!fuser.tv<[M, N, red K], f32>, !fuser.tv<[M, red N], f32>, !fuser.tv<[M, 1], f32>) {
  %y = fuser.linear %x, %w : !fuser.tv<[M, N, red K], f32>
  %sum = fuser.reduce add %y : !fuser.tv<[M, red N], f32>
  %picked = fuser.gather %y, %labels axis 1 : !fuser.tv<[M, 1], f32>
  func.return %y, %sum, %picked : !fuser.tv<[M, N, red K], f32>, !fuser.tv<[M, red N], f32>, !fuser.tv<[M, 1], f32>
}
