"""`jit`: what it builds, when it builds again, and that it never serves a stale definition."""

import contextvars
import copy
import dataclasses
import functools
import gc
import math
import pickle
import types
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition, jit, ops
from fuser_mlir.frontend.tracing.jit import JitFunction
from fuser_mlir.runtime.arrays.kinds import to_numpy
from fuser_mlir.runtime.execution.executor import Executor
from tests.support.libraries import each_library

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SCALE = 2.0
equal = np.testing.assert_array_equal


def built(function, *args, **kwargs):
    return function.definition_for(*args, **kwargs)[0]


@jit
def shifted(x, by=1.0, *, dim=None):
    """Adds."""
    return x + by if dim is None else ops.sum(x + by, dim)


def test_sizes_and_floats_are_inputs_and_the_rest_is_built_in():
    assert built(shifted, X, 2.0) is built(shifted, np.ones((7, 9), np.float32), np.float32(3))
    others = [X.T, X[:1], X[0], X[:, ::2], X.astype(int), np.broadcast_to(X[0], (2, 3))]
    calls = [*((x, 2.0) for x in [X, *others]), (X,), (X, 0), (X, 2), (X, 1j)]
    assert len({id(built(shifted, *call)) for call in calls}) == len(calls)
    for x, by in [(X, 2.0), (X, 5.0), *((x, 2.0) for x in others[::3]), (X, 1), (X, np.array(4.0))]:
        equal(shifted(x, by), x + by)
    equal(shifted(dim=0, x=X), (X + 1).sum(0))
    equal(shifted(X, dim=1, by=3.0), (X + 3).sum(1))


def test_axes_of_size_1_broadcast():
    add = jit(lambda a, b: a + b)
    for b in (X, X[:1], X[:, :1], X[0]):
        equal(add(X, b), X + b)


def test_containers_go_in_and_come_out():
    Pair = namedtuple("Pair", "low high")

    @jit
    def spread(parts, options):
        x = ops.cat(parts) * options["by"]
        return Pair(ops.min(x), {"max": ops.max(x), "rows": [x.shape[0], None, "rows"]})

    result = spread([X, X + 1], {"by": 2.0})
    assert type(result) is Pair and result == (0, {"max": 12, "rows": [4, None, "rows"]})


def test_a_function_may_ask_for_sizes_and_floats():
    @jit
    def scaled(x, y, p):
        assert x.shape == y.shape
        x = x / math.sqrt(x.shape[-1]) if x.shape[0] < 5 else x
        return x * p if p * 2 > 1 else -x

    def ones(*shape):
        return [np.ones(shape, np.float32)] * 2

    for shape, p, want in [((2, 4), 3.0, 1.5), ((2, 16), 3.0, 0.75), ((6, 4), 3.0, 3)]:
        equal(scaled(*ones(*shape), p), want)
    equal(scaled(*ones(2, 4), 0.25), -0.5)
    assert built(scaled, *ones(2, 4), 3.0) is built(scaled, *ones(3, 4), 3.0)
    with pytest.raises(AssertionError):
        scaled(ones(2, 4)[0], ones(3, 4)[0], 3.0)


def test_sizes_and_floats_behave_as_pythons():
    @jit
    def picky(x, p):
        assert x.shape == (2, 3) and x.shape[1:] != (2,) and isinstance(p, float)
        assert isinstance(x.shape[0], int) and isinstance(p * 2, float) and not isinstance(p, int)
        rows = ops.reshape(x, (1,) + x.shape[:1] + (3,))
        return rows * {3: 10}.get(x.shape[1], 0) + {0.5: 1}.get(p, 0), repr(x)

    y, text = picky(X, 0.5)
    equal(y, X[None] * 10 + 1)
    equal(picky(X, 0.25)[0], X[None] * 10)
    assert text == "TensorView(DataType.Float, [s0_0, s0_1])"


def times_scale(x):
    return x * SCALE


@dataclasses.dataclass
class Config:
    offset: float


def test_a_change_in_what_the_function_reads_is_seen(monkeypatch):
    factor, table, config, terms = 1, {"by": [0.0]}, Config(0.0), np.zeros(2)
    inner = jit(functools.partial(times_scale))
    quick = jit(lambda x: inner(x) * factor)
    slow = jit(lambda x: x + table["by"][0] + config.offset + terms[1])
    equal(quick(X), X * 2)
    first = built(quick, X)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    equal(quick(X), X * 3)
    monkeypatch.undo()
    assert built(quick, X) is first
    plain = jit(lambda x: times_scale(x) * factor)
    equal(plain(X), X * 2)
    factor = 5
    equal(plain(X), X * 10)
    seen = [built(slow, X)]
    for change in [
        lambda: table["by"].insert(0, -0.0),
        lambda: setattr(config, "offset", 1.0),
        lambda: terms.fill(2),
    ]:
        assert built(slow, X) is seen[-1]
        change()
        assert built(slow, X) not in seen
        seen.append(built(slow, X))
    equal(slow(X), X + 3)


