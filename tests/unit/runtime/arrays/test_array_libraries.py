"""Arrays of other libraries than NumPy and torch, on the host and on a GPU."""

import gc
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition, PythonProfiler
from fuser_mlir.runtime.arrays.dlpack import DLPackArray, Loan, borrow
from fuser_mlir.runtime.arrays.kinds import describe_array, to_numpy
from tests.support.libraries import MAKERS, Foreign, Standard, each_library, to_jax

MUTABLE = [name for name in MAKERS if "jax" not in name]
WITH_PRODUCTS = [name for name in MAKERS if name not in ("foreign-cuda", "standard-cuda")]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def define(body, *inputs):
    with FusionDefinition() as fd:
        outputs = body(fd.ops, *map(fd.from_pytorch, inputs))
        for output in outputs if isinstance(outputs, tuple) else [outputs]:
            fd.add_output(output)
    return fd


def run(body, *inputs):
    outputs = define(body, *inputs).validate(inputs)
    expected = DLPackArray if type(inputs[0]) is Foreign else type(inputs[0])
    for output in outputs:
        assert type(output) is expected or any(output is x for x in inputs)
        assert describe_array(output).cuda_device == describe_array(inputs[0]).cuda_device
    return outputs


@each_library()
def test_outputs_are_of_the_inputs_kind(make):
    x, keep = normal(5, 24, dtype=ml_dtypes.bfloat16), normal(5, 24, seed=1) > 0

    def body(ops, x, keep):
        kept = ops.segment_set(ops.where(keep, x, 0.0))
        return ops.cast(kept, DataType.BFloat16), ops.gt(x, 0.0), ops.max(kept)

    kept, positive, peak = map(to_numpy, run(body, make(x), make(keep)))
    assert (kept.dtype, positive.dtype, peak.shape) == (x.dtype, bool, ())
    np.testing.assert_array_equal(kept, x * keep)
    np.testing.assert_array_equal(positive, x > 0)
    assert peak == (x * keep).max()


@each_library()
def test_strided_offset_and_empty_arrays(make):
    whole = normal(6, 10)
    for x in (whole[1:, 1::2], whole.T, np.broadcast_to(whole[0], (3, 10)), whole[:0]):
        x = (
            np.lib.stride_tricks.as_strided(whole, x.shape, x.strides)
            if not x.flags.writeable
            else x
        )
        (y,) = run(lambda ops, x: ops.neg(x), make(x))
        np.testing.assert_array_equal(to_numpy(y), -x)


@each_library()
def test_a_rank_0_array(make):
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.add(fd.define_tensor([]), fd.define_scalar()))
    for number in (1.0, 2.0):
        (y,) = fd.execute([make(np.array(2.5, np.float32)), number])
        assert to_numpy(y).shape == () and to_numpy(y) == 2.5 + number


@each_library()
def test_outputs_that_are_views(make):
    def body(ops, x):
        y = ops.neg(x)
        return x, ops.permute(x, [1, 0]), ops.slice(x, [1, 2], [3, 5]), y, ops.permute(y, [1, 0])

    x = make(values := normal(4, 6))
    outputs = run(body, x)
    assert outputs[0] is x
    if not type(x).__module__.startswith("jax"):  # which has no views
        assert describe_array(outputs[2]).address == describe_array(x).address + 4 * 8
    wanted = values.T.copy(), values[1:3, 2:5].copy(), -values, -values.T
    del x, values, outputs[0]
    gc.collect()
    for output, want in zip(outputs, wanted, strict=True):
        np.testing.assert_array_equal(to_numpy(output), want)


def incrementing():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], contiguity=False)
        fd.add_output(fd.ops.add(x, 1.0), alias_input=x)
    return fd


@each_library(*MUTABLE)
def test_an_input_is_overwritten(make):
    fd, x = incrementing(), make(np.arange(8, dtype=np.float32)[::2])
    fd.execute([x])
    fd.validate([x])
    assert to_numpy(x).tolist() == [2, 4, 6, 8]


@each_library("jax-cpu", "jax-cuda")
def test_a_jax_array_is_not_overwritten(make):
    with pytest.raises(FuserError, match="input 0 cannot be overwritten: JAX arrays are immutable"):
        incrementing().execute([make(normal(4))])


def test_a_read_only_array_is_not_overwritten():
    (x := normal(4)).flags.writeable = False
    with pytest.raises(FuserError, match="input 0 cannot be overwritten: it is read-only"):
        incrementing().execute([Foreign(x)])


@each_library(*WITH_PRODUCTS)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_matrix_products(make, dtype):
    def body(ops, x, w, b):
        return ops.relu(ops.linear(x, w, b)), ops.matmul(x, ops.permute(w, [1, 0]))

    x, w, b = (normal(*shape, dtype=dtype) for shape in [(2, 3, 8), (5, 8), (5,)])
    _, product = run(body, make(x), make(w), make(b))
    want = x.astype(float) @ w.astype(float).T
    np.testing.assert_allclose(to_numpy(product).astype(float), want, rtol=0.02, atol=0.02)


