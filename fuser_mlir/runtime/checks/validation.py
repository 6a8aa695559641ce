"""Compares a fusion's outputs with reference values."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ScalarType, type_of
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY, Category, DType
from fuser_mlir.reference.evaluator import evaluate
from fuser_mlir.runtime.arrays.kinds import describe_input, to_numpy
from fuser_mlir.runtime.calls.signature import Signature
from fuser_mlir.runtime.library.generators import watch_draws

Array = NDArray[Any]

_JITTERS = [sign * seed for seed in range(1, 9) for sign in (1, -1)]


def run_and_compare(
    function: FuncOp,
    inputs: Sequence[Any],
    run: Callable[[], list[Any]],
    expected: Sequence[Any] | None = None,
) -> tuple[list[Any], str | None]:
    """Returns a run's outputs, and what is wrong with them or with the inputs that it overwrote."""
    targets = [function.args.index(update.target) for update in Subgraph.of(function).updates]
    before = [
        to_numpy(x).copy("K") if position in targets else x for position, x in enumerate(inputs)
    ]
    snapshots = (
        [to_numpy(reference).tobytes() for reference in expected]
        if targets and expected is not None
        else None
    )
    with watch_draws() as draws:
        outputs = run()
    # A reference that the run overwrote would agree with any result.
    if snapshots and expected is not None:
        pairs = zip(expected, snapshots, strict=True)
        expected = [
            reference if to_numpy(reference).tobytes() == old else None for reference, old in pairs
        ]
    results = [*outputs, *(inputs[position] for position in targets)]
    return outputs, find_mismatch(function, before, results, expected, draws)


def find_mismatch(
    function: FuncOp,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    expected: Sequence[Any] | None = None,
    draws: Sequence[tuple[int, int]] = (),
    sizes: Mapping[str, int] | None = None,
) -> str | None:
    """Returns what is wrong with the outputs, if anything. The evaluator is the default reference.

    An element that differs from the `expected` one by more than a few units in its last place
    passes only if rounding explains both, that is, how far each lies from the evaluator's value.
    """
    sizes = sizes or Signature(function).bind([describe_input(value) for value in inputs])
    arrays = [
        convert(to_numpy(value), type_of(argument).dtype)
        if isinstance(argument.type, ScalarType)
        else to_numpy(value)
        for argument, value in zip(function.args, inputs, strict=True)
    ]
    sample = partial(evaluate, function, arrays, sizes, draws=draws)
    exact, results = sample(0), list(map(to_numpy, outputs))
    returned = len(exact) - len(Subgraph.of(function).updates)
    if expected is not None and len(expected) != returned:
        return f"there are {returned} outputs and {len(expected)} reference values"
    pairs = zip_longest(() if expected is None else expected, exact)
    wanted = [evaluated if given is None else to_numpy(given) for given, evaluated in pairs]
    names = [f"output {n}" if n < returned else "an overwritten input" for n in range(len(exact))]
    for name, got, want, evaluated in zip(names, results, wanted, exact, strict=True):
        if got.dtype != evaluated.dtype:
            return f"{name}: its type is {got.dtype}, not {evaluated.dtype}"
        for shape in (want.shape, evaluated.shape):
            if got.shape != shape:
                return f"{name}: its shape is {list(got.shape)}, not {list(shape)}"
    suspects = [
        _excess(got, want, got.dtype) > 0 for got, want in zip(results, wanted, strict=True)
    ]
    wrong = _unexplained(results, exact, suspects, sample)
    if expected is not None:
        coarse = partial(sample, rounding=_coarsest_rounding([*arrays, *exact]))
        also = _unexplained(wanted, exact, suspects, coarse, lenient=True)
        wrong = list(map(np.logical_or, wrong, also))
    for name, got, want, flags in zip(names, results, wanted, wrong, strict=True):
        if flags.any():
            first = tuple(map(int, np.argwhere(flags)[0]))
            count = f"{np.count_nonzero(flags)} of {flags.size} elements differ"
            return f"{name}: {count}; at {list(first)} it is {got[first]}, not {want[first]}"
    return None


