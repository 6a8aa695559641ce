// RUN: fuser-opt %s --pass apply-schedule,segment,build-loops,settle-predicates,insert-barriers,specialize-warps,circular-buffers,allocate-buffers,flatten-indices,vectorize,lower-async-copies | filecheck %s

// Each iteration ends a group, even where it has nothing left to fetch. The barrier follows the wait.
// CHECK: nv.async_copy %x, {{.*}} count 4
// CHECK-NEXT: nv.async_commit
// CHECK: nv.async_copy
// CHECK-NEXT: nv.async_commit
// CHECK-NEXT: loop.for
// CHECK-NEXT: loop.if
// CHECK: nv.async_copy
// CHECK-NEXT: }
// CHECK-NEXT: nv.async_commit
// CHECK-NEXT: nv.async_wait pending 2
// CHECK-NEXT: gpu.barrier
// CHECK: loop.load %tile
func.func @rows(%x: !fuser.tv<[8, 128], f32>) -> !fuser.tv<[8, 128], f32> {
  %tile = fuser.copy %x : !fuser.tv<[8, 128], f32> domain<a, b = split(d1, 4), loop [d0, TIDx: a, Async: b], memory shared, inline 1, buffers 3>
  %y = fuser.neg %tile : !fuser.tv<[8, 128], f32> domain<a, b = split(d1, 32), loop [d0, a, TIDx: b]>
  func.return %y : !fuser.tv<[8, 128], f32>
}
