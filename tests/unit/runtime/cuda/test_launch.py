"""What a launch hands to the driver, read back through NVIDIA's own description of the structs."""

import contextlib
import ctypes
import math
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

from fuser_mlir import FuserError
from fuser_mlir.domain.symbolic.expr import expr, symbol
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.runtime.cuda import launch
from fuser_mlir.runtime.cuda.kernel_image import KernelImage

CONTEXT, FUNCTION = 0x7000_0000_1000, 0x7000_0000_2000
POINTER = ctypes.POINTER(ctypes.c_void_p)
ARGUMENTS = [SimpleNamespace(data_ptr=lambda: 1 << 47), 2.5]


class FakeGpu:
    def __init__(self):
        self.current_context, self.status, self.launches = CONTEXT, 0, []

    def function(self, kernel, is_polled):
        return driver.CUfunction(FUNCTION)

    def resident_blocks(self, kernel):
        return 1000

    @contextlib.contextmanager
    def current(self):
        before, self.current_context = self.current_context, CONTEXT
        yield
        self.current_context = before

    def launch(self, address, function, table, extra):
        if self.current_context != CONTEXT:
            return int(driver.CUresult.CUDA_ERROR_INVALID_HANDLE)
        if self.status:
            return self.status
        config = driver.CUlaunchConfig(_ptr=address)
        first = ctypes.c_void_p.from_address(address + 40).value
        flag = driver.CUlaunchAttribute(_ptr=first) if config.numAttrs else None
        self.launches.append(
            {
                "grid": (config.gridDimX, config.gridDimY, config.gridDimZ),
                "block": (config.blockDimX, config.blockDimY, config.blockDimZ),
                "shared": config.sharedMemBytes,
                "stream": int(config.hStream),
                "attribute": flag and (flag.id.name, flag.value.cooperative),
                "call": (self.current_context, function, extra),
                "arguments": [ctypes.string_at(table[at], 8) for at in range(3)],
            }
        )
        return 0


@pytest.fixture
def gpu(monkeypatch):
    fake, address = FakeGpu(), ctypes.c_void_p
    library = SimpleNamespace(
        cuLaunchKernelEx=ctypes.CFUNCTYPE(ctypes.c_int, address, address, POINTER, address)(
            fake.launch
        ),
    )
    monkeypatch.setattr(launch, "library", lambda: library)
    return fake


def launcher(gpu, rows=5, cooperative=False):
    kernel = KernelImage(
        name="k",
        scheduler="user",
        source="",
        grid=(symbol("M"), expr(2), expr(3)),
        block=(32, 4, 1),
        cluster=1,
        shared_bytes=640,
        is_cooperative=cooperative,
        scalars=(None, DType.F64),
        size_names=("M",),
        index_bits=32,
        index_sites=(),
        written=(0,),
    )
    return launch.launcher(gpu, kernel, {"M": rows}, (0, 1), lambda: 1 << 40)


@pytest.mark.parametrize("cooperative", [False, True])
def test_the_driver_gets_the_geometry_the_stream_and_the_arguments(gpu, cooperative):
    launcher(gpu, cooperative=cooperative)(ARGUMENTS)
    assert gpu.launches == [
        {
            "grid": (5, 2, 3),
            "block": (32, 4, 1),
            "shared": 640,
            "stream": 1 << 40,
            "attribute": ("CU_LAUNCH_ATTRIBUTE_COOPERATIVE", 1) if cooperative else None,
            "call": (CONTEXT, FUNCTION, None),
            "arguments": [struct.pack("q", 1 << 47), struct.pack("d", 2.5), struct.pack("q", 5)],
        }
    ]


@pytest.mark.parametrize("other", [None, 0x1234])
def test_it_launches_in_its_own_context_and_restores_the_threads(gpu, other):
    gpu.current_context = other
    launcher(gpu)(ARGUMENTS)
    assert [each["call"][0] for each in gpu.launches] == [CONTEXT]
    assert gpu.current_context == other


def test_a_refused_launch_is_an_error_and_the_next_one_works(gpu):
    run, gpu.status = launcher(gpu), 701
    with pytest.raises(FuserError, match="CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
        run(ARGUMENTS)
    gpu.status = 0
    run(ARGUMENTS)
    assert len(gpu.launches) == 1


def test_an_empty_grid_launches_nothing(gpu):
    launcher(gpu, rows=0)(ARGUMENTS)
    assert not gpu.launches


@pytest.mark.parametrize("dtype", [d for d in DType if d.is_float or d.is_complex], ids=str)
def test_a_float_scalar_has_the_bits_of_its_cast(dtype):
    rng = np.random.default_rng(0)
    ties = np.ldexp(rng.integers(-4096, 4096, 150), rng.integers(-150, 130, 150))
    edges = [0.0, -0.0, math.inf, -math.inf, math.nan, 65519.99, 65520.0, 3.4e38, 1e39, -1e-50]
    integers = [True, 0, -257, 2**53 + 1, 2**60 + 2**36 + 1, 2**60 + 2**52 + 1]
    encode = launch.scalar_encoder(dtype)
    for number in [*ties.tolist(), *np.nextafter(ties, 0).tolist(), *edges, *integers]:
        assert encode(number) == convert(number, dtype).tobytes(), number


@pytest.mark.parametrize(
    ("dtype", "number"),
    [(DType.BOOL, True), (DType.I32, -7), (DType.I64, -(2**63)), (DType.U64, 2**64 - 1)],
)
def test_an_integer_scalar_starts_with_its_bytes(dtype, number):
    assert launch.scalar_encoder(dtype)(number).startswith(np.array(number, dtype.numpy).tobytes())
