"""What is compiled once: equal definitions, equal segments, and what an earlier process stored."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition, jit
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.devices.communication import Collective, Communication
from fuser_mlir.runtime import cache_files
from fuser_mlir.runtime.cuda import nvrtc
from fuser_mlir.runtime.execution.compiler import Compiler
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.runtime.plans import disk_cache
from fuser_mlir.runtime.plans.plan_cache import Target, forget_plans
from fuser_mlir.runtime.plans.plan_table import PlanTable
from fuser_mlir.runtime.plans.serialization import dumps, loads
from fuser_mlir.target.device import DEVICES
from tests.support.plans import kernels

X = np.arange(1, 25, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows by one at each lowering."""
    lower, calls = Compiler.lower, []

    def counted(*arguments, **options):
        calls.append(None)
        return lower(*arguments, **options)

    monkeypatch.setattr(Compiler, "lower", counted)
    return calls


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path))
    return tmp_path


def scale(factor=2.0, **options):
    with FusionDefinition(**options) as fd:
        fd.add_output(fd.ops.mul(fd.define_tensor([-1, -1], True), factor))
    return fd


def in_a_new_process(fd, x=X):
    forget_plans()
    return fd.execute([x])[0]


def gpu_plan(fd, device="h100"):
    """The plan for a GPU, which takes none to make."""
    executor, target = Executor(fd._recording.module), Target(DEVICES[device], is_simulated=False)
    _, sizes = executor.bind([X], "simulator")
    return executor.plans.find_or_compile(target, sizes)[0]


def test_equal_definitions_compile_once_whatever_their_values_are_called(compiles):
    text = scale().to_mlir().replace("%t", "%other")
    for fd in (scale(), scale(), FusionDefinition.from_mlir(text)):
        np.testing.assert_array_equal(fd.execute([X])[0], 2 * X)
    assert len(compiles) == 1


def test_threads_compile_equal_definitions_once(compiles):
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: scale().execute([X])[0], range(3)))
    np.testing.assert_array_equal(results, [2 * X] * 3)
    assert len(compiles) == 1


def test_definitions_that_python_finds_equal_are_not(compiles):
    signs = [np.signbit(scale(zero).execute([X])[0]).all() for zero in (0.0, -0.0)]
    scale(0.0, approximate=False).execute([X])
    assert (signs, len(compiles)) == ([False, True], 3)


def test_an_executor_with_a_lowering_of_its_own_shares_no_plans(folder):
    class Tripling(Executor):
        def __init__(self, module):
            super().__init__(module)
            self.plans = PlanTable(Executor(scale(3.0)._recording.module).lower, cache_key=None)

    module = scale()._recording.module
    for kind, factor in ((Tripling, 3), (Executor, 2), (Tripling, 3)):
        np.testing.assert_array_equal(kind(module).run([X])[0], factor * X)


def test_each_equal_definition_gets_errors_at_its_own_line():
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.reshape(fd.define_tensor([-1, -1], True), [5, 7]))
    lines = []
    for blank_lines in (0, 10):
        with pytest.raises(FuserError) as caught:
            FusionDefinition.from_mlir("\n" * blank_lines + fd.to_mlir()).execute([X])
        lines.append(caught.value.location.line)
    assert lines[1] == lines[0] + 10


def test_equal_segments_share_a_kernel_and_unequal_ones_do_not():
    with FusionDefinition() as fd:
        y = fd.ops.segment_set(fd.ops.neg(fd.define_tensor([4, 6], True)))
        for factor in (2.0, 2.0, 3.0, 2.0):
            y = fd.ops.segment_set(fd.ops.mul(y, factor))
        fd.add_output(fd.ops.neg(y))
    np.testing.assert_array_equal(fd.execute([X])[0], 24 * X)
    _, first, second, other, last, _ = kernels(fd, [X])
    assert first is second is last and other.source != first.source


def test_kernels_are_compiled_at_the_same_time(monkeypatch):
    together = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(nvrtc, "compile_cubin", lambda source, _: (together.wait(), source)[1])
    assert nvrtc.compile_cubins(["a", "b", "a"], 90) == {"a": "a", "b": "b"}


def test_a_thousand_row_counts_take_few_compiles(compiles):
    with FusionDefinition() as fd:
        x, weight = (
            fd.ops.cast(fd.define_tensor(shape, True, DataType.BFloat16), DataType.Float)
            for shape in ([-1, 4096], [4096])
        )
        variance, mean = fd.ops.var_mean(x, [1], 0, True)
        y = fd.ops.mul(fd.ops.sub(x, mean), fd.ops.rsqrt(fd.ops.add(variance, 1e-5)))
        fd.add_output(fd.ops.cast(fd.ops.mul(y, weight), DataType.BFloat16))
    executor, x = Executor(fd._recording.module), np.empty((65536, 4096), ml_dtypes.bfloat16)
    for rows in np.geomspace(1, 65536, 1000).round().astype(int):
        executor.resolve([x[:rows], x[0]], "simulator:h100")
    assert 1 <= len(compiles) <= 6


def test_another_process_compiles_nothing(folder):
    fd = scale()
    fd.execute([X])
    script = (
        "import sys, numpy as np, fuser_mlir\n"
        "fuser_mlir.runtime.execution.executor.Compiler.lower = lambda *_: sys.exit(1)\n"
        "fd = fuser_mlir.FusionDefinition.from_mlir(sys.argv[1])\n"
        "print(fd.execute([np.ones((4, 6), np.float32)])[0].sum())"
    )
    command = [sys.executable, "-c", script, fd.to_mlir()]
    assert subprocess.check_output(command, text=True) == "48.0\n"


