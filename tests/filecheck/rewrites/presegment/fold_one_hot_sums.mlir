// RUN: fuser-opt %s --split-input-file --pass fold-one-hot-sums | filecheck %s

// CHECK-LABEL: @one_value_a_row
// CHECK-NOT: fuser.reduce
// CHECK: fuser.squeeze
func.func @one_value_a_row(%v: !fuser.tv<[M, 1], f32>, %label: !fuser.tv<[M, 1], i64>) -> !fuser.tv<[M, red 9], f32> {
  %iota = fuser.iota : !fuser.tv<[9], i64>
  %places = fuser.broadcast %iota axes [0] : !fuser.tv<[1, 9], i64>
  %hot = fuser.eq %label, %places : !fuser.tv<[M, 9], i1>
  %zero = fuser.constant 0.0 : !fuser.tv<[], f32>
  %row = fuser.where %hot, %v, %zero : !fuser.tv<[M, 9], f32>
  %sum = fuser.reduce add %row : !fuser.tv<[M, red 9], f32>
  func.return %sum : !fuser.tv<[M, red 9], f32>
}

// -----

// CHECK-LABEL: @the_value_varies_along_the_row
// CHECK: fuser.reduce add
func.func @the_value_varies_along_the_row(%v: !fuser.tv<[M, 9], f32>, %label: !fuser.tv<[M, 1], i64>) -> !fuser.tv<[M, red 9], f32> {
  %iota = fuser.iota : !fuser.tv<[9], i64>
  %places = fuser.broadcast %iota axes [0] : !fuser.tv<[1, 9], i64>
  %hot = fuser.eq %label, %places : !fuser.tv<[M, 9], i1>
  %zero = fuser.constant 0.0 : !fuser.tv<[], f32>
  %row = fuser.where %hot, %v, %zero : !fuser.tv<[M, 9], f32>
  %sum = fuser.reduce add %row : !fuser.tv<[M, red 9], f32>
  func.return %sum : !fuser.tv<[M, red 9], f32>
}
