"""Kinds of random fusion beyond the usual: rare types, in-place outputs and extreme numbers."""

import functools

import ml_dtypes
import numpy as np

from fuser_mlir import DataType, ops
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY
from fuser_mlir.reference.evaluator import evaluate
from fuser_mlir.runtime.arrays.kinds import describe_input, to_numpy
from fuser_mlir.runtime.calls.signature import Signature
from tests.campaigns.fusions import steps as usual
from tests.campaigns.fusions.graph import ALL_TYPES, BYTE_FLOATS, COMPLEX, FLOATS, Graph, Tensor

_MOVES = [
    getattr(usual, name)
    for name in "segment_set permute stride_order broadcast expand squeeze reshape slice_ pad cat "
    "index_select gather scatter every_nth triu".split()
]
_INTEGERS = [DataType.Int32, DataType.Int, DataType.UInt64]
_INTEGERS += [DataType.Int8, DataType.UInt8, DataType.Int16, DataType.UInt16]


def on_reals(step):
    """The step, for the tensors that are not complex."""
    return functools.wraps(step)(lambda g, t: None if t.is_complex else step(g, t))


def to_rare_type(g, t):
    """Only exact values become fp8, where one rounding step is a large error."""
    if not t.is_complex:
        return t._replace(
            view=ops.cast(t.view, g.random.choice(COMPLEX + BYTE_FLOATS * t.is_exact))
        )


def complex_unary(g, t):
    if t.is_complex:
        functions = [ops.real, ops.imag, ops.abs, ops.neg, lambda z: ops.mul(z, 0.5 - 2j)]
        for function in (ops.exp, ops.tanh, ops.sin, ops.atanh, ops.asin, ops.log1p, ops.sigmoid):
            functions.append(lambda z, f=function: f(ops.div(z, ops.add(ops.abs(z), 3.0))))
        return Tensor(g.random.choice(functions)(t.view), t.shape, False)


def complex_binary(g, t):
    if t.is_complex:
        other, shape = g.partner(t)
        if g.chance(0.3):
            view = ops.where(g.new_input(shape, DataType.Bool).view, t.view, other.view)
        else:
            view = g.random.choice([ops.add, ops.sub, ops.mul])(t.view, other.view)
        return Tensor(view, shape, False)


def complex_sum(g, t):
    if t.is_complex and t.rank:
        if g.chance(0.25):
            return Tensor(ops.cumsum(t.view, g.random.randrange(t.rank)), t.shape, False)
        axes, keepdim = usual.some_axes(g, t), g.chance(0.5)
        return Tensor(ops.sum(t.view, axes, keepdim), usual.reduced(t.shape, axes, keepdim), False)


class RareGraph(Graph):
    """It has complex and fp8 values too, and overwrites some of its inputs."""

    TYPES = Graph.TYPES | dict.fromkeys(BYTE_FLOATS + COMPLEX, 5)

    def __init__(self, seed):
        super().__init__(seed)
        self._has_nans = False  # which part of a complex sum they reach depends on its order

    def mixes(self, tensor, dtype):
        return tensor.is_complex or dtype not in COMPLEX

    def steps_for(self, steps):
        kept = {s if s in _MOVES else on_reals(s): weight for s, weight in steps.items()}
        return kept | {to_rare_type: 6, complex_unary: 20, complex_binary: 20, complex_sum: 15}

    def finish(self):
        if self.chance(0.3):
            last = self.tensors[-1]
            self.new_input(last.shape, last.view.dtype())
        for target in self.subset(self.writable, 0.6):
            if values := [t for t in self.tensors if self._may_overwrite(t, target)]:
                self.fd.add_output(self.random.choice(values[-2:]).view, target.view)

    def _may_overwrite(self, value, target):
        stays = value.view.dtype() is target.view.dtype()
        converts = not value.is_complex and (value.is_exact or target.view.dtype() in FLOATS)
        return value is not target and value.shape == target.shape and (stays or converts)


