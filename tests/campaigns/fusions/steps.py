"""The steps that a random fusion grows by, and the generator that takes them.

A step takes the graph and one of its tensors. It gives a new tensor, a list of them, or `None` if
it does not apply.
"""

import operator
import random

from fuser_mlir import DataType, ops
from tests.campaigns.fusions.graph import (
    FLOATS,
    NUMPY_TYPES,
    ONE,
    Graph,
    Tensor,
    each,
    elements,
    fixed,
)

STEPS = {}
"""Each step, with how often it is taken."""


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function

    return register


def random_graph(seed, max_steps=None, kind=Graph):
    """With `max_steps`, the same graph cut short, which narrows a failure down."""
    g = kind(seed)
    steps = g.steps_for(STEPS)
    count = g.random.choice([1, 2, 2, 3, 3, 4, 4, 5, 6, 10])
    with g.fd:
        g.tensors.append(g.new_input(g.new_shape()))
        used = set()
        while len(g.steps) < min(count, max_steps or count):
            function, source = g.random.choices(list(steps), list(steps.values()))[0], g.pick()
            if (made := function(g, source)) is not None:
                g.tensors += made if isinstance(made, list) else [made]
                g.steps.append(function.__name__)
                used.add(source.view)
        extra = random.Random(seed)
        g.outputs = [t for t in g.tensors if t.view not in used or extra.random() < 0.12]
        for tensor in g.outputs:
            g.fd.add_output(tensor.view)
        g.finish()
    return g


def as_float(t):
    return t.view if t.is_float else ops.cast(t.view, DataType.Float)


def replaced(shape, axis, *dims):
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def some_axes(g, t):
    """At least one axis: the last, the first, or any."""
    kind = g.random.random()
    if kind < 0.55:
        return [t.rank - 1] if kind < 0.4 else [0]
    return g.subset(range(t.rank)) or [g.random.randrange(t.rank)]


def reduced(shape, axes, keepdim):
    return tuple(
        ONE if a in axes else dim for a, dim in enumerate(shape) if keepdim or a not in axes
    )


# Elementwise ops. Their arguments stay where the math is well conditioned.


@step(5)
def unary(g, t):
    functions = [
        ops.tanh,
        ops.sigmoid,
        ops.cos,
        ops.erf,
        ops.silu,
        lambda x: ops.exp(ops.neg(ops.abs(x))),
        lambda x: ops.log(ops.add(ops.abs(x), 1.5)),
        lambda x: ops.rsqrt(ops.add(ops.mul(x, x), 0.5)),
        lambda x: ops.reciprocal(ops.add(ops.abs(x), 1.0)),
    ]
    return Tensor(g.random.choice(functions)(as_float(t)), t.shape, False)


@step(2)
def exact_unary(g, t):
    if t.view.dtype() is DataType.Bool:
        return t._replace(view=ops.bitwise_not(t.view))
    functions = [ops.neg, ops.abs, ops.relu, ops.set, lambda x: ops.clamp(x, -1, 2)]
    return t._replace(view=g.random.choice(functions)(t.view))


@step(8)
def binary(g, t):
    other, shape = g.partner(t)
    function = g.random.choice([ops.add, ops.add, ops.sub, ops.mul, ops.maximum, ops.minimum])
    if t.view.dtype() is other.view.dtype() is DataType.Bool:
        function = ops.bitwise_xor
    view = function(*g.random.sample([t.view, other.view], 2))
    rounds = view.dtype() in FLOATS and function not in (ops.maximum, ops.minimum)
    return Tensor(view, shape, t.is_exact and other.is_exact and not rounds)


@step(2)
def with_scalar(g, t):
    values = [g.random.uniform(-2, 2) if t.is_float else g.random.randint(-3, 3) for _ in ONE]
    dtype = DataType.Double if t.is_float else DataType.Int
    scalar = g.scalar(values, dtype) if g.chance(0.5) else values[0]
    if t.rank and g.chance(0.2):
        scalar = g.size(g.random.choice(t.shape))
    view = g.random.choice([ops.add, ops.mul])(t.view, scalar)
    return Tensor(view, t.shape, t.is_exact and not t.is_float)


