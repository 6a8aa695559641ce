"""What surrounds a definition: its source, scripts, caches, the profiler and torch helpers."""

import math
import re
import subprocess
import sys
import unittest

import numpy as np
import pytest
import torch

import fuser_mlir
from fuser_mlir import (
    DataType,
    Fusion,
    FusionDefinition,
    FusionGuard,
    LRUCache,
    LruFusionCache,
    PythonProfiler,
    ops,
    pytorch_utils,
)
from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.support.defining import define, normal
from tests.support.paths import ROOT

X = normal(3, 4)
DEVICE = "cuda" if gpu_count() else "cpu"


def rebuilt(fd):
    scope = {"FusionDefinition": FusionDefinition, "DataType": DataType}
    exec(repr(fd), scope)
    with FusionDefinition() as copy:
        scope["nvfuser_fusion"](copy)
    return copy


def scaled(factor):
    return define(lambda ops, x: ops.mul(x, factor), X)


def test_repr_repeats_the_calls():
    with FusionDefinition() as fd:
        x, (n,) = fd.from_pytorch(X), fd.define_vector(1)
        shape = x.shape()
        var, _ = ops.var_mean(ops.reshape(x, shape[::-1]), dims=range(1))
        shape.clear()
        y = ops.add(ops.cumsum(var, 0) * (0.1 + 0.2), np.float32(-0.0)) + ops.full(
            [n], 1, x.dtype()
        )
        z = ops.where(ops.gt(x, -math.inf), x, complex(math.nan, 1e-300))
        fd.add_output(y)
        fd.add_output(ops.stride_order(z, [0, 1]))
    outputs = fd.execute([X, [3]])
    assert str(fd) == repr(fd) and "fd.ops.mul(T7, 0.30000000000000004)" in repr(fd)
    assert rebuilt(fd).fusion == fd.fusion
    for got, want in zip(rebuilt(fd).execute([X, [3]]), outputs, strict=True):
        assert (got.tobytes(), got.strides) == (want.tobytes(), want.strides)


def test_repr_holds_the_ir_of_what_no_calls_rebuild():
    text = (ROOT / "examples" / "layer_norm.mlir").read_text()
    parsed = FusionDefinition.from_mlir(text.replace("@layer_norm", '@"a\'é"'))
    with scaled(2.0) as scheduled:
        scheduled.fusion.outputs()[0].split(1, 2)
    for fd in (parsed, scheduled):
        assert "define_from_mlir" in repr(fd)
        assert rebuilt(fd).to_mlir() == fd.to_mlir()
    assert rebuilt(FusionDefinition()).fusion == Fusion()


def test_a_repro_script_runs_on_inputs_like_the_given_ones():
    x = torch.ones(5, 8, dtype=torch.bfloat16, device=DEVICE)[:, ::2].T
    index = torch.tensor([3, 2], device=DEVICE)
    with FusionDefinition() as fd:
        picked = ops.index_select(fd.from_pytorch(x), fd.from_pytorch(index), 0)
        fd.add_output(ops.reshape(ops.mul(picked, fd.define_scalar()), fd.define_vector(1)))
    inputs = [x, index, math.inf, [10]]
    fd.execute(inputs, save_repro_inputs=True)
    assert fd.last_repro_script() == fd.repro_script_for(inputs)
    assert "execute" not in fd.repro_script_for()
    exec(fd.last_repro_script(), scope := {})
    like, like_index, *numbers = scope["inputs"]
    assert (like.shape, like.stride(), like.dtype) == (x.shape, x.stride(), x.dtype)
    assert like.device == x.device and {*like_index.tolist()} <= {2, 3} and numbers == inputs[2:]
    assert scope["fd"].fusion == fd.fusion


def test_a_fusion_lists_and_prints_its_parts():
    with FusionDefinition() as fd:
        x, s = fd.define_tensor([-1]), fd.define_scalar(DataType.Float)
        unused, y = ops.sin(x), ops.mul(x, s)
    with FusionGuard(fd.fusion):
        fd.fusion.add_input(x)
        fd.fusion.add_output(y)
    assert (fd.fusion.inputs(), fd.fusion.outputs()) == ([x, s], [y])
    assert fd.fusion.vals() == [x, s, unused, y]
    assert "fuser.sin" in fd.fusion.print_math(False) and "fuser.sin" not in fd.fusion.print_math()
    assert "__global__" in fd.fusion.print_kernel()


