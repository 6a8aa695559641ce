"""What a sharded fusion compiles to, and what is refused. No process group is involved."""

import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from benchmarks import traffic
from fuser_mlir import DataType, FuserError, FusionDefinition, ParallelType, multidevice
from fuser_mlir.analysis.fingerprint import fingerprint
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.axes.layout import strides
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.replay import replay_domains
from fuser_mlir.domain.axes.rfactor import rfactor
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES, TensorDomain
from fuser_mlir.domain.devices.sharding import Sharding, finalized, local_domain, with_sharding
from fuser_mlir.pipeline import flatten, run_passes
from fuser_mlir.runtime.execution.sharded import executor_for
from fuser_mlir.runtime.plans.plan import Plan
from fuser_mlir.target.device import DEFAULT_DEVICE
from fuser_mlir.tools.pass_lists import parse_passes
from tests.support.devices import run_on_devices
from tests.support.paths import ROOT

DIDX, DIDY, _ = DEVICE_TYPES
PAIR, SQUARE = [0, 1], [[0, 1], [2, 3]]


def shard(tv, mesh, axis=None, parts=2, kind=ParallelType.mesh_x):
    tv.set_device_mesh(multidevice.DeviceMesh(mesh))
    if axis is not None:
        tv.outer_split(axis, parts)
        tv.axis(axis).parallelize(kind)
    return tv


def compile_for_rank_0(fd, **sizes):
    return Plan.of(executor_for(fd._recording.module).lower(DEFAULT_DEVICE, sizes))


def local_shape(domain):
    return [axis.size for axis in local_domain(domain).logical if not axis.is_reduction]


def reduction(kept, reduced, mesh, *kinds):
    logical = (Base(0, kept), Base(1, reduced, IterType.REDUCTION))
    return with_sharding(TensorDomain.of(logical), Sharding(Mesh.of(mesh), kinds))


def test_rfactor_keeps_local_shapes():
    partial, total = rfactor(finalized(reduction(6, 5, PAIR, DIDX, None)).split(2, 4), [2])
    assert (local_shape(partial), local_shape(total)) == ([3, 4], [3])
    partial, total = rfactor(reduction(4, 6, PAIR, None, DIDX), [2])
    assert (local_shape(partial), local_shape(total)) == ([4, 1], [4])


def test_a_segment_input_keeps_the_splits_of_what_it_stores():
    boundary = replay_domains(reduction(8, 6, SQUARE, DIDY, DIDX), TensorDomain.of((Base(0, 8),)))
    assert boundary.show(boundary.loop) == "[DIDy:i2, i4]"


def test_local_strides_follow_the_allocation_domain():
    rows, columns = logical = Base(0, 5), Base(1, 6)
    domain = replace(TensorDomain.of(logical), allocation=(columns, rows))
    domain = finalized(with_sharding(domain, Sharding(Mesh.of(PAIR), (None, DIDX))))
    assert (local_shape(domain), strides(local_domain(domain))) == ([5, 3], (1, 5))


def test_local_kernels_are_those_of_an_unsharded_tensor_of_the_local_size():
    def softmax(rows, devices):
        with FusionDefinition() as fd:
            x, ops = fd.define_tensor([rows, 1024], True, DataType.BFloat16), fd.ops
            peak = ops.broadcast_in_dim(ops.max(x, [1]), x.shape(), [0])
            weights = ops.exp(ops.sub(x, peak))
            total = ops.broadcast_in_dim(ops.sum(weights, [1]), x.shape(), [0])
            fd.add_output(ops.cast(ops.div(weights, total), DataType.BFloat16))
            if devices > 1:
                shard(x, range(devices), 0, devices)
        return [(kernel.source, kernel.grid) for kernel in compile_for_rank_0(fd).kernels]

    assert softmax(4096, 8) == softmax(512, 1)


def test_the_documented_traffic_is_that_of_the_compiled_example():
    rows = list(traffic.rows())
    assert [row.split(" | ")[2] for row in rows] == [
        *["allreduce"] * 2,
        *["allgather", "reduce_scatter"] * 2,
    ]
    assert "\n".join(rows) in (ROOT / "docs/multi-device.md").read_text()


def test_the_text_after_each_pass_continues_to_the_same_program():
    with FusionDefinition() as fd:
        x, w = (shard(fd.define_tensor([-1, -1], True), PAIR, 1) for _ in range(2))
        fd.add_output(shard(fd.ops.linear(x, w), PAIR, 1))
        fd.add_output(shard(fd.ops.set(x), PAIR, 0))

    def localized(through_text):
        module = parse_module(fd.to_mlir())
        for each in flatten(parse_passes("concretize,shard{rank=1},pre-segment,segment")):
            run_passes(module, [each], verify=True)
            module = parse_module(print_module(module)) if through_text else module
        return fingerprint(module)

    assert localized(True) == localized(False)


def test_a_mesh_of_three_axes():
    x, cube = np.arange(96, dtype=np.float32).reshape(4, 4, 6), np.arange(8).reshape(2, 2, 2)
    with FusionDefinition() as fd:
        tx = fd.define_tensor([-1, -1, -1], True)
        kinds = ParallelType.mesh_x, ParallelType.mesh_y, ParallelType.mesh_z
        for axis, kind in zip((2, 1, 0), kinds, strict=True):
            shard(tx, cube, axis, kind=kind)
        fd.add_output(fd.ops.sum(tx, [0, 2]))
    views, kinds = run_on_devices(fd, [x], 8)
    assert kinds == ["allreduce", "allreduce"]
    np.testing.assert_array_equal(views, [[x.sum((0, 2))]] * 8)


