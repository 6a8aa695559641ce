"""In `jit`, an in-place operator means what it does on the caller's arrays, or is refused."""

import operator

import numpy as np
import pytest
import torch

from fuser_mlir import DataType, FuserError, FusionDefinition, jit, ops
from fuser_mlir.runtime.arrays.kinds import to_numpy
from tests.support.libraries import each_library

equal = np.testing.assert_array_equal


def agrees_with_numpy(function, *arrays):
    ours, theirs = ([x.copy() for x in arrays] for _ in range(2))
    equal(jit(function)(*ours), function(*theirs))
    for got, want in zip(ours, theirs, strict=True):
        equal(got, want, strict=True)


@pytest.mark.parametrize(
    "names, dtype",
    [
        ("add sub mul truediv matmul", np.float32),
        ("floordiv mod pow and or xor lshift rshift", np.int32),
    ],
)
def test_each_operator_writes_to_the_argument(names, dtype):
    def update(y, *targets):
        for name, target in zip(names.split(), targets, strict=True):
            getattr(operator, f"__i{name}__")(target, y)

    x, y = np.array([[[7, -7], [12, 5]], [[2, 4], [1, 2]]], dtype)
    agrees_with_numpy(update, y, *[x] * len(names.split()))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_an_optimizer_step(device):
    @jit
    def step(p, m, g, count):
        count += 1
        m *= 0.5
        m += g
        p -= m * count
        return p

    p = torch.nn.Parameter(torch.zeros(4, device=device))
    m, g, count = torch.zeros_like(p), torch.ones_like(p), torch.tensor(0)
    with torch.no_grad():
        assert all(step(p, m, g, count) is p for _ in range(3))
    assert (p.tolist(), m.tolist(), count.item()) == ([-9.25] * 4, [1.75] * 4, 3)


def test_other_names_see_the_change_and_copies_do_not():
    def update(x, y):
        alias, whole, copy, before = x, x[...], +x, x * 2
        local = other = y + 1
        whole += 1
        local *= alias
        part = (y * 2)[::1]
        part -= 1
        return alias, copy, before, other, part, x[::1]

    agrees_with_numpy(update, np.arange(3.0), np.ones(3))


def test_what_is_stored_in_a_list_or_a_dict_reaches_the_caller():
    def step(state, history, x):
        state["mean"] = state["mean"] * 0.5 + x
        state["sums"][0] += x
        history.append(state.pop("last") * 2)
        state["last"], state["is_set"] = -x, True
        del state["sums"][1:]

    def after_two(function):
        x = np.ones(1)
        state, history = {"mean": x * 4, "sums": [x * 0, x, x], "last": x * 3}, []
        assert function(state, history, x) is function(state, history, x) is None
        return state, history

    assert after_two(jit(step)) == after_two(step)


def test_an_empty_argument():
    x = np.ones((0, 3))
    assert jit(lambda x: operator.iadd(x, 1))(x) is x


def test_a_cast_from_before_the_write_keeps_the_old_values():
    @jit
    def update(x):
        old = ops.cast(x, x.dtype)
        x += 1
        return old

    assert (update(x := np.zeros(2)).tolist(), x.tolist()) == ([0, 0], [1, 1])


def test_a_written_16_bit_value_is_read_back_rounded():
    def kahan(total, error, term):
        old = total * np.float32(1)
        total += term
        error += term - (total - old)

    agrees_with_numpy(kahan, *np.array([[2048, 1], [0, 0], [0.5, 0.5]], np.float16))


@each_library("jax-cpu", "jax-cuda")
def test_an_immutable_array_is_rebound(make):
    @jit
    def update(x):
        alias = x
        x += 1
        local = other = x * 2
        local += 1
        return alias, x, other, local

    results = update(x := make(np.zeros(1, np.float32)))
    assert [to_numpy(each)[0] for each in (x, *results)] == [0, 0, 1, 2, 3]


def _view_taken_before(x, y):
    row = x[0]
    x += 1
    return row


def _base_of_a_written_view(x, y):
    local = x * 2
    row = local.T
    row += 1
    return local * 2


@pytest.mark.parametrize(
    "function, message",
    [
        (_view_taken_before, "shares memory with one that was changed in place at"),
        (_base_of_a_written_view, "shares memory with one that was changed in place at"),
        (lambda x, y: operator.iadd(ops.permute(x, [1, 0]), 1), "a view of an argument"),
        (lambda x, y: operator.iadd(y, x), "shape .* is larger than the tensor's"),
        (lambda x, y: operator.iadd(x[:1] * 2, x), "shape .* is larger than the tensor's"),
        (lambda x, y: operator.itruediv(x, 2), "DataType.Float does not fit .* DataType.Int"),
    ],
)
def test_what_cannot_be_followed_is_refused(function, message):
    x, y = np.ones((2, 3), int), np.ones((1, 3), int)
    with pytest.raises((FuserError, TypeError), match=message) as caught:
        jit(function)(x, y)
    assert __file__ in str(caught.value) and (x == 1).all() and (y == 1).all()


def test_arguments_that_share_memory():
    @jit
    def read_first(a, b):
        a += b

    @jit
    def read_later(a, b):
        a += 1
        return b * 2

    whole = np.arange(4.0)
    read_first(whole[1:], whole[:3])
    equal(whole, [0, 1, 3, 5])
    equal(read_later(whole[:2], whole[2:]), [6, 10])
    for a, b in [(whole[1:3], whole[:2]), (whole[0, ...], whole[0, ...])]:
        with pytest.raises(FuserError, match="argument b shares memory with argument a"):
            read_later(a, b)
    equal(whole, [1, 2, 3, 5])


def test_an_array_that_cannot_be_written_is_refused():
    increment = jit(lambda x: operator.iadd(x, 1))
    with pytest.raises(FuserError, match="the array is broadcast"):
        increment(np.broadcast_to(np.zeros(3), (2, 3)))
    with pytest.raises(FuserError, match="argument x cannot be overwritten: it is read-only"):
        increment(np.frombuffer(bytes(16)))


def test_in_a_definition_it_makes_a_new_tensor():
    with FusionDefinition() as fd:
        t = fd.define_tensor([-1], dtype=DataType.Int)
        t += 0.5
        fd.add_output(t)
    assert (fd.execute([x := np.zeros(1, int)])[0][0], x[0]) == (0.5, 0)
