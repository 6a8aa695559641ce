"""What each rank of a test job runs. Every scenario compares with NumPy on whole tensors.

    python scenarios.py REPORT_FOLDER [STORE_FILE]

With a store file the script makes the process group, which must then be reused.
"""

import json
import os
import runpy
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist

from fuser_mlir import DataType, FuserError, FusionDefinition, ParallelType, execute_with_dtensors
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.devices.communication import Collective, Communication
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.multidevice import Communicator, DeviceMesh, shard_tensor
from fuser_mlir.runtime.distributed.collectives import prepare_collective
from fuser_mlir.runtime.plans.plan import Communicate
from tests.support.paths import ROOT

X, Y = ParallelType.mesh_x, ParallelType.mesh_y
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RANK, SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ALL = list(range(SIZE))
SCENARIOS = []


def scenario(*sizes):
    return lambda function: SCENARIOS.append(function) if SIZE in sizes else None


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


class Job:
    """A definition together with each input's whole value and each output's expected one."""

    def __init__(self):
        self.fd, self.inputs, self.expected = FusionDefinition(), [], []
        self.ops = self.fd.ops

    def __enter__(self):
        self.fd.__enter__()
        return self

    def __exit__(self, *exception):
        self.fd.__exit__(*exception)

    def shard(self, tv, mesh, x=None, y=None):
        tv.set_device_mesh(DeviceMesh(mesh))
        splits = [(x, X, -1), (y, Y, -2)]
        for axis, kind, along in sorted(
            (s for s in splits if s[0] is not None), key=lambda s: -s[0]
        ):
            tv.outer_split(axis, np.shape(mesh)[along])
            tv.axis(axis).parallelize(kind)
        return tv

    def input(self, whole, mesh=ALL, x=None, y=None, static=True):
        local = torch.as_tensor(part(whole, mesh, x, y)).contiguous()
        like = torch.as_tensor(whole)
        self.inputs.append(local.to(DEVICE))
        return self.shard(self.fd.from_pytorch(like, static_sizes=static), mesh, x, y)

    def output(self, tv, whole, mesh=ALL, x=None, y=None, declare=True):
        self.fd.add_output(self.shard(tv, mesh, x, y) if declare else tv)
        self.expected.append(part(whole, mesh, x, y) if RANK in np.ravel(mesh) else None)

    def check(self, *collectives):
        outputs = self.fd.execute(self.inputs)
        for number, (actual, expected) in enumerate(zip(outputs, self.expected, strict=True)):
            assert actual.device.type == DEVICE
            expected = actual.new_empty(0) if expected is None else torch.as_tensor(expected)
            if actual.element_size() == 1:
                actual, expected = actual.view(torch.uint8), expected.view(torch.uint8)
            torch.testing.assert_close(
                actual.cpu(),
                expected.cpu().to(actual.dtype),
                equal_nan=True,
                msg=lambda text, number=number: f"output {number}: {text}",
            )
        assert kinds(self.fd, self.inputs) == list(collectives)
        return outputs


def part(whole, mesh, x=None, y=None):
    mesh = np.array(mesh)
    where = np.argwhere(mesh == RANK)[0] if RANK in mesh else [0] * mesh.ndim
    for axis, along in ((x, -1), (y, -2)):
        if axis is not None:
            size = whole.shape[axis] // mesh.shape[along]
            block = slice(where[along] * size, (where[along] + 1) * size)
            whole = whole[(slice(None),) * axis + (block,)]
    return whole


def kinds(fd, inputs):
    steps = fd._compiled()._executor.resolve(inputs).plan.steps
    return [step.communication.kind.value for step in steps if isinstance(step, Communicate)]


@scenario(1, 2, 4)
def every_collective_within_a_mesh():
    mesh = [2, 0, 3, 1] if SIZE == 4 else ALL  # a mesh need not list its ranks in order
    a = random(2 * SIZE, 3 * SIZE)
    with Job() as job:
        whole, rows, columns = (job.input(a, mesh, x) for x in (None, 0, 1))
        job.output(job.ops.set(whole), a, mesh)
        job.output(job.ops.set(rows), a, mesh, 0)
        job.output(job.ops.set(rows), a, mesh)
        job.output(job.ops.set(columns), a, mesh)
        job.output(job.ops.set(whole), a, mesh, 1)
        job.output(job.ops.set(rows), a, mesh, 1)
        job.output(job.ops.sum(columns, [1]), a.sum(1), mesh)
        job.output(job.ops.sum(columns, [1]), a.sum(1), mesh, 0)
    outputs = job.check(
        "allgather", "allgather", "scatter", "all_to_all", "allreduce", "reduce_scatter"
    )
    assert outputs[3].stride() == (1, 2 * SIZE)  # the gathered axis is outermost


