"""Calls are ordered with other libraries' streams. Each test holds one side up for a while."""

import time
import weakref

import numpy as np
import pytest

from fuser_mlir import FusionDefinition
from tests.support.libraries import Foreign

pytestmark = pytest.mark.gpu
cupy = pytest.importorskip("cupy")

SIZE = 1 << 18
SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}"""


@pytest.fixture(scope="module")
def stall():
    """Keeps CuPy's current stream busy for about half a second."""
    kernel = cupy.RawKernel(SPIN, "spin")
    kernel((1,), (1,), (np.int64(0),))
    return lambda: kernel((1,), (1,), (np.int64(1_000_000_000),))


@pytest.fixture(scope="module")
def double():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], contiguity=True)
        fd.add_output(fd.ops.add(fd.ops.segment_set(fd.ops.mul(x, 3.0)), fd.ops.neg(x)))
    return lambda x: fd.execute([x])[0]


def filled(value):
    array = cupy.full(SIZE, value, np.float32)
    cupy.cuda.Device().synchronize()
    return array


def values(array):
    cupy.cuda.Device().synchronize()
    return set(np.unique(array.get() if isinstance(array, cupy.ndarray) else np.asarray(array)))


def test_cupy_runs_on_its_current_stream_from_its_pool_without_waiting(stall, double):
    x, new, pool = filled(0), filled(5), cupy.get_default_memory_pool()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.copyto(x, double(x))
        stream.synchronize()
        before = pool.used_bytes()
        stall()
        cupy.copyto(x, new)
        y = double(x)
        assert not stream.done
    assert pool.used_bytes() - before == y.nbytes
    assert values(y) == {10}


def test_a_cupy_graph_captures_a_call(double):
    x = filled(1)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        double(x)
        stream.begin_capture()
        y = double(x)
        graph = stream.end_capture()
        x.fill(4)
        graph.launch()
    assert values(y) == {8}


def test_a_call_waits_for_a_slow_producer(stall, double):
    x, new = filled(0), filled(5)
    double(Foreign(x))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.copyto(x, filled(0))
        stall()
        cupy.copyto(x, new)
        y = double(Foreign(x))
        assert not stream.done
    assert values(cupy.from_dlpack(y)) == {10}


def test_a_consumer_waits_for_a_slow_call(stall, double):
    x, copy = filled(7), filled(0)
    cupy.copyto(copy, cupy.from_dlpack(double(Foreign(filled(0)))))
    stall()
    y = double(Foreign(x))
    with cupy.cuda.Stream(non_blocking=True):
        cupy.copyto(copy, cupy.from_dlpack(y))
    assert values(copy) == {14}


def test_an_input_lives_until_the_kernels_have_run_and_no_longer(stall, double):
    class Tracked(cupy.ndarray):
        pass

    double(Foreign(filled(0)))
    alive = weakref.ref(x := filled(3).view(Tracked))
    stall()
    y = double(Foreign(x))
    del x
    assert alive() is not None
    assert values(cupy.from_dlpack(y)) == {6}
    deadline = time.monotonic() + 10
    while alive() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
    assert alive() is None


def test_an_output_is_not_reused_while_a_consumer_reads_it(stall, double):
    one, other, copy = Foreign(filled(1)), Foreign(filled(50)), filled(0)
    cupy.copyto(copy, filled(0))
    y = double(one)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stall()
        cupy.copyto(copy, cupy.from_dlpack(y))
    del y
    later = [double(other) for _ in range(4)]
    assert not stream.done
    assert values(copy) == {2} and values(cupy.from_dlpack(later[-1])) == {100}


@pytest.fixture(scope="module")
def jax():
    return pytest.importorskip("jax")


def test_a_call_waits_for_xla(jax, stall, double):
    add, x, new = jax.jit(lambda x: x + 1), filled(0), filled(5)
    double(add(jax.dlpack.from_dlpack(x))).block_until_ready()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.copyto(x, filled(0))
        stall()
        cupy.copyto(x, new)
        late = add(jax.dlpack.from_dlpack(x))  # XLA's stream waits for CuPy's
    y = double(late)
    assert not stream.done
    assert values(y) == {12}


@pytest.mark.parametrize("fate", ["dropped", "deleted", "donated"])
def test_xla_waits_for_a_call_whose_input_dies(jax, stall, double, fate):
    full = jax.jit(lambda value: jax.numpy.full(SIZE, value, np.float32))
    add, spoil = jax.jit(lambda x: x + 1), jax.jit(lambda x: x * 0 - 1, donate_argnums=0)
    np.asarray(add(double(spoil(full(0.0)))))
    x = full(21.0).block_until_ready()
    stall()
    y = double(x)
    assert not cupy.cuda.Stream.null.done
    if fate == "deleted":
        x.delete()
    elif fate == "donated":
        spoil(x)
    del x
    others = [full(-1.0) for _ in range(4)]
    assert set(np.unique(np.asarray(add(y)))) == {43}
    assert values(others[0]) == {-1}


def test_a_copy_to_the_host_waits_for_a_call(jax, stall, double):
    double(jax.numpy.zeros(SIZE)).block_until_ready()
    x = jax.numpy.full(SIZE, 33.0, np.float32).block_until_ready()
    stall()
    assert set(np.unique(np.asarray(double(x)))) == {66}


def test_jax_gets_the_memory_that_the_kernel_wrote(jax, double, monkeypatch):
    from fuser_mlir.runtime.backends.jax import JaxBackend

    adopt, addresses = JaxBackend.adopt, []

    def noting(*arguments):
        addresses.append((held := adopt(*arguments)).address)
        return held

    monkeypatch.setattr(JaxBackend, "adopt", noting)
    y = double(x := jax.numpy.ones(SIZE))
    assert addresses[0] == x.unsafe_buffer_pointer()
    assert y.unsafe_buffer_pointer() in addresses[1:]
