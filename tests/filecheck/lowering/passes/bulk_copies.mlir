// RUN: fuser-opt %s --pass fuser-pipeline | filecheck %s

// The allocation is split like the loops, so the two inlined axes take no space: 4 x 16 floats.
// CHECK-LABEL: gpu.func
// CHECK: %[[BARRIER:.*]] = nv.shared offset 0 : memref<1xi64, "shared">
// CHECK: nv.mbarrier_init %[[BARRIER]]
// CHECK: gpu.barrier
// CHECK: %cache = nv.shared offset 16 : memref<64xf32, "shared">
// CHECK: scf.for
// CHECK: scf.for
// CHECK: scf.for
// CHECK: nv.bulk_load %x, %{{.*}}, %cache, %{{.*}}, %[[BARRIER]]
// CHECK: nv.mbarrier_arrive %[[BARRIER]]
// CHECK: nv.mbarrier_wait %[[BARRIER]]
// CHECK-NOT: gpu.barrier
// CHECK: memref.load %cache
// CHECK: gpu.barrier
func.func @doubled(%x: !fuser.tv<[2, 12, 16], f32> {fuser.domain = #fuser.domain<allocation [d1, d0, d2]>})
    -> !fuser.tv<[2, 12, 16], f32> {
  %y = fuser.add %x, %x : !fuser.tv<[2, 12, 16], f32>
  %cache = sched.cache_after %x
  sched.set_memory %cache to shared
  sched.split %y axis 1 by 4
  sched.transform_like %y
  sched.split %cache axis 0 by 4 allocation
  sched.parallelize %cache axis 3 on Bulk
  sched.parallelize %y axis 3 on TIDx
  sched.inline %cache at 2
  func.return %y : !fuser.tv<[2, 12, 16], f32>
}