@pytest.mark.parametrize("axis, collectives", [(0, []), (1, ["allgather"])])
def test_an_argmax_gives_positions_in_the_whole_line(axis, collectives):
    x = np.float32([[1, 0, 5, 5], [7, 2, 7, -1]])
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.argmax(shard(fd.define_tensor([2, 4], True), PAIR, axis), 1))
    views, kinds = run_on_devices(fd, [x], 2)
    assert [view[0].tolist() for view in views] == [[2, 0]] * 2 and kinds == collectives


def test_an_empty_tensor_needs_no_collective():
    with FusionDefinition() as fd:
        x = shard(fd.define_tensor([4, 0, 6, 0], True), PAIR, 2)
        fd.add_output(shard(fd.ops.set(x), PAIR, 1))
    views, kinds = run_on_devices(fd, [np.empty((4, 0, 6, 0), np.float32)], 2)
    assert (views[0][0].shape, kinds) == ((4, 0, 6, 0), [])


def test_products_attention_and_updates():
    random = np.random.default_rng(0)
    q, w, bias, state = (
        random.standard_normal(s, np.float32) for s in [(1, 2, 3, 8), (4, 8), 4, (4, 8)]
    )
    inputs = [q, w.astype(ml_dtypes.bfloat16), bias.astype(ml_dtypes.bfloat16), state]

    def define(sharded):
        with FusionDefinition() as fd:
            tq, tw, tb, ts = (fd.from_pytorch(x, static_sizes=True) for x in inputs)
            fd.add_output(fd.ops.sdpfa_fwd(tq, tq, tq)[0])
            fd.add_output(fd.ops.linear(tw, tw, tb))
            fd.add_output(updated := fd.ops.add(ts, tw), ts)
            fd.add_output(updated)
            for tensor, axis in ((tq, 1), (tw, 1), (ts, 0)) if sharded else ():
                shard(tensor, PAIR, axis)
        return fd

    views, kinds = run_on_devices(define(True), inputs, 2)
    assert kinds == ["allreduce", "all_to_all"]
    for actual, expected in zip(views[1], define(False).execute(inputs), strict=True):
        np.testing.assert_allclose(np.float32(actual), np.float32(expected), rtol=2e-2, atol=2e-2)


def test_an_input_without_a_mesh_is_overwritten_whole():
    x, state = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    with FusionDefinition() as fd:
        tx, target = shard(fd.define_tensor([4], True), PAIR, 0), fd.define_tensor([4], True)
        fd.add_output(fd.ops.neg(tx), target)
    assert run_on_devices(fd, [x, state], 2) == ([[], []], ["allgather"])
    np.testing.assert_array_equal(state, -x)


def test_an_axis_that_only_the_sender_sees_as_expanded_is_sent_whole():
    x = np.broadcast_to(np.arange(24, dtype=np.float32).reshape(3, 1, 8), (3, 4, 8))
    with FusionDefinition() as fd:
        tx = shard(fd.define_tensor([3, -1, 8], [True, None, True]), PAIR)
        other = fd.define_tensor([3, -1, 8], True)
        fd.add_output(fd.ops.add(tx, other))
        fd.add_output(shard(fd.ops.set(fd.ops.reshape(tx, [3, other.size(1), 2, 4])), [1, 0], 2))
    views, _ = run_on_devices(fd, [x, x.copy()], 2)
    np.testing.assert_array_equal(views[0][1], x.reshape(3, 4, 2, 4))


def _inner_part(fd, x):
    shard(x, PAIR).split(0, 2).axis(1).parallelize(ParallelType.mesh_x)


def _two_mesh_axes(fd, x):
    shard(shard(x, SQUARE, 1), SQUARE, 0, kind=ParallelType.mesh_y)
    fd.add_output(shard(fd.ops.set(x), SQUARE))


def _by_hand(fd, x):
    fd.add_output(fd.ops.sum(shard(x, PAIR, 1), [1]).split(0, 2))


@pytest.mark.parametrize(
    "mistake, problem",
    [
        (lambda fd, x: shard(x, range(4), 1, 4), "axis 1 has the size 6, which 4 devices cannot"),
        (lambda fd, x: shard(x, range(4), 0), "extent 2, but that axis of the mesh has 4 devices"),
        (lambda fd, x: shard(x, PAIR, 0, kind=ParallelType.mesh_y), "needs a mesh of 2 axes"),
        (lambda fd, x: x.axis(0).parallelize(ParallelType.mesh_x), "needs a device mesh"),
        (_inner_part, "or on the outer part of its first split"),
        (
            lambda fd, x: fd.add_output(fd.ops.reshape(shard(x, PAIR, 0), [3, 8])),
            "axis 0 has the size 3, which 2 devices cannot",
        ),
        (_two_mesh_axes, "reshards along two mesh axes"),
        (
            lambda fd, x: fd.add_output(shard(fd.ops.set(shard(x, PAIR, 0)), [2, 3], 1)),
            "changes both the mesh and the blocks",
        ),
        (
            lambda fd, x: fd.add_output(shard(fd.ops.sum(shard(x, PAIR, 1), [1]), [2, 3], 0)),
            "reduces into a sharded tensor on another mesh",
        ),
        (_by_hand, "scheduled by hand"),
    ],
)
def test_what_cannot_be_sharded_is_named(mistake, problem):
    with pytest.raises(FuserError, match=problem):
        with FusionDefinition() as fd:
            fd.add_output(fd.ops.neg(x := fd.define_tensor([4, 6], True)))
            mistake(fd, x)
        compile_for_rank_0(fd)


def test_without_torch_the_error_says_so(monkeypatch):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.neg(shard(fd.define_tensor([4], True), PAIR, 0)))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(FuserError, match="runs on torch.distributed: install torch"):
        multidevice.MultiDeviceExecutor(fd.fusion).run([np.ones(2, np.float32)])
