// RUN: fuser-opt %s --split-input-file --pass apply-schedule,segment,build-loops,settle-predicates,insert-barriers,circular-buffers | filecheck %s

// CHECK-LABEL: func.func private
// CHECK: %cache = loop.buffer shape [4]
// CHECK-NEXT: %[[NEXT:.*]] = loop.buffer shape [4]
// CHECK: loop.if [M >= 1]
// CHECK: loop.load %x_1 at [0, i.1]
// CHECK-NEXT: loop.store %{{.*}}, %[[NEXT]] at [i.1]
// CHECK: loop.for i.0 below M
// CHECK-NEXT: kind Vectorize
// CHECK-NEXT: %[[MOVED:.*]] = loop.load %[[NEXT]]
// CHECK-NEXT: loop.store %[[MOVED]], %cache at
// CHECK: loop.if [i.0 + 1 < M]
// CHECK: loop.load %x_1 at [i.0 + 1, i.1]
// CHECK-NEXT: loop.store %{{.*}}, %[[NEXT]] at [i.1]
// CHECK: loop.load %cache at
func.func @registers(%x: !fuser.tv<[M, 4], f32>) -> !fuser.tv<[M, 4], f32> {
  %cache = fuser.copy %x : !fuser.tv<[M, 4], f32> domain<inline 1, buffers 2>
  %y = fuser.neg %cache : !fuser.tv<[M, 4], f32>
  func.return %y : !fuser.tv<[M, 4], f32>
}

// -----

// CHECK-LABEL: func.func private
// CHECK: %cache = loop.buffer shape [2, 32]
// CHECK: loop.commit %cache slot 0
// CHECK: loop.for i.0 below M
// CHECK-NEXT: loop.if [i.0 + 1 < M]
// CHECK: loop.commit %cache slot ((i.0 + 1) mod 2)
// CHECK: loop.wait %cache slot (i.0 mod 2)
// CHECK-NEXT: loop.load %cache at [(i.0 mod 2), tid.x]
// CHECK: gpu.barrier
func.func @bulk(%x: !fuser.tv<[M, 32], f32>) -> !fuser.tv<[M, 32], f32> {
  %cache = fuser.copy %x : !fuser.tv<[M, 32], f32> domain<loop [d0, Bulk: d1], memory shared, inline 1, buffers 2>
  %y = fuser.neg %cache : !fuser.tv<[M, 32], f32> domain<loop [d0, TIDx: d1]>
  func.return %y : !fuser.tv<[M, 32], f32>
}
