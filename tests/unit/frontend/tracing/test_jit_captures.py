"""What a `jit` function reads besides its arguments never goes stale, whoever's code reads it."""

import argparse
import array
import collections
import configparser
import cProfile
import dataclasses
import enum
import functools
import io
import itertools
import logging
import math
import operator
import os
import random
import sys
import time
import warnings
import weakref
from fractions import Fraction
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from fuser_mlir import DataType, jit, ops
from fuser_mlir.runtime.arrays.kinds import to_numpy
from tests.support.libraries import each_library

ONE = np.ones(1)


def check_follows(read, change):
    """The number that `read` gives is built in, so the definitions' text shows it."""

    def text(function):
        return function.definition_for(ONE)[0].fusion._key()

    def now():
        number = read()
        return text(jit(lambda x: x * number))

    scaled = jit(lambda x: x * read())
    before = now()
    assert [text(scaled) for _ in range(3)] == [before] * 3
    change()
    assert text(scaled) == now() != before


def fused_adam_step(parameter):
    parameter.grad = torch.ones(1)
    torch.optim.AdamW([parameter], lr=0.5, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.data.mul_(2),
        lambda p: setattr(p, "data", p.data * 2),
        lambda p: p.detach().numpy().fill(2),
        fused_adam_step,
    ],
    ids=["data_in_place", "data_assigned", "through_numpy", "fused_adamw"],
)
@pytest.mark.parametrize(
    "read",
    [lambda p: p.item(), lambda p: float(p.detach()), lambda p: 3 if p == 1 else 4],
    ids=["item", "float", "branch"],
)
def test_a_parameter(change, read):
    parameter = torch.nn.Parameter(torch.ones(1))
    check_follows(lambda: read(parameter), lambda: change(parameter))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_tensor_in_inference_mode(device):
    with torch.inference_mode():
        temperature = torch.ones(1, device=device)
        scaled = jit(lambda x: x * float(temperature))
        for value in (1, 1, 2, 1):
            temperature.fill_(value)
            assert scaled(torch.ones(1, device=device)).item() == value


def test_a_tensors_gradient_shape_and_attributes():
    p = torch.nn.Parameter(torch.ones(1))
    p.grad, p.gain = torch.ones(1), 1
    check_follows(lambda: p.grad.item(), lambda: p.grad.add_(1))
    check_follows(lambda: p.gain, lambda: setattr(p, "gain", 2))
    check_follows(lambda: p.shape[0], lambda: setattr(p, "data", torch.ones(3)))
    check_follows(lambda: int(p.requires_grad), lambda: p.requires_grad_(False))


@each_library("cupy")
def test_a_cupy_array(make):
    gain, x = make(np.ones(1)), make(np.ones(1))
    scaled = jit(lambda x: x * float(gain[0]))
    for value in (1, 1, 2):
        gain.fill(value)
        assert to_numpy(scaled(x)) == value


@each_library("jax-cpu", "jax-cuda")
def test_a_jax_array(make):
    state = {"gain": make(np.float32(1))}
    check_follows(lambda: float(state["gain"]), lambda: state.update(gain=state["gain"] + 1))


def test_a_learning_rate_schedule():
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1.0)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    update = jit(lambda gradient: gradient * schedule.get_last_lr()[0])
    for rate in (1, 0.5, 0.25):
        assert [update(ONE)[0] for _ in range(3)] == [rate] * 3
        optimizer.step()
        schedule.step()
    check_follows(lambda: optimizer.state_dict()["param_groups"][0]["lr"], schedule.step)


def test_the_environment_and_files(monkeypatch, tmp_path):
    def set_gain():
        monkeypatch.setenv("GAIN", str(int(os.environ["GAIN"]) + 1))

    monkeypatch.setenv("GAIN", "1")
    check_follows(lambda: int(os.environ["GAIN"]), set_gain)
    check_follows(lambda: int(os.getenv("GAIN")), set_gain)
    (path := tmp_path / "gain").write_text("1")
    check_follows(lambda: int(path.read_text()), lambda: path.write_text("2"))
    check_follows(lambda: float(np.loadtxt(str(path))), lambda: path.write_text("3"))
    check_follows(lambda: len(sys.argv), lambda: monkeypatch.setattr(sys, "argv", [*sys.argv, ""]))


def test_the_settings_of_a_library():
    with torch.enable_grad():
        check_follows(lambda: int(torch.is_grad_enabled()), lambda: torch.set_grad_enabled(False))


def test_the_objects_of_a_library():
    parser, chain = configparser.ConfigParser(), collections.ChainMap({"by": 1})
    parser["a"] = {"by": "1"}
    check_follows(lambda: parser.getint("a", "by"), lambda: parser.set("a", "by", "2"))
    check_follows(lambda: chain["by"], lambda: chain.update(by=2))
    text, numbers = io.StringIO("1"), array.array("i", [1])
    check_follows(lambda: int(text.getvalue()), lambda: text.write("2"))
    view = memoryview(numbers)
    check_follows(lambda: view[0], lambda: numbers.__setitem__(0, 2))
    layers = torch.nn.Sequential(torch.nn.LayerNorm(1), torch.nn.Dropout(0.25))
    check_follows(lambda: layers[1].p, lambda: setattr(layers[1], "p", 0.5))
    reference = weakref.ref(layers[0])
    check_follows(lambda: reference().eps, lambda: setattr(layers[0], "eps", 1.0))
    mock = MagicMock(gain=1)
    check_follows(lambda: mock.gain, lambda: setattr(mock, "gain", 2))
    log = logging.Logger("own", logging.INFO)
    check_follows(log.getEffectiveLevel, lambda: log.setLevel(logging.ERROR))
    masked = np.ma.array([1.0, 2.0], mask=False)
    check_follows(lambda: float(masked.sum()), lambda: masked.__setitem__(0, np.ma.masked))


