// RUN: fuser-opt %s --pass segment,share-segments | filecheck %s
// RUN: fuser-opt %s --pass segment,auto-schedule,build-loops,share-kernels | filecheck %s --check-prefix KERNEL

// The first two segments differ only in their names. The third computes something else.
// CHECK: host.call @layers_segment0
// CHECK-NEXT: host.call @layers_segment0
// CHECK-NEXT: host.call @layers_segment2
// CHECK-NOT: @layers_segment1

// KERNEL: host.launch @layers_pointwise_sin_k0
// KERNEL: host.launch @layers_pointwise_sin_k0
// KERNEL: host.launch @layers_pointwise_cos_k0
// KERNEL-NOT: @layers_pointwise_sin_k1
func.func @layers(%x: !fuser.tv<[64], f32>) -> !fuser.tv<[64], f32> {
  %a = fuser.sin %x : !fuser.tv<[64], f32>
  %first = fuser.segment_set %a : !fuser.tv<[64], f32>
  %b = fuser.sin %first : !fuser.tv<[64], f32>
  %second = fuser.segment_set %b : !fuser.tv<[64], f32>
  %c = fuser.cos %second : !fuser.tv<[64], f32>
  %third = fuser.segment_set %c : !fuser.tv<[64], f32>
  func.return %third : !fuser.tv<[64], f32>
}
