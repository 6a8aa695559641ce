"""Holds the few definitions that generated CUDA needs, since NVRTC reads headers slowly.

A kernel gets a definition if its text, or that of a definition that it gets, has the name.
"""

import re

from fuser_mlir.lowering.cuda import atomics, microscaling, tensor_cores, tile_copies
from fuser_mlir.lowering.cuda import bulk_copies as cuda_bulk_copies
from fuser_mlir.lowering.cuda import index_checks as cuda_index_checks

LONG_FUNCTIONS = (
    "exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
).split()
"""In f64 these are called, not inlined: a copy for each unrolled use is slow to compile."""
PERIODIC_FUNCTIONS = ("sin", "cos", "tan")
"""In f32 these call out for the range reduction of a huge angle, and inline the usual path."""

_PAIRS = """\
// 16-bit values, two to a register.
template <class T, int N> struct alignas(N % 8 ? N % 4 ? 4 : 8 : 16) Pairs {
  unsigned word[(N + 1) / 2];
  __device__ T get(int i) const { return {(unsigned short)(word[i / 2] >> i % 2 * 16)}; }
  __device__ void set(int i, T x) {
    word[i / 2] = word[i / 2] & 0xffff0000u >> i % 2 * 16 | unsigned(x.bits) << i % 2 * 16;
  }
};"""

_FORGET = """\
// Adds a zero that the compiler cannot know to be one.
template <class Words> __device__ void forget(Words& x) {
  unsigned bytes;
  asm volatile("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
#pragma unroll
  for (unsigned& word : x.word) word += bytes >> 31;
}"""

_PHILOX = """\
// One word of Philox4x32-10. Calls that differ only in `word` share their rounds once inlined.
__device__ __forceinline__ int philox(long long seed, long long offset, long long block, int word) {
  unsigned k0 = seed, k1 = seed >> 32, c0 = offset, c1 = offset >> 32, c2 = block, c3 = block >> 32;
#pragma unroll
  for (int i = 0; i < 10; ++i, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    unsigned long long first = 0xD2511F53ull * c0, second = 0xCD9E8D57ull * c2;
    c0 = unsigned(second >> 32) ^ c1 ^ k0, c1 = unsigned(second);
    c2 = unsigned(first >> 32) ^ c3 ^ k1, c3 = unsigned(first);
  }
  return word == 0 ? c0 : word == 1 ? c1 : word == 2 ? c2 : c3;
}"""

_AWAIT_EARLIER_KERNELS = """\
// In a graph, a kernel may start while the one before it is finishing. The loop runs once: without
// it, the assembler moves the loads of read-only inputs ahead of the wait.
__device__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .s64 now; .reg .pred never; again: griddepcontrol.wait;"
      "mov.s64 now, %clock64; setp.lt.s64 never, now, 0; @never bra.uni again; }" ::: "memory");
#endif
}"""

_GRID_BARRIER = """\
// A cooperative launch provides a counter. A barrier's arrivals add up to 2^31: the top bit flips.
__device__ void grid_barrier() {
  __syncthreads();
  if (threadIdx.x + threadIdx.y + threadIdx.z == 0) {
    unsigned low, high;
    asm("mov.u32 %0, %%envreg2; mov.u32 %1, %%envreg1;" : "=r"(low), "=r"(high));
    unsigned* counter = (unsigned*)((unsigned long long)high << 32 | low) + 1;
    unsigned others = gridDim.x * gridDim.y * gridDim.z - 1;
    __threadfence();
    bool is_first = blockIdx.x + blockIdx.y + blockIdx.z == 0;
    unsigned before = atomicAdd(counter, is_first ? 0x80000000u - others : 1);
    while (!((before ^ *(volatile unsigned*)counter) >> 31)) {}
    __threadfence();
  }
  __syncthreads();
}"""

