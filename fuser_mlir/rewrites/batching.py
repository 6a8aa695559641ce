"""Makes a fusion work on a batch at once, as `vmap` does. It runs before any other pass.

    func @f(%x: [N], %w: [N]) -> []      ->      func @f(%x: [B, N], %w: [N]) -> [B]

A value that depends on a batched input gains a first axis, and each op's axes move up by one. Any
other value stays as it is, and gets a broadcast where it meets one that has the axis.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import constant_of
from fuser_mlir.analysis.size_symbols import bound_symbols
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, TensorType, type_of
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.iter_domain import Base, broadcast_axis
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, product, symbol
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.rewrites.autodiff.rules.products import multiply
from fuser_mlir.rewrites.autodiff.terms import Builder, Term
from fuser_mlir.rewrites.retyping import replace_axes
from fuser_mlir.rewrites.signatures import outputs_of, remove_unused_ops, set_outputs

_DROPOUT_STATE = ("seed", "offset")


class _Batch:
    """Holds one op, with those of its operands that have the batch's axis."""

    def __init__(
        self, op: Any, builder: Builder, size: Expr, batched: dict[SSAValue, SSAValue]
    ) -> None:
        self.op, self.builder, self.size = op, builder, size
        self.has_axis = [operand in batched for operand in op.operands]
        self.operands = [Term(builder, batched.get(operand) or operand) for operand in op.operands]

    def lined_up(self, position: int, rank: int | None = None) -> Term:
        """Returns an operand with a first axis, and broadcasts after that up to a former rank."""
        x = (
            self.operands[position]
            if self.has_axis[position]
            else self.operands[position].broadcast([0])
        )
        return x if rank is None else x.broadcast(range(1, rank + 2 - x.rank))

    def whole(self, position: int, rank: int | None = None) -> Term:
        x = self.lined_up(position, rank)
        return x.expand([self.size, *x.shape[1:]])

    def redo(
        self, operands: Sequence[Term], dtype: DType | None = None, **changes: object
    ) -> Sequence[SSAValue]:
        """Builds the op on other operands, and moves the axes that its parameters name."""
        op, properties = self.op, dict(self.op.properties)
        axes = [_batch_axis(self.size), *op.type.logical]
        types = [TensorType.of(axes, dtype or own) for own in op.dtypes]
        new = type(op).create(
            operands=[x.value for x in operands], result_types=types, properties=properties
        )
        new.update(domain=None, **changes)
        for name in properties.keys() - changes.keys():
            if name in ("axis", "axes"):
                old = properties[name].data
                new.update(**{name: old + 1 if name == "axis" else tuple(n + 1 for n in old)})
        replace_axes(new.result, new.infer_axes())
        return self.builder.add(new).siblings


def _batch_axis(size: Expr) -> Base:
    return broadcast_axis(0) if size == 1 else Base(0, size)


def _aligned(b: _Batch) -> Sequence[SSAValue]:
    return b.redo([b.lined_up(position) for position in range(len(b.operands))])


def _whole(b: _Batch) -> Sequence[SSAValue]:
    return b.redo([b.whole(position) for position in range(len(b.operands))])


def _elementwise(b: _Batch) -> Sequence[SSAValue]:
    rank, pairs = len(b.op.type.shape), enumerate(b.operands)
    return b.redo([b.lined_up(n, rank) if x.rank else x for n, x in pairs])


def _full(b: _Batch) -> Sequence[SSAValue]:
    return [b.lined_up(0, len(b.op.type.shape)).expand([b.size, *b.op.type.shape]).copy().value]


def _permute(b: _Batch) -> Sequence[SSAValue]:
    return b.redo(b.operands, order=(0, *(axis + 1 for axis in b.op.order.data)))


def _slice(b: _Batch) -> Sequence[SSAValue]:
    return b.redo(b.operands, start=(ZERO, *b.op.start.data), stop=(b.size, *b.op.stop.data))


def _filled(b: _Batch) -> Sequence[SSAValue]:
    """Pads or unfolds. A fill value that differs within the batch is put in afterwards."""
    widths = {
        n: (ZERO, *getattr(b.op, n).data) for n in ("before", "after") if n in b.op.properties
    }
    if not any(b.has_axis[1:]):
        return b.redo(b.operands, None, **widths)
    x, constant = b.whole(0), b.builder.constant
    inside = b.builder.full(x.shape, True, DType.BOOL)
    result, is_inside = (
        Term(b.builder, b.redo([y, constant(0, y.dtype)], dtype=y.dtype, **widths)[0])
        for y in (x, inside)
    )
    return [result.where(is_inside, b.lined_up(1, result.rank - 1)).value]


def _scatter(b: _Batch) -> Sequence[SSAValue]:
    target, index, values = b.whole(0), b.whole(1), b.operands[2]
    if not type_of(b.op.operands[2]).shape:
        values = b.lined_up(2, index.rank - 1).expand(index.shape) if b.has_axis[2] else values
    else:
        values = b.whole(2)
    return b.redo([target, index, values])


