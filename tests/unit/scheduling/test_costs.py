"""The cheapest proposal wins, a merge that would slow down is left out, and neither adds guards."""

import numpy as np
import pytest

from fuser_mlir import FusionDefinition, FusionExecutorCache
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import ceildiv, symbol
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.scheduling.common.cost_model import LAUNCH, Launch, microseconds
from fuser_mlir.scheduling.schedulers import registry
from fuser_mlir.scheduling.schedulers.transpose import TransposeScheduler
from fuser_mlir.target.device import DEVICES
from tests.support.defining import define, normal, steps

H100 = DEVICES["h100"]
COPY = Launch(bytes=2e9, instructions=1e9, blocks=1 << 18, threads=256)


def test_a_large_copy_runs_near_the_bandwidth():
    assert microseconds(COPY, H100) == pytest.approx(2e9 / 3.0e6, rel=0.05)
    assert microseconds(COPY._replace(bytes=64, instructions=64, blocks=1), H100) < 1.1 * LAUNCH


@pytest.mark.parametrize(
    "change",
    [
        {"instructions": 1e11},
        {"flops": 1e12},
        {"blocks": 8},
        {"in_flight": 2},
        {"cached_bytes": 2e10},
        {"registers": 400},
        {"shared_bytes": 200 << 10, "in_flight": 16},
    ],
    ids=str,
)
def test_what_slows_a_launch(change):
    assert microseconds(COPY._replace(**change), H100) > 1.5 * microseconds(COPY, H100)


def test_typical_sizes_follow_from_the_guards_and_not_from_the_example():
    def typical(m, n):
        sizes = Sizes({"B": 2, "M": m, "N": n, "K": 7})
        sizes.round_up(ceildiv(symbol("N"), 8), [4096, 7168, 8192, 10240])
        sizes.holds(at_most(symbol("B") * symbol("M"), 264))
        sizes.holds(equal(symbol("K"), 7))
        guards = list(sizes.guards)
        values = sizes.typical()
        assert list(sizes.guards) == guards and all(guard.evaluate(values) for guard in guards)
        return [values[name] for name in ("B", "M", "N", "K", "unguarded")]

    assert typical(3, 60000) == typical(100, 65000) != typical(3, 100)


def transposed_add(ops, x):
    return x + ops.permute(x, [1, 0])


def test_a_later_scheduler_wins_if_it_is_cheaper(monkeypatch):
    x = normal(40, 40)
    (fd := define(transposed_add, x)).validate([x])
    assert steps(fd, [x]) == ["transpose"]
    monkeypatch.setattr(TransposeScheduler, "estimate", lambda *_: 1e6)
    fd = define(lambda ops, x: ops.neg(transposed_add(ops, x)), x)
    fd.validate([x])
    assert steps(fd, [x]) == ["pointwise"]


def test_a_scheduler_that_loses_adds_no_guards(monkeypatch):
    def guards():
        fd = define(transposed_add, x := normal(40, 40))
        return FusionExecutorCache(fd.fusion).get_scheduled_ir([x]).splitlines()[0]

    with_rivals = guards()
    monkeypatch.setattr(registry, "SCHEDULERS", [TransposeScheduler()])
    assert "fuser.guards" in with_rivals and guards() == with_rivals


def test_explain_shows_the_estimates_of_the_winner_and_its_rival():
    x = np.empty((4096, 4096), np.float32)
    found = define(transposed_add, x).explain([x], device="simulator")
    (segment,) = found.segments
    (rival,) = segment.rivals
    assert (segment.scheduler, rival.scheduler) == ("transpose", "pointwise")
    assert 2 * x.nbytes / 3.4e12 < segment.estimate < rival.estimate
    assert " us for pointwise (vector=4, " in str(found)


def few_rows_and_much_math(ops, x):
    """As one kernel, the few blocks that share the rows would do all the math."""
    centred = x * ops.sum(x, [1], True)
    return ops.lgamma(ops.tan(centred))


@pytest.mark.parametrize("width, causes", [(64, []), (1 << 18, ["cost"])])
def test_the_segmenter_leaves_apart_what_one_kernel_would_slow_down(width, causes):
    x = np.empty((2, width), np.float32)
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x, static_sizes=True)
        fd.add_output(few_rows_and_much_math(fd.ops, t))
    found = fd.explain([x], device="simulator")
    assert [boundary.cause for boundary in found.boundaries] == causes
    assert all("one kernel would take about" in boundary.reason for boundary in found.boundaries)
