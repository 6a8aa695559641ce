"""Composes a sum of products in Einstein's notation of permutations and matrix products."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fuser_mlir.domain.symbolic.expr import Expr, product
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import category
from fuser_mlir.frontend.ops.elementwise import cast, eq, mul, set_, where
from fuser_mlir.frontend.ops.matrices import matmul
from fuser_mlir.frontend.ops.reductions import sum_
from fuser_mlir.frontend.ops.shapes import broadcast, expand, permute, reshape
from fuser_mlir.frontend.ops.windows import positions
from fuser_mlir.frontend.recording import reports_errors
from fuser_mlir.frontend.values import TensorView, as_tensor, shape_of, size_value
from fuser_mlir.frontend.values.result_types import common_type

Label = str | int
"""The axes of an ellipsis have negative numbers, which count from its end."""
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Factor(NamedTuple):
    tensor: TensorView
    labels: list[Label]

    def arranged(self, labels: Sequence[Label]) -> TensorView:
        """Puts the axes in this order, with a broadcast for each label that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        x = self.tensor if order == sorted(order) else permute(self.tensor, order)
        is_new = [label not in self.labels for label in labels]
        return broadcast(x, is_new) if any(is_new) else x

    def summed(self, kept: Sequence[Label]) -> "_Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        labels = [label for label in self.labels if label in kept]
        return _Factor(cast(sum_(self.tensor, axes), self.tensor.dtype), labels) if axes else self


@reports_errors
def einsum(equation: str, *operands: TensorView) -> TensorView:
    """Is as in NumPy. The operands are multiplied from left to right."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(operands):
        raise FuserError(f"{equation!r} has {len(terms)} operand(s), not {len(operands)}")
    data_type = common_type(list(map(as_tensor, operands)))
    pairs = zip(operands, terms, strict=True)
    factors = [_Factor(cast(x, data_type), _labels(term, x.ndim)) for x, term in pairs]
    counts = Counter(label for factor in factors for label in factor.labels)
    batch = sorted(label for label in counts if isinstance(label, int))
    once = sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str))
    rank = len(result.replace("...", "")) + len(batch) * ("..." in result)
    wanted = _labels(result, rank) if arrow else [*batch, *once]
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise FuserError(f"the result of {equation!r} must have distinct axes of the operands")
    total, *pending = map(_diagonal, factors)
    while pending:
        factor = pending.pop(0)
        total = _multiply(total, factor, [*wanted, *(n for later in pending for n in later.labels)])
    tensor = total.summed(wanted).arranged(wanted)
    return set_(tensor) if len(operands) == 1 else tensor


def _labels(term: str, rank: int) -> list[Label]:
    found = _TERM.fullmatch(term)
    extra = rank - len(term.replace("...", ""))
    if not found or extra < 0 or (extra and not found[2]):
        raise FuserError(f"{term!r} does not label the axes of a tensor of rank {rank}")
    return [*found[1], *range(-extra, 0), *found[3]]


def _diagonal(factor: _Factor) -> _Factor:
    """Keeps the elements whose positions agree along the axes that share a label."""
    x, labels = factor.tensor, list(factor.labels)
    for axis in reversed(range(len(labels))):
        if (first := labels.index(labels[axis])) < axis:
            x = expand(x, [x.size(first if dim == axis else dim) for dim in range(x.ndim)])
            counts = (positions(shape_of(x)[dim], dim, x.ndim) for dim in (first, axis))
            x = cast(sum_(where(eq(*counts), x, cast(0, x.dtype)), [axis]), x.dtype)
            del labels[axis]
    return _Factor(x, labels)


def _multiply(a: _Factor, b: _Factor, kept: Sequence[Label]) -> _Factor:
    a, b = a.summed([*kept, *b.labels]), b.summed([*kept, *a.labels])
    shared = [label for label in a.labels if label in b.labels]
    batch, summed = [n for n in shared if n in kept], [n for n in shared if n not in kept]
    rows, columns = ([n for n in factor.labels if n not in shared] for factor in (a, b))
    labels, data_type = [*batch, *rows, *columns], a.tensor.dtype
    a_sizes, b_sizes = (dict(zip(f.labels, shape_of(f.tensor), strict=True)) for f in (a, b))
    is_stretched = any(_is_one(a_sizes[label]) != _is_one(b_sizes[label]) for label in summed)
    if not summed or is_stretched or category(data_type) < Category.FLOAT:
        terms = mul(a.arranged([*labels, *summed]), b.arranged([*labels, *summed]))
        return _Factor(
            cast(_Factor(terms, [*labels, *summed]).summed(labels).tensor, data_type), labels
        )
    if len(summed) > 1:  # each must match, and not only their product
        b = b._replace(
            tensor=expand(
                b.tensor, [size_value((a_sizes if n in summed else b_sizes)[n]) for n in b.labels]
            )
        )
    left, right = _matrices(a, batch, rows, summed), _matrices(b, batch, summed, columns)
    result = matmul(left, right)
    if len(rows) == len(columns) == 1:
        return _Factor(result, labels)
    sizes = [*(a_sizes[n] for n in rows), *(b_sizes[n] for n in columns)]
    return _Factor(reshape(result, [*result.shape[:-2], *map(size_value, sizes)]), labels)


def _is_one(size: Expr) -> bool:
    """An input's axis of size 1 is known as such. For a computed size, `jit` asks the call."""
    return not size.name and size_value(size)._number() == 1


def _matrices(
    factor: _Factor, batch: list[Label], rows: list[Label], columns: list[Label]
) -> TensorView:
    x = factor.arranged([*batch, *rows, *columns])
    if len(rows) == len(columns) == 1:
        return x
    shape, first, middle = shape_of(x), len(batch), len(batch) + len(rows)
    sizes = [*shape[:first], product(shape[first:middle]), product(shape[middle:])]
    return reshape(x, list(map(size_value, sizes)))
