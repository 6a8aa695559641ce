// RUN: fuser-opt %s --pass apply-schedule,segment,build-loops,settle-predicates,insert-barriers,specialize-warps,circular-buffers,allocate-buffers,flatten-indices,lower-bulk-copies | filecheck %s

// The bounds checks become the sizes of the maps, and the blocks' ids the origins.
// CHECK-DAG: %[[TO:.*]] = nv.tensor_map %y offset 0 sizes [100, 20] strides [1, 100] box [32, 8] : !nv.map
// CHECK-DAG: %[[FROM:.*]] = nv.tensor_map %x offset 0 sizes [100, 20] strides [1, 100] box [32, 8] : !nv.map
// CHECK: %[[COLUMN:.*]] = loop.value 32 * bid.x : i32
// CHECK-NEXT: %[[ROW:.*]] = loop.value 8 * bid.y : i32
// CHECK-NEXT: nv.tile_load %[[FROM]], %tile, {{.*}}, %[[COLUMN]], %[[ROW]]
// CHECK: nv.mbarrier_wait
// CHECK: nv.tile_store %[[TO]], %tile
// CHECK: nv.bulk_store_wait
func.func @copy(%x: !fuser.tv<[20, 100], f32>) -> !fuser.tv<[20, 100], f32> {
  %y = fuser.copy %x : !fuser.tv<[20, 100], f32>
  %tile = sched.cache_after %x
  sched.set_memory %tile to shared
  sched.set_loop %y to a, b = split(d0, 8), c, d = split(d1, 32), loop [BIDy: a, BIDx: c, Bulk: b, Bulk: d]
  sched.transform_like %y
  sched.parallelize_like %y
  func.return %y : !fuser.tv<[20, 100], f32>
}
