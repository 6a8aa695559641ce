"""A few seeds of the campaign of regroupings, and two cases that few seeds reach."""

import numpy as np

from fuser_mlir import ops
from fuser_mlir.runtime.cuda.driver import gpu_count
from fuser_mlir.scheduling.schedulers.block_product import BlockProductScheduler
from fuser_mlir.scheduling.schedulers.inner_outer import InnerOuterScheduler
from tests.campaigns.random_regroupings import check
from tests.support.plans import schedulers
from tests.support.products import defined, forced


def test_random_regroupings():
    assert len({name for seed in range(40 if gpu_count() else 6) for name in check(seed)}) > 2


def regrouped(x, digits, order, shape):
    return ops.reshape(ops.permute(ops.reshape(x, digits), order), shape)


def run(function, shapes, scheduler, **settings):
    inputs = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    with forced(scheduler, **settings):
        (fd := defined(function, inputs)).validate(inputs)
        assert schedulers(fd, inputs) == [scheduler.name] * len(schedulers(fd, inputs))


def test_the_rows_of_a_block_end_within_an_axis_of_the_patches():
    def norm_gradient(patches, x):
        g = regrouped(patches, [4, 4, 4, 2, 2, 24], [0, 1, 3, 2, 4, 5], [4, 8, 8, 24])
        return g - ops.mean(g * x, [-1], True) * x, ops.sum(g * x, [0, 1, 2])

    run(norm_gradient, [(64, 96), (4, 8, 8, 24)], InnerOuterScheduler, row_threads=64, blocks=2)


def test_a_tile_is_taller_than_a_product_whose_rows_are_regrouped():
    def rotated(x, w):
        return regrouped(ops.linear(x, w), [2, 2, 2, 2, 4], [3, 0, 1, 2, 4], [16, 4]) + x

    def interleaved(x, w):
        return regrouped(ops.linear(x, w), [6, 8, 12, 4], [2, 0, 1, 3], [2, 24, 12, 4]) + x

    run(rotated, [(16, 4), (4, 4)], BlockProductScheduler)
    run(interleaved, [(2, 24, 12, 4), (4, 4)], BlockProductScheduler, rows=128)
