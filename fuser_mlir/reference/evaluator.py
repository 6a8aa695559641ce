"""Evaluates the ops of a fusion in order, with NumPy. It shares no code with the lowering."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, domain_of
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.iter_domain import Base, bases
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.conversion import convert, convert_number
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.domain.tables.op_table import Trait
from fuser_mlir.domain.tables.philox import philox
from fuser_mlir.errors import FuserError
from fuser_mlir.reference import scans
from fuser_mlir.reference.contraction import TF32_ERROR, contract
from fuser_mlir.reference.elementwise import REDUCTIONS, evaluate_row, rounded_magnitude, widened
from fuser_mlir.reference.standalone import (
    SKIPPED_ROUNDINGS,
    checked_indices,
    error_growth,
    evaluate_standalone,
    updated_at,
)
from fuser_mlir.reference.windows import unfold

Array = NDArray[Any]

_JITTER_ULPS = 16
_FLUSHING = ("exp", "sigmoid")
"""The approximations of these give 0 in place of a subnormal number."""
_F16_UNDERFLOW = 2.0**-6
"""The jitter of a value of this size is half the smallest f16."""


class _PartialReduction(NamedTuple):
    """Stands for the result of an rfactor's producer, which a later op finishes reducing."""

    operands: Sequence[Array]
    kept: list[int | None]
    """Maps each axis of the partial result to an axis of `elements`, or to None."""


def evaluate(
    function: FuncOp,
    inputs: Sequence[Array],
    sizes: Mapping[str, int],
    jitter: int = 0,
    draws: Sequence[tuple[int, int]] = (),
    rounding: float = 0.0,
) -> list[Array]:
    """Returns the outputs, followed by the new values of the inputs that are overwritten.

    A `jitter` other than 0 seeds errors of several roundings in each inexact op; its negative gives
    the opposite errors. `rounding` adds a relative error to those, as a narrower type would.
    `draws` has the seed and the offset that each `fuser.draw` gave.
    """
    evaluator = _Evaluator(sizes, jitter, rounding)
    values: dict[SSAValue, Any] = dict(zip(function.args, inputs, strict=True))
    fusion, returned = Subgraph.of(function), function.get_return_op()
    assert returned is not None
    draw_ops = [op for op in function.body.block.ops if isinstance(op, fuser.DrawOp)]
    if len(draw_ops) > len(draws):  # a pass may add a draw for attention, which is refused below
        raise FuserError("the reference evaluator needs the seed and the offset of each random op")
    for draw, state in zip(draw_ops, draws, strict=False):
        values.update(zip(draw.results, map(np.array, state), strict=True))
    for op in fusion.ops:
        evaluator.step(op, values)
        for operand in op.operands:
            if fusion.uses(operand)[-1][0] is op and operand not in fusion.outputs:
                values.pop(operand, None)
    updated = {update.target: values[update.result] for update in fusion.updates}
    return [*((values | updated)[value] for value in returned.operands), *updated.values()]


def compute_sizes(
    fusion: Subgraph, scalars: Mapping[SSAValue, Array], sizes: dict[str, int]
) -> None:
    """Adds to `sizes` what each `fuser.name_size` stands for."""
    evaluator, values = _Evaluator(sizes, 0), dict(scalars)
    for op in fusion.ops:
        evaluator.step(op, values)
        if isinstance(op, fuser.NameSizeOp):
            sizes[op.symbol.data] = int(values[op.result])