@step(1)
def integer_division(g, t):
    if t.view.dtype() in (DataType.Int, DataType.Int32):
        function = g.random.choice([ops.div, ops.fmod, ops.remainder])
        return t._replace(view=function(t.view, g.random.choice([-4, -3, 2, 3, 8])))


@step(2)
def select(g, t):
    other, shape = g.partner(t)
    if t.is_exact and other.is_exact:
        mask = g.random.choice([ops.lt, ops.ge, ops.eq, ops.ne])(t.view, other.view)
    else:
        mask = g.new_input(shape, DataType.Bool).view
    view = mask if g.chance(0.2) else ops.where(mask, t.view, other.view)
    return Tensor(view, shape, t.is_exact and other.is_exact)


@step(4)
def cast(g, t):
    dtype = g.random.choice(list(NUMPY_TYPES) if t.is_exact else FLOATS)
    view = t.view
    if t.is_float and dtype not in FLOATS:  # what does not fit has no defined integer value
        view = ops.where(ops.lt(ops.abs(view), 100.0), view, 0.0)
    return t._replace(view=ops.cast(view, dtype))


@step(0.5)
def segment_set(g, t):
    return t._replace(view=ops.segment_set(t.view))


@step(1)
def factory(g, t):
    if not t.rank:
        return None
    if g.chance(0.5):
        made = ops.full([g.size(dim) for dim in t.shape], 2, DataType.Int32)
    else:
        axis = g.random.randrange(t.rank)
        counted = ops.iota(g.size(t.shape[axis]), g.random.randint(-3, 3), g.random.choice([1, -2]))
        made = ops.broadcast(counted, [a != axis for a in range(t.rank)])
        if g.chance(0.3):
            return Tensor(counted, (t.shape[axis],), True)
    return Tensor(ops.add(t.view, made), t.shape, t.is_exact and not t.is_float)


# Views


@step(4)
def permute(g, t):
    if t.rank > 1:
        axes = g.random.sample(range(t.rank), t.rank)
        return Tensor(ops.permute(t.view, axes), tuple(t.shape[a] for a in axes), t.is_exact)


@step(2)
def transposed_operand(g, t):
    """Two operands whose innermost axes differ, and are long enough to be tiled."""
    sides = [each(lambda size: size + 8, g.new_dim(70)) for _ in range(2)]
    if t.rank < 2 or min(*t.shape[-1], *t.shape[-2]) < 8:
        t = g.new_input((*g.subset([g.new_dim(3)]), *sides), g.type_beside(t))
    swap = [*range(t.rank - 2), t.rank - 1, t.rank - 2]
    other = g.new_input([t.shape[axis] for axis in swap], g.type_beside(t))
    return t._replace(view=ops.maximum(t.view, ops.permute(other.view, swap)))


@step(1)
def stride_order(g, t):
    if t.rank > 1:
        return t._replace(view=ops.stride_order(t.view, g.random.sample(range(t.rank), t.rank)))


@step(3)
def broadcast(g, t):
    shape, kept = list(t.shape), [True] * t.rank
    for _ in range(g.random.choice([1, 1, 2])):
        axis = g.random.randint(0, len(shape))
        shape.insert(axis, ONE if g.chance(0.4) else g.new_dim(40))
        kept.insert(axis, False)
    if g.fits(shape):
        axes = [axis for axis, flag in enumerate(kept) if flag]
        view = ops.broadcast_in_dim(t.view, [g.size(dim) for dim in shape], axes)
        return Tensor(view, tuple(shape), t.is_exact)


@step(2)
def expand(g, t):
    shape = tuple(g.new_dim(70) if t.stretches(a) else t.shape[a] for a in range(t.rank))
    if shape != t.shape and g.fits(shape):
        sizes = [-1 if new == old else g.size(new) for new, old in zip(shape, t.shape, strict=True)]
        return Tensor(ops.expand(t.view, sizes), shape, t.is_exact)


@step(2)
def squeeze(g, t):
    if axes := g.subset(filter(t.stretches, range(t.rank)), 0.8):
        return Tensor(ops.squeeze(t.view, axes), reduced(t.shape, axes, False), t.is_exact)


