"""Spells the tensor cores' instructions in CUDA. Each form that a kernel uses gets a function."""

from typing import NamedTuple

from fuser_mlir.dialects import nv
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_SPELLING, DType
from fuser_mlir.lowering.value_types import dtype_of

_PTX_TYPES = {
    DType.BF16: "bf16",
    DType.F16: "f16",
    DType.F32: "tf32",
    DType.F8E4M3: "e4m3",
    DType.F8E5M2: "e5m2",
    DType.I8: "s8",
    DType.U8: "u8",
}
_SUM_TYPES = {DType.F32: ("f32", "float", "f"), DType.I32: ("s32", "int", "r")}
"""A sum's type has a name in PTX, one in C++, and a constraint."""
_TERM_BYTES = 32
_SWIZZLE_MODES = {0: 0, 128: 1, 64: 2, 32: 3}

# Each definition comes after those that it uses.
DEFINITIONS = {
    "Quads": """\
// 8-bit values, four to a register.
template <class T, int N> struct alignas(N % 16 ? N % 8 ? 4 : 8 : 16) Quads {
  unsigned word[(N + 3) / 4];
  __device__ T get(int i) const { return bit_cast<T>((unsigned char)(word[i / 4] >> i % 4 * 8)); }
  __device__ void set(int i, T x) {
    unsigned bits = bit_cast<unsigned char>(x);
    word[i / 4] = word[i / 4] & ~(0xffu << i % 4 * 8) | bits << i % 4 * 8;
  }
};""",
    "round_to_tf32": """\
__device__ float round_to_tf32(float x) {
  unsigned r; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r) : "f"(x)); return __uint_as_float(r);
}""",
    "pin_registers": """\
// The C++ compiler thinks that a wgmma ends where it starts. This keeps the uses of its registers
// on their side of a fence or a wait.
__device__ void pin_registers(float& x) { asm volatile("" : "+f"(x) :: "memory"); }
__device__ void pin_registers(int& x) { asm volatile("" : "+r"(x) :: "memory"); }
__device__ void pin_registers(unsigned& x) { asm volatile("" : "+r"(x) :: "memory"); }
template <class T, int N> __device__ __forceinline__ void pin_registers(T (&words)[N]) {
#pragma unroll
  for (T& word : words) pin_registers(word);
}""",
    "matrix_descriptor": """\
// Only the buffer's address is masked, so a constant step along it stays one uniform addition.
__device__ unsigned long long matrix_descriptor(
    const void* buffer, unsigned chunk, unsigned low, unsigned long long high) {
  return high << 32 | (shared_address(buffer) & 0x3ffff) / 16 + low + chunk;
}""",
}

FENCE = 'asm volatile("wgmma.fence.sync.aligned;" ::: "memory");'
STATEMENTS = {"nv.wgmma_commit": 'asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");'}


class Function(NamedTuple):
    name: str
    definition: str


def wait(op: nv.WgmmaWaitOp) -> str:
    return f'asm volatile("wgmma.wait_group.sync.aligned {op.pending.data};" ::: "memory");'


def descriptor(op: nv.DescriptorOp, buffer: str, chunk: str) -> str:
    mode = _SWIZZLE_MODES[op.swizzle.data if op.swizzle else 0]
    low, high = op.leading.data // 16 << 16, mode << 30 | op.stride.data // 16
    return f"matrix_descriptor({buffer}, {chunk}, {low:#x}, {high:#x})"


def mma(op: nv.MmaOp) -> Function:
    """The function takes pointers to the first register of the sums and of each operand."""
    left, right = dtype_of(op.left), dtype_of(op.right)
    total, c_type, constraint = _SUM_TYPES[dtype_of(op.sums)]
    types = f"{_PTX_TYPES[left]}.{_PTX_TYPES[right]}"
    instruction = f"mma.sync.aligned.m16n8k{_TERM_BYTES // left.itemsize}.row.col"
    name, word = f"mma_{types.replace('.', '_')}", _word_type(left)
    return Function(
        name,
        f"__device__ __forceinline__ void {name}(\n"
        f"    {c_type}* d, const {word}* a, const {word}* b) {{\n"
        f'  asm volatile("{instruction}.{total}.{types}.{total}"\n'
        f'      " {_slots(0, 4)}, {_slots(4, 4)}, {_slots(8, 2)}, {_slots(0, 4)};"\n'
        f"      : {_sums(constraint, 4)}\n"
        f"      : {_words('a', 4, left)}, {_words('b', 2, right)});\n}}",
    )


def wgmma(op: nv.WgmmaOp) -> Function:
    """The function takes the op's operands in their order, with a pointer for each fragment."""
    left, right = DTYPE_BY_SPELLING[op.left_type.data], DTYPE_BY_SPELLING[op.right_type.data]
    total, c_type, constraint = _SUM_TYPES[dtype_of(op.sums)]
    count, in_registers = op.columns.data // 2, len(op.left) == 2
    turned = [int(flag is not None) for flag in (op.transpose_left, op.transpose_right)]
    form = f"m64n{op.columns.data}k{_TERM_BYTES // left.itemsize}"
    form += f".{total}.{_PTX_TYPES[left]}.{_PTX_TYPES[right]}"
    name = f"wgmma_{form.replace('.', '_')}_{'r' if in_registers else 'nt'[turned[0]]}"
    name += "nt"[turned[1]]
    signs = [1, 1] if left.is_float else []
    transposes = turned[in_registers:] if left.itemsize == 2 else []
    options = "".join(f", {number}" for number in (*signs, *transposes))
    a_type, a_slots, a_inputs = (
        (f"const {_word_type(left)}*", _slots(count + 2, 4), _words("a", 4, left))
        if in_registers
        else ("unsigned long long", f"%{count + 2}", '"l"(a)')
    )

    def statement(access: str) -> str:
        return (
            f'asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{count}, 0;"\n'
            f'      " wgmma.mma_async.sync.aligned.{form}"\n'
            f'      " {_slots(0, count)},"\n'
            f'      " {a_slots}, %{count + 1}, p{options}; }}"\n'
            f"      : {_sums(constraint, count, access)}\n"
            f'      : "r"(accumulate), "l"(b), {a_inputs});'
        )

    body = statement("+")
    if op.fresh:  # ptxas would wait for earlier products in order to fill registers that are read
        name, body = f"{name}_fresh", f"if (accumulate) {body}\n  else {statement('=')}"
    return Function(
        name,
        f"__device__ __forceinline__ void {name}(\n"
        f"    {c_type}* d, int accumulate, unsigned long long b, {a_type} a) {{\n  {body}\n}}",
    )


def _slots(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{slot}" for slot in range(first, first + count)) + "}"


def _sums(constraint: str, count: int, access: str = "+") -> str:
    return ", ".join(f'"{access}{constraint}"(d[{position}])' for position in range(count))


def _word_type(dtype: DType) -> str:
    return "float" if dtype is DType.F32 else "unsigned"


def _words(name: str, count: int, dtype: DType) -> str:
    word = "__float_as_uint({}[{}])" if dtype is DType.F32 else "{}[{}]"
    return ", ".join(f'"r"({word.format(name, position)})' for position in range(count))
