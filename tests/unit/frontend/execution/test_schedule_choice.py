"""Plain `execute` follows a manual schedule only if that uses threads and can be one kernel."""

import numpy as np
import pytest

from fuser_mlir import FusionDefinition, MemoryType, ParallelType, multidevice
from fuser_mlir.dialects.text import print_module
from fuser_mlir.frontend.execution.schedule_choice import module_to_execute
from tests.support.defining import normal, steps

X = normal(64, 256)
STRAYS = {
    "split": lambda e, total: e.outer_split(0, 4),
    "merge": lambda e, total: e.merge(0, 1),
    "reorder": lambda e, total: total.reorder({1: 0}),
    "vectorize": lambda e, total: e.split(1, 4).axis(2).parallelize(ParallelType.vectorize),
    "memory": lambda e, total: e.set_memory_type(MemoryType.shared),
    "inline": lambda e, total: e.inline_at(1),
    "rfactor": lambda e, total: total.split(1, 32).rfactor([1]),
}


def row_sums(schedule, cut=False):
    with FusionDefinition() as fd:
        e = fd.ops.exp(fd.from_pytorch(X, static_sizes=True))
        total = fd.ops.sum(fd.ops.segment_set(e) if cut else e, [1])
        fd.add_output(total)
        schedule(e, total)
    return fd


def by_row(e, total):
    total.axis(0).parallelize(ParallelType.grid_x)


@pytest.mark.parametrize("stray", STRAYS)
def test_a_schedule_without_threads_is_left_to_the_schedulers(stray):
    fd = row_sums(STRAYS[stray])
    fd.validate([X], [np.exp(X).sum(1)])
    assert set(steps(fd, [X])) == {"reduction"}


@pytest.mark.parametrize("schedule", [STRAYS["split"], by_row])
def test_a_segment_set_ends_a_kernel_whatever_the_schedule(schedule):
    fd = row_sums(schedule, cut=True)
    fd.validate([X], [np.exp(X).sum(1)])
    assert steps(fd, [X]) == ["pointwise", "reduction"]


def test_a_parallel_schedule_is_followed():
    fd = row_sums(by_row)
    fd.validate([X])
    assert steps(fd, [X]) == ["user"]


def test_manual_execute_follows_a_serial_schedule():
    fd = row_sums(STRAYS["reorder"])
    fd.manual_validate([X])
    assert "__launch_bounds__(1)" in fd.fusion.print_kernel()


def test_a_stray_sched_op_in_a_file_is_set_aside_too():
    fd = FusionDefinition.from_mlir("""
    func.func @f(%x: !fuser.tv<[64, 256], f32>) -> !fuser.tv<[64, 256], f32> {
      %y = fuser.neg %x : !fuser.tv<[64, 256], f32> domain<allocation [d1, d0]>
      sched.split %y axis 1 by 4
      func.return %y : !fuser.tv<[64, 256], f32>
    }""")
    (y,) = fd.validate([X], [-X])
    assert y.flags.f_contiguous and steps(fd, [X]) != ["user"]


def test_the_sharding_stays():
    def sharded(stray):
        with FusionDefinition() as fd:
            source = fd.from_pytorch(X, static_sizes=True)
            fd.add_output(out := fd.ops.neg(source))
            for tensor in (source, out):
                tensor.set_device_mesh(multidevice.DeviceMesh([0, 1]))
                tensor.outer_split(0, 2).axis(0).parallelize(ParallelType.mesh_x)
            if stray:
                out.split(-1, 4)
        return print_module(module_to_execute(fd._recording.module))

    assert sharded(True) == sharded(False) and sharded(True).count("DIDx") == 2