_COMPLEX = """\
template <class T> struct Complex { T re, im; };
template <class T> __device__ Complex<T> __shfl_xor_sync(unsigned mask, Complex<T> z, int flip) {
  return {__shfl_xor_sync(mask, z.re, flip), __shfl_xor_sync(mask, z.im, flip)};
}
template <class T> __device__ Complex<T> __shfl_sync(unsigned mask, Complex<T> z, int lane) {
  return {__shfl_sync(mask, z.re, lane), __shfl_sync(mask, z.im, lane)};
}"""

_INTEGER_POWER = """\
template <class T> __device__ T integer_power(T base, T exponent) {
  if (exponent < T(1) && exponent) return base == 1 || base == T(-1) ? exponent & 1 ? base : 1 : 0;
  unsigned long long power = 1, square = base;
  for (; exponent; exponent >>= 1, square *= square) power *= exponent & 1 ? square : 1;
  return T(power);
}"""

_GCD = """\
template <class T> __device__ T gcd(T a, T b) {
  unsigned long long x = a, y = b;
  if (a < T(1)) x = -x;
  if (b < T(1)) y = -y;
  while (y) { unsigned long long rest = x % y; x = y; y = rest; }
  return T(x);
}"""

_TO_INT = """\
// NaN gives 0, which the hardware sees to only for a float.
__device__ int to_int(float x) {
  int r; asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(r) : "f"(x)); return r;
}
__device__ int to_int(double x) { return x != x ? 0 : __double2int_rz(x); }"""

_ROUND_AS_BF16 = """\
// A pair of bf16 whose lower half is zero has the bits of an f32.
__device__ float round_as_bf16(float x) {
  unsigned pair; asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
  return __uint_as_float(pair);
}"""

_FIELD_MINUS = """\
// Returns (word >> shift & mask) - zero for a mask of up to 8 bits, which stay where they are: they
// join the mantissa of a power of two that gives the lowest of them the weight 1.
__device__ __forceinline__ float field_minus(int word, int shift, int mask, float zero) {
  int low = shift & 15, power = 150 - low << 23, sum;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(sum)
      : "r"(word >> (shift & 16)), "r"(mask << low), "r"(power));
  return __int_as_float(sum) - (__int_as_float(power) + zero);
}"""

_DIV_INVARIANT = """\
// Corrects a product with the reciprocal by its exact remainder. All that depends on b alone is
// shared once inlined. Scaling b to about 1 keeps the remainder in range, so no branch is needed.
__device__ __forceinline__ float div_invariant(float a, float b) {
  int bits = __float_as_int(b), exponent = bits & 0x7f800000;
  int inverse = exponent < 0x7e000000 ? 0x7e800000 - exponent : 0x00800000;
  float scale = __int_as_float(inverse | bits & 0x80000000), d = b * scale, r = 1.f / d;
  float n = a * scale, q = n * r, corrected = fma(fma(d, q, -n), -r, q);
  return corrected == corrected ? corrected : q;  // an infinity makes the remainder NaN
}
__device__ double div_invariant(double a, double b) { return a / b; }"""

_FLOOR_DIV = """\
template <class T> __device__ T floor_div(T a, T b) {
  return a / b - (b > 0 ? a % b < 0 : a % b > 0);
}"""


def _instruction(name: str, instruction: str, arity: int = 1) -> tuple[str, str]:
    names = "ab"[:arity]
    parameters = ", ".join(f"float {n}" for n in names)
    slots = ", ".join(f"%{i}" for i in range(arity + 1))
    inputs = ", ".join(f'"f"({n})' for n in names)
    body = f'float r; asm("{instruction} {slots};" : "=f"(r) : {inputs}); return r;'
    return name, f"__device__ float {name}({parameters}) {{ {body} }}"


