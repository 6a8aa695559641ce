"""Operands of matrix products, and fusions with their schedules forced."""

import contextlib
import dataclasses
from unittest import mock

import ml_dtypes
import numpy as np

from fuser_mlir import FusionDefinition

BF16 = ml_dtypes.bfloat16


def operand(*shape, dtype=BF16, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return (rng.normal(size=shape) / shape[-1] ** 0.25).astype(dtype)


def defined(function, inputs, static=True):
    with FusionDefinition() as fd:
        results = function(*(fd.from_pytorch(x, static) for x in inputs))
        for result in results if isinstance(results, tuple) else (results,):
            fd.add_output(result)
    return fd


@contextlib.contextmanager
def forced(scheduler, **settings):
    """Makes a scheduler class win wherever it accepts, with these parameters."""
    apply = scheduler.apply

    def apply_settings(self, candidate, parameters):
        apply(self, candidate, dataclasses.replace(parameters, **settings))

    with (
        mock.patch.object(scheduler, "estimate", lambda *_: 0.01),
        mock.patch.object(scheduler, "apply", apply_settings),
    ):
        yield
