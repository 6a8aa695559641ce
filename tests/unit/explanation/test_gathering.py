"""What `fd.explain` says is what `execute` does. On a GPU these tests also time their fusions."""

import dataclasses
import json
import re
import sys

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition, ParallelType, SchedulerType, jit
from fuser_mlir.runtime.arrays.kinds import describe_array
from fuser_mlir.runtime.cuda.driver import gpu_count
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.runtime.plans.plan_cache import forget_plans
from fuser_mlir.runtime.timing.benchmark import benchmark_plan
from tests.support.defining import define, integers, normal
from tests.support.plans import kernels

X = normal(16, 64)


def normalize(ops, x):
    total = ops.sum(x, [1], keepdim=True)
    return ops.div(x, total)


def kernels_of(explanation):
    return [kernel for segment in explanation.segments for kernel in segment.kernels]


def noisy_update():
    with FusionDefinition() as fd:
        x = fd.from_pytorch(X)
        fd.add_output(fd.ops.add(x, fd.ops.uniform(1.0, 2.0, x.shape())), x)
    return fd


def test_a_normalization():
    found = define(normalize, X).explain([X])
    (segment,), (kernel,) = found.segments, kernels_of(found)
    first = normalize.__code__.co_firstlineno
    assert [(each.file, each.line - first, each.text, each.ops) for each in segment.lines] == [
        (__file__, 1, "total = ops.sum(x, [1], keepdim=True)", ("sum", "broadcast")),
        (__file__, 2, "return ops.div(x, total)", ("div",)),
    ]
    assert segment.scheduler == "inner_persistent" and segment.parameters["persistent"] is True
    assert "needs a second pass" in segment.refusals["reduction"]
    assert segment.refusals["outer_persistent"] == "the reduced axes are innermost"
    assert kernel.name == "inner_persistent_sum_div" and f"\n{kernel.name}(" in kernel.cuda
    assert kernel.registers > 0 and kernel.local_bytes == 0
    assert found.bytes_moved == found.floor_bytes == 2 * X.nbytes
    assert found.sizes == {"s0_0": 16, "s0_1": 64}
    assert (found.seconds is not None) == (found.floor_share is not None) == bool(gpu_count())


def test_it_prints_as_text():
    found = define(normalize, X).explain([X])
    assert repr(found) == str(found)
    assert json.loads(json.dumps(dataclasses.asdict(found)))["floor_bytes"] == 2 * X.nbytes
    assert re.match(r"fusion on .*: 1 segment, 1 kernel\n", str(found))
    assert "transpose, pointwise: it has a reduction\n" in str(found)
    assert re.search(r"test_gathering\.py:\d+ +div +return ops\.div\(x, total\)\n", str(found))
    assert ("of the memory floor" in str(found)) == bool(gpu_count())


def test_the_kernels_are_those_that_run_for_each_size_and_from_the_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path))
    define(normalize, X).execute([X])
    forget_plans()
    fd = define(normalize, X)
    for x in (X, X[:15], normal(2, 1000)):
        fd.execute([x])
        call = fd.fec._executor.latest
        expected = [(k.source, k.grid_for(call.sizes), k.block) for k in call.plan.kernels]
        assert [(k.cuda, k.grid, k.block) for k in kernels_of(fd.explain([x]))] == expected


def test_equal_segments_keep_their_own_lines():
    def build(ops, x):
        x = ops.segment_set(ops.sin(x))
        x = ops.segment_set(ops.sin(x))
        return ops.cos(x)

    found = define(build, X).explain([X])
    first = build.__code__.co_firstlineno
    assert [[line.line - first for line in s.lines] for s in found.segments] == [[1], [2], [3]]
    assert len({kernel.cuda for kernel in kernels_of(found)}) == 2
    assert (found.bytes_moved, found.floor_bytes) == (6 * X.nbytes, 2 * X.nbytes)


def test_partial_results_and_the_second_launch():
    x = normal(1 << 14)
    found = define(lambda ops, x: ops.sum(x), x).explain([x], device="simulator:tiny")
    (segment,) = found.segments
    assert [kernel.name for kernel in segment.kernels] == ["reduction_sum", "reduction_sum_part2"]
    assert segment.scratch_bytes == 4 * segment.parameters["blocks"]
    assert found.bytes_moved - found.floor_bytes == 2 * segment.scratch_bytes


@pytest.mark.parametrize(
    ("build", "others", "elements"),
    [
        (lambda ops, x: ops.neg(ops.slice(x, [0, 0], [2, 64])), [], 128),
        (lambda ops, x, at: ops.index_select(x, at, 0), [integers(16, 3)], 192),
        (lambda ops, x: ops.mul(x, x), [], 1024),
    ],
    ids=["slice", "lookup", "twice"],
)
def test_only_the_elements_that_are_needed_count(build, others, elements):
    found = define(build, X, *others).explain([X, *others])
    assert found.floor_bytes == found.bytes_moved == 8 * elements + sum(x.nbytes for x in others)


def test_values_that_a_file_only_numbers_get_names():
    text = define(normalize, X).to_mlir().replace("%t", "%")
    found = FusionDefinition.from_mlir(text).explain([X])
    (segment,) = found.segments
    assert [tensor.name for tensor in segment.reads + segment.writes] == ["%in0", "%div0"]
    assert segment.refusals["reduction"].startswith("%div0 (div at <string>:")


