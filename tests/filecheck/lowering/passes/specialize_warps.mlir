// RUN: fuser-opt %s --pass apply-schedule,segment,build-loops,settle-predicates,insert-barriers,specialize-warps | filecheck %s

// The producer alone arrives at a full slot, and each of the four warps at an empty one.
// CHECK: %tile = loop.buffer shape [3, 128]
// CHECK: %[[ONE:.*]] = arith.constant 1 : i32
// CHECK-NEXT: nv.mbarrier_init %[[FULL:[0-9]+]], %{{.*}}, %[[ONE]]
// CHECK: %[[FOUR:.*]] = arith.constant 4 : i32
// CHECK-NEXT: nv.mbarrier_init %[[EMPTY:[0-9]+]], %{{.*}}, %[[FOUR]]
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: loop.roles team.0 teams 1 {
// CHECK-NOT: Bulk
// CHECK: nv.mbarrier_wait_parity %[[FULL]]
// CHECK: loop.load %tile at [(slot.0 mod 3), tid.x]
// CHECK: nv.warp_barrier
// CHECK-NEXT: loop.if [(tid.x mod 32) == 0]
// CHECK-NEXT: nv.mbarrier_arrive %[[EMPTY]]
// CHECK: } else {
// CHECK: nv.mbarrier_wait_parity %[[EMPTY]]
// CHECK: kind Bulk
// CHECK-NOT: arith.negf
// CHECK: nv.mbarrier_arrive %[[FULL]]
func.func @rows(%x: !fuser.tv<[8, 128], f32>) -> !fuser.tv<[8, 128], f32> {
  %tile = fuser.copy %x : !fuser.tv<[8, 128], f32> domain<loop [d0, Bulk: d1], memory shared, inline 1, buffers 3, producer warp>
  %y = fuser.neg %tile : !fuser.tv<[8, 128], f32> domain<loop [d0, TIDx: d1]>
  func.return %y : !fuser.tv<[8, 128], f32>
}