def across_meshes(first, second):
    a = random(2 * SIZE, 3 * SIZE)
    same_shape = np.shape(first) == np.shape(second)
    with Job() as job:
        whole, rows = job.input(a, first), job.input(a, first, 0)
        job.output(job.ops.set(whole), a, second)
        job.output(job.ops.set(rows), a, second)
        job.output(job.ops.set(whole), a, second, 0)
        job.output(job.ops.sum(rows, [0]), a.sum(0), second)
        job.output(job.ops.min(rows, [0]), a.min(0), second)
        if same_shape:
            moved = job.shard(job.ops.set(job.ops.neg(rows)), second, 0)
            job.output(job.ops.exp(moved), np.exp(-a), second, 0, declare=False)
    job.check("broadcast", "gather", "scatter", "reduce", "reduce", *["send_recv"] * same_shape)


@scenario(1, 2, 4)
def every_collective_across_meshes():
    across_meshes(*{1: ([0], [[0]]), 2: ([0, 1], [1, 0]), 4: ([0, 1], [3, 2])}[SIZE])


@scenario(1)
def send_recv_to_oneself():
    """No fusion has it: it needs two meshes of one shape."""
    source = torch.arange(8, dtype=torch.uint8, device=DEVICE)
    communication = Communication(Collective.SEND_RECV, Mesh.of([0]), Mesh.of([0]))
    run = prepare_collective(communication, DType.BOOL, DEVICE == "cuda")
    run(source, destination := torch.zeros_like(source))
    assert torch.equal(source, destination)


@scenario(1)
def nccl_runs_in_stream_order():
    if DEVICE == "cpu":
        return
    assert "cuda:nccl" in dist.get_backend_config()
    a = random(64, 256)
    with Job() as job:
        job.output(job.ops.neg(job.ops.max(job.input(a, x=1), [1])), -a.max(1))
    job.check("allreduce")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        late = job.inputs[0] * 2
        torch.cuda.set_sync_debug_mode("error")
        try:
            (result,) = job.fd.execute([late])
        finally:
            torch.cuda.set_sync_debug_mode("default")
        np.testing.assert_allclose(result.cpu(), -2 * a.max(1))


@scenario(2, 4)
def row_sums_of_sharded_rows_stay_local_through_rfactor():
    ones = np.ones((3 * SIZE, 5), np.float32)
    with Job() as job:
        total = job.shard(job.ops.sum(job.input(ones, x=0), [1]), ALL, 0)
        total.set_allocation_domain(total.get_loop_domain(), True)
        total.split(2, 4)
        total.axis(3).parallelize(ParallelType.block_x)
        total.rfactor([2])
        job.output(total, ones.sum(1), x=0, declare=False)
    assert job.check()[0].tolist() == [5, 5, 5]


@scenario(2, 4)
def a_boundary_whose_allocation_permutes_its_loop_domain():
    a = random(5, 3 * SIZE)
    with Job() as job:
        boundary = job.shard(job.ops.segment_set(job.ops.neg(job.input(a, x=1))), ALL, 1)
        boundary.reorder({1: 0})
        devices, rows, columns = boundary.get_loop_domain()
        boundary.set_allocation_domain([devices, columns, rows], True)
        job.output(boundary, -a, x=1, declare=False)
        job.output(job.ops.exp(boundary), np.exp(-a), x=1, declare=False)
    stored, _ = job.check()
    assert (stored.shape, stored.stride()) == ((5, 3), (1, 5))


@scenario(2, 4)
def layer_norm_with_the_reduced_axis_sharded():
    a, weight = random(6, 8 * SIZE) + 3, random(8 * SIZE, seed=1)
    expected = (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5) * weight
    with Job() as job:
        x, w, ops = job.input(a, x=1, static=False), job.input(weight, static=False), job.ops
        variance, mean = ops.var_mean(x, [1], correction=0, keepdim=True)
        normal = ops.mul(ops.sub(x, mean), ops.rsqrt(ops.add(variance, 1e-5)))
        y = ops.mul(normal, ops.broadcast_in_dim(w, x.shape(), [1]))
        job.output(y, expected, x=1, declare=False)
    job.check("allreduce", "allreduce")
    job.fd.validate(job.inputs)
    (sharding,) = job.fd.fec.get_output_shardings()
    assert (sharding.mesh, sharding.axis_sharded_on(X)) == (DeviceMesh(ALL), 1)