def edge_values(kind):
    """The ends of a type's range, and the numbers that are hard to cast to other types."""
    whole = [0, 1, 2, 3, 31, 32, 63, 64, 127, 128, 255, 257, 32768, 2049, 65520]
    whole += [2**bits + step for bits in (24, 31, 32, 53, 63) for step in (-1, 0, 1)]
    whole += [2**bits + 2 ** (bits - 8) + 1 for bits in (30, 62)]
    if np.issubdtype(kind, np.integer):
        limits = np.iinfo(kind)
        signed = [*whole, *(-n for n in whole), limits.max]
        return np.array([n for n in signed if limits.min <= n <= limits.max], kind)
    numbers = [
        *map(float, whole),
        0.5,
        1.5,
        2.5,
        464.0,
        61440.0,
        1 + 2**-11 + 2**-30,
        np.inf,
        np.nan,
    ]
    for other in (ALL_TYPES[dtype] for dtype in FLOATS + BYTE_FLOATS):
        limits = ml_dtypes.finfo(other)
        least = float(limits.smallest_subnormal)
        numbers += [float(limits.max), float(limits.tiny), least, least / 2, 1.5 * least]
    return convert(
        [*numbers, *(-n for n in numbers), *[0.0, -0.0] * 8], DTYPE_BY_NUMPY[np.dtype(kind)]
    )


def any_cast(g, t):
    view = t.view
    if g.chance(0.1):  # an output would need whole pairs
        view = ops.cast(view, DataType.Float4_e2m1fn)
    for _ in range(g.random.randint(1, 3)):
        view = ops.cast(view, g.random.choice(list(g.TYPES)))
    return t._replace(view=view)


def operand_beside(g, t):
    """A tensor, a constant or a run-time scalar of the tensor's type, and the result's shape."""
    dtype = t.view.dtype()
    if dtype is DataType.Bool or g.chance(0.6):
        other, shape = g.partner(t)
        return ops.cast(other.view, dtype), shape
    numbers = edge_values(ALL_TYPES[dtype]).astype(float if t.is_float else object).tolist()
    if g.chance(0.6):
        return g.fd.define_scalar(g.random.choice(numbers), dtype), t.shape
    return g.scalar(g.random.choices(numbers, k=len(g.runs)), dtype), t.shape


def exact_binary(g, t):
    names = ["maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"]
    if t.is_float:  # a product could be fused with a later sum
        names += ["add", "sub", "div", "fmod"] * 2
    if t.view.dtype() in _INTEGERS:
        names += "add sub mul div fmod remainder pow gcd bitwise_and bitwise_xor".split()
        names += ["bitwise_left_shift", "bitwise_right_shift", "logical_right_shift"]
    other, shape = operand_beside(g, t)
    function = getattr(ops, g.random.choice(names))
    return Tensor(function(*g.random.sample([t.view, other], 2)), shape, True)


def exact_unary(g, t):
    if t.view.dtype() is not DataType.Bool:
        names = ["neg", "abs", "relu", "sign", "isnan", "isinf"]
        names += ["floor", "ceil", "round", "trunc"] if t.is_float else ["bitwise_not"]
        return t._replace(view=getattr(ops, g.random.choice(names))(t.view))


def exact_reduce(g, t):
    if t.rank and 0 not in usual.elements(t.shape):
        sums = not t.is_float and t.view.dtype() is not DataType.Bool
        if g.chance(0.3):
            scan = g.random.choice([ops.cummax, ops.cummin] + [ops.cumsum, ops.cumprod] * sums)
            return t._replace(view=scan(t.view, g.random.randrange(t.rank)))
        axes, keepdim = usual.some_axes(g, t), g.chance(0.4)
        function = g.random.choice([ops.max, ops.min] + [ops.sum, ops.prod] * sums)
        return Tensor(function(t.view, axes, keepdim), usual.reduced(t.shape, axes, keepdim), True)


class EdgeGraph(RareGraph):
    """Its numbers lie at the edges of their types. Its ops are exact, so no bit may differ."""

    TYPES = {dtype: 1 for dtype in ALL_TYPES if dtype not in COMPLEX}

    def __init__(self, seed):
        super().__init__(seed)
        self.fd = type(self.fd)(approximate=False)

    def steps_for(self, steps):
        own = {any_cast: 25, exact_binary: 40, exact_unary: 12, exact_reduce: 15, usual.order: 4}
        return {step: steps[step] for step in _MOVES} | own

    def _values(self, count, dtype, below):
        if below is not None or dtype is DataType.Bool:
            return super()._values(count, dtype, below)
        values = edge_values(ALL_TYPES[dtype])
        return self._data.choice(self._data.choice(values, self.random.choice([4, 200])), count)

    def validate(self, inputs, device):
        function = self.fd._recording.function
        sizes = Signature(function).bind([describe_input(value) for value in inputs])
        arrays = [
            convert(value, argument.type.dtype).copy()
            for argument, value in zip(function.args, inputs, strict=True)
        ]
        expected, outputs = evaluate(function, arrays, sizes), super().validate(inputs, device)
        for position, (got, want) in enumerate(zip(map(to_numpy, outputs), expected, strict=False)):
            bits = f"u{got.itemsize}"
            is_same = (got.view(bits) == want.view(bits)) | (got != got) & (want != want)
            assert is_same.all(), (
                f"output {position} has {got[~is_same][0]}, not {want[~is_same][0]}"
            )
        return outputs


