// RUN: fuser-opt %s --split-input-file --pass slice-products | filecheck %s

// CHECK-LABEL: @halves_that_meet
// CHECK: %[[FIRST:.*]] = fuser.slice %w start [0, 0] stop [32, 48]
// CHECK-NEXT: %gate = fuser.linear %x, %[[FIRST]]
// CHECK: %[[SECOND:.*]] = fuser.slice %w start [32, 0] stop [64, 48]
// CHECK-NEXT: %up = fuser.linear %x, %[[SECOND]]
func.func @halves_that_meet(%x: !fuser.tv<[16, 48], f32>, %w: !fuser.tv<[64, 48], f32>) -> !fuser.tv<[16, 32], f32> {
  %y = fuser.linear %x, %w : !fuser.tv<[16, 64, red 48], f32>
  %gate = fuser.slice %y start [0, 0] stop [16, 32] : !fuser.tv<[16, 32], f32>
  %up = fuser.slice %y start [0, 32] stop [16, 64] : !fuser.tv<[16, 32], f32>
  %z = fuser.mul %gate, %up : !fuser.tv<[16, 32], f32>
  func.return %z : !fuser.tv<[16, 32], f32>
}

// -----

// CHECK-LABEL: @halves_that_stay_apart
// CHECK: %y = fuser.linear %x, %w
func.func @halves_that_stay_apart(%x: !fuser.tv<[16, 48], f32>, %w: !fuser.tv<[64, 48], f32>) -> (!fuser.tv<[16, 32], f32>, !fuser.tv<[16, 32], f32>) {
  %y = fuser.linear %x, %w : !fuser.tv<[16, 64, red 48], f32>
  %keys = fuser.slice %y start [0, 0] stop [16, 32] : !fuser.tv<[16, 32], f32>
  %values = fuser.slice %y start [0, 32] stop [16, 64] : !fuser.tv<[16, 32], f32>
  func.return %keys, %values : !fuser.tv<[16, 32], f32>, !fuser.tv<[16, 32], f32>
}
