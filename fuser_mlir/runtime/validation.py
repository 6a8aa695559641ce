"""Comparing a fusion's outputs with reference values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.dialects.fuser import ScalarType, type_of
from fuser_mlir.domain.conversion import convert
from fuser_mlir.domain.dtypes import DTYPE_BY_NUMPY, Category
from fuser_mlir.runtime.arrays import describe_input, to_numpy
from fuser_mlir.runtime.generators import watch_draws
from fuser_mlir.runtime.reference import evaluate
from fuser_mlir.runtime.reference_math import widened
from fuser_mlir.runtime.signature import Signature

Array = NDArray[Any]

_JITTERS = [sign * seed for seed in range(1, 9) for sign in (1, -1)]


def run_and_compare(
    function: FuncOp,
    inputs: Sequence[Any],
    run: Callable[[], list[Any]],
    expected: Sequence[Any] | None = None,
) -> tuple[list[Any], str | None]:
    """The outputs of a run, and what is wrong with them or with the inputs that it overwrote."""
    targets = [function.args.index(update.target) for update in Fusion.of(function).updates]
    before = [to_numpy(x).copy("K") if at in targets else x for at, x in enumerate(inputs)]
    with watch_draws() as draws:
        outputs = run()
    results = [*outputs, *(inputs[at] for at in targets)]
    return outputs, find_mismatch(function, before, results, expected, draws)


def find_mismatch(
    function: FuncOp,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    expected: Sequence[Any] | None = None,
    draws: Sequence[tuple[int, int]] = (),
    sizes: Mapping[str, int] | None = None,
) -> str | None:
    """What is wrong with the outputs, if anything, by default against the reference evaluator.

    A float may be off by a few units in its last place. An element that is further off must be as
    sensitive in the reference, which is run again with random errors in each inexact op. So each
    element's tolerance follows the types, the reductions and the conditioning of the math, and an
    integer may differ only where a last bit decides it.
    """
    sizes = sizes or Signature(function).bind([describe_input(value) for value in inputs])
    arrays = [
        convert(to_numpy(value), type_of(argument).dtype)
        if isinstance(argument.type, ScalarType)
        else to_numpy(value)
        for argument, value in zip(function.args, inputs, strict=True)
    ]
    exact = evaluate(function, arrays, sizes, 0, draws)
    returned = len(exact) - len(Fusion.of(function).updates)
    wanted = exact if expected is None else [*map(to_numpy, expected), *exact[returned:]]
    if len(wanted) != len(outputs):
        return f"there are {len(outputs)} outputs and {len(wanted)} reference values"
    comparisons: list[_Comparison] = []
    for position, (output, want) in enumerate(zip(outputs, wanted, strict=True)):
        name = f"output {position}" if position < returned else "an overwritten input"
        if (got := to_numpy(output)).shape != want.shape:
            return f"{name}: its shape is {list(got.shape)}, not {list(want.shape)}"
        comparisons.append(_Comparison(name, got, want, exact[position]))
    for jitter in _JITTERS:
        if any(comparison.wrong.any() for comparison in comparisons):
            samples = evaluate(function, arrays, sizes, jitter, draws)
            for comparison, sample in zip(comparisons, samples, strict=True):
                comparison.excuse(sample)
    return next((str(comparison) for comparison in comparisons if comparison.wrong.any()), None)


class _Comparison:
    """The elements of one output that differ from the wanted ones without an excuse."""

    def __init__(self, name: str, got: Array, want: Array, exact: Array) -> None:
        self._name, dtype = name, DTYPE_BY_NUMPY[got.dtype]
        self._is_float, is_foreign = dtype.category >= Category.FLOAT, want is not exact
        if self._is_float:
            got, want, exact = map(widened, (got, want, exact))
        self._got, self._want, self._exact = got, want, exact
        self.wrong = ~_same(got, want)
        if self._is_float:
            limits = ml_dtypes.finfo(dtype.real.numpy)
            ulps = min(dtype.itemsize, 2) if dtype.is_reduced_float else 16
            scale = np.where(np.isfinite(want), np.abs(want), 0)
            if is_foreign and scale.size:  # it may round intermediates that we keep wide
                scale = scale + scale.mean()
            with np.errstate(all="ignore"):
                tolerance = ulps * float(limits.eps) * scale + float(limits.tiny)
                self._excess = np.abs(got - want) - tolerance
            self.wrong &= ~(self._excess <= 0)

    def excuse(self, sample: Array) -> None:
        """Accepts the elements that rounding errors moved about as far in this sample."""
        sample = widened(sample) if self._is_float else sample
        moved = ~_same(sample, self._exact)
        explained = _same(sample, self._got)
        if self._is_float:
            with np.errstate(all="ignore"):
                noise = np.abs(sample - self._exact)
                explained |= np.isfinite(noise) & (self._excess <= 2 * noise)
        self.wrong &= ~(moved & explained)

    def __str__(self) -> str:
        first = tuple(map(int, np.argwhere(self.wrong)[0]))
        count = f"{np.count_nonzero(self.wrong)} of {self.wrong.size} elements differ"
        values = f"it is {self._got[first]}, not {self._want[first]}"
        return f"{self._name}: {count}; at {list(first)} {values}"


def _same(first: Array, second: Array) -> Array:
    """NaN is the same as NaN."""
    return np.asarray((first == second) | ((first != first) & (second != second)))