def test_objects_count_by_the_attributes_that_are_named_and_are_never_asked():
    import torch

    class Slotted:
        __slots__ = ("gain", "unused")
        base = 1

        def __getattr__(self, name):
            pytest.fail(f"{name} was asked for")

    net = torch.nn.ModuleDict({"norm": torch.nn.LayerNorm(3)})
    (slotted := Slotted()).gain = 1
    f = jit(lambda x, s, act: act(x * s.gain * s.base + net.norm.eps + net.norm.bias[0].item()))

    def latest():
        return built(f, X, slotted, lambda y: -y)

    seen = [latest()]
    slotted.unused = 1
    for change in [
        lambda: setattr(slotted, "gain", 2),
        lambda: setattr(Slotted, "base", 3),
        lambda: setattr(net.norm, "eps", 1.0),
        lambda: net.norm.bias.detach().add_(1),
    ]:
        assert latest() is seen[-1]
        change()
        assert latest() not in seen
        seen.append(latest())
    equal(f(X, slotted, abs), 6 * X + 2)


def test_a_computed_name_may_be_any_attribute():
    layer = Layer(1)
    spelled = jit(lambda x: x * getattr(layer, "gain", 0))
    computed = jit(lambda x, end: x * getattr(layer, f"ga{end}"))
    first = built(spelled, X), built(computed, X, "in")
    layer.other = 1
    assert built(spelled, X) is first[0]
    del layer.other
    layer.gain = 2
    assert built(spelled, X) is not first[0] and built(computed, X, "in") is not first[1]


def test_builtin_objects_count_by_what_they_hold():
    part = jit(lambda x, key: x[key])
    assert built(part, X, slice(1)) is built(part, X, slice(1)) is not built(part, X, slice(2))
    table, data, variable = {"by": 1}, bytearray(b"a"), contextvars.ContextVar("by", default=1)
    proxy = types.MappingProxyType(table)
    scaled = jit(lambda x: x * (proxy["by"] + data[0] + variable.get()))
    for change in [lambda: table.update(by=2), lambda: data.insert(0, 1), lambda: variable.set(2)]:
        before = built(scaled, X)
        assert built(scaled, X) is before
        change()
        assert built(scaled, X) is not before


def test_a_tally_counts_builds():
    ranks, count, counts = [], 0, {"builds": 0}

    @jit
    def negated(x):
        nonlocal count
        ranks.append(x.ndim)
        count += 1
        counts["builds"] += 1
        return -x

    for x in (X, X, X[0], X, X[0]):
        built(negated, x)
    assert (ranks, count, counts) == ([2, 1], 2, {"builds": 2})


def test_an_append_that_gives_a_value_is_a_read():
    class Padding:
        width = 1

        def append(self, x):
            return ops.pad(x, [0, self.width])

    padding = Padding()
    padded = jit(lambda x: padding.append(x))
    first = built(padded, X)
    padding.width = 2
    assert built(padded, X) is not first


def test_a_function_that_changes_what_it_reads_runs_each_time():
    sign = 1

    @jit
    def alternating(x):
        nonlocal sign
        sign = -sign
        return x * sign

    equal([alternating(X) for _ in range(4)], [-X, X, -X, X])


class Layer:
    def __init__(self, gain):
        self.gain = gain

    @property
    def doubled(self):
        return 2 * self.gain

    @jit
    def inner(self, x):
        return x * self.doubled

    @jit
    def __call__(self, x):
        return self.inner(x) + 1


def test_methods_follow_their_object_and_do_not_keep_it():
    first, second = Layer(1), Layer(2)
    equal(first(X), 2 * X + 1)
    equal(second(X), 4 * X + 1)
    assert built(first.inner, X) is built(first.inner, X)
    first.gain = 3
    equal(first(X), 6 * X + 1)
    alive = weakref.ref(first)
    del first
    gc.collect()
    assert alive() is None


def test_within_a_definition_it_is_a_plain_function():
    with FusionDefinition() as fd:
        fd.add_output(shifted(shifted(fd.from_pytorch(X)), 2.0))
        equal(shifted(X), X + 1)
    equal(fd.execute([X])[0], X + 3)
    assert len(fd.fec._executor.latest.plan.kernels) == 1


def test_the_definition_can_be_inspected():
    fd, inputs = shifted.definition_for(X, dim=1, by=2.0)
    assert inputs[0] is X and inputs[1:] == [2.0]
    equal(FusionDefinition.from_mlir(fd.to_mlir()).validate(inputs)[0], (X + 2).sum(1))
    assert "shifted_" in fd.fec.get_cuda_kernel(inputs)
    assert (shifted.__name__, shifted.__doc__) == ("shifted", "Adds.")
    assert copy.deepcopy(shifted) is shifted and b"shifted" in pickle.dumps(shifted)


