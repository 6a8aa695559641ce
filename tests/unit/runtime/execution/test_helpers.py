"""Helper processes lower fusions while this process is busy with another."""

import sys
import threading
import time

import numpy as np
import pytest

from fuser_mlir import FuserError, ops
from fuser_mlir.runtime.execution import helpers
from fuser_mlir.runtime.plans.plan import NO_HINTS, Plan
from fuser_mlir.target.device import DEVICES
from tests.support.products import defined, narrow, operand

H100 = DEVICES["h100"]


def lookup_and_product(table, indices, weight):
    return narrow(ops.exp(ops.linear(ops.index_select(table, indices, 0), weight)))


@pytest.fixture
def lower():
    inputs = [operand(50, 64), np.arange(40), operand(72, 64)]
    executor = defined(lookup_and_product, inputs, static=False)._compiled()._executor
    _, sizes = executor.bind(inputs, "simulator")
    return lambda sizes=sizes: helpers.lower_anywhere(executor.compiler, H100, sizes, NO_HINTS)


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setenv("FUSER_COMPILE_HELPERS", "1")
    monkeypatch.setattr(helpers, "_pool", pool := helpers._Pool())
    yield pool
    for helper in filter(None, pool._idle.queue):
        helper[0].close()


def was_lowered_here(plan):
    return plan.kernels[0].ir is not None


def test_a_helper_gives_the_same_plan_and_its_failures_are_repeated_here(lower, pool):
    own = lower()
    assert was_lowered_here(own) and not pool._count
    pool._idle.get()  # this process is now busy
    helped = lower()
    assert not was_lowered_here(helped)
    assert helped == own and any(kernel.index_sites for kernel in helped.kernels)

    def refuse():
        raise FuserError("the user's line")

    with pytest.raises(FuserError, match="the user's line"):
        pool.lower(lambda: b"no request", refuse)
    assert not was_lowered_here(lower())

    pool._idle.queue[0][0].close()  # the helper ends, as it does when it is idle
    while pool._count:
        time.sleep(0.01)
    assert was_lowered_here(again := lower()) and again == own


def test_an_interrupted_request_ends_its_helper(pool):
    def interrupt():
        raise KeyboardInterrupt

    pool._idle.get()
    with pytest.raises(KeyboardInterrupt):
        pool.lower(interrupt, list)
    deadline = time.monotonic() + helpers._IDLE_SECONDS / 2
    while pool._count and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not pool._count and pool._idle.empty()


@pytest.mark.parametrize("python", ["/bin/echo", "/no/such/python"])
def test_a_helper_that_cannot_start_leaves_the_work_here(lower, pool, monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    threading.Timer(2 * helpers._PATIENCE, pool._idle.put, [pool._idle.get()]).start()
    assert isinstance(plan := lower(), Plan) and was_lowered_here(plan)
    assert pool._count == 1


def test_the_number_of_helpers_must_be_a_number(lower, monkeypatch):
    monkeypatch.setenv("FUSER_COMPILE_HELPERS", "many")
    with pytest.raises(FuserError, match="FUSER_COMPILE_HELPERS is 'many'"):
        lower()
