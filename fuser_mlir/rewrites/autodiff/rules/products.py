"""The gradient of a product's operand is a product of the other operand and the gradient."""

from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import ContractOp, LibraryProductOp, LinearOp, MatmulOp
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.rewrites.autodiff.step import Step
from fuser_mlir.rewrites.autodiff.terms import Term


def multiply(a: Term, b: Term, like: LibraryProductOp | None = None) -> Term:
    """Builds a matrix product, with the options of the forward one."""
    options = {name: bool(like and getattr(like, name)) for name in ("tf32", "generated", "called")}
    return a.builder.add(MatmulOp.make([a.value, b.value], None, (), 1, **options))


def matmul(step: Step[MatmulOp], position: int) -> Term:
    (a, b), operand = step.operands, step.operands[position]
    g = step.expanded.cast(operand.dtype)
    if b.rank == 1:
        b, g = b.broadcast([1]), g.broadcast([g.rank])
    if a.rank == 1:
        a, g = a.broadcast([0]), g.broadcast([g.rank - 1])
    own = b if position else a
    if position and b.rank == 2:  # the batch shares it, so its rows are more terms of one product
        a, g = _as_matrix(a), _as_matrix(g)
    left, right = (a.transposed, g) if position else (g, b.transposed)
    if _is_transposed(operand):  # so that the tensor behind it gets a row-major gradient
        sums = multiply(right.transposed, left.transposed, step.op).transposed
    else:
        sums = multiply(left, right, step.op)
    batch = range(sums.rank - own.rank)
    sums = sums.sum_to(own.broadcast(batch), sums.shape).squeeze(batch)
    return sums.squeeze([position]) if operand.rank == 1 else sums


def linear(step: Step[LinearOp], position: int) -> Term:
    x, weight = step.operands[:2]
    rows, g = x.rank - 1, step.expanded
    if position == 2:
        return g.reduce("add", range(rows)).sum_to(step.operands[2], g.shape[rows:])
    g = g.cast(x.dtype).reshape([*g.shape[:rows], product(g.shape[rows:])])
    if position == 0:
        return multiply(g, _as_matrix(weight), step.op)
    return multiply(_as_matrix(g).transposed, _as_matrix(x), step.op).reshape(weight.shape)


def contract(step: Step[ContractOp], position: int) -> Term:
    """Gives a sum over a product of broadcasts, which `raise-products` contracts again."""
    logical = step.op.type.logical

    def placed(operand: int) -> Term:
        places = step.op.places(operand)
        ordered = step.operands[operand].permute(map(places.index, sorted(places)))
        return ordered.broadcast(place for place in range(len(logical)) if place not in places)

    g = step.g.widened().broadcast(axis.position for axis in logical if axis.is_reduction)
    terms = g * placed(1 - position).cast(g.dtype)
    sums, places = (
        terms.sum_to(placed(position), [axis.size for axis in logical]),
        step.op.places(position),
    )
    sums = sums.squeeze(place for place in range(len(logical)) if place not in places)
    return sums.permute(map(sorted(places).index, places))


def _as_matrix(x: Term) -> Term:
    return x.reshape([product(x.shape[:-1]), x.shape[-1]])


def _is_transposed(x: Term) -> bool:
    while isinstance(x.op, fuser.CastOp | fuser.CopyOp | fuser.BroadcastOp):
        x = x.operand()
    return isinstance(x.op, fuser.PermuteOp) and x.op.order.data[-2:-1] == (x.rank - 1,)