def test_approximations_can_be_turned_off():
    def source(decorator):
        half_exp = decorator(lambda x: ops.cast(ops.exp(x), DataType.Half))
        return built(half_exp, X).fec.get_cuda_kernel([X])

    assert "approx" in source(jit) and "approx" not in source(jit(approximate=False))


def test_errors_name_the_argument_and_leave_the_function_usable():
    add, leaked = jit(lambda a, more: a + more["b"]), []
    for b, message in [
        (X[::-1], r"argument more\['b'\]: negative strides"),
        (X.astype(np.uint32), r"argument more\['b'\]: the element type uint32"),
        (X.T.copy(), r"add: .*\b2\b.*\b3\b|add: .*\b3\b.*\b2\b"),
    ]:
        with pytest.raises(FuserError, match=message) as caught:
            add(X, {"b": b})
        assert caught.value.location.file == __file__
    equal(add(X, more={"b": X}), 2 * X)
    for body, message in [
        (lambda x: leaked.append(x), "returns no tensor"),
        (lambda x: (x, X), "returns a ndarray"),
        (lambda x: x + leaked[0], "belongs to another definition"),
    ]:
        with pytest.raises(FuserError, match=message):
            jit(body)(X)
    with pytest.raises(FuserError, match="argument x: it is a value of a definition"):
        shifted(leaked[0])
    with pytest.raises(FuserError, match="no definition is open"):
        ops.neg(leaked[0])


def test_threads_build_once():
    calls = []
    scaled = jit(lambda x, by: calls.append(0) or x * by)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: scaled(X, float(n)), range(8)))
    equal(results, [X * n for n in range(8)])
    assert len(calls) == 1


def check_the_shortcut(make, monkeypatch):
    factor, slow_calls, slow = 1, [], JitFunction._call
    monkeypatch.setattr(JitFunction, "_call", lambda *call: slow_calls.append(0) or slow(*call))

    @jit
    def mixed(x, a, n=1, m=0):
        return (x * a + n - m) * factor

    def call(x, *args, is_repeat=False, **kwargs):
        slow_calls.clear()
        equal(to_numpy(mixed(make(x), *args, **kwargs)), mixed.__wrapped__(x, *args, **kwargs))
        assert len(slow_calls) == (not is_repeat)

    call(X, 2.0)
    call(X + 1, 3.0, is_repeat=True)
    call(X, 3.0, n=4)
    call(X, 5.0, n=4, is_repeat=True)
    call(X, 5.0, m=4)
    call(X, 5.0, m=3)
    call(X, 5, m=3)
    call(X[:1], 5, m=3)
    factor = 2
    call(X[:1], 5, m=3)
    call(X[:1], 5, m=3, is_repeat=True)
    call(X, 5.0, m=1)
    call(X[:1], 5, m=3, is_repeat=True)
    layer, x = Layer(1), make(X)
    for gain, count in [(1, 1), (1, 1), (2, 2), (1, 2)]:
        layer.gain = gain
        equal(to_numpy(layer.inner(x)), 2 * gain * X)
        assert len(slow_calls) == count


def test_only_a_true_repeat_takes_the_shortcut(monkeypatch):
    def form(inputs):
        return [(type(x), getattr(x, "shape", None)) for x in inputs]

    def repeater(executor, example):
        return lambda inputs: form(inputs) == form(example), executor.run

    monkeypatch.setattr(Executor, "repeater", repeater)  # host arrays have none
    check_the_shortcut(np.asarray, monkeypatch)


@pytest.mark.gpu
def test_the_shortcut_with_torch(monkeypatch):
    import torch

    check_the_shortcut(lambda x: torch.from_numpy(x).cuda(), monkeypatch)


@each_library("cupy")
def test_the_shortcut_with_cupy(make, monkeypatch):
    check_the_shortcut(make, monkeypatch)


@each_library("standard", "jax-cpu", "jax-cuda")
def test_other_libraries(make):
    y = shifted(x := make(X), 2.0)
    assert type(y) is type(x)
    equal(to_numpy(y), X + 2)


def test_the_halves_of_a_row_are_loaded_as_vectors():
    swap, x = jit(lambda x: np.roll(x, x.shape[1] // 2, 1) * 2), np.ones((64, 256), np.float32)
    halves = jit(lambda x: x[:, : x.shape[1] // 2] * x[:, x.shape[1] // 2 :])
    fd, inputs = halves.definition_for(x)
    assert "*(const Vector<float, 4>*)&in0[" in fd.fec.get_cuda_kernel(inputs, device="simulator")
    for columns in (8, 7, 2, 6):
        y = np.arange(2.0 * columns).reshape(2, columns)
        equal(swap(y), np.roll(y, columns // 2, 1) * 2)
