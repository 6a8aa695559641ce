// RUN: fuser-opt %s --pass apply-schedule,segment,build-loops,settle-predicates,insert-barriers,specialize-warps,circular-buffers,allocate-buffers,flatten-indices,lower-bulk-copies,select-instructions | filecheck %s --check-prefix SELECT
// RUN: fuser-opt %s --pass apply-schedule,segment,build-loops,settle-predicates,insert-barriers,specialize-warps,circular-buffers,allocate-buffers,flatten-indices,lower-bulk-copies,select-instructions,await-products | filecheck %s --check-prefix AWAIT

// The loads round to TF32. Each of the four instructions of a step starts two chunks further on.
// SELECT-DAG: nv.tensor_map %w {{.*}} box [32, 16] swizzle 128 tf32
// SELECT-DAG: nv.tensor_map %x {{.*}} box [32, 64] swizzle 128 tf32
// SELECT: loop.for [[PART:i.[0-9]+]] below 4 kind Unroll
// SELECT-NEXT: %[[CHUNK:.*]] = loop.value 512 * (slot.0 mod 2) + 2 * [[PART]] : i32
// SELECT-NEXT: %[[LEFT:.*]] = nv.descriptor %left, %[[CHUNK]] leading 16 stride 1024 swizzle 128
// SELECT: %[[RIGHT:.*]] = nv.descriptor %right
// SELECT: nv.wgmma %sums, {{.*}}, %[[RIGHT]], %[[LEFT]] columns 16 left_type f32 right_type f32
// SELECT-NOT: nv.wgmma_wait

// A step's batch runs on into the next step, so its slot is released one step late.
// AWAIT: nv.mbarrier_wait_parity
// AWAIT: nv.wgmma_fence %sums
// AWAIT: nv.wgmma %sums
// AWAIT: nv.wgmma_commit
// AWAIT-NEXT: nv.wgmma_wait pending 1
// AWAIT: loop.if [{{.*}}, i.{{[0-9]+}} >= 1]
// AWAIT: nv.mbarrier_arrive %[[EMPTY:[0-9]+]],
// AWAIT: nv.wgmma_wait %sums pending 0
// AWAIT: nv.mbarrier_arrive %[[EMPTY]],
// AWAIT: loop.load %sums
func.func @f(%x: !fuser.tv<[128, 96], f32>, %w: !fuser.tv<[16, 96], f32>) -> !fuser.tv<[128, 16], f32> {
  %sums = fuser.contract %x, %w left [0, 2] right [1, 2] tf32 : !fuser.tv<[128, 16, red 96], f32>
  %y = fuser.neg %sums : !fuser.tv<[128, 16], f32>
  sched.set_loop %sums to tile, m = split(d0, 64), step, terms = split(d2, 32), part, k = split(terms, 8), loop [tile, step, Unroll: part, m, d1, k]
  sched.use_instruction %sums on Wgmma
  sched.transform_like %sums, %y
  sched.parallelize_like %sums, %y
  sched.inline %sums at 1
  %right = sched.cache_after %w
  sched.set_memory %right to shared
  sched.split %right axis 1 by 32 allocation
  sched.reorder %right axes [1] to [0] allocation
  sched.split %right axis 2 by 4 allocation
  sched.swizzle %right axis 2 row 1 allocation
  sched.set_loop %right to step, k = split(d1, 32), loop [step, Bulk: d0, Bulk: k]
  %left = sched.cache_after %x
  sched.set_memory %left to shared
  sched.split %left axis 1 by 32 allocation
  sched.split %left axis 0 by 64 allocation
  sched.reorder %left axes [2] to [1] allocation
  sched.split %left axis 3 by 4 allocation
  sched.swizzle %left axis 3 row 2 allocation
  sched.set_loop %left to tile, m = split(d0, 64), step, k = split(d1, 32), loop [tile, step, Bulk: m, Bulk: k]
  sched.inline %left at 2
  sched.circular_buffer %left depth 2 specialized
  func.return %y : !fuser.tv<[128, 16], f32>
}
