"""Scatter and the embedding lookup."""

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition
from tests.support.defining import define, integers, normal, steps
from tests.support.plans import kernels


def scattered(x, index, values, dim):
    result = x.copy()
    for at in np.ndindex(index.shape):
        result[(*at[:dim], index[at], *at[dim + 1 :])] = values[at] if np.ndim(values) else values
    return result


@pytest.mark.parametrize(
    "shape, index_shape, values_shape, dim",
    [
        ((8, 4), (30, 4), (30, 4), 0),
        ((5, 6, 7), (2, 9, 3), (4, 10, 9), 1),
        ((3, 9), (1, 1), (1, 1), 1),
        ((1, 9), (1, 4), (3, 5), 1),
        ((3, 9), (3, 0), (3, 0), 1),
    ],
)
def test_the_last_of_several_values_wins(shape, index_shape, values_shape, dim):
    x, index, values = inputs = [
        normal(*shape),
        integers(shape[dim], *index_shape),
        normal(*values_shape),
    ]
    fd = define(lambda ops, x, i, v: ops.neg(ops.scatter(x, i, ops.abs(v), dim)), *inputs)
    (got,) = fd.validate(inputs)
    np.testing.assert_array_equal(got, -scattered(x, index, abs(values), dim))


def test_scalar_into_a_column_major_tensor():
    x, index = normal(7, 300, dtype=np.float16).T, integers(7, 300, 2, dtype=np.int32)
    (got,) = define(lambda ops, x, i: ops.scatter(x, i, 2.5, -1), x, index).execute([x, index])
    np.testing.assert_array_equal(got, scattered(x, index, 2.5, 1))


def test_index_larger_than_the_tensor_is_refused():
    inputs = [normal(2, 5), integers(5, 3, 2)]
    with pytest.raises(RuntimeError, match="index is larger than the tensor along axis 0"):
        define(lambda ops, x, i: ops.scatter(x, i, 1.0, 1), *inputs).execute(inputs)


def test_histogram_needs_no_one_hot_matrix():
    def build(ops, index):
        zeros = ops.full([index.size(0), 11], 0, DataType.Int32)
        return ops.sum(ops.scatter(zeros, index, 1, 1), [0])

    index = integers(11, 1000, 1)
    fd = define(build, index)
    fd.validate([index], [np.bincount(index[:, 0], minlength=11)])
    assert steps(fd, [index]) == ["pointwise"] * 2


@pytest.mark.parametrize("order", [None, 1.0, float("inf")])
def test_embedding(order):
    def build(ops, index, weight):
        return [ops.embedding_fwd(index, weight), ops.embedding_fwd(index, weight, 0, 1.5, order)]

    index, weight = inputs = [integers(9, 2, 5), normal(9, 4)]
    norm = np.linalg.norm(weight[index], order, -1, keepdims=True)
    define(build, *inputs).validate(
        inputs, [weight[index], weight[index] * np.minimum(1.5 / norm, 1)]
    )


UFUNCS = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


@pytest.mark.parametrize("reduce", UFUNCS)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_scatter_reduce_combines_all_the_updates(reduce, dtype):
    x, values = (np.sign(normal(rows, 3)).astype(dtype) * 2 for rows in (9, 20))
    index = integers(8, 20, 3)
    if dtype is np.float32:  # an infinity must not reach the places after its own
        values[index == 2] = np.inf
    wanted = x.copy()
    with np.errstate(invalid="ignore"):
        UFUNCS[reduce].at(wanted, (index, np.arange(3)), values)
    fd = define(lambda ops, *inputs: ops.scatter_reduce(*inputs, 0, reduce), x, index, values)
    fd.validate([x, index, values], [wanted])


def test_a_sum_of_floats_has_one_update_for_each_place():
    """Updates that came one by one would each be lost beside the large old value."""
    x, index = np.full(2, 2.0**24, np.float32), np.arange(600) % 2
    fd = define(lambda ops, x, index: ops.scatter_reduce(x, index, 0.5, 0, "sum"), x, index)
    assert (fd.execute([x, index])[0] == 2**24 + 150).all()
    with pytest.raises(FuserError, match="scatter_reduce: the index 2 is out of range"):
        fd.execute([x, index + 1])
    with pytest.raises(FuserError, match="reduce must be one of sum, prod, amax, amin"):
        define(lambda ops, x, index: ops.scatter_reduce(x, index, 1.0, 0, "mean"), x, index)


