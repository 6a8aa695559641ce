"""Tells the compiler more about run-time extents where array code computes with them.

    x[..., : N // 2] with N even         N = 2 * H, so that each half is known to be aligned
    (q @ k.mT) * D ** -0.5 with D = 64   a constant factor, which a chain moves into its `exp`

Each decision is a guard. The second rule takes only the short axis that a product of 16-bit floats
sums, since a chain is compiled for one such width anyway.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import lcm

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker

from fuser_mlir.analysis.equal_extents import equal_extents
from fuser_mlir.analysis.matching import constant_of
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import CastOp, ElementwiseOp, SizeOp, TensorOp
from fuser_mlir.dialects.program import consult_sizes, unscheduled_functions
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import Expr, symbol
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.reference.elementwise import evaluate_row
from fuser_mlir.rewrites.patterns import Rewrite, RulePattern
from fuser_mlir.rewrites.presegment.chain_products import MAX_WIDTH
from fuser_mlir.rewrites.retyping import substitute_sizes


def write_as_multiples(function: FuncOp, sizes: Sizes) -> None:
    divisors: dict[str, int] = {}
    for extent in {size for op in Subgraph.of(function).ops for size in op.type.shape}:
        for name, divisor in _divisions(extent):
            divisors[name] = lcm(divisors.get(name, 1), divisor)
    multiples: dict[str, Expr] = {}
    for name, divisor in sorted(divisors.items()):
        conditions = equal(symbol(name) % divisor, 0), at_most(2 * divisor, symbol(name))
        if sizes.knows(symbol(name)) and all(map(sizes.holds, conditions)):
            part = sizes.define(symbol(name) // divisor)
            sizes.holds(at_most(2, part))
            multiples[name] = part * divisor
    substitute_sizes(function, multiples)


def _divisions(size: Expr) -> Iterator[tuple[str, int]]:
    """Yields each symbol that the size divides by a constant, with that constant."""
    for atom in (atom for monomial, _ in size.terms for atom in monomial if atom.op != "symbol"):
        dividend, divisor = atom.operands
        if atom.op == "floordiv" and dividend.name and (divisor.constant or 0) > 1:
            yield dividend.name, divisor.offset
        yield from (found for operand in atom.operands for found in _divisions(operand))


def fix_widths(function: FuncOp, sizes: Sizes) -> None:
    fusion = Subgraph.of(function)
    aliases, narrow = (
        equal_extents(fusion),
        (p for p in fusion.products if p.type.dtype.is_half_width_float),
    )
    widths = {op.type.logical[-1].size.substitute(aliases) for op in narrow}

    def is_width(size: Expr) -> bool:
        is_summed = size.substitute(aliases) in widths and sizes.knows(size)
        return is_summed and sizes.holds(at_most(size, MAX_WIDTH))

    def folded(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
        """Takes the casts of a width to a float, and the math on constants that then arises."""
        if (
            op.type.shape
            or not op.type.dtype.is_float
            or not isinstance(op, CastOp | ElementwiseOp)
        ):
            return None
        if isinstance(source := op.operands[0].owner, SizeOp) and is_width(source.value.data):
            known.add(value := rewrite.constant(float(sizes.fix(source.value.data)), op.type.dtype))
            return value
        numbers = [number for v in op.operands if (number := constant_of(v)) is not None]
        if len(numbers) < len(op.operands) or known.isdisjoint(op.operands):
            return None
        arrays = [convert(n, op.operand_type(position).dtype) for position, n in enumerate(numbers)]
        with np.errstate(all="ignore"):
            result = evaluate_row(op.ROW, arrays) if isinstance(op, ElementwiseOp) else arrays[0]
        known.add(value := rewrite.constant(float(convert(result, op.type.dtype)), op.type.dtype))
        return value

    known: set[SSAValue] = set()
    if widths:
        PatternRewriteWalker(RulePattern([folded])).rewrite_region(function.body)


@dataclass(frozen=True)
class SpecializeExtentsPass(ModulePass):
    """Write an extent that is divided evenly as a multiple, and fold math on a product's width.

    For a `jit` function, it follows `configure`. The width is the short axis that a 16-bit product
    sums.
    """

    name = "specialize-extents"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                fix_widths(function, sizes)
                write_as_multiples(function, sizes)