def test_attributes_that_an_attrgetter_names():
    config = argparse.Namespace(optimizer=argparse.Namespace(rate=1))
    get_rate, make_getter = operator.attrgetter("optimizer.rate"), operator.attrgetter

    def double():
        config.optimizer.rate *= 2

    check_follows(lambda: get_rate(config), double)
    check_follows(lambda: make_getter("optimizer.rate")(config), double)
    check_follows(lambda: operator.attrgetter("optimizer.rate")(config), double)


def test_a_record_of_a_structured_array():
    table = np.ones(1, [("gain", np.float32)])
    record = table[0]
    check_follows(lambda: float(record["gain"]), lambda: table["gain"].fill(2))


def test_own_code_that_only_a_library_calls():
    gains = {"by": 1}
    dispatched = functools.singledispatch(lambda value: 0)
    dispatched.register(int, lambda value: gains["by"])
    check_follows(lambda: dispatched(1), lambda: gains.update(by=2))


def _sources():
    generator, counter, items = np.random.default_rng(0), itertools.count(), iter(range(9))
    squares = (n * n for n in range(9))
    return {
        "random": lambda: random.random(),
        "numpy_global": lambda: np.random.rand(),
        "numpy_generator": lambda: generator.random(),
        "torch": lambda: torch.rand(()).item(),
        "clock": lambda: time.perf_counter_ns(),
        "partial": functools.partial(time.perf_counter_ns),
        "count": lambda: next(counter),
        "iterator": lambda: next(items),
        "generator": lambda: next(squares),
    }


@pytest.mark.parametrize("name", _sources())
def test_what_differs_at_each_read_is_read_at_each_call(name):
    read = _sources()[name]
    scaled = jit(lambda x: x * read())
    assert len({scaled.definition_for(ONE)[0].fusion for _ in range(4)}) == 4


class Mode(enum.Enum):
    HALF = 0.5


@dataclasses.dataclass
class Config:
    width: int = 4


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.config = torch.nn.Parameter(torch.ones(4)), Config()
        self.parts = torch.nn.ModuleList([torch.nn.LayerNorm(4)])

    def factor(self):
        sizes = self.weight.shape[0] * self.weight.size(0) * len(self.weight) * self.config.width
        return sizes * self.parts[0].eps * (2 if self.training else 1)


_LOG, _NORM, _TYPE = logging.getLogger(__name__), Norm(), torch.float16
_ORDINARY = {
    "math": lambda x: math.sqrt(2 / math.pi) * max(abs(-1), len([x])),
    "numpy": lambda x: np.sqrt(np.pi) * np.finfo(np.float32).eps * np.prod([2, 3]),
    "torch_types": lambda x: torch.finfo(_TYPE).eps * (x.dtype in (torch.float64, np.float32)),
    "own_types": lambda x: {DataType.Double: 2}[x.dtype] * Mode.HALF.value,
    "tools": lambda x: functools.reduce(max, itertools.chain([1], sorted({2: 3}.items())[0])),
    "output": lambda x: _LOG.debug("built") or warnings.simplefilter("default") or print(x) or 1,
    "module": lambda x: _NORM.factor(),
    "fraction": lambda x: float(Fraction(1, 2)),
}


@pytest.mark.parametrize("name", _ORDINARY)
def test_an_ordinary_function_does_not_run_again(name):
    runs, factor = [], _ORDINARY[name]
    inner = jit(lambda x: ops.neg(x) * factor(x))
    scaled = jit(lambda x: runs.append(0) or inner(x))
    for _ in range(5):
        scaled.definition_for(ONE)
    assert len(runs) <= 2  # the first run may meet a library's code, which the second one watches


@each_library("standard", "cupy")
def test_what_only_other_methods_read_does_not_make_a_function_run_again(make):
    runs = []

    @dataclasses.dataclass
    class Layer:
        weight: object
        generator: np.random.Generator

        def __call__(self, x):
            return self.scaled(x, self.weight) + self.generator.random()

        @jit
        def scaled(self, x, weight):
            runs.append(0)
            return x * weight / self.weight.shape[0]

    layer = Layer(make(ONE), np.random.default_rng(0))
    if not hasattr(layer.weight, "shape"):
        layer.weight.shape = ONE.shape
    for _ in range(3):
        layer.scaled.definition_for(layer.weight, layer.weight)
    assert len(runs) == 1


def test_a_profiler_goes_on_after_a_trace():
    def afterwards():
        pass

    runs = []
    with cProfile.Profile() as profile:
        negated = jit(lambda x: runs.append(0) or -x)
        negated.definition_for(ONE), negated.definition_for(ONE)
        afterwards()
    assert len(runs) == 1
    assert any(entry.code is afterwards.__code__ for entry in profile.getstats())