def test_a_stored_plan_serves_only_the_sizes_that_pass_its_guards(folder, compiles):
    for x in (X, X[:0], X, X[:0]):
        np.testing.assert_array_equal(in_a_new_process(scale(), x), 2 * x)
    assert len(compiles) == 2


def test_a_gpu_plan_comes_back_with_its_binaries(folder, compiles):
    stored = gpu_plan(scale())
    forget_plans()
    loaded = gpu_plan(scale())
    assert len(compiles) == 1 and loaded == stored and loaded is not stored
    assert loaded.kernels[0].binary == stored.kernels[0].binary
    assert loaded.kernels[0].binary.cubin.startswith(b"\x7fELF")


def test_an_edited_fusion_compiles_only_the_kernels_that_changed(folder, monkeypatch):
    def two_kernels(factor):
        with FusionDefinition() as fd:
            y = fd.ops.segment_set(fd.ops.exp(fd.define_tensor([4, 6], True)))
            fd.add_output(fd.ops.mul(y, factor))
        return gpu_plan(fd).kernels

    nvrtc.compile_cubin.cache_clear()
    before, compiled, compile_ = two_kernels(2.0), [], nvrtc._cubin
    nvrtc.compile_cubin.cache_clear()
    monkeypatch.setattr(nvrtc, "_cubin", lambda *a: (compiled.append(a[0]), compile_(*a))[1])
    after = two_kernels(3.0)
    assert compiled == [after[1].source] and after[0].binary == before[0].binary


def test_the_key_holds_the_target_nvrtc_and_the_compiler(folder, compiles, monkeypatch):
    gpu_plan(scale())
    gpu_plan(scale(), "a100")
    for change in (
        (nvrtc, "identity", lambda: "NVRTC 99.0"),
        (disk_cache, "COMPILER_DIGEST", "edited"),
    ):
        monkeypatch.setattr(*change)
        forget_plans()
        gpu_plan(scale())
    assert len(compiles) == 4


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:-9], lambda old: old.replace(b"2.0", b"3.0")],
    ids=["emptied", "cut short", "altered"],
)
def test_a_damaged_entry_costs_one_compile(folder, compiles, damage):
    in_a_new_process(scale())
    (entry,) = folder.rglob("*.plan")
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(in_a_new_process(scale()), 2 * X)
    assert len(compiles) == 2


def test_an_entry_of_another_fusion_is_not_taken(folder):
    in_a_new_process(scale(2.0))
    in_a_new_process(scale(3.0))
    first, second = folder.rglob("*.plan")
    second.write_bytes(first.read_bytes())
    for factor in (2.0, 3.0):
        np.testing.assert_array_equal(in_a_new_process(scale(factor)), factor * X)


def test_an_unusable_folder_costs_compiles(tmp_path, monkeypatch, compiles):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / "file" / "cache"))
    for _ in range(2):
        np.testing.assert_array_equal(in_a_new_process(scale()), 2 * X)
    assert len(compiles) == 2


def test_a_reader_never_sees_a_part_of_an_entry(folder):
    plan = gpu_plan(fd := scale()).sources_only()
    _, sizes = Executor(fd._recording.module).bind([X], "simulator")

    def store_and_load(_):
        disk_cache.store("key", plan)
        return disk_cache.load("key", sizes)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(store_and_load, range(40))) == [plan] * 40
    assert all(path.suffix == ".plan" for path in folder.glob("plans/*/*"))


def test_the_default_folder_and_turning_the_cache_off(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    in_a_new_process(scale())
    assert not any(tmp_path.iterdir())
    monkeypatch.delenv("FUSER_CACHE_DIR")
    in_a_new_process(scale())
    assert len(list(tmp_path.glob("fuser-mlir/plans/*/*.plan"))) == 1


def test_the_keys_used_longest_ago_are_evicted(folder, monkeypatch):
    plan = gpu_plan(scale()).sources_only()
    monkeypatch.setenv("FUSER_CACHE_DIR", str(folder / "small"))
    monkeypatch.setattr(cache_files, "_MAX_KEYS", 4)
    for age, key in enumerate("abcde"):
        disk_cache.store(key, plan)
        os.utime(disk_cache._folder(key), (age, age))
    assert [key for key in "abcde" if disk_cache._folder(key).exists()] == list("cde")


def test_plain_data_comes_back_with_its_types():
    value = (1, 1.0, True, None, -0.0, float("inf"), 2j, b"\n", "é\n", [()], {"k": DEVICES["tiny"]})
    assert repr(loads(dumps(value))) == repr(value)


@pytest.mark.parametrize("tag", ["builtins:print", "fuser_mlir.runtime.plans.disk_cache:Path"])
def test_decoding_builds_only_plain_data(tag):
    with pytest.raises(ValueError, match="not a type of plain data"):
        loads(f'["{tag}", "x"]'.encode())


def test_a_collective_is_plain_data():
    mesh = Mesh((2,), (0, 1))
    communication = Communication(Collective.SCATTER, mesh, mesh, ParallelType.DIDX)
    assert loads(dumps(communication)) == communication


def test_a_tilde_in_the_folder_means_home(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FUSER_CACHE_DIR", "~/cache")
    jit(lambda x: x + 11)(np.ones(2))
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert list((tmp_path / "home" / "cache").rglob("*.plan"))