def _matmul(b: _Batch) -> Sequence[SSAValue]:
    ranks = [len(type_of(operand).shape) for operand in b.op.operands]
    if not b.has_axis[1] and ranks[1] <= 2:  # the batch is only more rows
        return [multiply(b.operands[0], b.operands[1], b.op).value]
    left, right = b.lined_up(0, max(*ranks, 2)), b.lined_up(1)
    right = right.broadcast([2]) if ranks[1] == 1 else right
    result = multiply(left, right.broadcast(range(1, left.rank + 1 - right.rank)), b.op)
    return [result.squeeze(result.rank - 2 + n for n in (0, 1) if ranks[n] == 1).value]


def _linear(b: _Batch) -> Sequence[SSAValue]:
    if not any(b.has_axis[1:]):
        return b.redo(b.operands)
    x, weight, shape = b.lined_up(0), b.lined_up(1), b.op.type.shape
    x, weight = (y.reshape([y.shape[0], product(y.shape[1:-1]), y.shape[-1]]) for y in (x, weight))
    result = multiply(x, weight.transposed, b.op)
    result = result.reshape([result.shape[0], *shape])
    if len(b.operands) > 2:
        result = (result.widened() + b.lined_up(2, len(shape)).widened()).cast(x.dtype)
    return [result.value]


def _contract(b: _Batch) -> Sequence[SSAValue]:
    def places(position: int) -> tuple[int, ...]:
        return (0,) * b.has_axis[position] + tuple(place + 1 for place in b.op.places(position))

    return b.redo(b.operands, left=places(0), right=places(1))


def _attention(b: _Batch) -> Sequence[SSAValue]:
    """Without dropout, the seed and the offset are zeros that nothing reads."""
    if any(b.has_axis[3:6]) or constant_of(b.op.operands[3]) != 0:
        return _refuse(b)
    if b.op.part.data in _DROPOUT_STATE:
        return [b.builder.full([b.size, *b.op.type.shape], 0, DType.I64).value]
    operands = [b.whole(n) if x.rank else x for n, x in enumerate(b.operands)]
    for position, name in enumerate(b.op.OPERANDS):
        if name in _DROPOUT_STATE:
            operands[position] = b.builder.full(
                type_of(b.op.operands[position]).shape, 0, DType.I64
            )
    return b.redo(operands)


def _refuse(b: _Batch) -> Sequence[SSAValue]:
    raise FuserError(f"{b.op.name.removeprefix('fuser.')} cannot be batched: map it in a loop")


_RULES: list[tuple[Any, Callable[[_Batch], Sequence[SSAValue]]]] = [
    (fuser.ElementwiseOp, _elementwise),
    (fuser.FullOp, _full),
    (fuser.PermuteOp, _permute),
    (fuser.SliceOp, _slice),
    (fuser.PadOp | fuser.UnfoldOp, _filled),
    (fuser.ScatterOp, _scatter),
    (fuser.MatmulOp, _matmul),
    (fuser.LinearOp, _linear),
    (fuser.ContractOp, _contract),
    (fuser.AttentionPartOp, _attention),
    (fuser.CatOp | fuser.ScanOp | fuser.ReduceOp | fuser.GradientMarkOp, _whole),
    (fuser.ViewOp | fuser.GatherOp | fuser.ArgsortOp, _aligned),
    (fuser.CastOp | fuser.BitcastOp | fuser.CopyOp | fuser.SegmentSetOp, _aligned),
    (TensorOp, _refuse),
]


def add_batch_axis(function: FuncOp, positions: Sequence[int], is_single: bool = False) -> None:
    """Batches the inputs at these positions, and all outputs. A batch of one `is_single`."""
    names = (f"batch{number}" for number in count())
    size = ONE if is_single else symbol(next(n for n in names if n not in bound_symbols(function)))
    remove_unused_ops(function)
    ops, builder, block = Subgraph.of(function).ops, Builder(function, Sizes()), function.body.block
    batched: dict[SSAValue, SSAValue] = {}
    for old in [block.args[position] for position in positions]:
        axes = [_batch_axis(size), *type_of(old).logical]
        batched[old] = block.insert_arg(TensorType.of(axes, type_of(old).dtype), old.index)
    function.arg_attrs = None
    for op in (op for op in ops if not batched.keys().isdisjoint(op.operands)):
        builder.origin = op
        with blame(op):
            rule = next(rule for kind, rule in _RULES if isinstance(op, kind))
            batched.update(zip(op.results, rule(_Batch(op, builder, size, batched)), strict=True))
    outputs = (
        Term(builder, batched[y]) if y in batched else Term(builder, y).broadcast([0])
        for y in outputs_of(function)
    )
    set_outputs(function, [y.expand([size, *y.shape[1:]]).value for y in outputs])
    remove_unused_ops(function)
    for old in [old for old in block.args if old in batched]:
        block.erase_arg(old)
    function.update_function_type()