@scenario(2, 4)
def a_mesh_of_two_axes():
    mesh, a, b = np.reshape(ALL, (-1, 2)).tolist(), random(8, 12), random(12, 6, seed=1)
    with Job() as job:
        x, ops = job.input(a, mesh, x=1, y=0), job.ops
        job.output(ops.neg(x), -a, mesh, x=1, y=0, declare=False)
        job.output(ops.sum(x, [0]), a.sum(0), mesh, x=0, declare=False)
        job.output(ops.sum(x, [0, 1]), np.array(a.sum()), mesh, declare=False)
        job.output(ops.set(x), a, mesh, y=0)
        job.output(ops.matmul(x, job.input(b, mesh, x=0)), a @ b, mesh, y=0, declare=False)
    job.check("allreduce", "allreduce", "allreduce", "allgather", "allreduce")


@scenario(2, 4)
def the_tensor_parallel_mlp():
    example = runpy.run_path(str(ROOT / "examples/tensor_parallel_mlp.py"))
    for sequence_parallel in (False, True):
        assert example["run"](sequence_parallel) < 1e-5


@scenario(1, 2)
def nan_wins_and_every_type_moves():
    a = random(4, 2 * SIZE)
    a[0, 0], a[1, -1], a[2] = np.nan, -np.nan, -np.abs(a[2])
    bits = torch.arange(4 * SIZE, dtype=torch.uint8).view(torch.float8_e4m3fn)
    with Job() as job:
        x, ops = job.input(a, x=1), job.ops
        job.output(ops.max(x, [1]), a.max(1))
        job.output(ops.min(x, [1]), a.min(1), x=0)
        job.output(ops.max(ops.gt(x, 0.0), [1]), (a > 0).any(1))
        job.output(ops.set(job.input(bits, x=0)), bits)
    job.check("allreduce", "reduce_scatter", "allreduce", "allgather")


@scenario(2)
def ops_see_global_positions():
    a = random(8, 6)
    with Job() as job:
        x, ops = job.input(a, x=0), job.ops
        rows = ops.broadcast_in_dim(ops.iota(8, 0.0, 1.0, DataType.Float), [8, 6], [0])
        job.output(ops.add(x, rows), a + np.arange(8)[:, None], x=0, declare=False)
        job.output(ops.reshape(x, [4, 12]), a.reshape(4, 12), x=0, declare=False)
        job.output(ops.slice(x, [0, 1], [8, 4]), a[:, 1:4], x=0, declare=False)
        job.output(ops.slice(x, [1, 0], [6, 6]), a[1:6], declare=False)
        job.output(ops.cumsum(x, 0), a.cumsum(0), declare=False)
        job.output(ops.cumsum(x, 1), a.cumsum(1), x=0, declare=False)
    job.check("allgather")


@scenario(2)
def random_values_are_those_of_one_device():
    results = []
    for sharded in (False, True):
        with Job() as job:
            zero, one = job.fd.define_scalar(0.0), job.fd.define_scalar(1.0)
            noise = job.ops.uniform(zero, one, [4, 6], rng_seed=7, rng_offset=0)
            job.fd.add_output(job.shard(noise, ALL, 1) if sharded else noise)
        results += job.fd.execute([], device="cuda" if DEVICE == "cuda" else "simulator")
    assert torch.equal(part(results[0], ALL, 1), results[1])


@scenario(2)
def dtensors_go_in_and_come_out():
    from torch.distributed.tensor import DeviceMesh as TorchMesh
    from torch.distributed.tensor import DTensor, Replicate, Shard

    a, mesh = random(4, 6), TorchMesh(DEVICE, ALL)
    with Job() as job:
        x = job.input(a, x=1)
        job.fd.add_output(job.ops.neg(x))
        job.fd.add_output(job.ops.sum(x, [1]))
    local = job.inputs[0]
    assert torch.equal(shard_tensor(torch.as_tensor(a), x), local.cpu())
    negated, total = execute_with_dtensors(job.fd, [DTensor.from_local(local, mesh, [Shard(1)])])
    assert (negated.placements, negated.shape) == ((Shard(1),), (4, 6))
    assert (total.placements, total.device_mesh) == ((Replicate(),), mesh)
    np.testing.assert_allclose(total.to_local().cpu(), a.sum(1), rtol=1e-5)
    with pytest.raises(FuserError, match="pass DTensors to execute_with_dtensors"):
        job.fd.execute([negated])
    with pytest.raises(FuserError, match=r"input 0 has the placements \[Shard\(dim=0\)\]"):
        execute_with_dtensors(job.fd, [DTensor.from_local(local, mesh, [Shard(0)])])


