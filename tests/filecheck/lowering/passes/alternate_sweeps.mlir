// RUN: fuser-opt %s --pass 'fuser-pipeline{sizes=M=65536}' | filecheck %s
// RUN: fuser-opt %s --pass 'fuser-pipeline{sizes=M=16}' | filecheck %s --check-prefix SMALL

// The second launch starts where the first ended, unless the cache holds the whole tensor anyway.
// CHECK: gpu.func
// CHECK-NOT: nv.backwards
// CHECK: gpu.func
// CHECK: nv.backwards
// SMALL-NOT: nv.backwards
func.func @two_kernels(%x: !fuser.tv<[M, 1024], f32>) -> !fuser.tv<[M, 1024], f32> {
  %a = fuser.exp %x : !fuser.tv<[M, 1024], f32>
  %b = fuser.segment_set %a : !fuser.tv<[M, 1024], f32>
  %c = fuser.neg %b : !fuser.tv<[M, 1024], f32>
  func.return %c : !fuser.tv<[M, 1024], f32>
}