class _Evaluator:
    def __init__(self, sizes: Mapping[str, int], jitter: int, rounding: float = 0.0) -> None:
        self._sizes, self._jitter_sign, self._rounding = sizes, np.sign(jitter), rounding
        self._jitter = np.random.default_rng(abs(jitter)) if jitter else None

    def step(self, op: TensorOp, values: dict[SSAValue, Any]) -> None:
        """Looks up an op's operands in `values`, and stores its results there."""
        with blame(op), np.errstate(all="ignore"):
            results = self.run(op, [values[operand] for operand in op.operands])
        values.update(zip(op.results, results, strict=True))

    def run(self, op: TensorOp, operands: list[Any]) -> Sequence[Any]:
        if isinstance(op, fuser.ReduceOp):
            return self._reduce(op, operands)
        if isinstance(op, fuser.ProductOp):
            operands = list(map(self._with_underflow, operands, op.operands))
        if isinstance(op, fuser.ContractOp):
            return [self._contract(op, operands)]
        if operands and isinstance(operands[0], _PartialReduction):
            if not isinstance(op, fuser.CopyOp):
                raise FuserError("the partial result of an rfactor can only be copied or reduced")
            return operands
        if isinstance(op, fuser.LineOp):
            return self._run_line_op(op, np.broadcast_arrays(*map(np.asarray, operands)))
        if isinstance(op, fuser.StandaloneOp | fuser.ScatterIntoOp):
            wide = [widened(np.asarray(x)) for x in operands]
            result, scale = evaluate_standalone(op, wide, self._evaluate_extents(op.type.shape))
            result = result if scale is None else self._jittered(np.asarray(result), scale, op)
            return [convert(result, op.type.dtype)]
        if isinstance(op, fuser.ReduceTapsOp):
            terms = math.prod(map(widened, operands[1:]), start=widened(operands[0]))
            (result,) = REDUCTIONS[op.combiner.data](terms, op.axes.data, op.type.dtype)
            return [convert(np.asarray(result), op.type.dtype)]
        if isinstance(op, fuser.ElementwiseOp):
            result = evaluate_row(op.ROW, operands)
            if self._jitter and Trait.EXACT not in op.ROW.traits:
                result = self._jittered(result, rounded_magnitude(op.ROW, operands, result), op)
            if self._jitter_sign < 0 and op.ROW.name in _FLUSHING and op.type.dtype is DType.F32:
                result = result * (np.abs(result) >= np.finfo(np.float32).tiny)
            return [convert(result, op.type.dtype)]
        return [np.asarray(self._run_exact_op(op, operands))]

    def _run_line_op(self, op: fuser.LineOp, operands: Sequence[Array]) -> list[Array]:
        if not isinstance(op, fuser.ScanOp):
            return scans.sort(operands, op.axis.data)
        wide, axis = list(map(widened, operands)), op.axis.data
        scan = partial(scans.scan, op.combiner.data, axis=axis)
        results = scans.by_period(scan, wide, axis, op.period.data) if op.period else scan(wide)
        if self._jitter and (scales := scans.scan_error_scales(op.combiner.data, wide, axis)):
            growth = error_growth(wide[0].shape[axis])
            results = [
                self._jittered(result, np.maximum(scale, np.abs(result)) * growth, op)
                for result, scale in zip(results, scales, strict=True)
            ]
        return list(map(convert, results, op.dtypes))

    def _evaluate_extents(self, values: Sequence[Expr]) -> list[int]:
        return [value.evaluate(self._sizes) for value in values]

    def _run_exact_op(self, op: TensorOp, operands: list[Array]) -> Any:
        x = operands[0] if operands else np.empty(0)
        match op:
            case fuser.ConstantOp():
                return np.array(convert_number(op.value.value, op.type.dtype), op.type.dtype.numpy)
            case fuser.SizeOp():
                if (size := op.value.data.evaluate(self._sizes)).bit_length() > 63:
                    raise FuserError("an integer that is computed from sizes does not fit 64 bits")
                return np.int64(size)
            case fuser.IotaOp():
                return np.arange(*self._evaluate_extents(op.type.shape), dtype=np.int64)
            case fuser.NameSizeOp() | fuser.GradientMarkOp():
                return x
            case fuser.CastOp() | fuser.CopyOp() | fuser.SegmentSetOp():
                return convert(x, op.type.dtype)
            case fuser.UpdateAtOp():
                return updated_at(op, *operands)
            case fuser.FullOp() | fuser.ExpandOp() | fuser.UpdateAllOp():
                return np.broadcast_to(x, self._evaluate_extents(op.type.shape))
            case fuser.RandomBitsOp():
                shape = self._evaluate_extents(op.type.shape)
                word = np.arange(math.prod(shape)).reshape(shape) * op.words.data + op.word.data
                return philox(x, operands[1], *divmod(word, 4))
            case fuser.BroadcastOp():
                return np.expand_dims(x, op.axes.data)
            case fuser.SqueezeOp():
                return x[
                    tuple(0 if axis in op.axes.data else slice(None) for axis in range(x.ndim))
                ]
            case fuser.BitcastOp():
                bits = x.astype(np.uint8) & 15 if op.type.dtype is DType.F4E2M1 else x
                return np.asarray(bits).view(op.type.dtype.numpy)
            case fuser.FlipOp():
                return np.flip(x, op.axes.data)
            case fuser.PermuteOp():
                return x.transpose(op.order.data)
            case fuser.ReshapeOp():
                return x.reshape(self._evaluate_extents(op.type.shape))
            case fuser.SliceOp():
                return x[
                    tuple(
                        map(
                            slice,
                            self._evaluate_extents(op.start.data),
                            self._evaluate_extents(op.stop.data),
                        )
                    )
                ]
            case fuser.PadOp():
                return _pad(
                    x,
                    self._evaluate_extents(op.before.data),
                    self._evaluate_extents(op.after.data),
                    operands[1],
                )
            case fuser.UnfoldOp():
                return unfold(op, operands, self._sizes)
            case fuser.CatOp():
                return np.concatenate(operands, op.axis.data)
            case fuser.SlicesOp():
                rows = np.clip(operands[1], 0, len(x) - 1)[:, None] + np.arange(op.length.data)
                zeros = np.zeros((1, *x.shape[1:]), x.dtype)
                return np.concatenate([x, zeros])[np.minimum(rows, len(x))]
            case fuser.GatherOp():
                return np.take_along_axis(x, checked_indices(op, x, operands[1]), op.axis.data)
        raise FuserError(f"the reference evaluator cannot run {op.name}")

    def _contract(self, op: fuser.ContractOp, operands: Sequence[Array]) -> Any:
        """After an rfactor it gives the whole sums, which the reductions that follow pass on."""
        root = domain_of(op.result).root
        terms = root.logical if root else op.type.logical
        pairs = zip(terms, op.type.logical, strict=True)
        summed = {a.position for a in bases(t for t, axis in pairs if t and axis.is_reduction)}
        sums, squares = contract(operands, (op.places(0), op.places(1)), summed)
        count = math.prod(
            self._evaluate_extents([a.size for a in op.type.logical if a.is_reduction])
        )
        growth = error_growth(count) * (TF32_ERROR if op.tf32 else 1)
        casts = (u.operation for u in op.result.uses if isinstance(u.operation, fuser.CastOp))
        skipped = max((SKIPPED_ROUNDINGS.get(cast.type.dtype, 0) for cast in casts), default=0)
        scale = np.maximum(np.sqrt(squares), np.abs(sums)) * growth + np.abs(sums) * skipped
        sums = self._jittered(sums, scale, op)
        if root is None:
            return convert(np.squeeze(sums, tuple(summed)), op.type.dtype)
        pairs = zip(terms, op.type.logical, strict=True)
        kept = [t.position if isinstance(t, Base) else None for t, a in pairs if not a.is_reduction]
        return _PartialReduction([sums], kept)

    def _reduce(self, op: fuser.ReduceOp, operands: list[Any]) -> Sequence[Any]:
        source = operands[0]
        if not isinstance(source, _PartialReduction):
            if len(operands) > 1 and not op.row.has_position:
                raise FuserError("the reference evaluator merges only states that an rfactor made")
            source = _PartialReduction(np.broadcast_arrays(*operands), list(range(source.ndim)))
        state, kept = source
        elements = state[0]
        root = domain_of(op.result).root
        if root is not None:
            kept = [
                kept[axis.position] if isinstance(axis, Base) else None for axis in root.logical
            ]
        kept = [
            dim for dim, axis in zip(kept, op.type.logical, strict=True) if not axis.is_reduction
        ]
        if root is not None:
            return [_PartialReduction(state, kept)] * len(op.results)
        axes = tuple(dim for dim in range(elements.ndim) if dim not in kept)
        wide = widened(elements)
        if op.row.has_position:
            found = scans.extreme_with_position(op.combiner.data, wide, state[1], axes)
            return list(map(convert, found, op.dtypes))
        results = [np.asarray(r) for r in REDUCTIONS[op.combiner.data](wide, axes, op.type.dtype)]
        if self._jitter and op.combiner.data not in ("max", "min"):
            count = math.prod(elements.shape[dim] for dim in axes)
            growth = 1 + math.sqrt(count) / 64
            scales = [np.abs(result) for result in results]
            if op.combiner.data in ("add", "welford"):  # cancellation
                spread = np.sum(np.abs(wide) ** 2, axes) / (
                    1 if op.combiner.data == "add" else count
                )
                scales[0] = np.maximum(scales[0], np.sqrt(spread))
            results = [
                self._jittered(r, scale * growth, op)
                for r, scale in zip(results, scales, strict=True)
            ]
        return [convert(result, op.type.dtype) for result in results]

    def _with_underflow(self, x: Array, factor: SSAValue) -> Array:
        """A kernel may round a factor to f16 before it scales it down, and so underflow less."""
        if (
            self._jitter
            and isinstance(cast := factor.owner, fuser.CastOp)
            and x.dtype == np.float16
        ):
            return self._jittered(x.astype(np.float32), np.asarray(_F16_UNDERFLOW), cast)
        return x

    def _jittered(self, result: Array, scale: Array, op: TensorOp) -> Array:
        if self._jitter is None or op.type.dtype.category < Category.FLOAT:
            return result
        ulp = np.finfo(np.float64 if op.type.dtype.real.itemsize == 8 else np.float32).eps
        spread = _JITTER_ULPS * float(ulp) * scale + self._rounding * np.abs(result)
        errors = self._jitter.standard_normal(result.shape) * self._jitter_sign
        if op.type.dtype.is_complex:
            errors = errors + 1j * self._jitter.standard_normal(result.shape) * self._jitter_sign
        return np.where(np.isfinite(spread) & (spread > 0), result + spread * errors, result)


def _pad(x: Array, before: list[int], after: list[int], fill: Array) -> Array:
    for axis, (left, right) in enumerate(zip(before, after, strict=True)):
        ends = ([*x.shape[:axis], max(width, 0), *x.shape[axis + 1 :]] for width in (left, right))
        head, tail = (np.full(shape, fill, x.dtype) for shape in ends)
        x = np.concatenate([head, x, tail], axis)
        x = x.take(np.arange(max(-left, 0), x.shape[axis] - max(-right, 0)), axis)
    return x
