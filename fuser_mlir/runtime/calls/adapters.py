"""Wrappers that fit a caller's inputs to what a backend takes.

An input that the fusion returns as it is comes back as the caller's own object.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY, Category, DType
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.dlpack import Loan, lend
from fuser_mlir.runtime.arrays.jax_arrays import refuse_narrowing
from fuser_mlir.runtime.arrays.kinds import (
    ArrayKind,
    describe_array,
    describe_input,
    kind_of,
    to_numpy,
    to_torch,
)
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.call_key import PYTHON_NUMBERS
from fuser_mlir.runtime.calls.range_checks import run_checks
from fuser_mlir.runtime.calls.signature import Signature
from fuser_mlir.runtime.plans.plan import Allocate, Plan


def with_plain_scalars(run: Run, plan: Plan, signature: Signature, sizes: Mapping[str, int]) -> Run:
    """Scalars may be NumPy's or host arrays of rank 0. `run` gets Python's, within their range."""
    dtypes = {position: signature.types[position].dtype for position in signature.scalars}
    ranges = [
        (position, dtype.lowest, dtype.highest)
        for position, dtype in dtypes.items()
        if dtype.category is Category.INTEGER
    ]
    returned = [(number, slot) for number, slot in enumerate(plan.outputs) if slot in dtypes]
    names = signature.scalar_names()
    checks = [check for check in signature.checks if not check.value.symbols.isdisjoint(names)]

    def adapted(inputs: Sequence[Any]) -> list[Any]:
        plain: list[Any] = list(inputs)
        for position in dtypes:
            if type(plain[position]) not in PYTHON_NUMBERS:
                plain[position] = describe_input(plain[position]).number
        for position, lowest, highest in ranges:
            if not lowest <= plain[position] <= highest:
                raise FuserError(
                    f"input {position}: {plain[position]} does not fit {dtypes[position].numpy}"
                )
        if checks:
            run_checks(
                checks, {**sizes, **{name: plain[position] for name, position in names.items()}}
            )
        outputs = run(plain)
        for number, slot in returned:
            outputs[number] = inputs[slot]
        return outputs

    return adapted


def on_numpy_views(run: Run, plan: Plan, signature: Signature, kind: ArrayKind) -> Run:
    """Takes host arrays of any kind and returns those of one, where `run` works on NumPy's."""
    allocated = {step.slot: step.dtype for step in plan.steps if isinstance(step, Allocate)}

    def adapted(inputs: Sequence[Any]) -> list[Any]:
        arrays = [
            x if position in signature.scalars else to_numpy(x) for position, x in enumerate(inputs)
        ]
        outputs = run(arrays)
        is_new = [slot >= len(inputs) for slot in plan.outputs]
        if kind is ArrayKind.JAX:
            pairs = zip(outputs, is_new, strict=True)
            dtypes = (DTYPE_BY_NUMPY[x.dtype] if new else None for x, new in pairs)
            refuse_narrowing(sys.modules["jax"], dtypes)
        tensors = (x for position, x in enumerate(inputs) if position not in signature.scalars)
        like = next((x for x in tensors if kind_of(x) is kind), None)
        return [
            _converted(output, allocated.get(slot), kind, like) if new else inputs[slot]
            for slot, output, new in zip(plan.outputs, outputs, is_new, strict=True)
        ]

    return adapted


def _converted(array: Any, dtype: DType | None, kind: ArrayKind, like: Any) -> Any:
    if kind is ArrayKind.TORCH:
        return to_torch(array, dtype)
    if kind is ArrayKind.JAX:  # which has no views
        array = np.require(array, requirements=["C", "W"])
    return lend(Loan(describe_array(array), array, array.flags.writeable), like)
