"""Lists the subset of `gpu`-stage IR that the CUDA printer and the simulator implement.

A row lists an op with the types on which both give it MLIR's meaning. Unsigned ops are listed only
where the C++ type is unsigned too, or where their spelling casts the operands.

In short, a kernel may use:

- `i32`, `i64` and `index` with the signed ops, `ui64` with the unsigned ones, and `i1` with logic
  and unsigned comparisons. `divui`, `remui` and `shrui` take all but `i1`. Integers of 8 and 16
  bits convert to and from `i32`.
- Arithmetic on `f32` and `f64`, and the predicates `oeq`, `une`, `olt`, `ole`, `ogt` and `oge`.
  Narrower floats convert to and from `f32`.
- Vectors of 2, 4, 8 or 16 elements in loads, stores, `truncf` and a broadcast of zero.
- Buffers of one axis, in global, `"shared"` or `"local"` memory. Shared ones do not overlap.
- Products that sum 32 bytes of terms: `bf16`, `f16`, `f32` read as TF32 and the two 8-bit floats
  into `f32`, and `i8` and `ui8` into `i32`. Only sm_90 has `wgmma`.
- `scf.for` with `index` bounds, a positive constant step and no `iter_args`, and `scf.if` with at
  most one result.

An `f4E2M1FN` takes a byte, and a kernel sees a pair, `f4E2M1FNx2`, as a `ui8`.
"""

from collections import defaultdict
from itertools import product

from fuser_mlir.domain.tables.dtypes import DType

SIZE_PARAMETERS = "nv.sizes"
"""This attribute of a `gpu.func` names the symbols of its trailing `index` arguments."""
INDEX_BITS = "nv.index_bits"
SHARED_BYTES = "nv.shared_bytes"
UNROLL = "nv.unroll"

SIGNATURES: dict[str, list[str]] = defaultdict(list)
"""This maps an op's name, followed by any predicate or function, to the types that it takes.

In a row, `integer` stands for i32, i64 or index, and `...` for any further operands.
"""

_FP8, _BYTES = (DType.F8E4M3, DType.F8E5M2), (DType.I8, DType.U8)
PRODUCT_TYPES = [
    *((dtype, dtype, DType.F32) for dtype in (DType.BF16, DType.F16, DType.F32)),
    *product(_FP8, _FP8, [DType.F32]),
    *product(_BYTES, _BYTES, [DType.I32]),
]
"""The tensor cores take these types for the left operand, the right one and the sums."""


def _allow(op: str, variants: str, signature: str, **choices: str) -> None:
    """Adds `op` + each variant, with each choice of words for the fields of the signature."""
    combinations = product(*(words.split() for words in choices.values()))
    rows = [signature.format(**dict(zip(choices, choice, strict=True))) for choice in combinations]
    for variant in variants.split():
        SIGNATURES[op + variant] += rows


_TYPES = [dtype for dtype in DType if dtype is not DType.F4E2M1X2]
_FLOATS = "f32 f64"
_NARROW = " ".join(str(dtype) for dtype in DType if dtype.is_reduced_float)
_PACKED = " ".join(str(dtype) for dtype in _TYPES if dtype.is_reduced_float or dtype.itemsize == 1)
_SIGNED = "i32 i64 index"
_DATA_INTEGERS = "i32 i64 ui64"
_INTEGERS = f"{_SIGNED} ui64"
_ELEMENTS = " ".join(map(str, _TYPES))
_SCALARS = f"{_ELEMENTS} index"
_MEMORIES = "global shared local"
_UNARY, _BINARY, _COMPARISON = "({T}) -> ({T})", "({T}, {T}) -> ({T})", "({T}, {T}) -> (i1)"
_CAST = "({S}) -> ({T})"

_allow("arith.", "constant", "() -> ({T})", T=f"i1 {_SIGNED} {_FLOATS} {_NARROW}")
_allow("arith.", "select", "(i1, {T}, {T}) -> ({T})", T=_SCALARS)

_allow("arith.", "addi subi muli divui remui shli shrui", _BINARY, T=_INTEGERS)
_allow("arith.", "divsi remsi floordivsi minsi maxsi shrsi", _BINARY, T=_SIGNED)
_allow("arith.", "minui maxui", _BINARY, T="ui64")
_allow("arith.", "andi ori xori", _BINARY, T=f"i1 {_INTEGERS}")
_allow("math.", "absi", _UNARY, T="i32 i64")
_allow("arith.cmpi ", "eq ne", _COMPARISON, T=f"i1 {_INTEGERS}")
_allow("arith.cmpi ", "slt sle sgt sge", _COMPARISON, T=_SIGNED)
_allow("arith.cmpi ", "ult ule ugt uge", _COMPARISON, T="i1 ui64")