def window_geometry(g, t):
    """Random windows over the last axes that fit them in every run, and the shape they give."""
    count = g.random.randint(1, min(t.rank, 2))
    sides, strides, pads, shape = [], [], [], list(t.shape)
    for axis in range(t.rank - count, t.rank):
        side, stride = g.random.randint(1, min(min(shape[axis]) + 1, 4)), g.random.randint(1, 3)
        pad = g.random.randint(side > min(shape[axis]), side // 2)
        shape[axis] = tuple((n + 2 * pad - side) // stride + 1 for n in shape[axis])
        sides, strides, pads = [*sides, side], [*strides, stride], [*pads, pad]
    return sides, strides, pads, tuple(shape)


def on_filled(step):
    """The step, for the tensors that have axes and elements."""
    return functools.wraps(step)(
        lambda g, t: step(g, t) if t.rank and 0 not in usual.elements(t.shape) else None
    )


@on_filled
def unfold(g, t):
    sides, strides, pads, shape = window_geometry(g, t)
    taps = ops.unfold(t.view, sides, strides, pads, value=g.random.choice([None, 0, 1]))
    wide = (*shape, *map(usual.fixed, sides))
    if g.chance(0.3) and t.is_float:
        sizes = [t.view.size(axis) for axis in range(-len(sides), 0)]
        return Tensor(ops.fold(ops.tanh(taps), sizes, strides, pads), t.shape, False)
    if g.chance(0.3) and g.fits(wide):
        return Tensor(taps, wide, t.is_exact)
    function = g.random.choice([ops.sum, ops.max, ops.min])
    view = function(taps, list(range(-len(sides), 0)))
    return Tensor(view, shape, t.is_exact and (function is not ops.sum or not t.is_float))


@on_filled
def pool(g, t):
    *geometry, shape = window_geometry(g, t)
    if t.is_float and g.chance(0.5):
        includes = g.chance(0.5)
        view = ops.avg_pool(t.view, *geometry, False, includes)
        if g.chance(0.6):
            return Tensor(view, shape, False)
        sizes = [t.view.size(axis) for axis in range(-len(geometry[0]), 0)]
        return Tensor(
            ops.avg_pool_backward(view, sizes, *geometry, False, includes), t.shape, False
        )
    view = ops.max_pool(t.view, *geometry)
    if t.is_float and t.is_exact and g.chance(0.4):
        return Tensor(ops.max_pool_backward(view, t.view, *geometry), t.shape, False)
    return Tensor(view, shape, t.is_exact)


@on_filled
def depthwise(g, t):
    if t.rank == 3 and t.is_float:
        side = g.random.choice([1, 3, 5])
        weight = g.new_input((t.shape[1], usual.ONE, usual.fixed(side)), DataType.Float)
        geometry = g.random.randint(1, 2), side // 2
        view = ops.depthwise_conv(t.view, weight.view, *geometry)
        if geometry[0] == 1 and g.chance(0.6):
            return Tensor(view, t.shape, False)
        gradients = ops.depthwise_conv_backward(ops.tanh(view), t.view, weight.view, *geometry)
        return [
            Tensor(v, like.shape, False) for v, like in zip(gradients, (t, weight), strict=True)
        ]


@on_filled
def resize(g, t):
    mode = g.random.choice(["nearest", "nearest-exact"] + ["linear", "cubic"] * t.is_float)
    aligns, old = "nearest" not in mode and g.chance(0.3), t.view.size(-1)
    if g.chance(0.5):
        size, length = ops.mul(old, 2), tuple(2 * n for n in t.shape[-1])
    else:
        length = usual.fixed(size := g.random.randint(2, 9))
    if g.fits(shape := (*t.shape[:-1], length)):
        view = ops.interpolate(t.view, [size], mode, aligns)
        if t.is_float and g.chance(0.3):
            return Tensor(ops.interpolate_backward(view, [old], mode, aligns), t.shape, False)
        return Tensor(view, shape, t.is_exact and "nearest" in mode)


class WindowGraph(Graph):
    """About every other step slides a window."""

    def steps_for(self, steps):
        share = sum(steps.values()) // 4
        return steps | dict.fromkeys([unfold, pool, depthwise, resize], share)


KINDS = {"usual": Graph, "windows": WindowGraph, "rare": RareGraph, "edges": EdgeGraph}
