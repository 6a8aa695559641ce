"""Spells `ldmatrix` and `stmatrix` in CUDA. Each form that a kernel uses gets a function."""

from fuser_mlir.dialects import nv
from fuser_mlir.lowering.cuda.tensor_cores import Function


def matrix_copy(op: nv.MatrixCopyOp) -> Function:
    """The function takes the address of the lane's row, and a pointer to the first register."""
    count, loads = op.count.data, isinstance(op, nv.LoadMatrixOp)
    form = f"x{count}{'.trans' if op.transposed else ''}"
    name = f"{op.name.removeprefix('nv.')}_{form.replace('.', '_')}"
    slots = "{" + ", ".join(f"%{slot}" for slot in range(count)) + "}"
    words = ", ".join(f'"{"=" * loads}r"(words[{word}])' for word in range(count))
    instruction = f"{'ld' if loads else 'st'}matrix.sync.aligned.m8n8.{form}.shared.b16"
    operands = f"{slots}, [%{count}]" if loads else f"[%{count}], {slots}"
    constraints = f': {words} : "r"(row)' if loads else f':: {words}, "r"(row)'
    return Function(
        name,
        f"__device__ __forceinline__ void {name}(unsigned row, void* registers) {{\n"
        f"  unsigned words[{count}];\n"
        + "  memcpy(words, registers, sizeof words);\n" * (not loads)
        + f'  asm volatile("{instruction} {operands};"\n      {constraints} : "memory");\n'
        + "  memcpy(registers, words, sizeof words);\n" * loads
        + "}",
    )
