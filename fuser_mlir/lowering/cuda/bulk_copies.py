"""Spells asynchronous copies and mbarriers in CUDA, with the PTX behind each statement."""

STATEMENTS = {
    "nv.mbarrier_init": "mbarrier_init({0}, {1}, {2});",
    "nv.mbarrier_arrive": "mbarrier_arrive(&{0}[{1}]);",
    "nv.mbarrier_wait": "mbarrier_wait({0}, {1}, {2}[0]);",
    "nv.mbarrier_wait_parity": "mbarrier_wait_parity({0}, {1}, {2});",
    "nv.bulk_load": "bulk_load(&{0}[{1}], &{2}[{3}], {4} * sizeof *{0}, &{5}[{6}]);",
    "nv.bulk_store": "bulk_store(&{0}[{1}], &{2}[{3}], {4} * sizeof *{0});",
    "nv.bulk_store_wait": "bulk_store_wait();",
    "nv.proxy_fence": "proxy_fence();",
    "nv.async_commit": 'asm volatile("cp.async.commit_group;" ::: "memory");',
}

# Each definition comes after those that it uses.
DEFINITIONS = {
    "shared_address": """\
__device__ unsigned shared_address(const void* p) { return __cvta_generic_to_shared(p); }""",
    "proxy_fence": """\
__device__ void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }""",
    "mbarrier_init": """\
__device__ void mbarrier_init(long long* barriers, int count, int threads) {
  if (threadIdx.x + threadIdx.y + threadIdx.z) return;
  for (int i = 0; i < count; i++)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :: "r"(shared_address(barriers + i)), "r"(threads) : "memory");
  proxy_fence();
}""",
    "mbarrier_arrive": """\
__device__ void mbarrier_arrive(long long* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
               :: "r"(shared_address(barrier)) : "memory");
}""",
    "mbarrier_wait": """\
__device__ void mbarrier_wait(long long* barriers, int slot, int& phases) {
  for (int done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                 " selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(shared_address(barriers + slot)), "r"(phases >> slot & 1)
                 : "memory");
  phases ^= 1u << slot;
}""",
    "mbarrier_wait_parity": """\
// A wait that outlasts three ticks of the timer's upper half, or ten seconds, would never end.
__device__ void mbarrier_wait_parity(long long* barriers, unsigned slot, unsigned parity) {
  asm volatile("{ .reg .pred p; .reg .u32 start, now;"
               " mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done;"
               " mov.u32 start, %%globaltimer_hi;"
               " again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra done;"
               " mov.u32 now, %%globaltimer_hi; sub.u32 now, now, start;"
               " setp.lt.u32 p, now, 3; @p bra again; trap; done: }"
               :: "r"(shared_address(barriers) + 8 * slot), "r"(parity) : "memory");
}""",
    "bulk_load": """\
__device__ void bulk_load(const void* from, void* to, unsigned bytes, long long* barrier) {
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;"
               :: "r"(shared_address(barrier)), "r"(bytes) : "memory");
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :: "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes),
         "r"(shared_address(barrier)) : "memory");
}""",
    "bulk_store": """\
__device__ void bulk_store(const void* from, void* to, unsigned bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
               :: "l"(__cvta_generic_to_global(to)), "r"(shared_address(from)), "r"(bytes)
               : "memory");
}""",
    "bulk_store_wait": """\
__device__ void bulk_store_wait() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}""",
    "async_copy": """\
// Only a copy of 16 bytes can pass by the L1 cache.
template <int bytes> __device__ void async_copy(const void* from, unsigned to, bool is_inside) {
  auto source = __cvta_generic_to_global(from);
  if constexpr (bytes == 16)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(to), "l"(source), "r"(is_inside ? 16 : 0) : "memory");
  else
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;"
                 :: "r"(to), "l"(source), "n"(bytes), "r"(is_inside ? bytes : 0) : "memory");
}""",
    "bulk_store_wait_but": """\
template <int pending> __device__ void bulk_store_wait_but() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read %0;"
               :: "n"(pending) : "memory");
}""",
}
