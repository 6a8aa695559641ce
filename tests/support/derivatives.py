"""Checks a function's backward pass against finite differences, on the reference evaluator."""

import numpy as np

from fuser_mlir import jit
from fuser_mlir.analysis.verification import verify_module
from fuser_mlir.dialects.program import consult_sizes
from fuser_mlir.frontend.tracing.frameworks.program import Program
from fuser_mlir.pipeline import run_passes
from fuser_mlir.reference.evaluator import evaluate
from fuser_mlir.rewrites.concretize import ConcretizePass
from fuser_mlir.runtime.arrays.kinds import to_numpy

STEP = 1e-6


def program_of(function, *args):
    definition, inputs = jit(function).definition_for(*args)
    return Program(definition._recording.module, approximate=True), inputs


def passes_of(program, inputs):
    """Differentiates with respect to every array of floats."""
    floats = [n for n, x in enumerate(inputs) if isinstance(x, np.ndarray) and x.dtype.kind in "fV"]
    sizes = program.sizes(inputs)
    return program.passes(floats, sizes, sizes, atomic=False)


def evaluated(program, inputs):
    draws = [(7, 4)] * sum(op.name == "fuser.draw" for op in program.function.body.ops)
    return evaluate(
        program.function, list(map(np.asarray, inputs)), program.sizes(inputs), 0, draws
    )


def executed(program, inputs):
    return program.executor_for(inputs).run(inputs)


def checked(program, inputs):
    """Also verifies the types and the sizes, of which NumPy's broadcasts would forgive some."""
    verify_module(module := program.module.clone())
    with consult_sizes(module) as sizes:
        sizes.example = program.sizes(inputs)
    run_passes(module, [ConcretizePass()], verify=True)
    return evaluated(program, inputs)


def gradients_of(program, inputs, weights, run=checked):
    """Returns the gradient of each input, given `weights` as those of the outputs."""
    forward, backward, split, *_ = passes_of(program, inputs)
    values, sizes = [*inputs, *run(forward, inputs)], program.sizes(inputs)
    given = [*(values[at] for at in split.saved), *(weights[at] for at in split.seeded)]
    found = run(backward, [*given, *map(sizes.get, split.size_names)]) if split.reached else []
    return dict(zip(split.reached, found, strict=True))


def check_gradients(function, *args, run=checked, tolerance=1e-6):
    """Compares the slope along a random direction, for each input on its own."""
    (program, inputs), rng = program_of(function, *args), np.random.default_rng(0)
    weights = [np.asarray(rng.normal(size=y.shape)) for y in evaluated(program, inputs)]
    gradients = gradients_of(program, inputs, weights, run)

    def loss(position, change):
        moved = [x + change if n == position else x for n, x in enumerate(inputs)]
        pairs = zip(evaluated(program, moved), weights, strict=True)
        return sum(np.sum(y * w) for y, w in pairs if y.dtype.kind == "f")

    for position, x in enumerate(inputs):
        if isinstance(x, np.ndarray) and x.dtype.kind == "f":
            direction = rng.normal(size=x.shape)
            expected = (loss(position, direction * STEP) - loss(position, direction * -STEP)) / 2
            gradient = np.asarray(gradients.get(position, np.zeros_like(x)))
            assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
            found = np.sum(gradient * direction)
            np.testing.assert_allclose(
                found, expected / STEP, tolerance, tolerance, err_msg=f"input {position}"
            )


def on_reference(function, *args):
    """Returns the outputs of a `jit` call, and then the new values of arguments, in NumPy."""
    program, inputs = program_of(function, *args)
    return checked(program, [to_numpy(x) for x in inputs])
