// RUN: fuser-opt %s --split-input-file --pass apply-schedule,segment,build-loops,settle-predicates,allocate-buffers,flatten-indices,lower-reductions | filecheck %s

// CHECK-LABEL: @part_of_a_warp
// CHECK-NOT: "shared"
// CHECK: %[[OTHER:.*]] = nv.shuffle %[[OWN:.*]] keep 31 flip 1
// CHECK-NEXT: arith.maximumf %[[OWN]], %[[OTHER]]
// CHECK-NEXT: nv.shuffle %{{.*}} keep 31 flip 2
// CHECK-NOT: {{nv.shuffle|barrier}}
!rows = !fuser.tv<[8, red 4], f32>
func.func @part_of_a_warp(%x: !fuser.tv<[8, 4], f32>) -> !rows {
  %y = fuser.reduce max %x : !rows domain<loop [TIDy: d0, TIDx: d1]>
  func.return %y : !rows
}

// -----

// CHECK-LABEL: @block
// CHECK: %[[WARPS:.*]] = memref.alloca() : memref<4xf32, "shared">
// CHECK: nv.shuffle %{{.*}} flip 16
// CHECK: loop.store %{{.*}}, %[[WARPS]] at [(tid.x floordiv 32)] when [(tid.x mod 32) == 0]
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: loop.load %[[WARPS]]
// CHECK-NOT: barrier
!total = !fuser.tv<[red 128], f32>
func.func @block(%x: !fuser.tv<[128], f32>) -> !total {
  %y = fuser.reduce add %x : !total domain<loop [TIDx: d0]>
  func.return %y : !total
}

// -----

// CHECK-LABEL: @no_shuffles_in_a_partial_warp
// CHECK-NOT: nv.shuffle
// CHECK: gpu.barrier
// CHECK-NOT: nv.shuffle
!total = !fuser.tv<[red 24], f32>
func.func @no_shuffles_in_a_partial_warp(%x: !fuser.tv<[24], f32>) -> !total {
  %y = fuser.reduce add %x : !total domain<loop [TIDx: d0]>
  func.return %y : !total
}

// -----

// The first barrier shows that the peers have started, and the second publishes the states.
// CHECK-LABEL: @cluster
// CHECK: nv.cluster_arrive relaxed
// CHECK: nv.cluster_wait
// CHECK: loop.store {{.*}} in_block tid.x at [cluster.rank]
// CHECK: nv.cluster_arrive{{$}}
// CHECK-NEXT: nv.cluster_wait
!total = !fuser.tv<[red 4, red 32], f32>
func.func @cluster(%x: !fuser.tv<[4, 32], f32>) -> !total {
  %y = fuser.reduce add %x : !total domain<loop [Cluster: d0, TIDx: d1]>
  func.return %y : !total
}

// -----

// CHECK-LABEL: @grid
// CHECK: host.alloc strides [1] : !fuser.tv<[4], f32>
// CHECK: loop.store %{{.*}}, %[[BLOCKS:.*]] at [bid.x] when [tid.x == 0]
// CHECK-NEXT: nv.grid_barrier
// CHECK-NEXT: loop.load %[[BLOCKS]]
!total = !fuser.tv<[red 4, red 32], f32>
func.func @grid(%x: !fuser.tv<[4, 32], f32>) -> !total {
  %y = fuser.reduce add %x : !total domain<loop [BIDx: d0, TIDx: d1]>
  func.return %y : !total
}
