// RUN: fuser-opt %s --split-input-file --pass fuse-max-sum-exp | filecheck %s

// A row of nothing but -inf still sums to NaN.
// CHECK-LABEL: @shifted_by_its_own_maximum
// CHECK: %[[TOP:.*]], %[[SUM:.*]] = fuser.reduce max_sum_exp %x
// CHECK-NOT: fuser.reduce
// CHECK: %[[MASKED:.*]] = fuser.eq %[[TOP]]
// CHECK: fuser.where %[[MASKED]], %{{.*}}, %[[SUM]]
!v = !fuser.tv<[8, 8], f32>
!rows = !fuser.tv<[8, red 8], f32>
func.func @shifted_by_its_own_maximum(%x: !v) -> !fuser.tv<[8], f32> {
  %top = fuser.reduce max %x : !rows
  %b = fuser.broadcast %top axes [1] : !fuser.tv<[8, 1], f32>
  %d = fuser.sub %x, %b : !v
  %e = fuser.exp %d : !v
  %sum = fuser.reduce add %e : !rows
  %y = fuser.log %sum : !fuser.tv<[8], f32>
  func.return %y : !fuser.tv<[8], f32>
}

// -----

// CHECK-LABEL: @shifted_by_the_maximum_of_another_tensor
// CHECK-NOT: max_sum_exp
!v = !fuser.tv<[8, 8], f32>
!rows = !fuser.tv<[8, red 8], f32>
func.func @shifted_by_the_maximum_of_another_tensor(%x: !v, %other: !v) -> !rows {
  %top = fuser.reduce max %other : !rows
  %b = fuser.broadcast %top axes [1] : !fuser.tv<[8, 1], f32>
  %d = fuser.sub %x, %b : !v
  %e = fuser.exp %d : !v
  %sum = fuser.reduce add %e : !rows
  func.return %sum : !rows
}

// -----

// CHECK-LABEL: @broadcast_along_the_other_axis
// CHECK-NOT: max_sum_exp
!v = !fuser.tv<[8, 8], f32>
!rows = !fuser.tv<[8, red 8], f32>
func.func @broadcast_along_the_other_axis(%x: !v) -> !rows {
  %top = fuser.reduce max %x : !rows
  %b = fuser.broadcast %top axes [0] : !fuser.tv<[1, 8], f32>
  %d = fuser.sub %x, %b : !v
  %e = fuser.exp %d : !v
  %sum = fuser.reduce add %e : !rows
  func.return %sum : !rows
}

// -----

// Concretization has turned the reduction of the middle axis into a squeeze.
// CHECK-LABEL: @reduced_axis_of_size_one
// CHECK: fuser.reduce max_sum_exp %row
// CHECK-NOT: fuser.reduce
!v = !fuser.tv<[8, 1, 8], f32>
!rows = !fuser.tv<[8, red 8], f32>
func.func @reduced_axis_of_size_one(%x: !v) -> !fuser.tv<[8], f32> {
  %row = fuser.squeeze %x axes [1] : !fuser.tv<[8, 8], f32>
  %top = fuser.reduce max %row : !rows
  %b = fuser.broadcast %top axes [1, 2] : !fuser.tv<[8, 1, 1], f32>
  %d = fuser.sub %x, %b : !v
  %e = fuser.exp %d : !v
  %terms = fuser.squeeze %e axes [1] : !fuser.tv<[8, 8], f32>
  %sum = fuser.reduce add %terms : !rows
  %y = fuser.log %sum : !fuser.tv<[8], f32>
  func.return %y : !fuser.tv<[8], f32>
}

// -----

// CHECK-LABEL: @squeezed_and_broadcast_along_the_other_axis
// CHECK-NOT: max_sum_exp
!v = !fuser.tv<[8, 1, 8], f32>
!rows = !fuser.tv<[8, red 8], f32>
func.func @squeezed_and_broadcast_along_the_other_axis(%x: !v) -> !rows {
  %row = fuser.squeeze %x axes [1] : !fuser.tv<[8, 8], f32>
  %top = fuser.reduce max %row : !rows
  %b = fuser.broadcast %top axes [0, 1] : !fuser.tv<[1, 1, 8], f32>
  %d = fuser.sub %x, %b : !v
  %e = fuser.exp %d : !v
  %terms = fuser.squeeze %e axes [1] : !fuser.tv<[8, 8], f32>
  %sum = fuser.reduce add %terms : !rows
  func.return %sum : !rows
}
