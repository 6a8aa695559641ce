"""Compiles CUDA source with NVRTC, which needs neither a GPU nor a driver."""

import ctypes
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from importlib import metadata
from typing import Any, NamedTuple

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime import cache_files
from fuser_mlir.runtime.cuda.cubin import registers, stack_bytes

# Contraction is decided in the IR, so that a value computed twice has the same bits twice.
_OPTIONS = ["--std=c++17", "--fmad=false", "--minimal"]
_REFUSAL = re.compile(r"#error directive: (.*)")
"""A kernel's source says so if it needs a later GPU."""


def _installed(package: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=package)), None)


_IS_CUDA_12 = (_installed("cuda-bindings") or "").startswith("12.")
_PACKAGE_VERSION = _installed("nvidia-cuda-nvrtc" + "-cu12" * _IS_CUDA_12)
"""With the bindings of CUDA 12 the driver may be of that release, and so must NVRTC be."""


class Binary(NamedTuple):
    cubin: bytes

    @property
    def registers(self) -> int:
        return registers(self.cubin)

    @property
    def spilled_bytes(self) -> int:
        return stack_bytes(self.cubin)


@lru_cache(maxsize=1024)
def compile_cubin(source: str, arch: int) -> Binary:
    """Consults the disk cache, so a fusion that was edited compiles only its changed kernels."""
    key = cache_files.digest(f"{identity()} {arch}".encode(), source.encode())
    if (folder := cache_files.folder_of("binaries", key)) is None:
        return Binary(_cubin(source, arch))
    if (cubin := cache_files.read(path := folder / "kernel.cubin")) is None:
        cache_files.write(path, cubin := _cubin(source, arch))
    cache_files.mark_used(path, cubin)
    return Binary(cubin)


def compile_cubins(sources: Iterable[str], arch: int) -> dict[str, Binary]:
    """Each distinct source is compiled once, and all at the same time: NVRTC releases the GIL."""
    distinct = list(dict.fromkeys(sources))
    if len(distinct) < 2:
        return {source: compile_cubin(source, arch) for source in distinct}
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        binaries = threads.map(lambda source: compile_cubin(source, arch), distinct)
        return dict(zip(distinct, binaries, strict=True))


@cache
def warm_up(arch: int) -> None:
    """NVRTC's first compile is slow. This gets it done while the caller lowers a real kernel."""
    thread = ThreadPoolExecutor(1)
    thread.submit(_cubin, "__global__ void warm_up() {}", arch)
    thread.shutdown(wait=False)


def identity() -> str:
    """Returns what a binary depends on besides its source and its target.

    Loading NVRTC takes as long as all the rest of a cached first call, so its package is asked.
    """
    version = _PACKAGE_VERSION or "{1}.{2}".format(*_bindings().nvrtcVersion())
    return " ".join(["NVRTC", version, *_OPTIONS])


def compile_ptx(source: str, arch: int) -> str:
    return (
        _compile(source, [f"-arch=compute_{_target(source, arch)}"], "PTX")[0]
        .rstrip(b"\0")
        .decode()
    )


def _cubin(source: str, arch: int) -> bytes:
    return _compile(source, [f"-arch=sm_{_target(source, arch)}"], "CUBIN")[0]


def _target(source: str, arch: int) -> str:
    """Some instructions need a target whose code no later GPU can run, such as sm_90a."""
    is_specific = arch >= 90 and ("wgmma." in source or "setmaxnreg." in source)
    return f"{arch}{'a' * is_specific}"


def _compile(source: str, options: list[str], product: str) -> tuple[bytes, str]:
    nvrtc = _bindings()
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"fusion.cu", 0, [], [])

    def fetch(artifact: str) -> bytes:
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{artifact}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{artifact}")(program, buffer)
        return bytes(buffer)

    try:
        flags = [option.encode() for option in (*_OPTIONS, *options)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status and (refusal := _REFUSAL.search(log)):
            raise FuserError(refusal[1])
        if status:
            raise FuserError(f"NVRTC could not compile a kernel ({status.name}):\n{log}")
        return fetch(product), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _bindings() -> Any:
    """The bindings take an NVRTC that is loaded, and else the newest, whatever their release."""
    if _IS_CUDA_12 and _PACKAGE_VERSION:
        package = metadata.distribution("nvidia-cuda-nvrtc-cu12")
        ctypes.CDLL(str(package.locate_file("nvidia/cuda_nvrtc/lib/libnvrtc.so.12")))
    from cuda.bindings import nvrtc  # pyright: ignore[reportAttributeAccessIssue]

    return nvrtc
