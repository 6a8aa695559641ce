// RUN: fuser-opt %s --split-input-file --pass hoist-picks | filecheck %s

// CHECK-LABEL: @one_from_each_row
// CHECK-NEXT: %[[PICKED:.*]] = fuser.gather %x, %label axis 1 : !fuser.tv<[M, 1], bf16>
// CHECK-NEXT: %[[WIDE:.*]] = fuser.cast %[[PICKED]]
// CHECK-NEXT: fuser.sub %[[WIDE]], %shift : !fuser.tv<[M, 1], f32>
// CHECK-NEXT: func.return
func.func @one_from_each_row(%x: !fuser.tv<[M, N], bf16>, %shift: !fuser.tv<[M, 1], f32>, %label: !fuser.tv<[M, 1], i64>) -> !fuser.tv<[M, 1], f32> {
  %wide = fuser.cast %x : !fuser.tv<[M, N], f32>
  %shifted = fuser.sub %wide, %shift : !fuser.tv<[M, N], f32>
  %y = fuser.gather %shifted, %label axis 1 : !fuser.tv<[M, 1], f32>
  func.return %y : !fuser.tv<[M, 1], f32>
}

// -----

// CHECK-LABEL: @many_from_each_row
// CHECK-NEXT: fuser.exp %x
// CHECK-NEXT: fuser.gather
func.func @many_from_each_row(%x: !fuser.tv<[M, N], f32>, %index: !fuser.tv<[M, K], i64>) -> !fuser.tv<[M, K], f32> {
  %e = fuser.exp %x : !fuser.tv<[M, N], f32>
  %y = fuser.gather %e, %index axis 1 : !fuser.tv<[M, K], f32>
  func.return %y : !fuser.tv<[M, K], f32>
}
