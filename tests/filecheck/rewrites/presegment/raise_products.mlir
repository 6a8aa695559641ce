// RUN: fuser-opt %s --split-input-file --pass raise-products | filecheck %s

// CHECK-LABEL: @rows_by_columns
// CHECK: fuser.contract %x, %w left [0, 2] right [1, 2] : !fuser.tv<[64, 32, red 48], f32>
func.func @rows_by_columns(%x: !fuser.tv<[64, 48], f32>, %w: !fuser.tv<[32, 48], f32>) -> !fuser.tv<[64, 32, red 48], f32> {
  %a = fuser.broadcast %x axes [1] : !fuser.tv<[64, 1, 48], f32>
  %b = fuser.broadcast %w axes [0] : !fuser.tv<[1, 32, 48], f32>
  %terms = fuser.mul %a, %b : !fuser.tv<[64, 32, 48], f32>
  %y = fuser.reduce add %terms : !fuser.tv<[64, 32, red 48], f32>
  func.return %y : !fuser.tv<[64, 32, red 48], f32>
}

// -----

// CHECK-LABEL: @too_few_columns
// CHECK: fuser.reduce add %terms
func.func @too_few_columns(%x: !fuser.tv<[64, 48], f32>, %w: !fuser.tv<[4, 48], f32>) -> !fuser.tv<[64, 4, red 48], f32> {
  %a = fuser.broadcast %x axes [1] : !fuser.tv<[64, 1, 48], f32>
  %b = fuser.broadcast %w axes [0] : !fuser.tv<[1, 4, 48], f32>
  %terms = fuser.mul %a, %b : !fuser.tv<[64, 4, 48], f32>
  %y = fuser.reduce add %terms : !fuser.tv<[64, 4, red 48], f32>
  func.return %y : !fuser.tv<[64, 4, red 48], f32>
}
