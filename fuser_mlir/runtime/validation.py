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

_NOISE_FACTOR = 8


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

    Integers must match exactly. A float may be off by a few units in its last place, plus a
    multiple of how far the result moves when the reference perturbs each rounding. The tolerance so
    follows the types, the lengths of the reductions and the conditioning of the math.
    """
    sizes = sizes or Signature(function).bind([describe_input(value) for value in inputs])
    arrays = [
        convert(to_numpy(value), type_of(argument).dtype)
        if isinstance(argument.type, ScalarType)
        else to_numpy(value)
        for argument, value in zip(function.args, inputs, strict=True)
    ]
    exact, jittered = (evaluate(function, arrays, sizes, jitter, draws) for jitter in (False, True))
    returned = len(exact) - len(Fusion.of(function).updates)
    wanted = exact if expected is None else [*map(to_numpy, expected), *exact[returned:]]
    if len(wanted) != len(outputs):
        return f"there are {len(outputs)} outputs and {len(wanted)} reference values"
    for position, arrays in enumerate(zip(outputs, wanted, exact, jittered, strict=True)):
        if problem := _compare(to_numpy(arrays[0]), *arrays[1:]):
            what = f"output {position}" if position < returned else "an overwritten input"
            return f"{what}: {problem}"
    return None


def _compare(got: Array, want: Array, exact: Array, jittered: Array) -> str | None:
    if got.shape != want.shape:
        return f"its shape is {list(got.shape)}, not {list(want.shape)}"
    if (dtype := DTYPE_BY_NUMPY[got.dtype]).category >= Category.FLOAT:
        limits = ml_dtypes.finfo(dtype.real.numpy)
        ulps = min(got.itemsize, 2) if dtype.is_reduced_float else 16
        got, want, exact, jittered = map(widened, (got, want, exact, jittered))
        with np.errstate(all="ignore"):
            noise = np.abs(exact - jittered)
            floor = _NOISE_FACTOR * noise[np.isfinite(noise)].max(initial=0) + float(limits.tiny)
            near = np.isfinite(want) & (
                np.abs(got - want) <= ulps * float(limits.eps) * np.abs(want) + floor
            )
        wrong = ~(near | (got == want) | (np.isnan(got) & np.isnan(want)))
    else:
        wrong = np.asarray(got != want)
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements differ"
    return f"{count}; at {list(first)} it is {got[first]}, not {want[first]}"
