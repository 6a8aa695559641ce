// RUN: fuser-opt %s --split-input-file --pass remove-broadcast-squeeze | filecheck %s

// CHECK-LABEL: @one_op_does_it
// CHECK-NEXT: fuser.broadcast %x axes [1] : !fuser.tv<[M, 1, N], f32> domain<allocation [d2, d1, d0]>
// CHECK-NEXT: func.return
func.func @one_op_does_it(%x: !fuser.tv<[M, N], f32>) -> !fuser.tv<[M, 1, N], f32> {
  %b = fuser.broadcast %x axes [0, 2] : !fuser.tv<[1, M, 1, N], f32>
  %c = fuser.copy %b : !fuser.tv<[1, M, 1, N], f32>
  %s = fuser.squeeze %c axes [0] : !fuser.tv<[M, 1, N], f32> domain<allocation [d2, d1, d0]>
  func.return %s : !fuser.tv<[M, 1, N], f32>
}

// -----

// CHECK-LABEL: @nothing_is_left
// CHECK-NEXT: fuser.neg %x
func.func @nothing_is_left(%x: !fuser.tv<[M, 1], f32>) -> !fuser.tv<[M, 1], f32> {
  %s = fuser.squeeze %x axes [1] : !fuser.tv<[M], f32>
  %b = fuser.broadcast %s axes [1] : !fuser.tv<[M, 1], f32>
  %n = fuser.neg %b : !fuser.tv<[M, 1], f32>
  func.return %n : !fuser.tv<[M, 1], f32>
}

// -----

// CHECK-LABEL: @must_stay
// CHECK-NEXT: fuser.squeeze
// CHECK-NEXT: fuser.broadcast
// CHECK-NEXT: fuser.copy %y
// CHECK-NEXT: fuser.neg %gathered
// CHECK-NEXT: fuser.copy %x
func.func @must_stay(%x: !fuser.tv<[M, 1], f32>, %y: !fuser.tv<[2], f32> {fuser.domain = #fuser.domain<loop [DIDx: d0], mesh [0, 1]>}) -> (!fuser.tv<[1, M], f32>, !fuser.tv<[2], f32>, !fuser.tv<[M, 1], f32>) {
  %s = fuser.squeeze %x axes [1] : !fuser.tv<[M], f32>
  %moved = fuser.broadcast %s axes [0] : !fuser.tv<[1, M], f32>
  %gathered = fuser.copy %y : !fuser.tv<[2], f32>
  %n = fuser.neg %gathered : !fuser.tv<[2], f32>
  %output = fuser.copy %x : !fuser.tv<[M, 1], f32>
  func.return %moved, %n, %output : !fuser.tv<[1, M], f32>, !fuser.tv<[2], f32>, !fuser.tv<[M, 1], f32>
}
