"""Random programs that cast and move elements, each built beside the same program in NumPy.

FUSER_MOVEMENT_CASES sets how many there are.
"""

import os
import random
from typing import NamedTuple

import numpy as np

from fuser_mlir import DataType, FusionDefinition, TensorView, ops
from fuser_mlir.dialects.program import consult_sizes, main_function
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.pipeline import ConcretizePass, PresegmentPipeline, flatten, run_passes
from fuser_mlir.reference.evaluator import evaluate
from fuser_mlir.runtime.arrays.kinds import describe_input
from fuser_mlir.runtime.calls.signature import Signature

CASES = int(os.environ.get("FUSER_MOVEMENT_CASES", "60"))
FLOATS = {DataType.Half: np.float16, DataType.Float: np.float32, DataType.Double: np.float64}


class Twin(NamedTuple):
    tensor: TensorView
    array: np.ndarray


def cast(rng, x):
    dtype = rng.choice(list(FLOATS))
    return Twin(ops.cast(x.tensor, dtype), x.array.astype(FLOATS[dtype]))


def absolute(rng, x):
    return Twin(ops.abs(x.tensor), np.abs(x.array))


def permute(rng, x):
    order = rng.sample(range(x.array.ndim), x.array.ndim)
    return Twin(ops.permute(x.tensor, order), x.array.transpose(order))


def reshape(rng, x):
    shape, at = list(x.array.shape), rng.randrange(x.array.ndim)
    run = int(np.prod(shape[at : at + rng.randint(1, 2)]))
    if run == shape[at] and len(shape) < 5:
        factor = rng.choice([n for n in range(1, run + 1) if run % n == 0])
        shape[at : at + 1] = [factor, run // factor]
    else:
        shape[at : at + 2] = [int(np.prod(shape[at : at + 2]))]
    written = [-1 if dim == at and rng.random() < 0.5 else n for dim, n in enumerate(shape)]
    return Twin(ops.reshape(x.tensor, written), x.array.reshape(shape))


def cut(x, axis, start, stop):
    starts, stops = [0] * x.array.ndim, x.tensor.shape()
    starts[axis], stops[axis] = start, stop
    return Twin(
        ops.slice(x.tensor, starts, stops), x.array[(slice(None),) * axis + (slice(start, stop),)]
    )


def take_part(rng, x):
    axis = rng.randrange(x.array.ndim)
    start = rng.randrange(x.array.shape[axis])
    return cut(x, axis, start, start + rng.randint(1, 5))


def broadcast(rng, x):
    at, size = rng.randint(0, x.array.ndim), rng.choice([1, 1, 3])
    wide = ops.broadcast(x.tensor, [dim == at for dim in range(x.array.ndim + 1)])
    if size > 1:
        wide = ops.expand(wide, [size if dim == at else -1 for dim in range(wide.ndim)])
    shape = (*x.array.shape[:at], size, *x.array.shape[at:])
    return Twin(wide, np.broadcast_to(np.expand_dims(x.array, at), shape))


def squeeze(rng, x):
    ones = [dim for dim, size in enumerate(x.array.shape) if size == 1]
    if not ones or x.array.ndim == 1:
        return x
    axis = rng.choice(ones)
    return Twin(ops.squeeze(cut(x, axis, 0, 1).tensor, [axis]), x.array.squeeze(axis))


def joined(pieces, axis):
    tensors, arrays = zip(*pieces, strict=True)
    return Twin(ops.cat(tensors, axis), np.concatenate(arrays, axis))


def repeat(rng, x):
    return joined([x] * rng.randint(2, 3), rng.randrange(x.array.ndim))


def split_and_cat(rng, x):
    axis = rng.randrange(x.array.ndim)
    if (size := x.array.shape[axis]) == 1:
        return x
    middle = rng.randrange(1, size)
    pieces = [cut(x, axis, 0, middle), cut(x, axis, middle, size)]
    for step in rng.choices([cast, absolute, permute, reshape], k=rng.randrange(3)):
        seed = rng.random()
        pieces = [step(random.Random(seed), piece) for piece in pieces]
    first, second = (piece.array.shape for piece in pieces)
    differing = [dim for dim, (a, b) in enumerate(zip(first, second, strict=False)) if a != b]
    if (
        len(first) != len(second)
        or len(differing) > 1
        or pieces[0].array.dtype != pieces[1].array.dtype
    ):
        return x
    return joined(pieces, rng.choice(differing or range(len(first))))


VIEWS = [permute, reshape, take_part, broadcast, squeeze]


def random_program(seed, steps):
    rng = random.Random(seed)
    shape = [rng.choice([2, 3, 4, 6]) for _ in range(rng.randint(1, 3))]
    x = np.random.default_rng(seed).standard_normal([n + 1 for n in shape], np.float32)
    x = x[tuple(slice(n) for n in shape)]
    x = x.copy() if rng.random() < 0.6 else x
    with FusionDefinition() as fd:
        twins = [Twin(fd.from_pytorch(x, static_sizes=rng.random() < 0.5), x)]
        for step in rng.choices(steps, k=rng.randint(2, 7)):
            twins.append(step(rng, twins[-1]))
        outputs = [twins[-1], *rng.sample(twins, rng.randrange(2))]
        for output in outputs:
            fd.add_output(output.tensor)
    return fd, x, [output.array for output in outputs]


def rewritten(fd, x, passes):
    """The fusion after the passes, the run-time sizes, and the passes that changed it."""
    module = parse_module(fd.to_mlir())
    sizes = Signature(main_function(module)).bind([describe_input(x)])
    with consult_sizes(module) as known:
        known.example = sizes
    changed = set()
    for each in passes:
        before = list(module.walk())
        run_passes(module, [each])
        changed |= {each.name} if before != list(module.walk()) else set()
    run_passes(module := parse_module(print_module(module)), [ConcretizePass()], verify=True)
    return main_function(module), sizes, changed


def test_rewrites_keep_every_value():
    passes = flatten([ConcretizePass(), PresegmentPipeline()])
    passes = [each for each in passes if each.name != "prepare-aliases"]
    fired = set()
    for seed in range(CASES):
        fd, x, wanted = random_program(seed, [*VIEWS, cast, cast, absolute, repeat, split_and_cat])
        function, sizes, changed = rewritten(fd, x, passes)
        fired |= changed
        for got, want in zip(evaluate(function, [x], sizes), wanted, strict=True):
            np.testing.assert_array_equal(got, want, f"seed {seed}", strict=True)
    assert fired >= {
        "repeat-to-expand",
        "fold-cast-chains",
        "cancel-split-cat",
        "remove-broadcast-squeeze",
        "move-repeats",
    }


def test_outputs_are_views_where_numpy_s_are():
    for seed in range(CASES):
        fd, x, wanted = random_program(seed, VIEWS)
        if all(np.shares_memory(want, x) for want in wanted):
            for got, want in zip(fd.execute([x]), wanted, strict=True):
                np.testing.assert_array_equal(got, want, f"seed {seed}", strict=True)
                assert np.shares_memory(got, x), f"seed {seed}"
