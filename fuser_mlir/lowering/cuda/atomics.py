"""The CUDA of the atomic ops. What the hardware lacks becomes a loop of compare-and-swap."""


def _by_swapping(name: str, combined: str) -> str:
    return (
        f"template <class T> __device__ void {name}(T* place, T x) {{\n"
        f"  atomic_update(place, [x](T old) -> T {{ return {combined}; }});\n}}"
    )


def _extremum(name: str, native: str, function: str) -> str:
    integers = (
        f"__device__ void {name}({type}* place, {type} x) {{ {native}(place, x); }}"
        for type in ("int", "long long", "unsigned long long")
    )
    return "\n".join([_by_swapping(name, f"{function}(old, x)"), *integers])


DEFINITIONS = {
    "atomic_update": """\
template <int bytes> struct Bits { using type = unsigned; };
template <> struct Bits<8> { using type = unsigned long long; };
template <class T, class F> __device__ void atomic_update(T* place, F update) {
  using B = typename Bits<sizeof(T)>::type;
  for (B old = *(volatile B*)place;;) {
    B wanted = bit_cast<B>(update(bit_cast<T>(old)));
    B found = wanted == old ? old : atomicCAS((B*)place, old, wanted);
    if (found == old) return;
    old = found;
  }
}""",
    "atomic_add": """\
template <class T> __device__ void atomic_add(T* sum, T x) { atomicAdd(sum, x); }
__device__ void atomic_add(long long* sum, long long x) {
  atomicAdd((unsigned long long*)sum, (unsigned long long)x);
}
// In a kernel with a fence, atomicAdd would send the old value back although nothing reads it.
__device__ void atomic_add(float* sum, float x) {
  asm volatile("red.global.add.f32 [%0], %1;" :: "l"(sum), "f"(x));
}
template <int N> __device__ void atomic_add(float* sum, Vector<float, N> vector) {
  const float* x = (const float*)&vector;
#if __CUDA_ARCH__ >= 900
  if constexpr (N == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                 :: "l"(sum), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
    return;
  }
#endif
#pragma unroll
  for (int i = 0; i < N; ++i) atomic_add(sum + i, x[i]);
}""",
    "atomic_mul": _by_swapping("atomic_mul", "old * x"),
    "atomic_max": _extremum("atomic_max", "atomicMax", "maximum"),
    "atomic_min": _extremum("atomic_min", "atomicMin", "minimum"),
}
