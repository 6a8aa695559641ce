"""Random matrix products with random neighbours, under a random one of the feasible schedules.

python -m tests.campaigns.random_products FIRST_SEED COUNT

Up to 1 in 2,000 elements may exceed the typical errors, within the bounds of
`tests/support/error_bounds.py`.
"""

import contextlib
import random
from unittest import mock

import numpy as np

from fuser_mlir import DataType, ops
from fuser_mlir.runtime.cuda.driver import gpu_count
from fuser_mlir.runtime.plans.plan_cache import forget_plans
from fuser_mlir.scheduling.common.scheduler import Refusal
from fuser_mlir.scheduling.products.frame import product_frame
from fuser_mlir.scheduling.products.warpgroup_search import configurations, product_work
from fuser_mlir.scheduling.schedulers.registry import SCHEDULERS
from tests.campaigns.seeds import main
from tests.support.attention import turned
from tests.support.error_bounds import validate_large
from tests.support.microscaling import E4M3, E5M2, E8M0, FP4, defined_with_pairs, swizzled
from tests.support.plans import schedulers
from tests.support.products import BF16, operand

FORMATS = {
    16: (16, DataType.Float4_e2m1fn),
    32: (32, DataType.Float8_e4m3fn),
    128: (128, DataType.Float8_e5m2),
}
PRODUCT_SCHEDULERS = [each for each in SCHEDULERS if each.name.endswith("_product")]


class Case:
    """Draws the inputs, and the steps that `build` replays on their handles."""

    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.inputs = []
        self.dtype = choose.choice([BF16] * 5 + [np.float16] * 2 + [np.float32])
        self.is_static = choose.random() < 0.6
        self.is_aligned = choose.random() < 0.8
        self.batch = choose.choice([(), (), (), (2,), (3,), (2, 2)])
        self.m = choose.choice([1, 3, 8, 17, 40]) if choose.random() < 0.25 else self.size()
        self.n, self.k = self.size(), self.size()
        self.narrow = choose.choice([None] * 8 + [E4M3, np.int8]) if self.dtype is BF16 else None
        self.k = 128 * choose.randint(1, 3) if self.narrow else self.k
        self.product = self.first_product()
        self.steps = [self.new_step() for _ in range(choose.randint(0, 3))]
        self.ending = self.new_ending()

    def size(self):
        most = 900 if gpu_count() else 100 if self.batch else 200
        size = self.random.randint(2, most)
        return -size % 8 + size if self.is_aligned or self.random.random() < 0.5 else size

    def tensor(self, *shape, dtype=None):
        """Adds an input, which may be transposed or a slice. Returns a function for its handle."""
        choose, dtype = self.random, dtype or self.dtype
        is_turned = len(shape) > 1 and not self.narrow and choose.random() < 0.3
        stored = (*shape[:-2], shape[-1], shape[-2]) if is_turned else shape
        margin = choose.choice([0, 0, 0, 8 if self.is_aligned else 3])
        array = operand(*stored[:-1], stored[-1] + margin, dtype=dtype, seed=len(self.inputs))
        array = array[..., margin:]
        return self.given(array.swapaxes(-1, -2) if is_turned else array)

    def given(self, array):
        self.inputs.append(array)
        position = len(self.inputs) - 1
        return lambda handles: handles[position]

    def first_product(self):
        return self.new_product()

    def new_product(self, left=None, k=None):
        k, choose = k or self.k, self.random
        self.left = left = left or self.new_operand(*self.batch, self.m, k)
        if self.narrow or choose.random() < 0.5:
            right = self.new_operand(self.n, k)
            bias = [self.tensor(self.n)] * (choose.random() < 0.4)
            return lambda h: ops.linear(left(h), right(h), *(each(h) for each in bias))
        batch = choose.choice([(), self.batch, self.batch[-1:], (1,) * len(self.batch)])
        right = self.new_operand(*batch, k, self.n)
        return lambda h: ops.matmul(left(h), right(h))

    def new_operand(self, *shape):
        if not self.narrow and self.random.random() < 0.85:
            return self.tensor(*shape)
        stored = self.tensor(*shape, dtype=self.narrow or self.random.choice([np.int8, self.dtype]))
        if not self.narrow and self.random.random() < 0.3:
            types = DataType.Float4_e2m1fn, DataType.Float8_e8m0fnu
            exponent = self.tensor(*shape[:-1], 1)
            return lambda h: self.rounded(ops.mul(*map(ops.cast, (stored(h), exponent(h)), types)))
        scale = self.tensor(*shape[:-1], 1, dtype=np.float32)
        return lambda h: self.rounded(ops.cast(stored(h), DataType.Float) * (scale(h) / 64.0))

    def rounded(self, x):
        names = {BF16: DataType.BFloat16, np.float16: DataType.Half, np.float32: DataType.Float}
        return ops.cast(x, names[self.dtype])

    def new_step(self):
        choose, full = self.random, (*self.batch, self.m, self.n)
        kind = choose.choice(["unary", "input", "input", "sibling", "short", "reshape"])
        if kind == "unary":
            function = choose.choice([ops.relu, ops.tanh, ops.neg, lambda y: y * ops.sigmoid(y)])
            return lambda h, y: function(y)
        if kind == "reshape":
            return lambda h, y: ops.reshape(-ops.reshape(y, [-1, self.n]), y.shape())
        if kind == "input":
            shape = [size if choose.random() < 0.6 else 1 for size in full]
            shape = choose.choice([shape, full])
            other = self.tensor(*shape, dtype=choose.choice([self.dtype, np.float32, np.int8]))
        elif kind == "sibling":
            other = self.new_product(self.left if choose.random() < 0.7 else None)
        else:
            left, other = self.left, self.new_product(k=choose.choice([8, 16, 40]))
            self.left = left
        combine = choose.choice([ops.add, ops.mul])
        return lambda h, y: combine(y, other(h))

    def new_ending(self):
        rank = len(self.batch) + 2
        axes = self.random.choice([[rank - 1], [rank - 2], range(rank - 1), range(rank), [0]])
        return self.random.choice(
            [
                self.rounded,
                self.rounded,
                lambda y: ops.cast(y, DataType.Float),
                lambda y: self.rounded(turned(y) * 2.0),
                lambda y: (self.rounded(y), self.rounded(ops.tanh(y))),
                lambda y: (self.rounded(y), ops.sum(y, list(axes))),
                lambda y: ops.max(y, list(axes)) + 1.0,
                lambda y: (ops.sum(y, list(axes)), ops.sum(y * y, list(axes))),
                lambda y: self.rounded(y - ops.max(y, [rank - 1], keepdim=True)),
            ]
        )

    def build(self, *handles):
        value = self.product(handles)
        for step in self.steps:
            value = step(handles, value)
        return self.ending(value)