@scenario(2)
def mistakes_are_named_and_leave_the_job_usable():
    a = random(4, 6)
    with Job() as large:
        large.output(large.ops.neg(large.input(a, [0, 1, 2])), -a)
    with pytest.raises(FuserError, match=r"\[0, 1, 2\] needs 3 processes, but the job has 2"):
        large.fd.execute(large.inputs)
    with Job() as job:
        job.output(job.ops.sum(job.input(a, x=1), [1]), a.sum(1))
    with pytest.raises(FuserError, match="input 0: axis 1 must have the size 3, not 6: pass this"):
        job.fd.execute([torch.as_tensor(a, device=DEVICE)])
    with Job() as lookup:
        index = lookup.input(np.array([0, 1, 2, 9]), x=0)
        lookup.fd.add_output(lookup.ops.index_select(lookup.input(a), index, 0))
    with pytest.raises(FuserError, match="the index 9 is out of range"):
        lookup.fd.execute(lookup.inputs, check_indices=True)
    with Job() as uneven:
        uneven.output(uneven.ops.sum(uneven.input(a, x=0, static=False), [0]), a.sum(0))
    with pytest.raises(FuserError, match=r"shards must be even.*\[\[3, 6\]\] on rank 0"):
        uneven.fd.execute([torch.ones(3 - RANK, 6, device=DEVICE)])
    uneven.check("allreduce")
    for rows in (3, 2):
        assert uneven.fd.execute([torch.ones(rows, 6, device=DEVICE)])[0][0] == 2 * rows
    with pytest.raises(FuserError, match="shards must be even"):  # each has met its size before
        uneven.fd.execute([torch.ones(3 - RANK, 6, device=DEVICE)])
    job.inputs = [job.inputs[0].cpu().numpy()]
    np.testing.assert_allclose(job.fd.execute(job.inputs)[0], a.sum(1), rtol=1e-5)


@scenario(4)
def a_rank_that_is_late_or_dead_is_an_error():
    """This breaks the job, so it comes last. Rank 1 stays away from rank 2; rank 3 dies."""
    a, jobs = random(4, 6), {}
    for mesh in ([1, 2], [0, 3]):
        with Job() as jobs[mesh[0]]:
            job = jobs[mesh[0]]
            job.output(job.ops.sum(job.input(a, mesh, x=1), [1]), a.sum(1), mesh)
        kinds(job.fd, job.inputs)  # compiles, so that the ranks then arrive together
        Communicator.instance().barrier()
        os.environ["FUSER_TIMEOUT"] = "60" if mesh[0] == 0 else "5"
        job.check("allreduce")
    (FOLDER / f"{RANK}.ready").touch()
    wait_for(*(f"{rank}.ready" for rank in ALL))
    if RANK == 3:
        write_report()
        os._exit(0)
    if RANK == 1:
        return wait_for("2.json")
    job = jobs[0 if RANK == 0 else 1]
    with pytest.raises(FuserError, match=f"the allreduce on rank {RANK} failed"):
        job.fd.execute(job.inputs)


def wait_for(*names):
    deadline = time.monotonic() + 90
    while not all((FOLDER / name).exists() for name in names):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def write_report():
    (FOLDER / f"{RANK}.json").write_text(json.dumps(REPORT))


if __name__ == "__main__":
    FOLDER, REPORT = Path(sys.argv[1]), {}
    if sys.argv[2:]:
        dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=RANK, world_size=SIZE)
    assert (Communicator.instance().rank(), Communicator.instance().size()) == (RANK, SIZE)
    for each in SCENARIOS:
        REPORT[each.__name__] = "passed"
        try:
            each()
        except BaseException:
            REPORT[each.__name__] = traceback.format_exc()
            print(f"rank {RANK}:", REPORT[each.__name__], file=sys.stderr, flush=True)
    write_report()
    if sys.argv[2:]:  # its own group has lost a rank, and gloo may abort while it is torn down
        os._exit(0)
