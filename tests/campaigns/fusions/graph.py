"""A random fusion under construction, with its inputs for several runs.

A `Dim` holds an axis's size in each run, so one definition is valid at all of its sizes. Shapes are
tracked here without the compiler's help, and so they test its shape inference too.
"""

import random
from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

from fuser_mlir import DataType, FusionDefinition, TensorView

RUNS = 3
MAX_RANK = 8
ONE = (1,) * RUNS
NUMPY_TYPES = {
    DataType.Float: np.float32,
    DataType.Double: np.float64,
    DataType.Half: np.float16,
    DataType.BFloat16: ml_dtypes.bfloat16,
    DataType.Int: np.int64,
    DataType.Int32: np.int32,
    DataType.Bool: np.bool_,
}
FLOATS = [DataType.Float, DataType.Double, DataType.Half, DataType.BFloat16]
BYTE_FLOATS = [DataType.Float8_e4m3fn, DataType.Float8_e5m2, DataType.Float8_e8m0fnu]
COMPLEX = [DataType.ComplexFloat, DataType.ComplexDouble]
_RARE_TYPES = {
    DataType.Float8_e4m3fn: ml_dtypes.float8_e4m3fn,
    DataType.Float8_e5m2: ml_dtypes.float8_e5m2,
    DataType.Float8_e8m0fnu: ml_dtypes.float8_e8m0fnu,
    DataType.ComplexFloat: np.complex64,
    DataType.ComplexDouble: np.complex128,
    DataType.UInt64: np.uint64,
    DataType.Int8: np.int8,
    DataType.UInt8: np.uint8,
    DataType.Int16: np.int16,
    DataType.UInt16: np.uint16,
}
ALL_TYPES = NUMPY_TYPES | _RARE_TYPES
_TYPE_WEIGHTS = [10, 1, 3, 4, 1, 2, 1]
_SHORT = [2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 12, 13, 16]
_LONG = [24, 31, 32, 33, 48, 64, 67, 96, 127, 128, 130, 256, 257, 520, 1021, 1024, 2056, 4099, 9001]

Dim = tuple[int, ...]


def fixed(size):
    return (size,) * RUNS


def each(function, *dims):
    """Applies a function of sizes run by run."""
    return tuple(map(function, *dims))


def elements(shape):
    return tuple(prod(dim[run] for dim in shape) for run in range(RUNS))


class Tensor(NamedTuple):
    view: TensorView
    shape: tuple[Dim, ...]
    is_exact: bool
    """Whether every correct evaluation gives the same bits. Only such values may be compared or
    rounded to integers, where a last bit would change the result altogether."""

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_float(self):
        return self.view.dtype() in FLOATS + BYTE_FLOATS

    @property
    def is_complex(self):
        return self.view.dtype() in COMPLEX

    def stretches(self, axis):
        return self.shape[axis] == ONE and not self.view.size(axis).is_symbolic()