def test_equal_definitions_share_an_entry_of_a_cache():
    cache = LRUCache(2)
    first, *others = (cache.cache_compile(scaled(f).fusion) for f in (0.0, -0.0, 0.0, 3.0, 0.0))
    assert [each is first for each in others] == [False, True, False, True]
    assert cache.num_fusions() == 2 and "2 hits in 5 lookups" in cache.stats()
    fd = scaled(0.0)
    fd.fec = cache.cache_compile(fd.fusion)
    del fd._fusion
    assert not fd.fec.is_compiled([X])
    fd.validate([X], [0 * X])
    assert first.is_compiled([X]) and rebuilt(fd).fusion == fd.fusion == first.fusion()
    cached = LruFusionCache()(scaled)
    assert cached(1.0).fec is cached(1.0).fec is not cached(2.0).fec
    assert cached.num_fusions() == 2 and "1 hits" in cached.stats()


def test_the_profiler_describes_each_kernel_and_runs_it_once():
    x, total = torch.ones(8, 64, device=DEVICE), torch.zeros(8, device=DEVICE)
    with FusionDefinition() as fd:
        t, sums = fd.from_pytorch(x), fd.from_pytorch(total)
        rows = ops.segment_set(ops.sum(t, [1]))
        fd.add_output(ops.add(rows, sums), sums)
    with PythonProfiler() as profiler:
        fd.execute([x, total])
    profile = profiler.profile
    fd.execute([x, total])
    assert profiler.profile is profile and total.tolist() == [128] * 8
    first = profile.kernel_profiles[0]
    assert profile.segments == len(profile.kernel_profiles) > 1 and profile.input_bytes == 2080
    assert (first.segment_id, first.input_bytes, first.output_bytes) == (0, 2048, 32)
    assert first.registers and first.scheduler == "reduction"
    assert 0 < first.time_ms < profile.kernel_time_ms <= profile.cuda_evt_time_ms * 1.01
    assert bool(first.percentage_peak_bandwidth) == bool(gpu_count())
    with PythonProfiler(auto_scheduled=False) as profiler:
        scaled(2.0).manual_execute([X])
    assert [kernel.scheduler for kernel in profiler.profile.kernel_profiles] == ["user"]


def test_torch_helpers():
    convert = pytorch_utils.torch_dtype_to_nvfuser_dtype
    given = (torch.int64, torch.float8_e5m2, torch.complex64, torch.bool, float, complex)
    names = "Int Float8_e5m2 ComplexFloat Bool Double ComplexDouble".split()
    assert [convert(each).name for each in given] == names
    assert pytorch_utils.python_scalar_to_nvfuser_dtype(True) is DataType.Bool
    for unknown in (torch.uint32, str, "torch.int64"):
        with pytest.raises(KeyError):
            convert(unknown)
    with pytest.raises(ValueError, match="meta"), FusionDefinition() as fd:
        fd.from_pytorch(torch.empty(2, device="meta"))
    if (properties := pytorch_utils.DEVICE_PROPERTIES) is None:
        assert not gpu_count()
    else:
        assert (
            properties["gpu_sm_count"] == torch.cuda.get_device_properties(0).multi_processor_count
        )
        assert len(properties) == 14 and 100 < properties["gpu_peak_bandwidth_gbps"] < 20000


def test_a_test_that_runs_out_of_memory_is_retried_once():
    @pytorch_utils.retry_on_oom_or_skip_test
    def attempt(failures):
        if failures:
            raise failures.pop()
        return "ran"

    assert attempt([torch.OutOfMemoryError()]) == "ran"
    with pytest.raises(unittest.SkipTest):
        attempt([torch.OutOfMemoryError()] * 2)


def test_versions_compare_by_their_numbers():
    version = fuser_mlir.version()
    assert version == fuser_mlir.__version__ == f"{version}+git1234"
    assert type(version)("0.10.0") > "0.9.9" and type(version)("0.2") == (0, 2, 0)


def test_importing_loads_neither_torch_nor_cuda():
    code = "import fuser_mlir; print(open('/proc/self/maps').read())"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "numpy" in loaded and not re.search(r"lib(torch|cuda|nvrtc)[._]", loaded)


def test_a_profile_tells_fusions_apart():
    first, second = (define(lambda ops, x, f=f: getattr(ops, f)(x), X) for f in ("neg", "exp"))
    numbers = []
    with PythonProfiler() as profiler:
        for fd in (first, second, first):
            fd.execute([X])
            numbers.append(profiler.profile.fusion_id)
    assert numbers[0] == numbers[2] != numbers[1] and min(numbers) >= 0