class QuantizedCase(Case):
    """Starts with `scaled_mm` or `grouped_mm`, and may quantize or reduce short runs of columns."""

    def first_product(self):
        choose = self.random
        self.batch, self.left, self.narrow = (), None, None
        self.block = choose.choice([None, 16, 16, 32, 128])
        self.n += -self.n % (self.block or 1)
        self.k = 128 * choose.randint(1, 3) if choose.random() < 0.5 else self.k - self.k % -32
        return choose.choice([self.grouped, self.scaled, self.scaled, self.new_product])()

    def narrow_matrix(self, *shape, dtype):
        """The terms are the last axis."""
        values = operand(*shape, dtype=np.int8 if dtype is np.int8 else "f4", seed=len(self.inputs))
        return self.given(values if dtype is np.int8 else (8 * values).astype(dtype))

    def scales(self, *shape, dtype=np.float32):
        exponents = np.random.default_rng(shape).uniform(-7, -3, shape)
        return (2.0**exponents).astype(dtype)

    def scaled_matrix(self, *leading, dtype, kind):
        """Returns a function for a matrix whose last axis has the terms, and for its scales."""
        if kind == "quantized here":
            x, is_swizzled = self.tensor(*leading, self.k), self.random.random() < 0.5
            block, narrow = self.random.choice([FORMATS[16], FORMATS[32]])
            return lambda h: ops.nv_block_quantize(x(h), None, is_swizzled, block, narrow)
        matrix = self.narrow_matrix(*leading, self.k, dtype=dtype)
        if kind == "swizzled":
            block, scale_type = self.random.choice([(16, E4M3), (32, E8M0)])
            scale = self.given(swizzled(self.scales(*leading, self.k // block, dtype=scale_type)))
        else:
            blocks = self.random.choice([1, 1, self.k // (32 if self.k % 128 else 128)])
            shape = self.random.choice([leading, leading, (1,) * len(leading)])
            scale = self.given(self.scales(*shape, blocks))
        return lambda h: (matrix(h), scale(h))

    def scaled(self):
        choose = self.random
        kind = choose.choice(["plain", "plain", "swizzled", "quantized here"])
        types = choose.choice([(E4M3, E4M3), (E4M3, E5M2), (np.int8,) * 2, (FP4, FP4), (BF16, FP4)])
        left, right = (
            self.scaled_matrix(size, dtype=dtype, kind=kind)
            for size, dtype in zip((self.m, self.n), types, strict=True)
        )
        options = self.new_options()

        def product(h):
            (a, s), (b, t) = left(h), right(h)
            return ops.scaled_mm(a, turned(b), s, turned(t) if kind == "plain" else t, *options(h))[
                0
            ]

        return product

    def grouped(self):
        choose, groups = self.random, self.random.randint(1, 5)
        by_columns = choose.random() < 0.25
        divided, other = (self.n, self.m) if by_columns else (self.m, self.n)
        cuts = sorted(choose.choice([0, choose.randint(0, divided)]) for _ in range(groups - 1))
        ends = self.given(np.array([*cuts, divided], choose.choice([np.int32, np.int64])))
        order = slice(None, None, -1 if by_columns else 1)
        shapes = [(divided,), (groups, other)][order]
        if choose.random() < 0.5:
            a, b = (self.tensor(*shape, self.k) for shape in shapes)
            return lambda h: ops.grouped_mm(a(h), turned(b(h)), ends(h))
        dtype = choose.choice([E4M3, E4M3, np.int8, FP4])
        left, right = (self.scaled_matrix(*s, dtype=dtype, kind="plain") for s in shapes)
        options = (lambda h: ()) if by_columns else self.new_options(groups)

        def product(h):
            (a, s), (b, t) = left(h), right(h)
            return ops.grouped_mm(a, turned(b), ends(h), s, turned(t), *options(h))[0]

        return product

    def new_options(self, *groups):
        """Draws alpha, the bias, beta and the result's type."""
        choose = self.random
        alpha = choose.choice([None, self.given(self.scales(*groups or [1]))])
        bias = choose.choice([None, self.tensor(*choose.choice([groups, ()]), self.n)])
        rest = (
            bias and choose.choice([None, 0.5]),
            choose.choice([DataType.BFloat16, DataType.Float]),
        )
        return lambda h: (alpha and alpha(h), bias and bias(h), *rest)

    def new_ending(self):
        if not self.block:
            return super().new_ending()
        block, dtype = FORMATS[self.block]
        if self.random.random() < 0.3:
            return self.random.choice(
                [
                    lambda y: ops.sum(self.runs(y, block), [2]),
                    lambda y: self.rounded((z := self.runs(y, block)) - ops.max(z, [2], True)),
                    lambda y: self.rounded((z := self.runs(y, 2))[:, :, 0] * z[:, :, 1]),
                ]
            )
        is_swizzled, gain, keeps = (self.random.random() < 0.3 for _ in range(3))
        return lambda y: (
            *ops.nv_block_quantize(y, 3.0 if gain else None, is_swizzled, block, dtype),
            *([self.rounded(y)] if keeps else []),
        )

    def runs(self, y, length):
        return ops.reshape(y, [self.m, self.n // length, length])


@contextlib.contextmanager
def random_choices(seed):
    """Makes the estimates random, and lets the warpgroups propose any feasible tile."""
    (warpgroups,) = (each for each in PRODUCT_SCHEDULERS if each.name == "warpgroup_product")
    propose = warpgroups.propose

    def propose_any(candidate):
        if isinstance(refusal := propose(candidate), Refusal):
            return refusal
        frame, work = candidate.analysis(product_frame), candidate.analysis(product_work)
        few_blocks = candidate.device._replace(multiprocessors=3)
        with mock.patch.object(candidate, "device", few_blocks):
            return [random.Random(seed).choice(list(configurations(frame, work, candidate)))]

    (blocks,) = (each for each in PRODUCT_SCHEDULERS if each.name == "block_product")
    propose_tiles = blocks.propose

    def propose_one(candidate):
        tiles = propose_tiles(candidate)
        return tiles if isinstance(tiles, Refusal) else [random.Random(seed).choice(tiles)]

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(warpgroups, "propose", propose_any))
        patches.enter_context(mock.patch.object(blocks, "propose", propose_one))
        for each in PRODUCT_SCHEDULERS:
            is_favoured = random.Random(f"{seed} {each.name}").random() < 0.8
            if is_favoured:
                patches.enter_context(mock.patch.object(each, "estimate", lambda *_: 0.01))
        yield


def check(seed):
    """Returns the schedulers of the kernels, once the results are right."""
    case = (QuantizedCase if seed % 3 == 2 else Case)(seed)
    forget_plans()
    fd, inputs = defined_with_pairs(case.build, case.inputs, case.is_static)
    with random_choices(seed):
        validate_large(fd, inputs)
        return schedulers(fd, inputs)


if __name__ == "__main__":
    main(check)
