"""What is read from a binary is what the assembler says of it."""

import re
import uuid

import pytest

from fuser_mlir.runtime.cuda import cubin, nvrtc

BODIES = {
    "plain": "x[0] = x[1] * x[2];",
    "stack": "float a[64]; for (int i = 0; i < n; i++) a[i & 63] = x[i]; x[0] = a[int(x[1]) & 63];",
}


@pytest.mark.parametrize("arch", [80, 90, 120])
@pytest.mark.parametrize("body", BODIES)
def test_registers_and_stack(body, arch):
    name = f"k{uuid.uuid4().hex}"  # a kernel that the driver has cached would leave no log
    source = f'extern "C" __global__ void {name}(float* x, int n) {{ {BODIES[body]} }}'
    binary, log = nvrtc._compile(source, [f"-arch=sm_{arch}", "--ptxas-options=-v"], "CUBIN")
    assert cubin.registers(binary) == int(re.search(r"Used (\d+) registers", log)[1])
    assert cubin.stack_bytes(binary) == (256 if body == "stack" else 0)


def test_they_are_known_without_a_log(monkeypatch):
    compile_ = nvrtc._compile
    monkeypatch.setattr(nvrtc, "_compile", lambda *arguments: (compile_(*arguments)[0], ""))
    source = f"__global__ void quiet(float* x, int n) {{ {BODIES['stack']} }}"
    binary = nvrtc.compile_cubin(source, 90)
    assert binary.registers > 0 and binary.spilled_bytes == 256
