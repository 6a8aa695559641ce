"""A machine that cannot run a kernel says why, and what to do instead."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import FuserError, FusionExecutorCache, jit, ops
from fuser_mlir.runtime.cuda import driver, nvrtc
from tests.support.products import defined

add_one = jit(lambda x: x + 1)


def stand_in(version, arch):
    """Patches in a driver of this version, with one GPU."""
    attributes = {"COMPUTE_CAPABILITY_MAJOR": arch // 10, "COMPUTE_CAPABILITY_MINOR": arch % 10}
    cuda = SimpleNamespace(
        CUDA_VERSION=13000,
        cuDriverGetVersion=lambda: (0, version),
        cuDeviceGet=lambda index: (0, index),
        cuDeviceGetName=lambda size, device: (0, b"Some GPU"),
        cuDeviceGetAttribute=lambda name, device: (0, attributes[name]),
        CUdevice_attribute=SimpleNamespace(**{f"CU_DEVICE_ATTRIBUTE_{n}": n for n in attributes}),
    )
    return mock.patch.multiple(driver, bindings=lambda: cuda, gpu_count=lambda: 1)


@pytest.mark.parametrize(
    ("version", "arch", "message"),
    [(12080, 80, r"supports CUDA 12\.8.*\[cu12\]"), (13000, 75, "Some GPU is sm_75.*=simulator")],
)
def test_an_old_driver_or_gpu(version, arch, message):
    with stand_in(version, arch), pytest.raises(FuserError, match=message):
        driver.gpu.__wrapped__(0)


def test_8_bit_floats_on_an_old_gpu():
    inputs = [np.ones(8, ml_dtypes.float8_e4m3fn)]
    source = FusionExecutorCache(defined(ops.neg, inputs).fusion).get_cuda_kernel(inputs)
    with pytest.raises(FuserError, match="^8-bit floats need compute capability 8.9: .*16-bit"):
        nvrtc.compile_cubin(source, 80)


@pytest.mark.gpu
def test_a_forked_child():
    script = """if True:
        import os, numpy, fuser_mlir
        add_one, ones = fuser_mlir.jit(lambda x: x + 1), numpy.ones(2, "f4")
        add_one(ones)
        if not os.fork():
            try:
                add_one(ones)
            except fuser_mlir.FuserError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    environment = os.environ | {"FUSER_DEVICE": "cuda"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"forked" in done.stdout and b"spawn" in done.stdout, done.stderr


class Foreign:
    def __init__(self, array):
        self.__dict__.update(__dlpack_device__=array.__dlpack_device__, array=array)

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_an_output_on_the_host_can_be_copied():
    output = add_one(Foreign(np.arange(6, dtype="f4").reshape(2, 3).T))
    copy = np.from_dlpack(output, copy=True)
    assert copy.tolist() == np.asarray(output).tolist() == [[1, 4], [2, 5], [3, 6]]
    assert not np.shares_memory(copy, np.asarray(output))


@pytest.mark.gpu
def test_an_array_with_the_cuda_array_interface_gives_an_output_that_can_be_copied():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x = torch.arange(6.0, device="cuda").view(2, 3).T
    fields = x.__cuda_array_interface__ | {"stream": stream.cuda_stream, "version": 3}
    output = add_one(type("Plain", (), {"__cuda_array_interface__": fields})())
    copy = torch.from_dlpack(output.__dlpack__(copy=True))
    assert (
        np.from_dlpack(output, device="cpu").tolist() == [[1, 4], [2, 5], [3, 6]] == copy.tolist()
    )
    assert copy.data_ptr() != torch.from_dlpack(output).data_ptr()


@pytest.mark.gpu
def test_attention_with_dropout_does_not_wait_for_the_device():
    torch = pytest.importorskip("torch")
    inputs = [torch.ones(1, 2, 512, 8, device="cuda")] * 3
    fd = defined(lambda *qkv: ops.sdpfa_fwd(*qkv, dropout_p=0.25)[0], inputs)
    (first,) = fd.execute(inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        (second,) = fd.execute(inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert abs(first.mean() - 1) < 0.01 and 0.02 < first.std() < 0.03
    assert not torch.equal(first, second)
