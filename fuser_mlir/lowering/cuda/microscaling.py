"""Holds the conversions of 4-bit floats and of bare exponents, which any GPU can run."""

_E2M1 = """\
struct e2m1 { unsigned char bits; };
__device__ e2m1 e2m1_of_bits(unsigned char x) { return {(unsigned char)(x & 15)}; }
__device__ unsigned char bits_of_e2m1(e2m1 x) { return x.bits; }
// The product copies the code to the sign of a float and to the low end of its exponent.
__device__ float widen(e2m1 x) {
  return __uint_as_float(x.bits * 0x10400000u & 0x81c00000u) * 0x1p126f;
}
// The code grows by 2, 1 and then 1/2 for each unit. Beside 2^23 it is rounded to a whole number.
__device__ e2m1 to_e2m1(float x) {
  float a = fabs(x), big = 0x1p23f;
  float code = fmin(fmin(fma(a, 2.f, big), a + (big + 2)), fmin(fma(a, .5f, big + 4), big + 7));
  return {(unsigned char)(__float_as_uint(code) | (x <= 0 ? __float_as_uint(x) >> 28 & 8 : 0))};
}"""

_E8M0 = """\
struct e8m0 { unsigned char bits; };
// The first code is a subnormal float, and the last one is NaN.
__device__ float widen(e8m0 x) {
  return __uint_as_float(unsigned(x.bits) << 23 | (x.bits == 0 || x.bits == 255) << 22);
}
__device__ e8m0 to_e8m0(float x) {
  unsigned a = __float_as_uint(x) & 0x7fffffff;
  return {(unsigned char)(a >= 0x7f800000 ? 255 : a + 0x3fffff + (a >= 0x800000) >> 23)};
}"""


def _pack(name: str) -> str:
    return (
        f"template <int N> __device__ Vector<{name}, N> pack_{name}(Vector<float, N> x) {{\n"
        f"  Vector<{name}, N> r;\n"
        "#pragma unroll\n"
        f"  for (int i = 0; i < N; ++i) r.lane[i] = to_{name}(x.lane[i]);\n"
        "  return r;\n}"
    )


DEFINITIONS = {
    "e2m1|to_e2m1|e2m1_of_bits|bits_of_e2m1": _E2M1,
    "pack_e2m1": _pack("e2m1"),
    "e8m0|to_e8m0": _E8M0,
    "pack_e8m0": _pack("e8m0"),
}
