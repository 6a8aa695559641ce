"""The later benchmark suites' own fusions, at small sizes, against their formulas in float64."""

import pytest
import torch

import fuser_mlir
from benchmarks.accuracy import as_tensors, check
from benchmarks.awkward import AWKWARD
from benchmarks.sweep import SWEEP
from benchmarks.workloads import WORKLOADS, build

SHAPES = {
    "layernorm_fp32": (5, 2048),
    "softmax_fp32": (3, 1288),
    "bias_gelu_fp32": (9, 96),
    "softmax_fp16": (5, 2048),
    "layernorm_bwd_fp16": (20, 1536),
    "weighted_pool": (3, 20, 64),
    "channel_softmax": (2, 15, 96),
    "groupnorm_nhwc": (2, 24, 128),
    "batchnorm_nchw": (4, 6, 56),
    "rmsnorm_split": (5, 256),
    "packed_swiglu": (5, 176),
    "silu_cat": (9, 40, 24),
    "softcap_pad": (5, 257),
    "layerscale_nchw": (2, 56, 48),
    "adamw": (9, 64),
    "dropout_layernorm": (5, 256),
    "dropout_rmsnorm": (5, 256),
    "dropout_layernorm_bwd": (20, 256),
    "dropout_rmsnorm_bwd": (20, 256),
    "bias_gelu_bwd": (20, 96),
}
LATER = SWEEP | AWKWARD


def test_every_fusion_is_covered():
    assert SHAPES.keys() == LATER.keys() - WORKLOADS.keys()


@pytest.mark.parametrize("name", SHAPES)
def test_both_statements_agree_with_float64(name):
    torch.manual_seed(0)
    workload = LATER[name]
    inputs = workload.inputs(*SHAPES[name])
    check(build(fuser_mlir, workload, inputs).execute(inputs), workload, inputs)
    if name != "layernorm_bwd_fp16":  # torch's CPU kernel takes no fp32 statistics with fp16
        check(as_tensors(workload.pytorch(*inputs)), workload, inputs)
