"""The benchmark's fusions, at small sizes, against their formulas in float64."""

import pytest
import torch

import fuser_mlir
from benchmarks import workloads
from benchmarks.accuracy import check
from benchmarks.workloads import WORKLOADS, build
from tests.support.plans import kernels

SHAPES = {
    "bias_gelu": [(33, 256), (31, 67)],
    "swiglu": [(9, 448)],
    "swiglu_bwd": [(9, 448)],
    "row_sum": [(33, 512), (2, 70000), (300, 64), (5, 1031)],
    "column_sum": [(300, 512), (4100, 16), (77, 35)],
    "squared_norm": [(300000,)],
    "gelu_bwd_dbias": [(300, 512)],
    "rmsnorm": [(9, 4096), (70, 128), (3, 16384)],
    "add_rmsnorm": [(5, 7168)],
    "layernorm": [(9, 4096), (30, 768), (7, 1031)],
    "softmax": [(9, 4096), (2, 32768), (9, 5027)],
    "softmax_bwd": [(9, 4096)],
    "masked_softmax": [(2, 3, 5, 1024)],
    "cross_entropy": [(5, 12825), (4, 20000)],
    "groupnorm_silu": [(2, 64, 256)],
    "layernorm_bwd": [(300, 768), (40, 4096)],
    "rmsnorm_bwd": [(40, 7168)],
    "batchnorm_relu": [(300, 64), (9000, 32)],
    "transpose_add": [(136, 200)],
    "rope": [(2, 3, 17, 128)],
    "embedding_rmsnorm": [(9, 512)],
}
CASES = [pytest.param(n, s, id=f"{n}-{'x'.join(map(str, s))}") for n in SHAPES for s in SHAPES[n]]
ONE_KERNEL = (
    "bias_gelu rmsnorm layernorm softmax rope embedding_rmsnorm cross_entropy groupnorm_silu"
)


def run(name, shape, device, monkeypatch):
    monkeypatch.setattr(workloads, "VOCAB", 64)
    torch.manual_seed(0)
    inputs = WORKLOADS[name].inputs(*shape)
    fd = build(fuser_mlir, WORKLOADS[name], inputs)
    check(fd.execute(inputs, device=device), WORKLOADS[name], inputs)
    return kernels(fd, inputs, device)


def test_every_workload_is_covered():
    assert SHAPES.keys() == WORKLOADS.keys()


@pytest.mark.parametrize(("name", "shape"), CASES)
def test_agrees_with_float64(name, shape, monkeypatch):
    launched = run(name, shape, None, monkeypatch)
    if name in ONE_KERNEL.split():
        assert len(launched) == 1


@pytest.mark.parametrize(("name", "shape"), CASES)
def test_agrees_on_a_tiny_device(name, shape, monkeypatch):
    run(name, shape, "simulator:tiny", monkeypatch)
