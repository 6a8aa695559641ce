// RUN: fuser-opt %s --split-input-file --pass scatter-accumulate,choose-scatter-winners | filecheck %s

// CHECK-LABEL: @histogram
// CHECK: fuser.scatter {{.*}} axis 0 combiner add : !fuser.tv<[N], i64>
// CHECK-NOT: fuser.reduce
func.func @histogram(%index: !fuser.tv<[M, 1], i64>, %n: !fuser.scalar<i64, N>) -> !fuser.tv<[red M, N], i64> {
  %zero = fuser.constant 0 : !fuser.tv<[], i32>
  %one = fuser.constant 1 : !fuser.tv<[], i32>
  %zeros = fuser.full %zero : !fuser.tv<[M, N], i32>
  %hot = fuser.scatter %zeros, %index, %one axis 1 : !fuser.tv<[M, N], i32>
  %wide = fuser.cast %hot : !fuser.tv<[M, N], i64>
  %counts = fuser.reduce add %wide : !fuser.tv<[red M, N], i64>
  func.return %counts : !fuser.tv<[red M, N], i64>
}

// -----

// A row may name one column twice, which must count once.
// CHECK-LABEL: @two_for_each_row
// CHECK: %[[WINNER:.*]] = fuser.scatter {{.*}} axis 1 combiner max : !fuser.tv<[M, 8], i32>
// CHECK: %[[WRITTEN:.*]] = fuser.ge %[[WINNER]]
// CHECK: fuser.where %[[WRITTEN]], %one, %zeros
// CHECK: fuser.reduce add
func.func @two_for_each_row(%index: !fuser.tv<[M, 2], i64>) -> !fuser.tv<[red M, 8], i64> {
  %zero = fuser.constant 0 : !fuser.tv<[], i64>
  %one = fuser.constant 1 : !fuser.tv<[], i64>
  %zeros = fuser.full %zero : !fuser.tv<[M, 8], i64>
  %hot = fuser.scatter %zeros, %index, %one axis 1 : !fuser.tv<[M, 8], i64>
  %counts = fuser.reduce add %hot : !fuser.tv<[red M, 8], i64>
  func.return %counts : !fuser.tv<[red M, 8], i64>
}

// -----

// CHECK-LABEL: @floats
// CHECK-NOT: combiner add
// CHECK: fuser.gather %values
// CHECK: fuser.reduce add
func.func @floats(%index: !fuser.tv<[M, 1], i64>, %values: !fuser.tv<[M, 1], f32>) -> !fuser.tv<[red M, 8], f32> {
  %zero = fuser.constant 0.0 : !fuser.tv<[], f32>
  %zeros = fuser.full %zero : !fuser.tv<[M, 8], f32>
  %hot = fuser.scatter %zeros, %index, %values axis 1 : !fuser.tv<[M, 8], f32>
  %sums = fuser.reduce add %hot : !fuser.tv<[red M, 8], f32>
  func.return %sums : !fuser.tv<[red M, 8], f32>
}