def _extreme(name: str, comparison: str, join: str) -> tuple[str, str]:
    """NaN wins, and -0 is less than +0. Equal doubles can differ only in the sign of a zero."""
    return name, (
        f"{_instruction(name, f'{name[:3]}.NaN.f32', 2)[1]}\n"
        f"__device__ double {name}(double a, double b) {{\n"
        f"  long long joined = __double_as_longlong(a) {join} __double_as_longlong(b);\n"
        f"  return a == b ? __longlong_as_double(joined) : a != a || a {comparison} b ? a : b;\n}}"
    )


def _call(name: str, arity: int = 1) -> tuple[str, str]:
    names = "ab"[:arity]
    head = f"double {name}_call({', '.join(f'double {n}' for n in names)})"
    return (
        f"{name}_call",
        f"__device__ __noinline__ {head} {{ return {name}({', '.join(names)}); }}",
    )


def _periodic(name: str) -> tuple[str, str]:
    """The bound is the one at which CUDA's own function changes its path."""
    return f"{name}_near", (
        f"__device__ __noinline__ float {name}_far(float a) {{ return {name}(a); }}\n"
        f"__device__ float {name}_near(float a) {{\n"
        f"  return fabs(a) >= 105615.f ? {name}_far(a) : {name}(a);\n}}"
    )


def _narrow_float(name: str, widen: str) -> list[tuple[str, str]]:
    scalar = (
        f"struct {name} {{ unsigned short bits; }};\n"
        f"__device__ float widen({name} x) {{ {widen} }}\n"
        f"__device__ {name} to_{name}(float x) {{\n"
        f'  {name} r; asm("cvt.rn.{name}.f32 %0, %1;" : "=h"(r.bits) : "f"(x)); return r;\n}}'
    )
    pairs = (
        f"template <int N> __device__ Pairs<{name}, N> pack_{name}(Vector<float, N> x) {{\n"
        f"  Pairs<{name}, N> r;\n"
        "#pragma unroll\n"
        "  for (int i = 0; i < N; i += 2)\n"
        f'    asm("cvt.rn.{name}x2.f32 %0, %1, %2;" : "=r"(r.word[i / 2])\n'
        '        : "f"(x.lane[i + 1]), "f"(x.lane[i]));\n'
        "  return r;\n}"
    )
    return [(f"{name}|to_{name}", scalar), (f"pack_{name}", pairs)]


def _byte_float(name: str, overflows_at: str = "") -> list[tuple[str, str]]:
    """The hardware converts pairs, and saturates. Infinity has the code after the largest one."""

    def carry(value: str) -> str:
        return f"(fabs({value}) >= {overflows_at})" if overflows_at else "0"

    scalar = (
        "#if __CUDA_ARCH__ < 890\n#error 8-bit floats need compute capability 8.9: "
        "on this GPU, use a 16-bit type\n#endif\n"
        f"struct {name} {{ unsigned char bits; }};\n"
        f"__device__ float widen({name} x) {{\n"
        "  unsigned r;\n"
        f'  asm("cvt.rn.f16x2.{name}x2 %0, %1;" : "=r"(r) : "h"((unsigned short)x.bits));\n'
        "  return widen(f16{(unsigned short)r});\n}\n"
        f"__device__ {name} to_{name}(float x) {{\n"
        "  unsigned short r;\n"
        f'  asm("cvt.rn.satfinite.{name}x2.f32 %0, %1, %1;" : "=h"(r) : "f"(x));\n'
        f"  return {{(unsigned char)(r + {carry('x')})}};\n}}"
    )
    vector = (
        f"template <int N> __device__ Vector<{name}, N> pack_{name}(Vector<float, N> x) {{\n"
        f"  Vector<{name}, N> r;\n"
        "#pragma unroll\n"
        "  for (int i = 0; i < N; i += 2) {\n"
        "    unsigned short pair;\n"
        f'    asm("cvt.rn.satfinite.{name}x2.f32 %0, %1, %2;" : "=h"(pair)\n'
        '        : "f"(x.lane[i + 1]), "f"(x.lane[i]));\n'
        f"    pair += {carry('x.lane[i]')} + ({carry('x.lane[i + 1]')} << 8);\n"
        "    ((unsigned short*)r.lane)[i / 2] = pair;\n"
        "  }\n"
        "  return r;\n}"
    )
    return [(f"{name}|to_{name}", scalar), (f"pack_{name}", vector)]