def _unexplained(
    values: Sequence[Array],
    exact: Sequence[Array],
    suspects: Sequence[Array],
    sample: Callable[[int], list[Array]],
    lenient: bool = False,
) -> list[Array]:
    """Returns the suspect elements whose distance from the exact ones rounding does not explain.

    A float may be off by a few units in its last place. An element that is further off must be as
    sensitive in the evaluator, which `sample` runs again with random errors in each inexact op. So
    each element's tolerance follows the types, the reductions and the conditioning of the math, and
    an integer may differ only where a last bit decides it.
    """
    excesses = [
        _excess(
            value, evaluated, evaluated.dtype, _typical_magnitude(evaluated) if lenient else 0.0
        )
        for value, evaluated in zip(values, exact, strict=True)
    ]
    wrong = [flags & (excess > 0) for flags, excess in zip(suspects, excesses, strict=True)]
    for jitter in _JITTERS:
        if any(flags.any() for flags in wrong):
            explained = map(_explained, values, exact, excesses, sample(jitter))
            wrong = [flags & ~excuse for flags, excuse in zip(wrong, explained, strict=True)]
    return wrong


def _explained(value: Array, exact: Array, excess: Array, sample: Array) -> Array:
    """Returns where rounding errors moved the sample in the value's direction, and about as far."""
    is_reached = _excess(value, sample, exact.dtype) <= 0
    if DTYPE_BY_NUMPY[exact.dtype].category < Category.FLOAT:
        return is_reached
    error, noise = _difference(value, exact), _difference(sample, exact)
    with np.errstate(all="ignore"):
        is_aligned = np.real(np.sign(error) * np.conj(np.sign(noise))) > 0
        return is_reached | is_aligned & np.isfinite(noise) & (excess <= 2 * np.abs(noise))


def _excess(value: Array, wanted: Array, kind: np.dtype[Any], floor: float = 0.0) -> Array:
    """Returns how far each element's error exceeds a few units in the type's last place.

    The units are counted on the wanted magnitude plus `floor`. A misplaced NaN or infinity, like
    any error in an integer, exceeds them by an infinite amount.
    """
    dtype = DTYPE_BY_NUMPY[kind]
    if dtype.category < Category.FLOAT:
        return np.where(value == wanted, 0.0, np.inf)
    limits = ml_dtypes.finfo(dtype.real.numpy)
    ulps = min(dtype.itemsize, 2) if dtype.is_reduced_float else 16
    ulps = 0 if limits.nmant < 2 else ulps  # one unit would be half the value or more
    # Approximations flush what is subnormal in f32. Narrower types keep their subnormals.
    flushed = np.finfo(np.float64 if dtype.real.itemsize == 8 else np.float32).tiny
    least = max(ulps * float(limits.smallest_subnormal), float(flushed))
    tolerance = ulps * float(limits.eps) * (_finite_magnitude(wanted) + floor) + least
    error = np.abs(_difference(value, wanted))
    return np.where(np.isfinite(error), error - tolerance, np.inf)


def _difference(first: Array, second: Array) -> Array:
    """Subtracts in double precision. The result is zero for equal infinities, and for two NaNs."""
    if np.iscomplexobj(first) or np.iscomplexobj(second):
        parts = [_difference(part(first), part(second)) for part in (np.real, np.imag)]
        return np.stack(parts, -1).view(np.complex128)[..., 0]
    first, second = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(all="ignore"):
        is_same = (first == second) | np.isnan(first) & np.isnan(second)
        return np.where(is_same, 0.0, first - second)


def _finite_magnitude(values: Array) -> Array:
    """Returns the absolute value where it is finite.

    For a complex number, it takes the larger part.
    """
    if np.iscomplexobj(values):
        return np.maximum(_finite_magnitude(np.real(values)), _finite_magnitude(np.imag(values)))
    return np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0.0)


def _typical_magnitude(values: Array) -> float:
    """A reference may use a formula that cancels where ours does not, at about this magnitude.

    It is a median, and at most 1, so that huge elements such as a mask's excuse no others.
    """
    magnitudes = _finite_magnitude(values)
    nonzero = magnitudes[magnitudes > 0]
    return min(float(np.quantile(nonzero, 0.5, method="lower")), 1.0) if nonzero.size else 0.0


def _coarsest_rounding(arrays: Sequence[Array]) -> float:
    """A reference may round each intermediate to 16 bits, if an input or output is that narrow."""
    narrow = {DTYPE_BY_NUMPY[array.dtype] for array in arrays}
    narrow = {dtype for dtype in narrow if dtype.is_reduced_float}
    kind = np.float16 if narrow == {DType.F16} else ml_dtypes.bfloat16
    return float(ml_dtypes.finfo(kind).eps) if narrow else 0.0