_allow("arith.", "negf", _UNARY, T=_FLOATS)
_allow("arith.", "addf subf mulf divf maximumf minimumf", _BINARY, T=_FLOATS)
_allow("arith.cmpf ", "oeq une olt ole ogt oge", _COMPARISON, T=_FLOATS)
_allow("math.", "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf", _UNARY, T=_FLOATS)
_allow("math.", "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", _UNARY, T=_FLOATS)
_allow("math.", "absf ceil floor trunc roundeven", _UNARY, T=_FLOATS)
_allow("math.", "atan2 copysign powf", _BINARY, T=_FLOATS)
_allow("math.", "fma", "({T}, {T}, {T}) -> ({T})", T=_FLOATS)

_allow("arith.", "extf", _CAST, S=_NARROW, T="f32")
_allow("arith.", "extf", "(f32) -> (f64)")
_allow("arith.", "truncf", "(f64) -> (f32)")
_allow("arith.", "truncf", _CAST, S="f32", T=_NARROW)
_allow("arith.", "truncf", "(vector<f32>) -> (vector<{T}>)", T=_NARROW)
_allow("arith.", "extsi", _CAST, S="i32", T="i64 ui64")
_allow("arith.", "extui", _CAST, S="i1", T=_DATA_INTEGERS)
_allow("arith.", "trunci", _CAST, S="i64 ui64", T="i32")
_allow("arith.", "extsi", _CAST, S="i8 i16", T="i32")
_allow("arith.", "extui", _CAST, S="ui8 ui16", T="i32")
_allow("arith.", "trunci", _CAST, S="i32", T="i8 ui8 i16 ui16")
_allow("arith.", "bitcast", "(i64) -> (ui64)")
_allow("arith.", "bitcast", "(ui64) -> (i64)")
for _pair in (("f32", "i32"), ("i32", "f32"), ("f64", "i64"), ("i64", "f64")):
    _allow("arith.", "bitcast", "({}) -> ({})".format(*_pair))
_allow("arith.", "index_cast", _CAST, S="index", T=_DATA_INTEGERS)
_allow("arith.", "index_cast", _CAST, S="i32 i64", T="index")
_allow("arith.", "sitofp", _CAST, S="i32 i64", T=_FLOATS)
_allow("arith.", "uitofp", _CAST, S="i1 ui64", T=_FLOATS)
_allow("arith.", "fptosi", _CAST, S=_FLOATS, T="i32 i64")
_allow("arith.", "fptoui", _CAST, S=_FLOATS, T="ui64")

for _whole in (DType.C64, DType.C128):
    _allow("complex.", "create", f"({_whole.real}, {_whole.real}) -> ({_whole})")
    _allow("complex.", "re im", f"({_whole}) -> ({_whole.real})")

_allow("memref.", "alloca", "() -> (local<{T}>)", T=_ELEMENTS)
_allow("memref.", "load", "({M}<{T}>, index) -> ({T})", M=_MEMORIES, T=_ELEMENTS)
_allow("memref.", "store", "({T}, {M}<{T}>, index) -> ()", M=_MEMORIES, T=_ELEMENTS)
_allow("vector.", "load", "({M}<{T}>, index) -> (vector<{T}>)", M=_MEMORIES, T=_ELEMENTS)
_allow("vector.", "store", "(vector<{T}>, {M}<{T}>, index) -> ()", M=_MEMORIES, T=_ELEMENTS)
_allow("vector.", "broadcast", "({T}) -> (vector<{T}>)", T=_ELEMENTS)

_allow("scf.", "for", "(index, index, index) -> ()")
_allow("scf.", "if", "(i1) -> ()")
_allow("scf.", "if", "(i1) -> ({T})", T=_SCALARS)
_allow("scf.", "if", "(i1) -> (vector<{T}>)", T=_ELEMENTS)
_allow("scf.", "yield", "() -> ()")
_allow("scf.", "yield", "({T}) -> ()", T=_SCALARS)
_allow("scf.", "yield", "(vector<{T}>) -> ()", T=_ELEMENTS)
_allow("gpu.", "thread_id block_id", "() -> (index)")
_allow("gpu.", "barrier return", "() -> ()")