@step(6)
def reshape(g, t):
    """Regroups a run of axes: into one, or into factors that need not respect the old bounds."""
    start = g.random.randint(0, max(t.rank - 1, 0))
    stop = g.random.randint(min(start + 1, t.rank), min(start + 3, t.rank))
    rest, factors = elements(t.shape[start:stop]), []
    for _ in range(g.random.choice([0, 1, 1, 2])):
        divisors = [[d for d in range(1, 34) if size % d == 0] for size in rest]
        common = [d for d in divisors[0] if d > 1 and all(d in others for others in divisors)]
        is_fixed = common and g.chance(0.85)
        factors.append(
            fixed(g.random.choice(common)) if is_fixed else each(g.random.choice, divisors)
        )
        rest = each(operator.floordiv, rest, factors[-1])
    factors.insert(at := g.random.randint(0, len(factors)), rest)
    shape = (*t.shape[:start], *factors, *t.shape[stop:])
    if g.fits(shape):
        inferred = start + at if min(elements(shape)) and g.chance(0.7) else None
        sizes = [-1 if axis == inferred else g.size(dim) for axis, dim in enumerate(shape)]
        return Tensor(ops.reshape(t.view, sizes), shape, t.is_exact)


# Resizes


@step(4)
def slice_(g, t):
    if not t.rank:
        return None
    starts, stops, shape = [0] * t.rank, [*t.view.shape()], list(t.shape)
    for axis in some_axes(g, t):
        dim = t.shape[axis]
        if g.chance(0.75):
            start = fixed(g.random.choice([0, 1, 2, 4, min(dim) // 2]))
            stop = fixed(start[0] + g.random.choice([1, 2, 8, min(dim) // 2, max(dim)]))
            starts[axis], stops[axis] = start[0], stop[0]
        else:
            start, stop = ([g.random.randint(-n - 1, n + 1) for n in dim] for _ in range(2))
            starts[axis], stops[axis] = g.scalar(start, DataType.Int), g.scalar(stop, DataType.Int)
        shape[axis] = each(lambda n, a, b: len(range(n)[a:b]), dim, start, stop)
    return Tensor(ops.slice(t.view, starts, stops), tuple(shape), t.is_exact)


@step(3)
def pad(g, t):
    if not t.rank:
        return None
    widths, shape = [0] * (2 * t.rank), list(t.shape)
    for axis in some_axes(g, t):
        for side in (0, 1):
            choices = [w for w in (-2, -1, 0, 0, 1, 2, 3, 4, 8) if min(shape[axis]) + w >= 0]
            width = tuple(g.random.choice(choices) for _ in ONE)
            is_fixed = g.chance(0.85)
            width = fixed(width[0]) if is_fixed else width
            at = 2 * (t.rank - 1 - axis) + side
            widths[at] = width[0] if is_fixed else g.scalar(width, DataType.Int)
            shape[axis] = each(operator.add, shape[axis], width)
    fill = (
        1.5j
        if t.is_complex
        else 1.5
        if t.is_float
        else True
        if t.view.dtype() is DataType.Bool
        else 3
    )
    if g.fits(shape):
        view = ops.pad(t.view, widths, fill if g.chance(0.6) else None)
        return Tensor(view, tuple(shape), t.is_exact)


@step(3)
def cat(g, t):
    if not t.rank:
        return None
    axis, pieces = g.random.randrange(t.rank), [t]
    frame = replaced(t.shape, axis)
    alike = [o for o in g.tensors if o.rank == t.rank and replaced(o.shape, axis) == frame]
    for _ in range(g.random.choice([0, 1, 1, 1, 2, 3])):
        shape = replaced(t.shape, axis, g.new_dim(max(*t.shape[axis], 3)))
        other = g.random.choice(alike) if g.chance(0.6) else g.new_input(shape)
        if (other.is_float and not t.is_float) or other.is_complex > t.is_complex:
            other = t
        pieces.append(other._replace(view=ops.cast(other.view, t.view.dtype())))
    g.random.shuffle(pieces)
    shape = replaced(t.shape, axis, each(lambda *n: sum(n), *(p.shape[axis] for p in pieces)))
    if g.fits(shape):
        return Tensor(
            ops.cat([p.view for p in pieces], axis), shape, all(p.is_exact for p in pieces)
        )


@step(1)
def rotate(g, t):
    """Swaps the two parts of an axis, as a rotary embedding does, and adds the original."""
    if not t.rank or not t.is_float:
        return None
    axis, sizes = g.random.randrange(t.rank), t.view.shape()
    cut = min(t.shape[axis]) // 2
    head = ops.slice(t.view, [0] * t.rank, list(replaced(sizes, axis, cut)))
    tail = ops.slice(t.view, list(replaced([0] * t.rank, axis, cut)), sizes)
    return Tensor(ops.add(ops.cat([tail, head], axis), t.view), t.shape, False)


# Reductions


@step(7)
def reduce(g, t):
    if not t.rank:
        return None
    axes, keepdim = some_axes(g, t), g.chance(0.4)
    function, view = g.random.choice([ops.sum] * 4 + [ops.max, ops.min, ops.prod]), t.view
    if function is ops.prod:
        view = ops.add(ops.mul(ops.tanh(view), 0.05), 1.0)
    is_exact = t.is_exact and (function in (ops.max, ops.min) or view.dtype() not in FLOATS)
    if not t.is_float and function in (ops.max, ops.min) and 0 in elements(t.shape):
        function = ops.sum  # later arithmetic on the lowest integer would overflow
    return Tensor(function(view, axes, keepdim), reduced(t.shape, axes, keepdim), is_exact)


@step(2)
def var_mean(g, t):
    if not t.rank:
        return None
    axes, keepdim = some_axes(g, t), g.chance(0.5)
    results = ops.var_mean(ops.cast(t.view, DataType.Float), axes, g.random.randint(0, 1), keepdim)
    return [Tensor(view, reduced(t.shape, axes, keepdim), False) for view in results]


@step(6)
def normalize(g, t):
    if not t.rank:
        return None
    axes, x = some_axes(g, t), ops.cast(t.view, DataType.Float)
    kept = [axis for axis in range(t.rank) if axis not in axes]

    def back(statistic):
        sizes = [1 if a in axes and g.chance(0.5) else x.size(a) for a in range(t.rank)]
        return ops.broadcast_in_dim(statistic, sizes, kept)

    match g.random.randrange(4):
        case 0:
            weights = ops.exp(ops.sub(x, back(ops.max(x, axes))))
            statistic = ops.sum(weights, axes)
            view = ops.div(weights, back(statistic))
        case 1:
            variance, statistic = ops.var_mean(x, axes, 0)
            view = ops.mul(ops.sub(x, back(statistic)), back(ops.rsqrt(ops.add(variance, 0.1))))
        case 2:
            statistic = ops.rsqrt(ops.add(ops.sum(ops.mul(x, x), axes), 0.1))
            view = ops.mul(x, back(statistic))
        case _:
            statistic = ops.sum(x, axes)
            view = ops.sub(x, ops.mul(back(statistic), 0.01))
    results = [Tensor(view, t.shape, False)]
    if g.chance(0.3):
        results.insert(0, Tensor(statistic, reduced(t.shape, axes, False), False))
    if kept and g.chance(0.3):  # the other way too, as a norm's backward pass does
        results.insert(0, Tensor(ops.sum(view, kept), reduced(t.shape, kept, False), False))
    return results


# Indexing


def index_tensor(g, shape, extent):
    return g.new_input(shape, g.random.choice([DataType.Int, DataType.Int32]), extent).view


@step(2)
def index_select(g, t):
    if not t.rank or 0 in (extent := t.shape[axis := g.random.randrange(t.rank)]):
        return None
    count = g.new_dim(40)
    if g.fits(shape := replaced(t.shape, axis, count)):
        if g.chance(0.3):
            index = ops.fmod(ops.iota(g.size(count), 1, 5), t.view.size(axis))
        else:
            index = index_tensor(g, [count], extent)
        return Tensor(ops.index_select(t.view, index, axis), shape, t.is_exact)


@step(2)
def gather(g, t):
    if not t.rank or 0 in (extent := t.shape[axis := g.random.randrange(t.rank)]):
        return None
    if not g.fits(shape := replaced(t.shape, axis, g.random.choice([ONE, extent, g.new_dim(20)]))):
        return None
    if g.chance(0.5):
        index = index_tensor(
            g, [ONE if a != axis and g.chance(0.3) else d for a, d in enumerate(shape)], extent
        )
        return Tensor(ops.take_along_axis(t.view, index, axis), shape, t.is_exact)
    shape = tuple(each(lambda n: -(-n // 2), dim) if g.chance(0.3) else dim for dim in shape)
    return Tensor(ops.gather(t.view, index_tensor(g, shape, extent), axis), shape, t.is_exact)


@step(0.7)
def scatter(g, t):
    """Every write has the same value, so it does not matter which duplicate wins."""
    if not t.rank or 0 in (extent := t.shape[axis := g.random.randrange(t.rank)]):
        return None
    if g.fits(shape := replaced(t.shape, axis, g.new_dim(8))):
        value = g.fd.define_scalar(1, t.view.dtype())
        return t._replace(view=ops.scatter(t.view, index_tensor(g, shape, extent), value, axis))


@step(0.6)
def scatter_reduce(g, t):
    """The tensor's own elements are the updates."""
    if not t.rank or 0 in (extent := t.shape[axis := g.random.randrange(t.rank)]):
        return None
    reduce, index = g.random.choice(["sum", "amax", "amin"]), index_tensor(g, t.shape, extent)
    result = ops.scatter_reduce(t.view, index, t.view, axis, reduce)
    return Tensor(result, t.shape, t.is_exact and (reduce != "sum" or not t.is_float))


@step(1)
def every_nth(g, t):
    if not t.rank:
        return None
    steps = [g.random.choice([1, 2, 3]) for _ in t.shape]
    shape = tuple(
        each(lambda n, k: -(-n // k), d, fixed(k)) for d, k in zip(t.shape, steps, strict=True)
    )
    return Tensor(ops.slice(t.view, [0] * t.rank, t.view.shape(), steps), shape, t.is_exact)


@step(0.5)
def triu(g, t):
    if t.rank > 1:
        return t._replace(view=ops.triu(t.view, g.random.randint(-2, 2)))


@step(0.7)
def flip(g, t):
    return t._replace(view=ops.flip(t.view, [axis for axis in range(t.rank) if g.chance(0.6)]))


# Ops that take a whole line


@step(1)
def scan(g, t):
    if not t.rank or t.view.dtype() is DataType.Bool:
        return None
    function = g.random.choice([ops.cumsum, ops.cummax])
    is_exact = t.is_exact and (function is ops.cummax or not t.is_float)
    return Tensor(function(t.view, g.random.randrange(t.rank)), t.shape, is_exact)


@step(0.4)
def recurrence(g, t):
    if t.rank and t.is_float:
        axis = g.random.randrange(t.rank)
        if g.chance(0.5):
            return Tensor(ops.logcumsumexp(t.view, axis), t.shape, False)
        return Tensor(ops.linear_recurrence(ops.sigmoid(t.view), t.view, axis), t.shape, False)


@step(0.5)
def position_of_extreme(g, t):
    if t.rank and t.is_exact and 0 not in t.shape[axis := g.random.randrange(t.rank)]:
        position = g.random.choice([ops.argmax, ops.argmin])(t.view, axis, True)
        return Tensor(position, replaced(t.shape, axis, ONE), True)


@step(0.7)
def order(g, t):
    if not t.rank or not t.is_exact or max(t.shape[axis := g.random.randrange(t.rank)]) > 300:
        return None
    if g.chance(0.5):
        return t._replace(view=ops.argsort(t.view, axis, g.chance(0.5), True))
    if g.chance(0.3):
        return t._replace(view=ops.sort(t.view, axis, g.chance(0.5))[0])
    k = min(*t.shape[axis], 3)
    results = ops.topk(t.view, g.fd.define_scalar(k), axis, g.chance(0.5), True)
    return [Tensor(view, replaced(t.shape, axis, fixed(k)), True) for view in results]


@step(0.7)
def matmul(g, t):
    if t.rank > 1 and g.fits(shape := (*t.shape[:-1], g.new_dim(16))):
        weight = g.new_input((t.shape[-1], shape[-1]), DataType.Float)
        return Tensor(ops.matmul(ops.cast(t.view, DataType.Float), weight.view), shape, False)


@step(0.3)
def dropout(g, t):
    seed, offset = g.fd.define_scalar(7), g.fd.define_scalar(4)
    low, high = g.fd.define_scalar(0.0), g.fd.define_scalar(1.0)
    noise = ops.uniform(low, high, t.view.shape(), rng_seed=seed, rng_offset=offset)
    return Tensor(ops.mul(ops.lt(noise, 0.7), t.view), t.shape, t.is_exact)
