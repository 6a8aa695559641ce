"""Slices, pads, reshapes and expands whose sizes are known only at run time."""

import itertools

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition
from tests.support.plans import kernels, schedulers


def numbered(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


def integer(fd):
    return fd.define_scalar(dtype=DataType.Int)


def assert_outputs(got, *want):
    for one, other in zip(got, want, strict=True):
        np.testing.assert_array_equal(one, np.asarray(other, np.float32), strict=True)


def test_slice_of_a_slice_clamps_to_the_input():
    with FusionDefinition() as fd:
        y = fd.ops.slice(fd.ops.neg(fd.define_tensor([-1], True)), [0], [2])
        fd.add_output(fd.ops.abs(y))
        fd.add_output(fd.ops.abs(fd.ops.slice(y, [0], [1])))
    for x in map(numbered, (5, 1, 0)):
        assert_outputs(fd.execute([x]), x[:2], x[:1])
    assert fd.fec.is_compiled([numbered(7)])


def test_run_time_bounds_clamp_as_in_python():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], True)
        fd.add_output(fd.ops.slice(x, [integer(fd)], [integer(fd)]))
    x = numbered(5)
    for start, stop in itertools.product([-100, -5, -2, -1, 0, 1, 3, 4, 5, 7, 100], repeat=2):
        assert_outputs(fd.execute([x, start, stop]), x[start:stop])


def test_pad_and_sum_of_a_slice_that_may_be_a_broadcast_or_empty():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], True)
        head = fd.ops.slice(x, [0], [integer(fd)])
        fd.add_output(fd.ops.pad(head, [1, 1]))
        fd.add_output(fd.ops.sum(head))
    x = numbered(5)
    for count in (3, 1, 0):
        outputs = fd.execute([x, count])
        assert_outputs(outputs, np.pad(x[:count], 1), x[:count].sum())
        assert not np.shares_memory(outputs[1], x)
    assert set(schedulers(fd, [x, 1])) == {"pointwise"}


def test_slice_of_one_element_stretches():
    with FusionDefinition() as fd:
        x, w = fd.define_tensor([-1], True), fd.define_tensor([4], True)
        fd.add_output(fd.ops.add(fd.ops.slice(x, [0], [integer(fd)]), w))
    x, w = numbered(5), 10 * numbered(4)
    for count in (1, 4):
        assert_outputs(fd.execute([x, w, count]), x[:count] + w)
    with pytest.raises(FuserError, match="sizes along axis 0 differ"):
        fd.execute([x, w, 3])


def test_reshape_to_run_time_sizes():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], True)
        fd.add_output(fd.ops.neg(fd.ops.reshape(x, [integer(fd), integer(fd)])))
    x = numbered(3, 4)
    for shape in [(4, 3), (12, 1), (3, 4)]:
        assert_outputs(fd.execute([x, *shape]), -x.reshape(shape))
    assert fd.fec.is_compiled([numbered(5, 8), 5, 8])
    with pytest.raises(FuserError, match="number of elements"):
        fd.execute([x, 5, 3])


def test_run_time_minus_one_is_inferred():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], True)
        fd.add_output(fd.ops.reshape(x, [integer(fd), integer(fd)]))
    x = numbered(3, 4)
    for shape in [(2, -1), (-1, 12), (-1, 4)]:
        assert_outputs(fd.execute([x, *shape]), x.reshape(shape))
    with pytest.raises(FuserError, match="number of elements"):
        fd.execute([x, 5, -1])
    with pytest.raises(FuserError, match="reshape"):
        fd.execute([x, -1, -1])


def test_axes_that_a_run_time_reshape_leaves_alone_do_not_prevent_fusion():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], True)
        groups = fd.ops.reshape(x, [integer(fd), integer(fd), integer(fd)])
        peak = fd.ops.max(groups, [1, 2])
        fd.add_output(fd.ops.sub(x, fd.ops.broadcast(peak, [False, True])))
    inputs = [numbered(3, 8), 3, 2, 4]
    fd.validate(inputs)
    assert len(kernels(fd, inputs)) == 1


