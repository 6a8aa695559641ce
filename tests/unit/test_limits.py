"""Past a limit the refusal is clear, and a failure of any kind leaves the process usable."""

import tracemalloc

import numpy as np
import pytest

from fuser_mlir import FuserError, FusionDefinition, ops
from fuser_mlir.dialects.text import parse_module
from fuser_mlir.domain import limits
from fuser_mlir.frontend.recording import state as recording
from fuser_mlir.runtime.cuda import nvrtc
from fuser_mlir.runtime.execution import compiler
from fuser_mlir.tools import opt
from tests.support.scheduler_fusions import define


def with_extent(extent):
    return f"\nfunc.func @f(%x: !fuser.tv<[{extent}], f32>) {{ func.return }}"


def with_attribute(value):
    return f"builtin.module attributes {{note = {value}}} {{}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_extent("(" * 200 + "M" + ")" * 200), r"f.mlir:2:\d+: .* 100 levels of nesting"),
        (with_extent("M" + " mod N mod K" * 60), r"f.mlir:2:\d+: .* 100 levels of nesting"),
        (with_extent(" * ".join(f"(a{i} + b{i})" for i in range(40))), "4096 terms"),
        (with_extent(", ".join("2" * 33)), "at most 32 axes, not 33"),
        ("%y = fuser.neg %x\n" * (limits.MAX_OPS + 1), r"f.mlir:50001:\d+: .* 50000 tensor ops"),
        (with_extent("*".join("M" * 50_000)), r"f.mlir:2:5\d\d: .* 256 factors"),
        (with_extent("*".join(["(M*M*M*M + 0)"] * 100)), "256 factors"),
        (with_attribute("dense<1> : tensor<4000x4000xi64>"), r"f.mlir:1:\d+: .* 65536 elements"),
        (with_attribute(f"[{', '.join(['dense<1> : tensor<40000xi1>'] * 2)}]"), "65536 elements"),
        (with_attribute("1 : i99999999999"), "at most 9999 bits"),
        (with_attribute('"' + "never closed " * 100), "closing string"),
        (
            "#a0 = 1\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60)),
            r"f.mlir:2\d:\d+: .* aliases written out",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_text_past_a_limit_is_refused(text, message):
    with pytest.raises(FuserError, match=message):
        parse_module(text, "f.mlir")


def test_brackets_in_comments_and_strings_do_not_nest():
    text = f'// {"(" * 200}\nbuiltin.module attributes {{note = "{"[" * 200}"}} {{}}'
    assert "note" in parse_module(text).attributes


@pytest.mark.parametrize("filler", ["//\n", "\n", " // a note\r\n"])
def test_comments_and_blank_lines_take_no_memory(filler):
    text = filler * 300_000 + with_extent("M") + filler * 300_000
    parse_module(with_extent("M"))
    tracemalloc.start()
    try:
        (function,) = parse_module(text).ops
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert function.location.line.data == 300_002
    assert peak < len(text)


def test_a_file_past_the_limit_is_refused(tmp_path, capsys):
    (path := tmp_path / "large.mlir").write_bytes(b" " * (limits.MAX_FILE_BYTES + 1))
    assert opt.main([str(path)]) == 1
    assert "larger than the limit of 16 MiB" in capsys.readouterr().err


def test_the_builder_refuses_too_high_a_rank():
    with FusionDefinition() as fd, pytest.raises(FuserError, match="reshape: .* at most 32 axes"):
        ops.reshape(fd.define_tensor([4]), [1] * 32 + [4])


def test_the_builder_refuses_too_many_ops(monkeypatch):
    monkeypatch.setattr(recording, "MAX_OPS", 3)
    with FusionDefinition() as fd:
        third = ops.neg(ops.neg(fd.define_tensor([4])))
        with pytest.raises(FuserError, match="neg: the limit is 3 tensors"):
            ops.neg(third)


def test_a_failed_compile_can_be_retried(monkeypatch):
    def broken(*_):
        nvrtc.compile_cubin("no CUDA", 90)

    fd, x = define(ops.neg), np.ones((2, 3), np.float32)
    with monkeypatch.context() as patch, pytest.raises(FuserError, match="NVRTC could not"):
        patch.setattr(compiler, "run_passes", broken)
        fd.execute([x])
    assert (fd.execute([x])[0] == -1).all()


def test_an_output_too_large_for_memory_leaves_the_definition_usable():
    with FusionDefinition() as fd:
        fd.add_output(ops.iota(*fd.define_vector(1)))
    with pytest.raises((MemoryError, RuntimeError), match="(?i)allocate|memory|limit"):
        fd.execute([1 << 56])
    assert fd.execute([3])[0].tolist() == [0, 1, 2]
