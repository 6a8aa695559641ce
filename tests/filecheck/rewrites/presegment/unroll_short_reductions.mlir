// RUN: fuser-opt %s --split-input-file --pass unroll-short-reductions | filecheck %s

// CHECK-LABEL: @channels
// CHECK-NOT: fuser.reduce
// CHECK: fuser.maximum
// CHECK: %y = fuser.maximum
func.func @channels(%x: !fuser.tv<[65536, 3], f32>) -> !fuser.tv<[65536, red 3], f32> {
  %y = fuser.reduce max %x : !fuser.tv<[65536, red 3], f32>
  func.return %y : !fuser.tv<[65536, red 3], f32>
}

// -----

// CHECK-LABEL: @few_rows
// CHECK: fuser.reduce max
func.func @few_rows(%x: !fuser.tv<[100, 3], f32>) -> !fuser.tv<[100, red 3], f32> {
  %y = fuser.reduce max %x : !fuser.tv<[100, red 3], f32>
  func.return %y : !fuser.tv<[100, red 3], f32>
}

// -----

// CHECK-LABEL: @longer_rows
// CHECK: fuser.reduce add
func.func @longer_rows(%x: !fuser.tv<[65536, 8], f32>) -> !fuser.tv<[65536, red 8], f32> {
  %y = fuser.reduce add %x : !fuser.tv<[65536, red 8], f32>
  func.return %y : !fuser.tv<[65536, red 8], f32>
}
