"""Wrappers that fit a caller's inputs to what a backend takes.

An input that the fusion returns as it is comes back as the caller's own object.
"""

from collections.abc import Sequence
from typing import Any

from fuser_mlir.domain.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays import describe_input, to_numpy, to_torch
from fuser_mlir.runtime.backend import Run
from fuser_mlir.runtime.call_key import PYTHON_NUMBERS
from fuser_mlir.runtime.plan import Plan
from fuser_mlir.runtime.signature import Signature


def with_plain_scalars(run: Run, plan: Plan, signature: Signature) -> Run:
    """Scalars may be NumPy's or host arrays of rank 0. `run` gets Python's, within their range."""
    dtypes = {at: signature.types[at].dtype for at in signature.scalars}
    ranges = [
        (at, dtype.lowest, dtype.highest)
        for at, dtype in dtypes.items()
        if dtype.category is Category.INTEGER
    ]
    returned = [(position, slot) for position, slot in enumerate(plan.outputs) if slot in dtypes]

    def adapted(inputs: Sequence[Any]) -> list[Any]:
        plain: list[Any] = list(inputs)
        for at in dtypes:
            if type(plain[at]) not in PYTHON_NUMBERS:
                plain[at] = describe_input(plain[at]).number
        for at, lowest, highest in ranges:
            if not lowest <= plain[at] <= highest:
                raise FuserError(f"input {at}: {plain[at]} does not fit {dtypes[at].numpy}")
        outputs = run(plain)
        for position, slot in returned:
            outputs[position] = inputs[slot]
        return outputs

    return adapted


def on_numpy_views(run: Run, plan: Plan, signature: Signature) -> Run:
    """Takes and returns torch's CPU tensors, where `run` works on NumPy arrays."""

    def adapted(inputs: Sequence[Any]) -> list[Any]:
        arrays = [x if at in signature.scalars else to_numpy(x) for at, x in enumerate(inputs)]
        return [
            inputs[slot] if slot < len(inputs) else to_torch(output)
            for slot, output in zip(plan.outputs, run(arrays), strict=True)
        ]

    return adapted
