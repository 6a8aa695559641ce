"""Random small fusions under random schedules that are meant to be legal.

    python -m tests.campaigns.random_schedules FIRST COUNT [--reckless]

runs many without NVRTC and reports how often each feature was reached.

With `--reckless`, any schedule must be right or refused. Without it, none of the first 2,000 seeds
gives a wrong result on the simulator. About 2% are refused, mostly because propagation binds
threads to axes that need shared memory, and at least 1% reach each feature.
"""

import contextlib
import math
import random
import re
import sys
import traceback
from collections import Counter

import ml_dtypes
import numpy as np

from fuser_mlir import FusionDefinition, MemoryType, ParallelType, ScheduleError

P = ParallelType
LIMITS = {
    P.block_x: 32,
    P.block_y: 8,
    P.block_z: 3,
    P.grid_x: 8,
    P.grid_y: 3,
    P.grid_z: 2,
    P.cluster: 4,
}
THREADS = (P.block_x, P.block_y, P.block_z)
GLOBAL = getattr(MemoryType, "global")


class Case:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.features, self.inputs, self.sizes = set(), [], {}
        self.sources, self.tensors, self.outputs, self.reductions = [], [], [], []
        self.caches = []
        self.symbolic = self.chance(0.4, "symbolic sizes")
        self.fd = FusionDefinition()

    def run(self):
        with self.fd:
            self.define()
            self.add_caches()
            (self.propagate if self.chance(0.7) else self.schedule_each)()
        self.fd.manual_validate(self.inputs)

    def chance(self, probability, feature=None):
        happens = self.random.random() < probability
        if happens and feature:
            self.features.add(feature)
        return happens

    def define(self):
        shape = [self.random.choice([2, 3, 4, 5, 6, 8]) for _ in range(self.random.randint(1, 3))]
        if len(shape) < 3:
            shape[-1] = self.random.choice([6, 8, 12, 15, 16, 32, 37])
        value = self.keep(self.fd.ops.neg(self.input(shape)))
        steps = [self.add_input, self.add_broadcast, self.add_broadcast, self.square, self.permute]
        steps += [self.reshape, self.resize, self.reduce, self.reduce, self.normalize]
        for _ in range(self.random.randint(1, 3)):
            if shape and self.chance(0.12, "several outputs"):
                self.outputs.append(value)
            if shape:
                value, shape = self.random.choice(steps)(value, shape)
        self.outputs = list(dict.fromkeys([*self.outputs, value]))
        for output in self.outputs:
            self.fd.add_output(output)

    def input(self, shape):
        order = self.shuffled(range(len(shape))) if self.chance(0.2) else list(range(len(shape)))
        array = self.numbers.integers(-9, 10, [shape[axis] for axis in order]).astype(np.float32)
        self.sizes |= {f"s{len(self.inputs)}_{axis}": size for axis, size in enumerate(shape)}
        if self.inputs and self.chance(0.3, "16-bit input"):
            array = array.astype(ml_dtypes.bfloat16)
        self.inputs.append(array.transpose(np.argsort(order)))
        self.sources.append(self.fd.from_pytorch(self.inputs[-1], not self.symbolic))
        return self.sources[-1]

    def keep(self, tensor):
        self.tensors.append(tensor)
        return tensor

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def some_axes(self, rank):
        return sorted(self.random.sample(range(rank), self.random.randint(1, max(rank - 1, 1))))

    def add_input(self, value, shape):
        return self.keep(self.fd.ops.add(value, self.input(shape))), shape

    def add_broadcast(self, value, shape):
        self.features.add("broadcast")
        new = self.some_axes(len(shape))
        small = self.input([size for axis, size in enumerate(shape) if axis not in new] or [1])
        small = self.keep(self.fd.ops.abs(small))
        if len(shape) > 1:
            small = self.keep(self.fd.ops.broadcast(small, [a in new for a in range(len(shape))]))
        return self.keep(self.fd.ops.sub(value, small)), shape

    def square(self, value, shape):
        return self.keep(self.fd.ops.mul(value, self.keep(self.fd.ops.abs(value)))), shape

    def permute(self, value, shape):
        self.features.add("permute")
        order = self.shuffled(range(len(shape)))
        return self.keep(self.fd.ops.permute(value, order)), [shape[axis] for axis in order]

    def reshape(self, value, shape):
        count = math.prod(shape)
        divisors = [d for d in range(2, count) if count % d == 0]
        inner = self.random.choice(divisors) if divisors and self.chance(0.7) else None
        new = [count // inner, inner] if inner else [count]
        self.features.add("reshape")
        return self.keep(self.fd.ops.reshape(value, new)), new

    def resize(self, value, shape):
        self.features.add("pad or slice")
        if shape[-1] < 3 or self.chance(0.5):
            return self.keep(self.fd.ops.pad(value, [1, 2], 7.0)), [*shape[:-1], shape[-1] + 3]
        starts = [0] * (len(shape) - 1) + [1]
        return self.keep(self.fd.ops.slice(value, starts, shape)), [*shape[:-1], shape[-1] - 1]

    def reduction(self, value, axes):
        if self.chance(0.25, "tuple reduction"):
            variance, mean = self.fd.ops.var_mean(value, axes, correction=0)
            while not any(axis.is_reduction() for axis in mean.get_loop_domain()):
                mean = mean.definition().input(0)
            self.reductions.append(self.keep(mean))
            return self.keep(self.fd.ops.add(mean, self.keep(variance)))
        self.features.add("reduction")
        operation = self.random.choice([self.fd.ops.sum, self.fd.ops.max])
        self.reductions.append(self.keep(operation(value, axes)))
        return self.reductions[-1]

    def reduce(self, value, shape):
        axes = self.some_axes(len(shape))
        return self.reduction(value, axes), [s for a, s in enumerate(shape) if a not in axes]

    def normalize(self, value, shape):
        self.features.add("normalization")
        axes = self.some_axes(len(shape))
        back = self.fd.ops.broadcast(
            self.reduction(value, axes), [a in axes for a in range(len(shape))]
        )
        return self.keep(self.fd.ops.sub(value, self.keep(back))), shape

    def add_caches(self):
        self.caches = [self.keep(s.cache_after()) for s in self.sources if self.chance(0.5)]
        for output in self.outputs:
            if self.chance(0.25, "cache_before"):
                cache = self.keep(output.cache_before())
                self.reductions = [cache if each is output else each for each in self.reductions]
            elif output not in self.reductions and self.chance(0.2, "permuted allocation"):
                output.set_allocation_domain(self.shuffled(output.get_logical_domain()), True)

    def extent(self, axis):
        return axis.extent()._size.evaluate(self.sizes)

    def transform(self, tensor):
        for _ in range(self.random.randint(0, 4)):
            loop = tensor.get_loop_domain()
            if not loop:
                return
            at, other = (self.random.randrange(len(loop)) for _ in range(2))
            first, second = loop[at], loop[other]
            choice = self.random.random()
            if choice < 0.5:
                factor = self.random.choice([2, 2, 3, 4, 4, 8])
                if math.prod(map(self.extent, loop)) * factor > 600 * self.extent(first):
                    continue
                if self.extent(first) % factor:
                    self.features.add("indivisible split")
                if first.definition() and first not in tensor.get_logical_domain():
                    self.features.add("nested split")
                tensor.split(at, factor, not self.chance(0.25, "outer split"))
            elif at == other:
                continue
            elif choice < 0.8 and first.is_reduction() == second.is_reduction():
                self.features.add("merge")
                tensor.merge(at, other)
            elif self.is_power_of_two(second) and not first.is_reduction() | second.is_reduction():
                if not first.is_broadcast() | second.is_broadcast():
                    self.features.add("swizzle")
                    tensor.swizzle(at, other)
            else:
                self.features.add("reorder")
                tensor.reorder({at: other})

    def is_power_of_two(self, axis):
        return not axis.extent().is_symbolic() and self.extent(axis).bit_count() == 1

    def bind(self, tensor, kinds):
        """Gives the axes parallel types, and returns those that it used."""
        loop, free = tensor.get_loop_domain(), list(kinds)
        for axis in loop:
            size, is_constant = self.extent(axis), not axis.extent().is_symbolic()
            fitting = [kind for kind in free if size <= LIMITS[kind]]
            if axis is loop[-1] and is_constant and size <= 8 and self.chance(0.4):
                kind = P.vectorize
            elif fitting and self.chance(0.6):
                free.remove(kind := self.random.choice(fitting))
            elif self.chance(0.3):
                kind = P.unroll if is_constant and size <= 8 else P.unswitch
            else:
                continue
            axis.parallelize(kind)
            self.features.add(kind.name)
            if axis.is_reduction() and kind in LIMITS:
                self.features.add(f"reduction across {kind.name.partition('_')[0]}")
        return set(kinds) - set(free)

    def rfactor(self, tensor):
        """Factors out some of the reduced axes. Returns the tensor that still has all axes."""
        reduced = [at for at, axis in enumerate(tensor.get_loop_domain()) if axis.is_reduction()]
        if len(reduced) < 2 or not self.chance(0.6, "rfactor"):
            return tensor
        chosen = self.random.sample(reduced, self.random.randrange(1, len(reduced)))
        return self.keep(tensor.rfactor(chosen))

    def lay_out(self, tensor):
        """A layout for shared memory: its loop axes in another order, perhaps swizzled."""
        loop = tensor.get_loop_domain()
        if loop and self.chance(0.5, "permuted allocation"):
            tensor.set_allocation_domain(self.shuffled(loop), True)

    def intermediates(self):
        return [tensor for tensor in self.tensors if tensor not in self.outputs]

    def propagate(self):
        """One tensor is scheduled, and the others follow it."""
        sched = self.fd.sched
        reference = self.reductions[0] if self.reductions else self.outputs[-1]
        moves_data = not self.features.isdisjoint(["pad or slice", "reshape"])
        self.transform(reference)
        if self.features >= {"merge", "broadcast"}:
            self.features.add("merge with broadcasts")
        follows = [t for t in self.tensors if t not in self.reductions[1:]]
        sched.transform_like(reference, follows)
        reference = self.rfactor(reference)
        exchanges = moves_data or len(self.reductions) > 1
        self.bind(reference, THREADS if exchanges else LIMITS)
        sched.parallelize_like(reference)
        for tensor in self.intermediates():
            if exchanges or self.chance(0.15):
                self.features.add("shared memory")
                tensor.set_memory_type(MemoryType.shared)
                self.lay_out(tensor)
        self.copy_in_bulk()
        self.copy_asynchronously()
        if self.chance(0.5, "inline_most"):
            sched.inline_most()
        elif self.chance(0.8, "inline_at"):
            position = self.random.randint(0, len(reference.get_loop_domain()))
            sched.inline_at(reference, position, best_effort=True)
        self.fetch_ahead()

    def schedule_each(self):
        """Every tensor has loops of its own, and memory that its readers can reach."""
        self.features.add("independent schedules")
        kinds = self.random.choice([(), THREADS, THREADS, LIMITS])
        used = set()
        for tensor in list(self.tensors):
            self.transform(tensor)
            used |= self.bind(tensor, kinds)
            if tensor in self.reductions:
                self.rfactor(tensor)
        for tensor in self.intermediates():
            if not used.issubset(THREADS):
                self.features.add("exchange through global memory")
                tensor.set_memory_type(GLOBAL)
            elif used:
                self.features.add("exchange through shared memory")
                tensor.set_memory_type(MemoryType.shared)
                self.lay_out(tensor)
        if not used and self.chance(0.7, "inline_most"):
            self.fd.sched.inline_most(self.tensors)

    def copy_in_bulk(self):
        for source, array in zip(self.sources, self.inputs, strict=True):
            cache = source.uses()[0].output(0)
            if cache not in self.caches or not array.flags.c_contiguous or array.ctypes.data % 16:
                continue
            last, loop = cache.get_logical_domain()[-1], cache.get_loop_domain()
            size = self.extent(last) * array.itemsize
            if loop[-1] is last and size % 16 == 0 and self.chance(0.7, "bulk load"):
                cache.set_memory_type(MemoryType.shared)
                cache.set_allocation_domain(loop, True)
                last.parallelize(P.tma)

    def copy_asynchronously(self):
        for source, array in zip(self.sources, self.inputs, strict=True):
            cache = source.uses()[0].output(0)
            last = cache.get_loop_domain()[-1:] if cache in self.caches else []
            if last and last[0].get_parallel_type() is P.vectorize:
                if self.extent(last[0]) * array.itemsize % 4 == 0 and self.chance(0.7, "cp.async"):
                    cache.set_memory_type(MemoryType.shared)
                    last[0].parallelize(P.cp_async)

    def fetch_ahead(self, *others):
        for cache in (*self.caches, *others):
            inlined = cache.get_loop_domain()[: cache.get_inline_position()]
            if any(axis.get_parallel_type() is P.serial for axis in inlined):
                if self.chance(0.5, "circular buffer"):
                    cache.circular_buffer(self.random.randint(2, 4))


class RecklessCase(Case):
    """Pays no heed to legality. What is not refused must still be right."""

    def propagate(self):
        sched, pick = self.fd.sched, self.random.choice
        reference = pick(self.tensors)
        self.transform(reference)
        with contextlib.suppress(ScheduleError):
            sched.transform_like(reference)
        if self.chance(0.4):
            self.transform(pick(self.tensors))
        kinds = pick([THREADS, LIMITS])
        self.bind(reference, kinds)
        sched.parallelize_like(reference)
        for tensor in self.reductions:
            self.rfactor(tensor)
        if self.chance(0.4):
            tensor = pick(self.tensors)
            for axis in tensor.get_loop_domain():
                axis.parallelize(P.serial)
            self.bind(tensor, kinds)
        memories = [MemoryType.local, MemoryType.shared, MemoryType.shared, GLOBAL]
        for tensor in self.intermediates():
            tensor.set_memory_type(memory := pick(memories))
            if memory is MemoryType.shared:
                self.lay_out(tensor)
        self.copy_in_bulk()
        self.copy_asynchronously()
        for tensor in self.shuffled(self.tensors):
            with contextlib.suppress(ScheduleError):
                tensor.inline_at(self.random.randint(0, 4), self.chance(0.5))
        self.fetch_ahead(*self.intermediates())

    schedule_each = propagate


def refusal(case):
    """Runs a case. Returns why its schedule was refused, if it was."""
    try:
        case.run()
    except ScheduleError as error:
        assert re.search(r"%t\d+", error.message), f"no tensor is named in: {error}"
        return error.message
    return None


def main(first, count, kind):
    reached, refused, failed = Counter(), Counter(), 0
    for seed in range(first, first + count):
        case = kind(seed)
        try:
            reason = refusal(case)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {place.name}:{place.lineno}: {error!r}"[:240], flush=True)
            failed += 1
            continue
        if reason:
            refused[re.sub(r"%\w+|\[[^]]*\]|\d+|[BT]ID.", "_", reason)] += 1
            print(f"seed {seed} refused: {reason}"[:240], flush=True)
        else:
            reached.update(case.features)
    for name, times in (*sorted(reached.items()), *refused.most_common()):
        print(f"{times:5} {name}")
    print(f"{count} schedules: {refused.total()} refused, {failed} failed")
    return failed


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:3]), RecklessCase if sys.argv[3:] else Case)))
