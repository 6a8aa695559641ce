"""Matrix products that sum one term, or none, are elementwise and fuse with their neighbours.

A product with a vector has no tiles, so it is a reduction in 16 bits or where the library is ruled
out. One that would take too long on the simulator is left to the library.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.analysis.library_use import is_too_large_to_simulate, library_obstacle
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    ContractOp,
    FullOp,
    LibraryProductOp,
    ProductOp,
    SqueezeOp,
    TensorOp,
    TensorType,
    type_of,
)
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.program import consult_sizes, device_of, unscheduled_functions
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import Tensors
from fuser_mlir.rewrites.patterns import Rewrite, apply_rules
from fuser_mlir.rewrites.presegment.chain_products import runs_chains
from fuser_mlir.rewrites.presegment.pad_queries import products_to_pad


def one_term(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """The contracted axis is a broadcast. Expanded operands would give an expanded result."""
    if not isinstance(op, LibraryProductOp):
        return None
    last = len(op.type.logical) - 1
    contracted = [op.operand_type(i).visible[op.places(i).index(last)] for i in (0, 1)]
    expanded = (a.expanded is not None for v in op.operands for a in type_of(v).visible)
    if not all(axis.is_broadcast for axis in contracted) or any(expanded):
        return None
    product = rewrite.apply("mul", _lined_up(op, 0, rewrite), _lined_up(op, 1, rewrite))
    return _finished(op, product, rewrite)


def no_terms(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    if not isinstance(op, LibraryProductOp) or op.type.logical[-1].size != 0:
        return None
    zero = rewrite.constant(0.0, op.type.dtype.for_math)
    zeros = FullOp.of([zero], [TensorType.of(op.type.visible, op.type.dtype.for_math)])
    return _finished(op, rewrite.insert(zeros), rewrite)


def with_a_vector(op: TensorOp, t: Tensors) -> SSAValue | None:
    """In 16 bits a reduction reads a matrix faster than the library, and takes its neighbours."""
    if isinstance(op, LibraryProductOp):
        if op.called or not (op.type.dtype.is_half_width_float or library_obstacle(op, t.device)):
            return None
    elif not isinstance(op, ContractOp) or op.domain or not _sums_last_axis(op):
        return None
    rank = len(op.type.logical)
    varying = [
        {
            place
            for place, axis in zip(op.places(n), op.operand_type(n).visible, strict=True)
            if not axis.is_broadcast
        }
        for n in (0, 1)
    ]
    if varying[0] - varying[1] - {rank - 1} and varying[1] - varying[0] - {rank - 1}:
        return None
    factors: list[SSAValue] = []
    for position, value in enumerate(op.operands[:2]):
        places = op.places(position)
        value = t.cast(value, op.type.dtype.for_math)
        value = t.move_axis(value, places.index(rank - 1), len(places) - 1)
        factors.append(t.broadcast(value, *(n for n in range(rank) if n not in places)))
    terms = t("mul", *factors)
    (sums,) = t.reduce("add", [terms], rank - 1)
    return t.like(_finished(op, sums, t.rewrite), op.result)


def _sums_last_axis(op: ContractOp) -> bool:
    """Returns whether it is like a matmul, whose operands keep their other axes in order."""
    last = len(op.type.logical) - 1
    others = [[place for place in op.places(n) if place != last] for n in (0, 1)]
    return (
        len(op.type.visible) == last
        and all(last in op.places(n) for n in (0, 1))
        and all(places == sorted(places) for places in others)
    )


def _lined_up(op: ProductOp, position: int, rewrite: Rewrite) -> SSAValue:
    """Gives an operand the axes of the result, without the contracted one."""
    value, places, rank = op.operands[position], list(op.places(position)), len(op.type.visible)
    if rank in places:
        value = rewrite.insert(SqueezeOp.make([value], axes=(places.index(rank),)))
        places.remove(rank)
    if missing := tuple(place for place in range(rank) if place not in places):
        value = rewrite.insert(BroadcastOp.make([value], axes=missing))
    return _cast(value, op.type.dtype.for_math, rewrite)


def _finished(op: ProductOp, value: SSAValue, rewrite: Rewrite) -> SSAValue:
    if len(op.operands) == 3:
        value = rewrite.apply("add", value, _lined_up(op, 2, rewrite))
    return _cast(value, op.type.dtype, rewrite)


def _cast(value: SSAValue, dtype: DType, rewrite: Rewrite) -> SSAValue:
    return value if type_of(value).dtype is dtype else rewrite.insert(CastOp.make([value], dtype))


@dataclass(frozen=True)
class SimplifyContractionsPass(ModulePass):
    """Replace a matmul or linear by a product where K is 1, and by zeros where K is 0.

    Without a library, a product with a vector becomes a reduction. For the simulator, a large one
    is marked `called`.
    """

    name = "simplify-contractions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            device, spared = device_of(op), set[ProductOp]()

            def by_reduction(product: TensorOp, rewrite: Rewrite) -> SSAValue | None:
                t = Tensors(rewrite, sizes, device)
                return None if product in spared else with_a_vector(product, t)

            for function in unscheduled_functions(op):
                if products := ops_within(function, (LibraryProductOp, ContractOp)):
                    spared.update(products_to_pad(products, sizes) if runs_chains(device) else ())
                    apply_rules(function, [no_terms, one_term, by_reduction])
                for product in ops_within(function, LibraryProductOp):
                    if is_too_large_to_simulate(product, sizes, device):
                        product.update(called=True)