_allow("nv.intrinsic ", "erfc erfinv erfcinv lgamma", _UNARY, T=_FLOATS)
_allow("nv.intrinsic ", "fmod hypot nextafter div_invariant", _BINARY, T=_FLOATS)
_allow("nv.intrinsic ", "gcd integer_power", _BINARY, T=_DATA_INTEGERS)
_allow("nv.intrinsic ", "round_as_bf16", _UNARY, T="f32")
_allow("nv.intrinsic ", "ex2_approx_ftz rcp_approx_ftz rcp_approx rsqrt_approx", _UNARY, T="f32")
_allow("nv.intrinsic ", "round_to_tf32", _UNARY, T="f32")
_allow("nv.intrinsic ", "div_full", _BINARY, T="f32")
_allow("nv.intrinsic ", "round_to_odd", _CAST, S=f"f64 {_DATA_INTEGERS}", T="f32")
_allow("nv.intrinsic ", "e2m1_of_bits", f"(ui8) -> ({DType.F4E2M1})")
_allow("nv.intrinsic ", "bits_of_e2m1", f"({DType.F4E2M1}) -> (ui8)")
_allow("nv.intrinsic ", "field_minus", "(i32, i32, i32, f32) -> (f32)")
_allow("nv.intrinsic ", "philox", "(i64, i64, i64, i32) -> (i32)")

_allow("nv.", "shuffle", _UNARY, T=_SCALARS)
_allow("nv.", "shuffle_from", "({T}, integer) -> ({T})", T=_SCALARS)
_allow("nv.", "shared", "() -> (shared<{T}>)", T=_ELEMENTS)
_allow("nv.", "forget", "(local<{T}>) -> ()", T=_PACKED)
_allow("nv.", "checked_index", "({T}, index) -> (index)", T=_INTEGERS)
_ATOMICS = "atomic_add atomic_mul atomic_max atomic_min"
_allow("nv.", _ATOMICS, "({T}, global<{T}>, {I}) -> ()", T=f"{_DATA_INTEGERS} {_FLOATS}", I=_SIGNED)
_allow("nv.", _ATOMICS, "(i32, shared<i32>, {I}) -> ()", I=_SIGNED)
_allow("nv.", "atomic_add", "(vector<f32>, global<f32>, index) -> ()")
_allow("nv.", "cluster_rank", "() -> (index)")
_allow("nv.", "cluster_arrive cluster_wait grid_barrier proxy_fence bulk_store_wait", "() -> ()")
_allow("nv.", "remote_store", "({T}, shared<{T}>, index, index) -> ()", T=_ELEMENTS)
_allow("nv.", "mbarrier_init mbarrier_wait_parity", "(shared<i64>, integer, integer) -> ()")
_allow("nv.", "mbarrier_arrive", "(shared<i64>, integer) -> ()")
_allow("nv.", "mbarrier_wait", "(shared<i64>, integer, local<i32>) -> ()")
_allow("nv.", "warp_barrier set_registers wgmma_commit", "() -> ()")
_allow("nv.", "named_barrier named_arrive", "(integer) -> ()")

_GLOBAL, _SHARED, _SLOT = "global<{T}>, integer", "shared<{T}>, integer", "shared<i64>, integer"
_allow("nv.", "bulk_load", f"({_GLOBAL}, {_SHARED}, integer, {_SLOT}) -> ()", T=_ELEMENTS)
_allow("nv.", "bulk_store", f"({_SHARED}, {_GLOBAL}, integer) -> ()", T=_ELEMENTS)
_allow("nv.", "async_copy", f"({_GLOBAL}, {_SHARED}, i1) -> ()", T=_ELEMENTS)
_allow("nv.", "async_commit async_wait", "() -> ()")
_MATRIX = f"({_SHARED}, local<{{T}}>, integer) -> ()"
_allow("nv.", "load_matrix store_matrix", _MATRIX, T=f"{_NARROW} i8 ui8 f32 i32")
_MAPPED = " ".join(str(dtype) for dtype in _TYPES if dtype.itemsize <= 8)
_allow("nv.", "tensor_map", "(global<{T}>) -> (map)", T=_MAPPED)
for _rank in range(1, 6):
    _allow("nv.", "tile_load", f"(map, {_SHARED}, {_SLOT}{', integer' * _rank}) -> ()", T=_MAPPED)
    _allow("nv.", "tile_store", f"(map, {_SHARED}{', integer' * _rank}) -> ()", T=_MAPPED)

for _left, _right, _sums in PRODUCT_TYPES:
    _fragments = (f"local<{dtype}>, integer" for dtype in (_sums, _left, _right))
    _allow("nv.", "mma", f"({', '.join(_fragments)}) -> ()")
_OPERANDS = " ".join(dict.fromkeys(str(types[0]) for types in PRODUCT_TYPES))
_WGMMA = {"S": "f32 i32", "D": "i64 ui64"}
_allow("nv.", "descriptor", f"({_SHARED}) -> ({{D}})", T=_ELEMENTS, D=_WGMMA["D"])
_allow("nv.", "wgmma", "(local<{S}>, integer, i1, {D}, {D}) -> ()", **_WGMMA)
_allow(
    "nv.",
    "wgmma",
    "(local<{S}>, integer, i1, {D}, local<{T}>, integer) -> ()",
    T=_OPERANDS,
    **_WGMMA,
)
_allow("nv.", "wgmma_fence wgmma_wait", "(...) -> ()")
