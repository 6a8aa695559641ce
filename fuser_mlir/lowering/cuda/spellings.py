"""These tables say how CUDA C++ spells each type, op and constant."""

import math

import numpy as np

from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.cuda import bulk_copies as cuda_bulk_copies
from fuser_mlir.lowering.cuda import tensor_cores
from fuser_mlir.lowering.cuda.support import LONG_FUNCTIONS, PERIODIC_FUNCTIONS

C_TYPES = {
    DType.BOOL: "bool",
    DType.I8: "signed char",
    DType.U8: "unsigned char",
    DType.I16: "short",
    DType.U16: "unsigned short",
    DType.I32: "int",
    DType.I64: "long long",
    DType.U64: "unsigned long long",
    DType.F4E2M1: "e2m1",
    DType.F8E8M0: "e8m0",
    DType.F8E4M3: "e4m3",
    DType.F8E5M2: "e5m2",
    DType.F16: "f16",
    DType.BF16: "bf16",
    DType.F32: "float",
    DType.F64: "double",
    DType.C64: "Complex<float>",
    DType.C128: "Complex<double>",
}

# {0}, {1}, ... are the operands, {T} the result's type and {U} the first operand's unsigned type.
_FUNCTIONS = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt asin acos atan sinh cosh tanh "
    "asinh acosh atanh erf ceil floor trunc"
).split()
EXPRESSIONS = {
    **{f"math.{name}": name + "({0})" for name in _FUNCTIONS},
    "math.roundeven": "rint({0})",
    "math.atan2": "atan2({0}, {1})",
    "math.copysign": "copysign({0}, {1})",
    "math.powf": "pow({0}, {1})",
    "math.absf": "fabs({0})",
    "math.absi": "{T}({0} < 0 ? -{U}({0}) : {0})",
    "math.fma": "fma({0}, {1}, {2})",
    "arith.negf": "-({0})",
    "arith.addf": "{0} + {1}",
    "arith.subf": "{0} - {1}",
    "arith.mulf": "{0} * {1}",
    "arith.divf": "{0} / {1}",
    "arith.maximumf": "maximum({0}, {1})",
    "arith.minimumf": "minimum({0}, {1})",
    "arith.addi": "{U}({0}) + {1}",
    "arith.subi": "{U}({0}) - {1}",
    "arith.muli": "{U}({0}) * {1}",
    "arith.divsi": "{0} / {1}",
    "arith.remsi": "{0} % {1}",
    "arith.divui": "{U}({0}) / {U}({1})",
    "arith.remui": "{U}({0}) % {U}({1})",
    "arith.floordivsi": "floor_div({0}, {1})",
    "arith.minsi": "{0} < {1} ? {0} : {1}",
    "arith.maxsi": "{0} > {1} ? {0} : {1}",
    "arith.minui": "{0} < {1} ? {0} : {1}",
    "arith.maxui": "{0} > {1} ? {0} : {1}",
    "arith.shli": "{U}({0}) << {1}",
    "arith.shrsi": "{0} >> {1}",
    "arith.shrui": "{U}({0}) >> {1}",
    "arith.andi": "{0} & {1}",
    "arith.ori": "{0} | {1}",
    "arith.xori": "{0} ^ {1}",
    "arith.select": "{0} ? {1} : {2}",
    **{
        f"arith.{name}": "{T}({0})"
        for name in "extf truncf extsi extui trunci sitofp uitofp index_cast".split()
    },
    "nv.shuffle_from": "__shfl_sync(~0u, {0}, {1})",
    "arith.fptoui": "{0} != {0} ? 0 : __double2ull_rz({0})",
    "complex.create": "{{{0}, {1}}}",
    "complex.re": "{0}.re",
    "complex.im": "{0}.im",
    "nv.cluster_rank": "__clusterRelativeBlockRank()",
}
# These rows are for one result type, and come before the above. Indices are proved not to overflow.
SPECIAL_EXPRESSIONS = {
    ("arith.addi", "index"): "{0} + {1}",
    ("arith.subi", "index"): "{0} - {1}",
    ("arith.muli", "index"): "{0} * {1}",
    **{(f"math.{name}", "f64"): name + "_call({0})" for name in LONG_FUNCTIONS},
    **{(f"math.{name}", "f32"): name + "_near({0})" for name in PERIODIC_FUNCTIONS},
    ("math.atan2", "f64"): "atan2_call({0}, {1})",
    ("math.powf", "f64"): "pow_call({0}, {1})",
    ("arith.extf", "f32"): "widen({0})",
    **{("arith.truncf", str(t)): f"to_{C_TYPES[t]}({{0}})" for t in DType if t.is_reduced_float},
    ("arith.fptosi", "i32"): "to_int({0})",
    ("arith.fptosi", "i64"): "{0} != {0} ? 0 : __double2ll_rz({0})",
}
STATEMENTS = {
    **cuda_bulk_copies.STATEMENTS,
    **tensor_cores.STATEMENTS,
    "gpu.barrier": "__syncthreads();",
    "nv.warp_barrier": "__syncwarp();",
    "nv.atomic_add": "atomic_add(&{1}[{2}], {0});",
    "nv.atomic_mul": "atomic_mul(&{1}[{2}], {0});",
    "nv.atomic_max": "atomic_max(&{1}[{2}], {0});",
    "nv.atomic_min": "atomic_min(&{1}[{2}], {0});",
    "nv.cluster_wait": "__cluster_barrier_wait();",
    "nv.forget": "forget({0});",
    "nv.grid_barrier": "grid_barrier();",
    "nv.remote_store": "*(decltype({1}))__cluster_map_shared_rank(&{1}[{2}], {3}) = {0};",
}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def integer_literal(value: int, c_type: str) -> str:
    if c_type == "bool":
        return "true" if value else "false"
    suffix = "" if c_type == "int" else "ll"
    if value in (-(1 << 31), -(1 << 63)):  # its magnitude is no literal of the type
        return f"({value + 1}{suffix} - 1)"
    return f"{value}{suffix}" if value >= 0 else f"({value}{suffix})"


def float_literal(value: float, dtype: DType) -> str:
    bits = int(convert(value, dtype).view(f"u{dtype.itemsize}"))
    if dtype.is_reduced_float:
        return f"{C_TYPES[dtype]}{{{bits:#x}}}"
    if not math.isfinite(value):
        return (
            f"__uint_as_float({bits:#x})"
            if dtype is DType.F32
            else f"__longlong_as_double({bits:#x})"
        )
    text = f"{np.float32(value)!s}f" if dtype is DType.F32 else repr(value)
    return f"({text})" if text.startswith("-") else text