class Graph:
    TYPES = dict(zip(NUMPY_TYPES, _TYPE_WEIGHTS, strict=True))
    """How often an input has each type."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.fd = FusionDefinition()
        self.runs = [[] for _ in range(RUNS)]
        """The inputs of each run."""
        self.tensors = []
        self.writable = []
        """The inputs with no expanded axis."""
        self.outputs = []
        self.steps = []
        self.budget = self.random.choice([300, 2000, 2000, 12000, 40000])
        """The most elements that a tensor may have."""
        self._data = np.random.default_rng(seed)
        self._static_share = self.random.choice([0, 0.5, 0.5, 1])
        self._empty_share = self.random.choice([0, 0, 0, 0, 0.15])
        self._odd_layout_share = self.random.choice([0, 0.3, 0.8])
        self._has_nans = self.chance(0.08)

    def chance(self, probability):
        return self.random.random() < probability

    def subset(self, items, share=0.5):
        return [item for item in items if self.chance(share)]

    def new_dim(self, limit):
        def size():
            if self.chance(self._empty_share):
                return 0
            sizes = [s for s in (_LONG if self.chance(0.45) else _SHORT) if s <= limit]
            sizes = sizes or [s for s in _SHORT if s <= limit]
            return self.random.choice(sizes) if sizes and self.chance(0.9) else 1

        return fixed(size()) if self.chance(self._static_share) else tuple(size() for _ in ONE)

    def new_shape(self):
        rank = self.random.choices(range(MAX_RANK + 1), [1, 6, 24, 16, 8, 3, 1, 1, 1])[0]
        shape, room = [], self.budget
        for left in reversed(range(rank)):
            shape.append(self.new_dim(max(room >> left, 2)))
            room //= max(*shape[-1], 1)
        self.random.shuffle(shape)
        return tuple(shape)

    def fits(self, shape):
        return len(shape) <= MAX_RANK and max(elements(shape)) <= 2 * self.budget

    def size(self, dim):
        """A size argument: a constant, the size of some tensor, or a new run-time scalar."""
        if len(set(dim)) == 1 and (dim == ONE or self.chance(0.9)):
            return dim[0]
        known = [(t, axis) for t in self.tensors for axis in range(t.rank) if t.shape[axis] == dim]
        if known and self.chance(0.85):
            tensor, axis = self.random.choice(known)
            return tensor.view.size(axis)
        return self.scalar(dim, DataType.Int)

    def scalar(self, values, dtype):
        for inputs, value in zip(self.runs, values, strict=True):
            inputs.append(value)
        return self.fd.define_scalar(dtype=dtype)

    def new_input(self, shape, dtype=None, below=None):
        """An input with a random layout. With `below`, it holds indices into such an axis."""
        dtype = dtype or self.random.choices(list(self.TYPES), list(self.TYPES.values()))[0]
        order = list(range(len(shape)))
        if self.chance(self._odd_layout_share):
            self.random.shuffle(order)
        declared = [
            dim[0] if len(set(dim)) == 1 and (dim == ONE or self.chance(0.8)) else -1
            for dim in shape
        ]
        flags = [None if declared[axis] == 1 else self._contiguity() for axis in order]
        for run, inputs in enumerate(self.runs):
            sizes = [dim[run] for dim in shape]
            inputs.append(self._array(sizes, order, flags, dtype, below and below[run]))
        ranks = [len(order) - 1 - order.index(axis) for axis in range(len(order))]
        view = self.fd.define_tensor(declared, flags, dtype, stride_order=ranks)
        tensor = Tensor(view, tuple(shape), True)
        if all(declared[a] == 1 or f is not None for a, f in zip(order, flags, strict=True)):
            self.writable.append(tensor)
        return tensor

    def _contiguity(self):
        is_odd = self.chance(self._odd_layout_share / 2)
        return self.random.choice([False, False, None]) if is_odd else True

    def _array(self, sizes, order, flags, dtype, below):
        strides, span = [0] * len(sizes), 1
        for axis, flag in zip(reversed(order), reversed(flags), strict=True):
            if flag is not None:
                strides[axis] = span + (0 if flag else self.random.choice([0, 1, 2, 4, 8]))
                span = strides[axis] * max(sizes[axis], 1)
        kind = np.dtype(ALL_TYPES[dtype])
        memory = self._values(span + 48, dtype, below).astype(kind)
        start = -memory.ctypes.data % 16 // kind.itemsize
        start += self.random.choice([1, 2, 3, 4]) if self.chance(self._odd_layout_share / 2) else 0
        raw = memory[start:].view(f"V{kind.itemsize}")
        steps = [stride * kind.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(raw, sizes, steps).view(kind)

    def _values(self, count, dtype, below):
        if below is not None:
            return self._data.integers(0, max(below, 1), count)
        if dtype in COMPLEX:
            return self._data.standard_normal(2 * count).view(complex)
        if dtype not in FLOATS + BYTE_FLOATS:
            return self._data.integers(*((0, 2) if dtype is DataType.Bool else (-9, 10)), count)
        values = self._data.standard_normal(count)
        if self._has_nans:
            values[self._data.integers(0, count, 2)] = self._data.choice([np.nan, -np.inf], 2)
        return values

    def pick(self):
        """Mostly a recent tensor, so that chains grow, and otherwise any, so that they fork."""
        return self.random.choice(self.tensors[-1:] if self.chance(0.65) else self.tensors)

    def partner(self, tensor):
        """A tensor that an elementwise op can combine with this one, and the result's shape."""
        others = (t for t in self.tensors if t is not tensor and self.mixes(tensor, t.view.dtype()))
        found = [(t, s) for t in others if (s := self._joint(tensor, t))]
        if found and self.chance(0.65):
            return self.random.choice(found)
        shape = [ONE if self.chance(0.2) else dim for dim in tensor.shape]
        dropped = self.random.randint(0, tensor.rank) if self.chance(0.2) else 0
        return self.new_input(shape[dropped:], self.type_beside(tensor)), tensor.shape

    def mixes(self, tensor, dtype):
        """Whether an op may take the tensor together with one of that type."""
        return True

    def type_beside(self, tensor):
        allowed = [dtype for dtype in self.TYPES if self.mixes(tensor, dtype)]
        return self.random.choices(allowed, [self.TYPES[dtype] for dtype in allowed])[0]

    def steps_for(self, steps):
        """The steps that this kind of graph takes, each with its weight."""
        return steps

    def finish(self):
        """Called once the outputs are added."""

    def validate(self, inputs, device):
        return self.fd.validate(inputs, device=device)

    def _joint(self, a, b):
        a, b = (a, b) if a.rank >= b.rank else (b, a)
        shape = list(a.shape)
        for axis in range(-b.rank, 0):
            if a.stretches(axis):
                shape[axis] = b.shape[axis]
            elif a.shape[axis] != b.shape[axis] and not b.stretches(axis):
                return None
        return tuple(shape) if self.fits(shape) else None
