// RUN: fuser-opt %s --split-input-file --pass repeat-to-expand,move-repeats | filecheck %s

// CHECK-LABEL: @copies_of_one_tensor
// CHECK-NEXT: fuser.broadcast %x axes [1] : !fuser.tv<[M, 1, N], f32>
// CHECK-NEXT: fuser.expand {{.*}}<[M, expand 3, N], f32>
// CHECK-NEXT: fuser.reshape {{.*}}<[M, 3 * N], f32> domain<allocation [d1, d0]>
func.func @copies_of_one_tensor(%x: !fuser.tv<[M, N], f32>) -> !fuser.tv<[M, 3 * N], f32> {
  %r = fuser.cat %x, %x, %x axis 1 : !fuser.tv<[M, 3 * N], f32> domain<allocation [d1, d0]>
  func.return %r : !fuser.tv<[M, 3 * N], f32>
}

// -----

// CHECK-LABEL: @different_tensors
// CHECK-NEXT: fuser.cat %x, %y, %x
func.func @different_tensors(%x: !fuser.tv<[N], f32>, %y: !fuser.tv<[N], f32>) -> !fuser.tv<[3 * N], f32> {
  %r = fuser.cat %x, %y, %x axis 0 : !fuser.tv<[3 * N], f32>
  func.return %r : !fuser.tv<[3 * N], f32>
}

// -----

// CHECK-LABEL: @work_moves_before_the_repeat
// CHECK-NEXT: fuser.exp %x : !fuser.tv<[4, 6], f32>
// CHECK-NEXT: fuser.mul {{.*}}, %scale : !fuser.tv<[4, 6], f32>
// CHECK-NEXT: fuser.slice {{.*}} start [1, 0] stop [3, 6] : !fuser.tv<[2, 6], f32>
// CHECK-NEXT: fuser.broadcast {{.*}} axes [2]
// CHECK-NEXT: fuser.expand
// CHECK-NEXT: fuser.reshape {{.*}}<[2, 12], f32>
func.func @work_moves_before_the_repeat(%x: !fuser.tv<[4, 6], f32>, %scale: !fuser.tv<[4, 1], f32>) -> !fuser.tv<[2, 12], f32> {
  %b = fuser.broadcast %x axes [2] : !fuser.tv<[4, 6, 1], f32>
  %e = fuser.expand %b : !fuser.tv<[4, 6, expand 2], f32>
  %r = fuser.reshape %e : !fuser.tv<[4, 12], f32>
  %p = fuser.exp %r : !fuser.tv<[4, 12], f32>
  %m = fuser.mul %p, %scale : !fuser.tv<[4, 12], f32>
  %s = fuser.slice %m start [1, 0] stop [3, 12] : !fuser.tv<[2, 12], f32>
  func.return %s : !fuser.tv<[2, 12], f32>
}

// -----

// CHECK-LABEL: @work_along_the_repeated_axis
// CHECK: %r = fuser.reshape
// CHECK-NEXT: fuser.slice %r
// CHECK-NEXT: fuser.add %r, %y
func.func @work_along_the_repeated_axis(%x: !fuser.tv<[6], f32>, %y: !fuser.tv<[12], f32>) -> (!fuser.tv<[6], f32>, !fuser.tv<[12], f32>) {
  %r = fuser.cat %x, %x axis 0 : !fuser.tv<[12], f32>
  %s = fuser.slice %r start [3] stop [9] : !fuser.tv<[6], f32>
  %a = fuser.add %r, %y : !fuser.tv<[12], f32>
  func.return %s, %a : !fuser.tv<[6], f32>, !fuser.tv<[12], f32>
}
