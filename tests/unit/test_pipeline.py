"""The benchmark's fusions at their real shapes, compiled but not run.

No pass keeps state outside the IR: text is all that the next one needs.
"""

import pytest

import fuser_mlir
from benchmarks.workloads import WORKLOADS, build
from fuser_mlir.analysis.verification import verify_module
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.lowering.cuda.printer import print_cuda
from fuser_mlir.pipeline import FuserPipeline, flatten, run_passes
from fuser_mlir.tools.pass_lists import parse_passes
from tests.support.benchmark_inputs import stand_ins

CASES = [
    pytest.param(workload, shape, id=f"{name}-{'x'.join(map(str, shape))}")
    for name, workload in WORKLOADS.items()
    for shape in workload.shapes
]


@pytest.mark.parametrize(("workload", "shape"), CASES)
def test_text_between_all_passes_gives_identical_cuda(workload, shape):
    check_round_trips(build(fuser_mlir, workload, stand_ins(workload, shape)).to_mlir())


def test_standalone_ops_and_updates_survive_as_text():
    with fuser_mlir.FusionDefinition() as fd:
        ops, x = fd.ops, fd.define_tensor([4, 3000], True)
        values, index = ops.topk(ops.cumsum(ops.rand_like(x), 1), 5)
        fd.add_output(ops.linear(ops.scatter(x, index, values, 1), x))
        fd.add_output(ops.neg(x), x)
    check_round_trips(fd.to_mlir())


def test_fresh_extents_and_views_survive_as_text():
    with fuser_mlir.FusionDefinition() as fd:
        ops, x = fd.ops, fd.define_tensor([-1, -1, -1])
        rows = ops.segment_set(ops.reshape(x, [x.size(0), -1]))
        fd.add_output(ops.sum(ops.pad(rows, [1, 1]), [0]))
        fd.add_output(ops.permute(x, [2, 0, 1]))
    module = parse_module(fd.to_mlir())
    run_passes(module, parse_passes("configure{sizes=s0_0=8,s0_1=4,s0_2=6}"))
    check_round_trips(print_module(module))


def test_a_scatter_needs_no_example_sizes_and_a_sort_asks_for_them():
    def compile_without_sizes(build):
        with fuser_mlir.FusionDefinition() as fd:
            fd.add_output(build(fd.ops, fd.define_tensor([-1], True, fuser_mlir.DataType.Int)))
        run_passes(module := parse_module(fd.to_mlir()), [FuserPipeline()])
        return print_cuda(module)

    assert "atomicMax" in compile_without_sizes(lambda ops, x: ops.scatter(x, x, x, 0))
    with pytest.raises(fuser_mlir.FuserError, match="size s0_0 is needed here: give an example"):
        compile_without_sizes(lambda ops, x: ops.argsort(x, 0))


def check_round_trips(text):
    direct, reparsed = parse_module(text), parse_module(text)
    run_passes(direct, [FuserPipeline()])
    for each in flatten([FuserPipeline()]):
        run_passes(reparsed, [each])
        before, text = text, print_module(reparsed)
        if text != before:
            reparsed = parse_module(text)
    verify_module(reparsed)
    assert "__global__" in print_cuda(direct)
    assert print_cuda(reparsed) == print_cuda(direct)


@pytest.mark.parametrize("name", ["bias_gelu", "row_sum", "rmsnorm", "layernorm", "softmax"])
def test_the_basic_fusions_are_one_kernel_at_full_size(name):
    workload = WORKLOADS[name]
    module = parse_module(build(fuser_mlir, workload, stand_ins(workload, (16384, 4096))).to_mlir())
    run_passes(module, [FuserPipeline()])
    assert print_module(module).count("host.launch") == 1
