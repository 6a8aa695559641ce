"""Random attention: its sizes, layouts, masks, biases and tiles, forward or backward.

python -m tests.campaigns.random_chains FIRST_SEED COUNT
"""

import contextlib
import random
from functools import partial, reduce
from unittest import mock

import numpy as np

from fuser_mlir import ops
from fuser_mlir.runtime.cuda.driver import gpu_count
from fuser_mlir.runtime.plans.plan_cache import forget_plans
from fuser_mlir.scheduling.chains.frame import chain_frame
from fuser_mlir.scheduling.chains.search import chain_work, configurations
from fuser_mlir.scheduling.common.scheduler import Refusal
from fuser_mlir.scheduling.schedulers.registry import scheduler_named
from tests.campaigns.seeds import main
from tests.support.attention import attention, gradients, hide, softmax, wide, with_sinks
from tests.support.plans import schedulers
from tests.support.products import BF16, defined, operand


class Case:
    """Draws the inputs, and the steps that `build` replays on their handles."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.seed, self.inputs, longest = seed, [], 900 if gpu_count() else 280
        self.dtype, self.is_static = rng.choice([BF16, BF16, np.float16]), rng.random() < 0.6
        self.batch = rng.choice([(), (2,), (1, 1), (2, 2), (2, 3), (2, 1, 2)])
        self.rows = rng.choice([2, 5, 64, 128, rng.randint(2, longest), rng.randint(2, longest)])
        self.keys = rng.choice([max(self.rows, 32), 128, 256, rng.randint(32, longest)])
        if seed % 4 == 3:  # a long chain, which is split or has its masks bounded
            self.rows = rng.choice([1, 1, 4, 40, 140 if gpu_count() else 7])
            self.keys = rng.choice([1024, rng.randint(1024, 4 * longest)])
        width = rng.choice([8, 32, 40, 64, 64, 64, 96, 128, 256])
        value_width = rng.choice([width, width, max(width // 2, 16), min(2 * width, 256), 16, 72])
        shared = tuple(size if rng.random() < 0.8 else 1 for size in self.batch)
        self.is_backward = rng.random() < 0.3
        self.operands = [
            self.heads(self.batch, self.rows, width),
            self.heads(shared, self.keys, width),
            self.heads(shared, self.keys, value_width),
        ]
        if self.is_backward:
            self.operands.append(self.heads(self.batch, self.rows, value_width))
            self.operands += [self.input(*self.batch, self.rows, 1, dtype="f4") for _ in range(2)]
        self.changes = [self.change() for _ in range(rng.choice([0, 1, 1, 2, 3]))]
        self.weigh = rng.choice([softmax, softmax, partial(softmax, guarded=True), ops.sigmoid])
        self.sinks = rng.random() < 0.2 and self.input(*self.batch[-1:], 1, 1, dtype="f4")
        self.ending = rng.choice([lambda y: y, lambda y: y, self.heads_last, self.squashed])

    def input(self, *shape, dtype=None, values=None):
        seed = self.seed + len(self.inputs)
        position = len(self.inputs)
        self.inputs.append(
            operand(*shape, dtype=dtype or self.dtype, seed=seed) if values is None else values
        )
        return lambda handles: handles[position]

    def heads(self, batch, length, width):
        """The heads lie apart, side by side in a projection, or transposed."""
        rank, layout = len(batch) + 2, self.rng.choice(["apart", "apart", "projected", "turned"])
        if layout == "projected" and batch:
            whole = self.input(*batch[:-1], length, batch[-1], 2 * width)
            order = [*range(rank - 3), rank - 2, rank - 3, rank - 1]
            return lambda handles: ops.permute(whole(handles)[..., width:], order)
        if layout == "turned" and length % 8 == 0:
            stored = self.input(*batch, width, length)
            return lambda handles: ops.permute(
                stored(handles), [*range(rank - 2), rank - 1, rank - 2]
            )
        return self.input(*batch, length, width)

    def change(self):
        rng, rank = self.rng, len(self.batch)
        kind = rng.choice(["mask", "mask", "mask", "bias", "alibi", "cap", "additive"])
        if kind in ("mask", "additive"):
            visible = self.mask(2)
            if kind == "additive":
                return lambda x, s, i, j: s + hide(wide(j * 0), visible(x, i, j))
            return lambda x, s, i, j: hide(s, visible(x, i, j))
        if kind == "bias":
            shape = [size if rng.random() < 0.6 else 1 for size in (*self.batch, self.rows)]
            bias = self.input(
                *shape[rng.randint(0, rank) :], self.keys, dtype=rng.choice([None, "f4"])
            )
            return lambda x, s, i, j: s + bias(x)
        if kind == "alibi":
            return lambda x, s, i, j: s - wide(ops.abs(j - i)) * 0.03
        return lambda x, s, i, j: 3.0 * ops.tanh(s / 3.0)

    def mask(self, depth):
        rng, ones = self.rng, [1] * (len(self.batch) + 1)
        n, kind = rng.randint(1, 200), rng.randrange(-1, 13 if depth else 10)
        if kind >= 10:
            a, b = self.mask(depth - 1), self.mask(depth - 1)
            combine = [lambda p, q: p & q, lambda p, q: p | q, lambda p, q: p & ~q][kind - 10]
            return lambda *args: combine(a(*args), b(*args))
        numbers = np.random.default_rng(self.seed)
        if kind == -1:
            rows, keys = (
                self.input(values=np.sort(numbers.integers(0, 3, size)))
                for size in (self.rows, self.keys)
            )
            return lambda x, i, j: rows(x)[:, None] == keys(x)
        if kind == 7:
            shape = (*self.batch[:1], *ones)
            lengths = numbers.choice([-3, 1, n, self.keys, 2**40], shape)
            length = self.input(values=lengths)
            return lambda x, i, j: j < length(x)
        if kind == 8:
            padding = self.input(
                values=numbers.random((*self.batch[:1], *ones[1:], self.keys)) < 0.8
            )
            return lambda x, i, j: padding(x)
        if kind == 9:
            start = self.input(values=np.array([n], np.int32))
            return lambda x, i, j: j <= i + start(x)
        return [
            lambda x, i, j: j <= i,
            lambda x, i, j: j <= i + (self.keys - self.rows),
            lambda x, i, j: i - j < n,
            lambda x, i, j: ops.abs(i - j) <= n,
            lambda x, i, j: i // n == j // n,
            lambda x, i, j: j >= n if n % 2 else (j < n // 8) | (i - j < n - 100),
            lambda x, i, j: (i + j) % 3 != 1,
        ][kind]

    def heads_last(self, y):
        rank = y.ndim
        return ops.permute(y, [*range(rank - 3), rank - 2, rank - 3, rank - 1]) if rank > 2 else y

    def squashed(self, y):
        return ops.cast(ops.tanh(y), y.dtype)

    def build(self, *handles):
        def change(scores, i, j):
            return reduce(lambda s, step: step(handles, s, i, j), self.changes, scores)

        operands = [each(handles) for each in self.operands]
        if self.is_backward:
            return gradients(*operands, change)
        weigh = partial(with_sinks, sinks=self.sinks(handles)) if self.sinks else self.weigh
        return self.ending(attention(*operands, change, weigh))


@contextlib.contextmanager
def random_tiles(seed):
    """Makes the scheduler win with any feasible tile, on so few blocks that each takes several."""
    scheduler = scheduler_named("chained_products")
    propose = scheduler.propose

    def propose_any(candidate):
        if isinstance(refusal := propose(candidate), Refusal):
            return refusal
        frame, work = candidate.analysis(chain_frame), candidate.analysis(chain_work)
        with mock.patch.object(candidate, "device", candidate.device._replace(multiprocessors=2)):
            return [random.Random(seed).choice(list(configurations(frame, work, candidate)))]

    with mock.patch.object(scheduler, "propose", propose_any):
        with mock.patch.object(scheduler, "estimate", lambda *_: 0.01):
            yield


def check(seed):
    """Returns the schedulers of the kernels, once the results are right."""
    case = Case(seed)
    forget_plans()
    fd = defined(case.build, case.inputs, case.is_static)
    with random_tiles(seed):
        fd.validate(case.inputs)
        return schedulers(fd, case.inputs)


if __name__ == "__main__":
    main(check)
