// RUN: fuser-opt %s --split-input-file --pass cancel-split-cat | filecheck %s

// CHECK-LABEL: @alike_chains
// CHECK-NEXT: fuser.neg %x : !fuser.tv<[N, 10], f32>
// CHECK-NEXT: fuser.reshape {{.*}}<[N, 5, 2], f32>
// CHECK-NEXT: fuser.permute {{.*}}<[5, N, 2], f32> domain<allocation [d2, d1, d0]>
// CHECK-NEXT: func.return
func.func @alike_chains(%x: !fuser.tv<[N, 10], f32>) -> !fuser.tv<[5, N, 2], f32> {
  %a = fuser.slice %x start [0, 0] stop [N, 4] : !fuser.tv<[N, 4], f32>
  %b = fuser.slice %x start [0, 4] stop [N, 10] : !fuser.tv<[N, 6], f32>
  %na = fuser.neg %a : !fuser.tv<[N, 4], f32>
  %nb = fuser.neg %b : !fuser.tv<[N, 6], f32>
  %ra = fuser.reshape %na : !fuser.tv<[N, 2, 2], f32>
  %rb = fuser.reshape %nb : !fuser.tv<[N, 3, 2], f32>
  %pa = fuser.permute %ra order [1, 0, 2] : !fuser.tv<[2, N, 2], f32>
  %pb = fuser.permute %rb order [1, 0, 2] : !fuser.tv<[3, N, 2], f32>
  %c = fuser.cat %pa, %pb axis 0 : !fuser.tv<[5, N, 2], f32> domain<allocation [d2, d1, d0]>
  func.return %c : !fuser.tv<[5, N, 2], f32>
}

// -----

// CHECK-LABEL: @part_of_the_axis
// CHECK-NEXT: fuser.slice %x start [1] stop [7]
// CHECK-NEXT: func.return
func.func @part_of_the_axis(%x: !fuser.tv<[8], f32>) -> !fuser.tv<[6], f32> {
  %a = fuser.slice %x start [1] stop [4] : !fuser.tv<[3], f32>
  %b = fuser.slice %x start [4] stop [7] : !fuser.tv<[3], f32>
  %c = fuser.cat %a, %b axis 0 : !fuser.tv<[6], f32>
  func.return %c : !fuser.tv<[6], f32>
}

// -----

// CHECK-LABEL: @must_stay
// CHECK: %swapped = fuser.cat
// CHECK: %other_axis = fuser.cat
// CHECK: %unlike = fuser.cat
// CHECK: %inner_part = fuser.cat
// CHECK: %merged_inside = fuser.cat
func.func @must_stay(%x: !fuser.tv<[4, 8], f32>) -> (!fuser.tv<[4, 8], f32>, !fuser.tv<[8, 4], f32>, !fuser.tv<[4, 8], f32>, !fuser.tv<[4, 2, 4], f32>, !fuser.tv<[32], f32>) {
  %a = fuser.slice %x start [0, 0] stop [4, 4] : !fuser.tv<[4, 4], f32>
  %b = fuser.slice %x start [0, 4] stop [4, 8] : !fuser.tv<[4, 4], f32>
  %swapped = fuser.cat %b, %a axis 1 : !fuser.tv<[4, 8], f32>
  %other_axis = fuser.cat %a, %b axis 0 : !fuser.tv<[8, 4], f32>
  %na = fuser.neg %a : !fuser.tv<[4, 4], f32>
  %eb = fuser.exp %b : !fuser.tv<[4, 4], f32>
  %unlike = fuser.cat %na, %eb axis 1 : !fuser.tv<[4, 8], f32>
  %sa = fuser.reshape %a : !fuser.tv<[4, 2, 2], f32>
  %sb = fuser.reshape %b : !fuser.tv<[4, 2, 2], f32>
  %inner_part = fuser.cat %sa, %sb axis 2 : !fuser.tv<[4, 2, 4], f32>
  %fa = fuser.reshape %a : !fuser.tv<[16], f32>
  %fb = fuser.reshape %b : !fuser.tv<[16], f32>
  %merged_inside = fuser.cat %fa, %fb axis 0 : !fuser.tv<[32], f32>
  func.return %swapped, %other_axis, %unlike, %inner_part, %merged_inside : !fuser.tv<[4, 8], f32>, !fuser.tv<[8, 4], f32>, !fuser.tv<[4, 8], f32>, !fuser.tv<[4, 2, 4], f32>, !fuser.tv<[32], f32>
}