def test_a_normalization_over_groups_of_run_time_size_is_one_kernel():
    with FusionDefinition() as fd:
        x, weight = fd.define_tensor([-1, -1, -1], True), fd.define_tensor([-1], True)
        groups = fd.ops.reshape(x, [x.size(0), 2, -1])
        centred = fd.ops.reshape(groups - fd.ops.max(groups, [2], keepdim=True), x.shape())
        fd.add_output(centred * fd.ops.broadcast(weight, [True, False, True]))
    for shape, fuses in [((3, 8, 4), True), ((2, 6, 5), True), ((3, 3, 4), False)]:
        x, weight = numbered(*shape), numbered(shape[1])
        groups = x.reshape(shape[0], 2, -1)
        centred = (groups - groups.max(2, keepdims=True)).reshape(shape)
        assert_outputs(fd.execute([x, weight]), centred * weight[:, None])
        assert not fuses or len(kernels(fd, [x, weight])) == 1


def test_expand_that_may_expand_nothing():
    with FusionDefinition() as fd:
        x = fd.define_tensor([1, 4], True)
        fd.add_output(fd.ops.sum(fd.ops.expand(x, [integer(fd), 4]), [0]))
    x = numbered(1, 4)
    for count in (3, 1, 0):
        assert_outputs(fd.execute([x, count]), count * x[0])


def test_empty_axis_beside_an_expanded_one():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], [None, True])
        fd.add_output(fd.ops.sum(x, [1]))
        fd.add_output(fd.ops.neg(x))
    x = np.broadcast_to(numbered(0), (3, 0))
    assert_outputs(fd.execute([x]), np.zeros(3), x)


def test_slices_with_steps():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], True)
        fd.add_output(fd.ops.slice(x, [0, 1], [100, 100], [2, 3]))
        fd.add_output(fd.ops.sum(fd.ops.slice(x, [1, 0], [100, 6], [1, integer(fd)]), [1]))
    for x, step in [(numbered(5, 8), 2), (numbered(4, 7), 1), (numbered(1, 2), 9)]:
        assert_outputs(fd.execute([x, step]), x[::2, 1::3], x[1:, :6:step].sum(1))
    for step in (0, -1):
        with pytest.raises(FuserError):
            fd.execute([numbered(5, 8), step])


def test_constant_step_must_be_positive():
    with FusionDefinition() as fd, pytest.raises(FuserError, match="slice: axis 0: .* positive"):
        fd.ops.slice(fd.define_tensor([8]), [0], [8], [0])


def test_any_scalar_math_can_serve_as_a_size():
    with FusionDefinition() as fd:
        x, share = fd.define_tensor([-1]), fd.define_scalar(DataType.Double)
        count = fd.ops.cast(fd.ops.ceil(fd.ops.mul(x.size(0), share)), DataType.Int)
        fd.add_output(fd.ops.neg(fd.ops.slice(x, [0], [count])))
        fd.add_output(fd.ops.iota(fd.ops.gcd(count, 12)))

    values = np.arange(10, dtype=np.float32)
    for definition in (fd, FusionDefinition.from_mlir(fd.to_mlir())):
        for fraction, kept, common in [(0.35, 4, 4), (0.85, 9, 3), (0.05, 1, 1), (0.35, 4, 4)]:
            head, steps = definition.validate([values, fraction])
            assert head.tolist() == (-values[:kept]).tolist()
            assert steps.tolist() == list(range(common))


def test_a_reshape_to_sizes_that_are_computed_in_floats():
    with FusionDefinition() as fd:
        rows, t = fd.define_scalar(dtype=DataType.Int), fd.define_tensor([-1, -1], True)
        columns = fd.ops.mul(192, fd.ops.reciprocal(rows))
        fd.add_output(fd.ops.sum(fd.ops.reshape(t, [rows, columns]), [1]))
    x = np.arange(192, dtype=np.float32).reshape(4, 48)
    for count in (32, 1, 2):
        fd.validate([count, x], [x.reshape(count, -1).sum(1)])
    with pytest.raises(FuserError, match="reshape"):
        fd.execute([5, x])