@pytest.mark.parametrize(
    "updates, build",
    [
        (2100, lambda ops, x, index: ops.scatter_reduce(x, index, 0.5, 0, "amax")),
        (0, lambda ops, x, index: ops.scatter_reduce(ops.flip(x, [0]), index, 0.5, 0, "sum")),
        (0, lambda ops, x, index: ops.cumsum(ops.flip(x, [0]), 1)),
    ],
)
def test_an_input_is_overwritten_safely_if_its_reader_becomes_elementwise(updates, build):
    x, index = np.float32([[-1], [3]]), integers(2, updates, 1)
    with FusionDefinition() as fd:
        target = fd.from_pytorch(x)
        fd.add_output(build(fd.ops, target, fd.from_pytorch(index)), target)
    fd.execute([x, index])
    assert x.tolist() == ([[0.5], [3]] if updates else [[3], [-1]])


def test_a_sum_through_replicas_keeps_the_sign_of_a_zero():
    x, index = np.float32([-0.0, -0.0, -0.0, 0.0]), np.arange(4200) % 2 + 1
    values = np.full(4200, -0.0, np.float32)
    values[[1, 3001]] = -1, 1
    fd = define(lambda ops, *inputs: ops.scatter_reduce(*inputs, 0, "sum", True), x, index, values)
    (result,) = fd.execute([x, index, values])
    assert (result.tolist(), np.signbit(result).tolist()) == ([0] * 4, [True, True, False, False])
    assert "reduction" in steps(fd, [x, index, values])


@pytest.mark.parametrize("reduce", UFUNCS)
@pytest.mark.parametrize("shape, updates", [((5,), (6001,)), ((3, 4), (2, 4100))])
def test_a_block_combines_integers_in_shared_memory(reduce, shape, updates):
    x, index = integers(9, *shape, dtype=np.int32), integers(shape[-1] - 1, *updates)
    values = 2 * integers(50, *updates, dtype=np.int32) - 51
    wanted = x.copy()
    UFUNCS[reduce].at(wanted, (*np.indices(updates)[:-1], index), values)
    fd = define(lambda ops, *inputs: ops.scatter_reduce(*inputs, -1, reduce), x, index, values)
    fd.validate([x, index, values], [wanted])
    assert "__syncthreads" in kernels(fd, [x, index, values])[-1].source


@pytest.mark.parametrize("value", [0.25, np.inf])
def test_a_histogram_of_one_number_is_counted(value):
    x, index = np.float32([1, -0.0, 2]), 2 * integers(2, 5000)
    fd = define(lambda ops, x, index: ops.scatter_reduce(x, index, value, 0, "sum"), x, index)
    (result,) = fd.execute([x, index])
    first, last = (old + value * (index == at).sum() for at, old in ((0, 1), (2, 2)))
    assert result.tolist() == [first, 0, last] and np.signbit(result[1])
    assert set(steps(fd, [x, index])) == {"pointwise"}


def test_a_small_scatter_leaves_a_large_one_its_vectors():
    inputs = [normal(6, 16), normal(6), integers(6, 64), normal(64, 16)]
    with FusionDefinition() as fd:
        sums, counts, index, x = (fd.from_pytorch(each, static_sizes=True) for each in inputs)
        spread = fd.ops.expand(fd.ops.broadcast(index, [False, True]), x.shape())
        fd.add_output(fd.ops.scatter_reduce(sums, spread, x, 0, "sum", atomic=True))
        fd.add_output(fd.ops.scatter_reduce(counts, index, 1.0, 0, "sum", atomic=True))
    fd.validate(inputs)
    (scatter,) = (k.source for k in kernels(fd, inputs) if "atomic_add" in k.source)
    assert "Vector<float, 4>" in scatter.partition("__global__")[2]
