"""Defining a fusion from example arrays, and seeing which steps it runs."""

import numpy as np

from fuser_mlir import FusionDefinition
from fuser_mlir.runtime.plans.plan import Launch, LibraryCall


def define(build, *examples):
    """`build(ops, *inputs)` returns the outputs."""
    with FusionDefinition() as fd:
        outputs = build(fd.ops, *map(fd.from_pytorch, examples))
        for output in outputs if isinstance(outputs, list | tuple) else [outputs]:
            fd.add_output(output)
    return fd


def steps(fd, inputs, device=None):
    """The scheduler of each launch and the function of each library call, in order."""
    return [
        step.kernel.scheduler if isinstance(step, Launch) else step.function
        for step in fd.fec._executor.resolve(inputs, device).plan.steps
        if isinstance(step, Launch | LibraryCall)
    ]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(below, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(0, below, shape).astype(dtype)
