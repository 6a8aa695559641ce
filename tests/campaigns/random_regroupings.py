"""Regroups the digits of a tensor's index around norms, sums, scans, sorts and products.

    python -m tests.campaigns.random_regroupings FIRST_SEED COUNT

A regrouping is a reshape, a permutation and a reshape, as in patches, windows and heads. Sizes are
made of small primes, so a schedule's splits fall between and within the digits. A random scheduler
among those that accept is made to win.
"""

import contextlib
import math
import random
from unittest import mock

import numpy as np

from fuser_mlir import DataType, ops
from fuser_mlir.runtime.plans.plan_cache import forget_plans
from fuser_mlir.scheduling.schedulers.registry import SCHEDULERS
from tests.campaigns.seeds import main
from tests.support.error_bounds import validate_large
from tests.support.plans import schedulers
from tests.support.products import BF16, defined


class Case:
    """`build` draws the same program at each call, and takes the inputs that it needs."""

    def __init__(self, seed):
        self.seed, choose = seed, random.Random(seed)
        self.rows = choose.choices([2, 2, 2, 2, 2, 3], k=choose.randint(3, 8))
        self.columns = choose.choices([2, 2, 2, 2, 3], k=choose.randint(2, 6))
        self.dtype = choose.choice([BF16, np.float32])
        values, shapes = np.random.default_rng(seed), [self._operand(choose) for _ in range(2)]
        self.ways = [way for _, way in shapes]
        self.inputs = [values.normal(size=shape).astype(self.dtype) for shape, _ in shapes]
        self.inputs.append(values.normal(size=[math.prod(self.columns)] * 2).astype(self.dtype))

    def _operand(self, choose):
        """Returns an input's shape, and the shape and the order that lead from it to ours."""
        rows, columns = (grouped(choose, primes, 4) for primes in (self.rows, self.columns))
        digits = rows + (columns if choose.random() < 0.3 else [math.prod(self.columns)])
        moved = len(digits) - (choose.random() < 0.8)
        order = choose.sample(range(moved), moved) + list(range(moved, len(digits)))
        stored = [digits[position] for position in order]
        return grouped(choose, stored, 3), (stored, np.argsort(order).tolist())

    def build(self, x, y, weight):
        choose = self.random = random.Random(-self.seed)
        self.shape = [*grouped(choose, self.rows, 3), math.prod(self.columns)]
        self.weight = weight
        x, y = (
            ops.cast(self.shaped(ops.permute(ops.reshape(t, stored), order)), DataType.Float)
            for t, (stored, order) in zip((x, y), self.ways, strict=True)
        )
        results = []
        for step in choose.choices(_STEPS, k=choose.randint(1, 2)):
            x, *others = step(self, x, y)
            results += others
            x = self.regrouped(x) if choose.random() < 0.3 else x
        return *results, x

    def shaped(self, x):
        return ops.reshape(x, self.shape)

    def regrouped(self, x):
        digits = grouped(self.random, self.rows, 4)
        order = self.random.sample(range(len(digits)), len(digits))
        return self.shaped(ops.permute(ops.reshape(x, [*digits, -1]), [*order, len(digits)]))

    def column_sum(self, x):
        if self.random.random() < 0.3:
            return ops.sum(ops.reshape(x, [-1, self.shape[-1]]), [0])
        return ops.sum(x, list(range(x.ndim - 1)))


def grouped(choose, factors, most):
    """Multiplies runs of the factors, so that at most this many are left."""
    cuts = choose.sample(range(1, len(factors)), min(choose.randrange(most), len(factors) - 1))
    ends = [0, *sorted(cuts), len(factors)]
    return [math.prod(factors[a:b]) for a, b in zip(ends, ends[1:], strict=False)]


def pointwise(case, x, y):
    return (ops.tanh(x) * y,)


def norm(case, x, y):
    return (x * ops.rsqrt(ops.mean(x * x, [-1], True) + 1) + y,)


def norm_gradient(case, x, y):
    result = x - ops.mean(x * y, [-1], True) * y
    return result, case.column_sum(x * y), case.column_sum(case.random.choice([x, result]))


def column_norm(case, x, y):
    return (x - case.column_sum(x * y) / math.prod(case.rows),)


def sums(case, x, y):
    return x + y, ops.sum(x * y, [case.random.randrange(x.ndim)])


def scan(case, x, y):
    return (ops.cumsum(ops.abs(x * y), case.random.randrange(x.ndim)) / 64 + ops.abs(y),)


def sort(case, x, y):
    return x, ops.topk(y, 2, -1)[0] * ops.max(x, [-1], True)


def product(case, x, y):
    narrow = ops.cast(y, case.weight.dtype)
    return x, case.regrouped(ops.linear(narrow, case.weight)) + x


def heads(case, x, y):
    """One axis of its result may have digits of both the rows and the columns of a product."""
    rows = ops.reshape(ops.cast(y, case.weight.dtype), [-1, case.shape[-1]])
    sums = ops.linear(rows, case.weight, case.weight[0])
    sums = sums * rows[:, :1] if case.random.random() < 0.5 else sums
    digits = [*grouped(case.random, case.rows, 3), *grouped(case.random, case.columns, 3)]
    order = case.random.sample(range(len(digits)), len(digits))
    moved = ops.permute(ops.reshape(sums, digits), order)
    return x, ops.tanh(ops.reshape(moved, grouped(case.random, [digits[n] for n in order], 4)))


_STEPS = [pointwise, norm, norm_gradient, norm_gradient, column_norm, sums, scan, sort]
_STEPS += [product, heads]


def check(seed):
    """Returns the schedulers of the kernels, once the results are right."""
    case = Case(seed)
    forget_plans()
    fd = defined(case.build, case.inputs, static=seed % 4 > 0)
    with contextlib.ExitStack() as patches:
        for each in SCHEDULERS:
            if random.Random(f"{seed} {each.name}").random() < 0.5:
                patches.enter_context(mock.patch.object(each, "estimate", lambda *_: 0.01))
        validate_large(fd, case.inputs)
        return schedulers(fd, case.inputs)


if __name__ == "__main__":
    main(check)