def _round_to_odd(source: str, toward_zero: str, inexact: str) -> str:
    return (
        f"__device__ float round_to_odd({source} x) {{\n"
        f"  float r = {toward_zero}(x);\n"
        f"  return __int_as_float(__float_as_int(r) | ({inexact} != x));\n}}"
    )


# Each definition comes after those that it uses.
_DEFINITIONS = [
    (
        "Vector",
        "template <class T, int N>\n"
        "struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector { T lane[N]; };",
    ),
    ("Pairs", _PAIRS),
    ("forget", _FORGET),
    *_narrow_float("bf16", "return __uint_as_float(unsigned(x.bits) << 16);"),
    *_narrow_float("f16", 'float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x.bits)); return r;'),
    *_byte_float("e4m3"),
    *_byte_float("e5m2", "61440.f"),
    *microscaling.DEFINITIONS.items(),
    ("to_int", _TO_INT),
    ("div_invariant", _DIV_INVARIANT),
    *map(_call, LONG_FUNCTIONS),
    *map(_periodic, PERIODIC_FUNCTIONS),
    _call("atan2", 2),
    _call("pow", 2),
    ("Complex", _COMPLEX),
    ("integer_power", _INTEGER_POWER),
    ("gcd", _GCD),
    (
        "round_to_odd",
        "\n".join(
            [
                _round_to_odd("double", "__double2float_rz", "double(r)"),
                _round_to_odd("long long", "__ll2float_rz", "__float2ll_rz(r)"),
                _round_to_odd("unsigned long long", "__ull2float_rz", "__float2ull_rz(r)"),
                _round_to_odd("int", "__int2float_rz", "__float2int_rz(r)"),
            ]
        ),
    ),
    ("round_as_bf16", _ROUND_AS_BF16),
    ("field_minus", _FIELD_MINUS),
    _instruction("ex2_approx_ftz", "ex2.approx.ftz.f32"),
    _instruction("rcp_approx_ftz", "rcp.approx.ftz.f32"),
    _instruction("rcp_approx", "rcp.approx.f32"),
    _instruction("rsqrt_approx", "rsqrt.approx.f32"),
    _instruction("div_full", "div.full.f32", 2),
    _extreme("maximum", ">", "&"),
    _extreme("minimum", "<", "|"),
    ("floor_div", _FLOOR_DIV),
    (
        "lane_id",
        '__device__ int lane_id() { int r; asm("mov.u32 %0, %%laneid;" : "=r"(r)); return r; }',
    ),
    (
        "bit_cast",
        "template <class T, class S> __device__ T bit_cast(S x) "
        "{ union { S from; T to; } both{x}; return both.to; }",
    ),
    *atomics.DEFINITIONS.items(),
    ("philox", _PHILOX),
    ("await_earlier_kernels", _AWAIT_EARLIER_KERNELS),
    ("grid_barrier", _GRID_BARRIER),
    *cuda_bulk_copies.DEFINITIONS.items(),
    *tile_copies.DEFINITIONS.items(),
    *tensor_cores.DEFINITIONS.items(),
    *cuda_index_checks.DEFINITIONS.items(),
]


def support_code(kernels: str) -> str:
    words = set(re.findall(r"\w+", kernels))
    chosen: list[str] = []
    for names, definition in reversed(_DEFINITIONS):
        if not words.isdisjoint(names.split("|")):
            chosen.insert(0, definition + "\n")
            words.update(re.findall(r"\w+", definition))
    return "".join(chosen) + "\n" * bool(chosen)
