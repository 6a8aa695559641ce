"""Calls after the first: the key that finds a prepared run, and that run on a GPU."""

import enum
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fuser_mlir import DataType, FuserError, FusionDefinition
from fuser_mlir.runtime.calls.call_key import key_function, matcher
from fuser_mlir.runtime.calls.signature import Signature
from fuser_mlir.runtime.cuda.driver import bindings, checked


def scaled(dtype=DataType.Double):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], contiguity=True)
        fd.add_output(fd.ops.mul(x, fd.define_scalar(dtype=dtype)))
    return fd


def centered():
    """Several launches, with intermediates between them."""
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], contiguity=True)
        y = fd.ops.segment_set(fd.ops.sub(x, fd.ops.max(x, [1], True)))
        fd.add_output(fd.ops.sum(y, [0]))
    return fd, lambda x: (x - x.amax(1, keepdim=True)).sum(0)


@pytest.fixture(scope="module")
def signature():
    return Signature(scaled()._recording.function)


def without_memory():
    x = torch.ones(4, 4)
    x.untyped_storage().resize_(0)
    return x


def test_other_values_of_the_same_form_find_the_same_run(signature):
    key, first, second = key_function(signature), [torch.ones(4, 4), 1.0], [torch.zeros(4, 4), 2.0]
    assert key(first, None) == key(second, None)
    assert matcher(signature, first)(second)


def test_inputs_that_mean_something_else_do_not(signature):
    key, x = key_function(signature), torch.ones(4, 4)
    z = x.to(torch.complex64)
    tensors = [x, x.T, x[:2], x[None], x.int(), x._neg_view(), z, z.conj(), without_memory()]
    tensors += [torch.ones(17)[1:].view(4, 4), torch.nn.Parameter(x), x.to("meta")]
    scalars = [1, True, 1j, np.float32(1), np.int32(1), torch.tensor(1.0), torch.ones(1)]
    calls = [*([t, 1.0] for t in tensors), *([x, s] for s in scalars), [x, 1.0, 1.0]]
    keys = [*(key(call, None) for call in calls), key([x, 1.0], 1), key([x, 1.0], True)]
    assert len(set(keys)) == len(keys)
    strangers = [[x], [], [x.numpy(), 1.0], [x.to_sparse(), 1.0], [1.0, x], [[x], 1.0]]
    for example in (calls[0], calls[6]):
        matches = matcher(signature, example)
        assert [call is example for call in calls + strangers] == [*map(matches, calls + strangers)]


def test_a_tensor_that_is_passed_twice_matches():
    with FusionDefinition() as fd:
        fd.add_output(fd.define_tensor([-1]) + fd.define_tensor([-1]))
    x = torch.ones(4)
    matches = matcher(Signature(fd._recording.function), [x, x])
    assert matches([x, x]) and matches([x, x + 1])
    assert not matches([x, x[:2]]) and not matches([x])


def test_a_scalar_that_sets_a_size_counts_by_its_value():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], contiguity=True)
        fd.add_output(fd.ops.pad(x, [0, fd.define_scalar(dtype=DataType.Int)]))
    signature, x = Signature(fd._recording.function), torch.ones(4)
    key, matches = key_function(signature), matcher(signature, [x, 2])
    assert key([x, 2], None) != key([x, 3], None)
    assert matches([x, 2]) and not matches([x, 3])


def test_a_tensor_without_memory_is_refused():
    with pytest.raises(FuserError, match="input 0: this Tensor has no memory"):
        scaled().execute([without_memory(), 1.0])


def test_scalars_of_any_kind_are_taken():
    fd, x = scaled(), np.ones((2, 2), np.float32)
    three = enum.IntEnum("Count", {"THREE": 3}).THREE
    for scalar in (3, 3.0, np.float64(3), np.int8(3), np.array(3.0), torch.tensor(3.0), three):
        np.testing.assert_array_equal(fd.execute([x, scalar])[0], 3 * x)


@pytest.mark.gpu
def test_a_prepared_run_refuses_what_the_first_call_would():
    fd, x = scaled(DataType.Int32), torch.ones(4, 4, device="cuda")
    for factor in (2, -3, np.int64(5), torch.tensor(7)):
        assert torch.equal(fd.execute([x, factor])[0], x * int(factor))
    for inputs in ([x._neg_view(), 2], [x.int(), 2], [x.T, 2], [x, 2.5], [x, 2**31], [x], [x, x]):
        with pytest.raises(FuserError):
            fd.execute(inputs)


@pytest.mark.gpu
def test_a_call_does_not_wait_for_the_device_and_follows_the_current_stream():
    (fd, reference), x = centered(), torch.zeros(64, 256, device="cuda")
    new, stream = torch.randn_like(x), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        fd.execute([x])
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)
        x.copy_(new)
        (result,) = fd.execute([x])
        assert not stream.query()
    torch.cuda.synchronize()
    torch.testing.assert_close(result, reference(new))


@pytest.mark.gpu
@pytest.mark.parametrize("warmed", [True, False])
def test_a_cuda_graph_captures_a_call(warmed):
    (fd, reference), x = centered(), torch.zeros(96, 512, device="cuda")
    if warmed:
        fd.execute([x])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        (result,) = fd.execute([x])
    x.normal_()
    graph.replay()
    torch.testing.assert_close(result, reference(x))


@pytest.mark.gpu
def test_threads_share_a_definition():
    fd, x = scaled(), torch.ones(8, 64, device="cuda")

    def work(factor):
        results = [fd.execute([x, float(factor)])[0] for _ in range(300)]
        return torch.stack(results).unique().tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [[0], [1], [2], [3]]


@pytest.mark.gpu
def test_intermediates_are_freed_after_their_last_use():
    with FusionDefinition() as fd:
        y = fd.define_tensor([-1], contiguity=True)
        for _ in range(6):
            y = fd.ops.segment_set(fd.ops.add(y, 1.0))
        fd.add_output(y)
    x = torch.zeros(1 << 18, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    (result,) = fd.execute([x])
    assert torch.cuda.max_memory_allocated() - before <= 2 * x.nbytes
    assert torch.equal(result, x + 6)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_on_another_device_than_the_current_one():
    fd = scaled()
    for index in (1, 0, 1):
        x = torch.ones(4, 4, device=f"cuda:{index}")
        assert torch.equal(fd.execute([x, 2.0])[0], x * 2)
    assert torch.cuda.current_device() == 0


@pytest.mark.gpu
def test_a_call_while_another_context_is_current():
    fd, x = scaled(), torch.ones(4, 4, device="cuda")
    for _ in range(2):  # also leaves memory in torch's pool for the call below
        fd.execute([x, 2.0])
    torch.cuda.synchronize()
    cuda = bindings()
    foreign = checked(cuda.cuCtxCreate(None, 0, checked(cuda.cuDeviceGet(0))))
    try:
        (y,) = fd.execute([x, 3.0])
        assert int(checked(cuda.cuCtxGetCurrent())) == int(foreign)
    finally:
        checked(cuda.cuCtxDestroy(foreign))
    assert torch.equal(y, x * 3)