@each_library("cupy", "jax-cuda")
def test_attention_and_its_gradient(make):
    def body(ops, q, k, v, dropout=0.0):
        out, logsumexp, *state = ops.sdpfa_fwd(q, k, v, dropout_p=dropout, is_causal=True)
        return out, *ops.sdpfa_bwd(out, q, k, v, out, logsumexp, dropout, True, *state)

    inputs = [make(normal(1, 2, 4, 8, seed=seed)) for seed in range(3)]
    run(body, *inputs)
    fd = define(lambda *arguments: body(*arguments, dropout=0.5), *inputs)
    (out, _, _, along_v), (other, *_) = (map(to_numpy, fd.execute(inputs)) for _ in range(2))
    assert (out != other).any()
    # The output is linear in the values, so this holds only if both used the same mask.
    np.testing.assert_allclose((along_v * to_numpy(inputs[2])).sum(), (out * out).sum(), rtol=1e-4)


@each_library("foreign-cuda")
def test_a_product_of_arrays_with_no_known_library_is_generated(make):
    x = make(values := normal(4, 4))
    (got,) = define(lambda ops, x: ops.matmul(x, x), x).execute([x])
    np.testing.assert_allclose(to_numpy(got), values @ values, rtol=1e-5, atol=1e-5)


@each_library()
def test_random_numbers_differ_between_calls(make):
    x = make(normal(32))
    fd = define(lambda ops, x: ops.add(ops.rand_like(x), x), x)
    assert (to_numpy(fd.validate([x])[0]) != to_numpy(fd.validate([x])[0])).all()


@each_library()
def test_indices_are_checked(make):
    x, good, bad = make(normal(4)), *(make(np.array([0, n], np.int32)) for n in (3, 4))
    fd = define(lambda ops, x, index: ops.index_select(x, index, 0), x, good)
    (y,) = fd.execute([x, good], check_indices=True)
    np.testing.assert_array_equal(to_numpy(y), normal(4)[[0, 3]])
    with pytest.raises(FuserError, match="the index 4 is out of range"):
        fd.execute([x, bad], check_indices=True)


@each_library("jax-cpu", "jax-cuda")
def test_jax_never_narrows_an_output(make):
    x = make(np.array([3], np.int32))
    jax = sys.modules["jax"]
    fd = define(lambda ops, x: ops.mul(ops.cast(x, DataType.Int), 1 << 40), x)
    with jax.enable_x64(True):
        assert fd.execute([x])[0].tolist() == [3 << 40]
    with pytest.raises(FuserError, match="output 0 is int64, which JAX would narrow"):
        fd.execute([x])

    def wide_inside(ops, x):
        wide = ops.segment_set(ops.mul(ops.cast(x, DataType.Int), 1 << 40))
        return ops.cast(ops.bitwise_right_shift(wide, 39), DataType.Int32)

    assert run(wide_inside, x)[0].tolist() == [6]


@each_library("jax-cpu", "jax-cuda")
def test_a_new_jax_array_is_not_taken_for_a_dead_one(make):
    for size in range(1, 20):
        assert describe_array(make(normal(size))).shape == (size,)


@each_library("jax-cpu", "jax-cuda")
def test_jax_tracers_and_deleted_arrays_are_refused(make):
    x = make(normal(4))
    fd = define(lambda ops, x: ops.neg(x), x)
    fd.execute([x])
    with pytest.raises(FuserError, match="input 0: it is a JAX tracer"):
        sys.modules["jax"].jit(lambda x: fd.execute([x]))(x)
    x.delete()
    with pytest.raises(FuserError, match="input 0: .*deleted"):
        fd.execute([x])


def test_on_the_host_the_first_kind_but_numpy_decides():
    x = normal(4)
    fd = define(lambda ops, a, b, c: ops.add(ops.add(a, b), c), x, x, x)
    (y,) = fd.execute([x, Standard(x), Foreign(x)])
    assert type(y) is Standard
    np.testing.assert_array_equal(np.from_dlpack(y), x + x + x)


@each_library("cupy")
def test_on_a_gpu_kinds_do_not_mix(make):
    x = make(normal(4))
    fd = define(lambda ops, a, b: ops.add(a, b), x, x)
    with pytest.raises(FuserError, match="the inputs are CuPy and JAX arrays"):
        fd.execute([x, to_jax(normal(4), "cuda")])
    with pytest.raises(FuserError, match="on one device"):
        fd.execute([x, normal(4)])