def test_a_fusion_with_no_kernel():
    found = define(lambda ops, x: [x, ops.permute(x, [1, 0])], X).explain([X])
    assert (found.segments, found.bytes_moved, found.floor_bytes) == ((), 0, 0)
    assert (found.seconds, found.floor_share) == (None, None)
    assert "No kernel runs" in str(found) and "No kernel runs" in found.to_html()


def test_scalars_and_a_run_time_shape():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.full(fd.define_vector(2), fd.define_scalar(), dtype=DataType.Float))
    assert fd.explain([[3, 5], 1.5]).floor_bytes == 60
    assert fd.explain([[0, 5], 1.5]).segments == ()


def test_a_manual_schedule_can_still_be_run_by_hand():
    with FusionDefinition() as fd:
        fd.add_output(out := fd.ops.neg(fd.from_pytorch(X)))
        out.merge(0, 1).split(0, 32)
        out.axis(0).parallelize(ParallelType.grid_x)
        out.axis(1).parallelize(ParallelType.block_x)
    for _ in range(2):
        found = fd.explain([X])
        assert [(s.scheduler, s.refusals) for s in found.segments] == [("user", {})]
        assert [(k.grid, k.block) for k in kernels_of(found)] == [((32, 1, 1), (32, 1, 1))]
        np.testing.assert_array_equal(fd.manual_execute([X])[0], -X)


def test_a_scheduler_that_the_script_names():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.neg(fd.from_pytorch(X)))
        parameters = fd.sched.compute_heuristics(fd.fusion, SchedulerType.pointwise, [X])
        parameters.vectorization_factor = 2
        fd.sched.schedule(fd.fusion, SchedulerType.pointwise, parameters)
    (segment,) = (found := fd.explain([X])).segments
    assert (segment.scheduler, segment.parameters["vector"]) == ("pointwise", 2)
    assert "split by 2" in found.to_html()


def test_inputs_and_the_generator_are_left_alone():
    fd, results = noisy_update(), []
    for explains in (False, True):
        x = X.copy()
        np.random.seed(0)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(0)
        if explains:
            assert fd.explain([x]).floor_bytes == 2 * X.nbytes
            np.testing.assert_array_equal(x, X)
        fd.execute([x])
        results.append(x)
    np.testing.assert_array_equal(*results)


def test_a_benchmark_overwrites_and_draws_nothing(monkeypatch):
    x, executor = X.copy(), Executor(noisy_update()._recording.module)
    placement, plan, sizes = executor.resolve([x], "simulator")
    benchmark = benchmark_plan(plan, 1, {0: describe_array(x)}, rounds=2)
    written = []
    monkeypatch.setattr(placement.backend, "draw", None)
    monkeypatch.setattr(
        placement.backend, "launcher", lambda *_: lambda slots: written.append(slots[0].array)
    )
    assert placement.backend.prepare(benchmark, sizes)([x]) == []
    assert [(np.shares_memory(each, x), each.strides) for each in written] == [
        (False, x.strides)
    ] * 2


def test_bad_inputs_get_the_errors_of_execute():
    fd = define(normalize, X)
    with pytest.raises(FuserError, match="input 0: expected the dtype float32"):
        fd.explain([X.astype(np.float64)])
    with pytest.raises(FuserError, match="takes 1 input"):
        fd.explain([])
    assert len(fd.explain([X]).segments) == 1


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("fusion", "pointwise_exp_add"),
        ("gated_exp", "gated_exp_pointwise_exp_add"),
        ('"<lambda> */ #é"', "lambda_pointwise_exp_add"),
        ('"3d"', "f3d_pointwise_exp_add"),
        ('"名前"', "pointwise_exp_add"),
    ],
)
def test_a_kernel_bears_the_name_of_its_fusion(name, kernel):
    unnamed = define(lambda ops, x: ops.exp(ops.add(x, 1.0)), X)
    unnamed.execute([X])  # its plan must not serve another name
    fd = FusionDefinition.from_mlir(unnamed.to_mlir().replace("@fusion", f"@{name}"))
    fd.validate([X])
    assert [each.name for each in kernels(fd, [X])] == [kernel]


def test_a_jit_function_explains_itself_under_its_own_name():
    @jit
    def shifted(x, by):
        return x + by

    (segment,) = shifted.explain(X, by=X).segments
    assert [kernel.name for kernel in segment.kernels] == ["shifted_pointwise_add"]
    assert [line.text for line in segment.lines] == ["return x + by"]


@pytest.mark.gpu
def test_torch_tensors_keep_their_values_version_and_generator():
    import torch

    x = torch.ones(16 * 64 + 1, device="cuda")[1:].view(16, 64)  # off its alignment
    state, version = torch.cuda.get_rng_state(), x._version
    with torch.cuda.stream(torch.cuda.Stream()):
        found = noisy_update().explain([x])
    assert found.seconds > 0 and found.bandwidth > 0
    assert (x == 1).all() and x._version == version
    assert torch.equal(torch.cuda.get_rng_state(), state)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_each_launch_and_library_call_is_timed(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    options = {"device": "cuda"} if library == "torch" else {}
    inputs = [module.asarray(x, **options) for x in (X, normal(64, 64))]
    fd = define(lambda ops, x, w: ops.exp(ops.matmul(normalize(ops, x), w)), *inputs)
    found = fd.explain(inputs)
    assert [len(segment.kernels) for segment in found.segments] == [1, 0, 1]
    assert all(segment.seconds > 0 for segment in found.segments)
    assert found.floor_share == found.floor_bytes / found.bandwidth / found.seconds
