"""Fused multiply-adds are chosen here, so that a value computed twice has the same bits twice."""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import elementwise
from fuser_mlir.dialects.fuser import ElementwiseOp, TensorOp
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass


def multiply_add(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """Rounds a * b ± c once, if nothing else uses the product: a * b - a * b must stay 0."""
    if not isinstance(op, ElementwiseOp) or op.ROW.name not in ("add", "sub"):
        return None
    if op.type.dtype not in (DType.F32, DType.F64):
        return None
    for side, term in enumerate(op.operands):
        product = elementwise(term, "mul")
        if product and term.has_one_use() and product.type == op.type:
            (a, b), c = product.operands, op.operands[1 - side]
            if op.ROW.name == "sub":
                a, c = (rewrite.apply("neg", a), c) if side else (a, rewrite.apply("neg", c))
            return rewrite.apply("fma", a, b, c)
    return None


@dataclass(frozen=True)
class FuseMultiplyAddPass(RulesPass):
    """Contract a product with the one sum that uses it."""

    name = "fuse-multiply-add"
    RULES = (multiply_add,)
