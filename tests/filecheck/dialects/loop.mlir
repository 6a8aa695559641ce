// RUN: fuser-opt %s | fuser-opt | filecheck %s

// CHECK-LABEL: @host
func.func @host(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N, 4], f32> {
  // CHECK-NEXT: %y = host.alloc strides [1, N] : !fuser.tv<[N, 4], f32>
  %y = host.alloc strides [1, N] : !fuser.tv<[N, 4], f32>
  // CHECK-NEXT: host.launch @kernel %x, %y
  host.launch @kernel %x, %y
  func.return %y : !fuser.tv<[N, 4], f32>
}

// CHECK-LABEL: private @kernel
// CHECK-SAME: nv.launch = #fuser.bindings<[BIDx = N, Cluster = 2, TIDx = 32]>
func.func private @kernel(%x: memref<?xf32>, %y: memref<?xf32>)
    attributes {nv.launch = #fuser.bindings<[BIDx = N, Cluster = 2, TIDx = 32]>} {
  // CHECK-NEXT: %view = loop.view %y strides [1, N] : memref<?xf32>
  %view = loop.view %y strides [1, N] : memref<?xf32>
  // CHECK-NEXT: %sum = loop.buffer shape [N] at [bid.x] : memref<?xf32, "local">
  %sum = loop.buffer shape [N] at [bid.x] : memref<?xf32, "local">
  // CHECK-NEXT: loop.for i.0 below 4 kind Unroll {
  loop.for i.0 below 4 kind Unroll {
    // CHECK-NEXT: loop.if [bid.x < N, tid.x == 0] {
    loop.if [bid.x < N, tid.x == 0] {
      // CHECK-NEXT: %a = loop.load %x at [bid.x] when [i.0 >= 1] : f32
      %a = loop.load %x at [bid.x] when [i.0 >= 1] : f32
      // CHECK-NEXT: loop.store %a, %view at [bid.x, i.0]
      loop.store %a, %view at [bid.x, i.0]
    // CHECK-NEXT: } else {
    } else {
      // CHECK-NEXT: %position = loop.value 2 * i.0 : i64
      %position = loop.value i.0 + i.0 : i64
      // CHECK-NEXT: loop.bind g.0 %position below N
      loop.bind g.0 %position below N
      // CHECK-NEXT: %first = loop.test [g.0 == 0] : i1
      %first = loop.test [g.0 == 0] : i1
    }
  }
  // CHECK: loop.all_reduce add %sum over [TIDx, Cluster]
  loop.all_reduce add %sum over [TIDx, Cluster]

  // CHECK-NEXT: %shared = nv.shared offset 16 : memref<2xf32, "shared">
  %shared = nv.shared offset 16 : memref<2xf32, "shared">
  // CHECK-NEXT: %rank = nv.cluster_rank : index
  %rank = nv.cluster_rank : index
  %own = loop.load %sum at [bid.x] : f32
  // CHECK: %other = nv.shuffle %own keep 31 flip 4 : f32
  %other = nv.shuffle %own keep 31 flip 4 : f32
  // CHECK-NEXT: %inverse = nv.intrinsic rcp_approx %other : f32
  %inverse = nv.intrinsic rcp_approx %other : f32
  // CHECK-NEXT: nv.cluster_arrive relaxed
  nv.cluster_arrive relaxed
  // CHECK-NEXT: nv.cluster_wait
  nv.cluster_wait
  // CHECK-NEXT: nv.remote_store %inverse, %shared, %rank, %rank
  nv.remote_store %inverse, %shared, %rank, %rank
  // CHECK-NEXT: nv.grid_barrier
  nv.grid_barrier
  func.return
}
