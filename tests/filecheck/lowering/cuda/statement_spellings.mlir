// RUN: fuser-opt %s -t cuda | filecheck %s

// Barriers, atomics and bulk copies have their CUDA spellings.
// The kernel's arguments have the same names here as in the CUDA.
func.func @f() {
  func.return
}
"gpu.module"() <{sym_name = "kernels"}> ({
  "gpu.func"() <{function_type = (memref<?xf32>, memref<?xf32>, memref<?xi32>, i32, i32, f32, index, index) -> (), kernel}> ({
  ^entry(%in0: memref<?xf32>, %out0: memref<?xf32>, %out1: memref<?xi32>, %s0: i32, %s1: i32, %s2: f32, %n0: index, %n1: index):
    %shared0 = nv.shared offset 0 : memref<8xf32, "shared">
    // CHECK: float* shared0 = (float*)(shared + 0);
    %shared1 = nv.shared offset 32 : memref<2xi64, "shared">
    // CHECK-NEXT: long long* shared1 = (long long*)(shared + 32);
    %r0 = memref.alloca() : memref<1xi32, "local">
    // CHECK-NEXT: __align__(16) int r0[1];
    %r1 = memref.alloca() : memref<2xf16, "local">
    // CHECK-NEXT: Pairs<f16, 2> r1 = {};
    %0 = nv.cluster_rank : index
    // CHECK-NEXT: int {{v[0-9]+}} = __clusterRelativeBlockRank();
    "gpu.barrier"() : () -> ()
    // CHECK-NEXT: __syncthreads();
    nv.cluster_wait
    // CHECK-NEXT: __cluster_barrier_wait();
    nv.grid_barrier
    // CHECK-NEXT: grid_barrier();
    nv.forget %r1
    // CHECK-NEXT: forget(r1);
    nv.atomic_add %s0, %out1, %n0
    // CHECK-NEXT: atomic_add(&out1[n0], s0);
    nv.atomic_max %s0, %out1, %n0
    // CHECK-NEXT: atomic_max(&out1[n0], s0);
    nv.atomic_min %s2, %out0, %n0
    // CHECK-NEXT: atomic_min(&out0[n0], s2);
    nv.atomic_mul %s2, %out0, %n0
    // CHECK-NEXT: atomic_mul(&out0[n0], s2);
    %theirs = nv.shuffle_from %s2, %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = __shfl_sync(~0u, s2, s0);
    nv.remote_store %s2, %shared0, %n0, %n1
    // CHECK-NEXT: *(decltype(shared0))__cluster_map_shared_rank(&shared0[n0], n1) = s2;
    nv.mbarrier_init %shared1, %s0, %s1
    // CHECK-NEXT: mbarrier_init(shared1, s0, s1);
    nv.mbarrier_arrive %shared1, %s0
    // CHECK-NEXT: mbarrier_arrive(&shared1[s0]);
    nv.mbarrier_wait %shared1, %s0, %r0
    // CHECK-NEXT: mbarrier_wait(shared1, s0, r0[0]);
    nv.bulk_load %in0, %n0, %shared0, %n1, %s0, %shared1, %s1
    // CHECK-NEXT: bulk_load(&in0[n0], &shared0[n1], s0 * sizeof *in0, &shared1[s1]);
    nv.bulk_store %shared0, %n0, %out0, %n1, %s0
    // CHECK-NEXT: bulk_store(&shared0[n0], &out0[n1], s0 * sizeof *shared0);
    nv.bulk_store_wait
    // CHECK-NEXT: bulk_store_wait();
    nv.proxy_fence
    // CHECK-NEXT: proxy_fence();
    nv.bulk_store_wait pending 1
    // CHECK-NEXT: bulk_store_wait_but<1>();
    nv.mbarrier_wait_parity %shared1, %n0, %s0
    // CHECK-NEXT: mbarrier_wait_parity(shared1, n0, s0);
    nv.async_commit
    // CHECK-NEXT: asm volatile("cp.async.commit_group;" ::: "memory");
    nv.async_wait pending 2
    // CHECK-NEXT: asm volatile("cp.async.wait_group 2;" ::: "memory");
    nv.warp_barrier
    // CHECK-NEXT: __syncwarp();
    nv.named_arrive %s0 threads 32
    // CHECK-NEXT: asm volatile("bar.arrive %0, 32;" :: "r"(int(s0)) : "memory");
    nv.wgmma_commit
    // CHECK-NEXT: asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    "gpu.return"() : () -> ()
  }) {sym_name = "statement_spellings", nv.launch = #fuser.bindings<[TIDx = 32]>, nv.sizes = #fuser.words<[N, M]>,
      nv.index_bits = #fuser.int<32>, nv.shared_bytes = #fuser.int<64>} : () -> ()
}) : () -> ()