@each_library("cupy", "jax-cuda", "foreign-cuda")
def test_a_repeated_call_reuses_its_run_and_another_form_does_not(make, monkeypatch):
    whole = normal(33)
    fd = define(lambda ops, x: ops.neg(x), make(whole[:32]))
    fd.execute([make(whole[:32])])
    executor, resolved = fd.fec._executor, []
    resolve = executor.resolve
    monkeypatch.setattr(executor, "resolve", lambda *call: resolved.append(0) or resolve(*call))
    for x, count in [(2 * whole[:32], 0), (whole[:16], 1), (whole[:32], 1), (whole[1:32], 2)]:
        np.testing.assert_array_equal(to_numpy(fd.execute([make(x)])[0]), -x)
        assert len(resolved) == count
    for x in (whole[:32], whole[1:]):  # the second is not aligned
        np.testing.assert_array_equal(to_numpy(fd.execute([make(x)])[0]), -x)
    with pytest.raises(FuserError, match="expected the dtype float32"):
        fd.execute([make(whole[:31].astype(np.int32))])


@each_library("foreign", "jax-cpu", "cupy", "jax-cuda", "foreign-cuda")
def test_a_call_is_explained_and_profiled(make):
    x = make(normal(4, 32))
    fd = define(lambda ops, x: ops.sum(ops.segment_set(ops.exp(x)), [1]), x)
    assert "segment_set" in str(fd.explain([x]))
    with PythonProfiler() as profiler:
        (y,) = fd.execute([x])
    assert len(profiler.profile.kernel_profiles) == 2
    np.testing.assert_allclose(to_numpy(y), np.exp(normal(4, 32)).sum(1), rtol=1e-5)


def test_a_producer_from_before_dlpack_1():
    class Old(Foreign):
        def __dlpack__(self, stream=None):
            return self.inner.__dlpack__()

    x = normal(2, 3).T
    assert borrow(Old(x)).info == describe_array(x)


def test_bad_producers_are_refused():
    class Elsewhere(Foreign):
        def __dlpack_device__(self):
            return 10, 0

    class Broken(Foreign):
        def __dlpack__(self, **options):
            return "no capsule"

    fd = define(lambda ops, x: ops.neg(x), x := normal(4))
    for array, message in [
        (Elsewhere(x), "its device type is 10"),
        (Broken(x), "this Broken cannot be read through DLPack"),
        (Foreign(x.astype(np.uint32)), "the element type .* is not supported"),
        (Foreign(x[::-1]), "negative stride"),
    ]:
        with pytest.raises(FuserError, match=f"input 0: .*{message}"):
            fd.execute([array])


def test_lent_memory_lives_as_long_as_a_consumer_or_an_unused_capsule():
    memory = np.arange(6.0)
    alive, ours = weakref.ref(memory), DLPackArray(Loan(describe_array(memory), memory))
    capsule, consumer = ours.__dlpack__(), np.from_dlpack(ours)
    assert np.shares_memory(consumer, memory)
    with pytest.raises(BufferError):
        ours.__dlpack__(dl_device=(2, 0))
    del memory, ours, consumer
    assert alive() is not None
    del capsule
    assert alive() is None


def test_torch_agrees_on_every_type_code():
    import torch

    from fuser_mlir.domain.tables.dtypes import DType

    for dtype in set(DType) - {DType.F4E2M1}:  # which torch has only in pairs
        theirs = torch.empty(2, 3, dtype=getattr(torch, dtype.library_name)).T
        loan = borrow(Foreign(theirs))
        assert loan.info == describe_array(theirs)
        assert describe_array(torch.from_dlpack(DLPackArray(loan))) == loan.info


def test_array_api_strict():
    xp = pytest.importorskip("array_api_strict")
    (y,) = run(lambda ops, x: ops.sum(x, [0]), xp.ones((3, 2), dtype=xp.float32))
    y[0] = 0.0
    assert xp.all(y == xp.asarray([0.0, 3.0]))


def test_the_import_loads_no_array_library_and_no_cuda():
    script = "import sys, fuser_mlir; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "fuser_mlir" in loaded and not {"torch", "cuda", "cupy", "jax"}.intersection(loaded)


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import cupy, jax, numpy as np
from fuser_mlir import FusionDefinition

with FusionDefinition() as fd:
    x = fd.define_tensor([-1, -1], contiguity=True)
    fd.add_output(fd.ops.sum(fd.ops.add(fd.ops.matmul(x, x), fd.ops.rand_like(x)), [1]))
for xp in (cupy, jax.numpy):
    x = xp.ones((8, 8), np.float32)
    (y,) = fd.validate([x])
    print(type(y) is type(x) and bool(((64 < y) & (y < 72)).all()))
"""


@pytest.mark.gpu
def test_cupy_and_jax_need_no_torch():
    pytest.importorskip("cupy"), pytest.importorskip("jax")
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], text=True)
    assert printed.split() == ["True", "True"]
