import os
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects import arith

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.scalar import scalar_math
from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.support.paths import ROOT

EXAMPLES = ROOT / "examples"
SUBTRACT = """\
func.func @f(
    %a: !fuser.tv<[M, N], f32>,
    %b: !fuser.tv<[M, N], f32> {fuser.domain = #fuser.domain<allocation [d1, d0]>}
) -> !fuser.tv<[M, N], f32> {
  %y = fuser.sub %a, %b : !fuser.tv<[M, N], f32>
  func.return %y : !fuser.tv<[M, N], f32>
}
"""
A, B = np.random.default_rng(0).standard_normal((2, 3, 5), np.float32)


@pytest.fixture(autouse=True)
def _files(fuser_run):
    Path("f.mlir").write_text(SUBTRACT)
    for name, array in {"a": A, "b": B, "difference": A - B}.items():
        np.save(name, array)


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.mlir")), ids=lambda path: path.name)
def test_every_example_runs(fuser_run, example):
    status, out, err = fuser_run(example)
    assert (status, err) == (0, "")
    assert out.endswith("match the reference evaluator\n")


def test_reports_the_device_the_sizes_and_each_kernel(fuser_run):
    out = fuser_run("-", "--sizes", "M=7", "--sizes", "N=9", stdin=SUBTRACT).out
    assert re.match(r"device: .+\nsizes: M=7, N=9\nkernel 0: ", out)
    assert re.search(r"scheduler \w+, grid \(.*\), block \(.*\), [1-9]\d* registers", out)
    assert bool(re.search(r"[\d.]+ us, [\d,]+ GB/s", out)) == bool(gpu_count())


def test_the_simulator_can_be_asked_for(fuser_run):
    out = fuser_run("f.mlir", "a.npy", "b.npy", "--device", "simulator").out
    assert out.startswith("device: simulator (sm_90)\nsizes: M=3, N=5\n")


@pytest.mark.parametrize("stored", [B, np.asfortranarray(B), B.astype(">f4")])
def test_files_are_put_in_the_declared_layout(fuser_run, stored):
    np.save("b", stored)
    status, out, _ = fuser_run("f.mlir", "a.npy", "b.npy", "--expect", "difference.npy")
    assert (status, out.splitlines()[-1]) == (0, "ok: 1 output(s) match the files")


@pytest.mark.parametrize("dtype", list(DType), ids=str)
def test_every_element_type(fuser_run, dtype):
    text = f"""!v = !fuser.tv<[2], {dtype}>
    func.func @f(%x: !v) -> !v {{
      %y = fuser.copy %x : !v
      func.return %y : !v
    }}"""
    for name, values in {"x": [1, 0], "other": [1, 1]}.items():
        array = np.array(values, dtype.numpy)
        np.save(name, array.view("V1") if dtype is DType.F8E5M2 else array)
    runs = [[], ["x.npy", "--expect", "x.npy"], ["x.npy", "--expect", "other.npy"]]
    assert [fuser_run("-", *arguments, stdin=text).status for arguments in runs] == [0, 0, 1]


def test_a_scalar_file_may_give_a_size(fuser_run):
    text = """func.func @f(%n: !fuser.scalar<i64, n>, %x: !fuser.tv<[2 * n], f32>)
        -> !fuser.tv<[n], f32> {
      %y = fuser.slice %x start [n] stop [2 * n] : !fuser.tv<[n], f32>
      func.return %y : !fuser.tv<[n], f32>
    }"""
    for name, array in {"n": 2, "x": A[0, :4], "y": A[0, 2:4]}.items():
        np.save(name, array)
    assert fuser_run("-", "n.npy", "x.npy", "--expect", "y.npy", stdin=text).status == 0


@pytest.mark.parametrize("op", ["gather %x, %at", "scatter %x, %at, %x"])
def test_random_indices_are_in_range(fuser_run, op):
    text = f"""!v = !fuser.tv<[3], f32>
    func.func @f(%x: !v, %at: !fuser.tv<[3], i64>) -> !v {{
      %y = fuser.{op} axis 0 : !v
      func.return %y : !v
    }}"""
    assert fuser_run("-", stdin=text).status == 0


def test_an_overwritten_input_counts_as_a_result(fuser_run):
    text = """!v = !fuser.tv<[N], f32>
    func.func @f(%x: !v) {
      %y = fuser.neg %x : !v
      %done = fuser.update %y, %x : !v
      func.return
    }"""
    status, out, _ = fuser_run("-", stdin=text)
    assert status == 0 and "ok: 1 overwritten input(s) match" in out


def test_a_difference_from_the_files_gives_status_1(fuser_run):
    wrong = A - B
    wrong[1, 2] += 0.01
    np.save("wrong", wrong)
    status, out, _ = fuser_run("f.mlir", "a.npy", "b.npy", "--expect", "wrong.npy")
    assert status == 1
    assert "MISMATCH in output 0: 1 of 15 elements differ; at [1, 2]" in out


def test_a_miscompiled_kernel_gives_status_1(fuser_run, monkeypatch):
    monkeypatch.setitem(scalar_math.CODE, "sub", scalar_math.Row(arith.AddfOp))
    status, out, _ = fuser_run("-", "--sizes", "M=2,N=3", stdin=SUBTRACT)
    assert status == 1
    assert "MISMATCH in output 0: 6 of 6 elements differ" in out


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (B.astype(np.float64), "b.npy holds float64 of shape [3, 5], but %b is a !fuser.tv<[M, N]"),
        (B[0], "b.npy holds float32 of shape [5], but %b is a"),
        (B.T, "b.npy has the shape [5, 3], but %b needs [3, 5]"),
        (np.array(["text"]), "b.npy holds <U4, not float32"),
        (np.array([None]), "b.npy is not a readable .npy file"),
    ],
)
def test_an_input_that_does_not_fit_is_named(fuser_run, array, message):
    np.save("b", array)
    status, out, err = fuser_run("f.mlir", "a.npy", "b.npy")
    assert (status, out) == (2, "")
    assert err.startswith(f"fuser-run: error: {message}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.mlir", "absent.mlir: No such file or directory"),
        ("a.npy", "a.npy is not UTF-8 text"),
        ("f.mlir a.npy", "takes 2 input(s), but got 1 file(s)"),
        ("f.mlir a.npy absent.npy", "absent.npy: No such file or directory"),
        ("f.mlir a.npy f.mlir", "f.mlir is not a readable .npy file"),
        ("f.mlir a.npy b.npy --sizes M=3", "--sizes is for random inputs"),
        ("f.mlir --sizes M=3 N=4", "N=4 names an input file"),
        ("f.mlir a.npy b.npy --expect a.npy b.npy", "has 1 output(s), but --expect got 2"),
        ("f.mlir --expect difference.npy", "--expect needs input files"),
        ("f.mlir --sizes K=3", "no run-time size K"),
        ("f.mlir --sizes M=-3", "cannot be -3"),
        ("f.mlir --sizes M=1000000000,N=1000000000", "cannot have the shape"),
        ("f.mlir --device tpu", "unknown device 'tpu'"),
    ],
)
def test_bad_arguments_give_one_line_and_status_2(fuser_run, arguments, message):
    status, out, err = fuser_run(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_malformed_file_is_located(fuser_run):
    status, _, err = fuser_run("-", stdin=SUBTRACT.replace("%a, %b", "%a"))
    assert (status, err) == (2, "<stdin>:5:3: error: fuser.sub: takes 2 operands, not 1\n")


def test_segmented_ir_is_refused(fuser_run, fuser_opt):
    segmented = fuser_opt("f.mlir", "-p", "configure{sizes=M=3,N=5},concretize,segment").out
    status, _, err = fuser_run("-", stdin=segmented)
    assert status == 2 and "already segmented" in err


@pytest.mark.parametrize("passes", ["concretize,segment,auto-schedule", "fuser-pipeline"])
def test_a_compiled_file_is_checked_against_its_source(fuser_run, fuser_opt, passes):
    compiled = fuser_opt("f.mlir", "-p", f"configure{{sizes=M=3,N=5}},{passes}").out
    assert fuser_run("-", "--reference", "f.mlir", stdin=compiled).status == 0
    edited = compiled.replace("fuser.sub", "fuser.add").replace("arith.subf", "arith.addf")
    assert fuser_run("-", "--reference", "f.mlir", stdin=edited).status == 1


def test_explain_gives_the_lines_of_the_file_and_still_checks(fuser_run):
    Path("f.mlir").write_bytes(("\ufeff// é\n" + SUBTRACT).replace("\n", "\r\n").encode())
    status, out, _ = fuser_run("f.mlir", "a.npy", "b.npy", "--explain")
    assert status == 0 and out.endswith("match the reference evaluator\n")
    assert "f.mlir:6  sub  %y = fuser.sub %a, %b : !fuser.tv<[M, N], f32>\n" in out
    assert "180 B, just the inputs and outputs" in out


def test_the_report_is_written_or_the_reason_is_given(fuser_run):
    assert fuser_run("f.mlir", "a.npy", "b.npy", "--report", "out.html").status == 0
    assert "<h1>f</h1>" in Path("out.html").read_text()
    status, _, err = fuser_run("f.mlir", "a.npy", "b.npy", "--report", "absent/out.html")
    assert status == 2 and "cannot write absent/out.html: No such file or directory" in err


def test_the_report_does_not_take_the_place_of_an_input(fuser_run):
    status, _, err = fuser_run("f.mlir", "--report", "a.npy")
    assert status == 2 and "a.npy is not the name of a page" in err
    np.testing.assert_array_equal(np.load("a.npy"), A)


def test_a_fusion_from_a_named_pipe_is_read_once(fuser_run):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=[SUBTRACT], daemon=True).start()
    status, out, _ = fuser_run("pipe", "a.npy", "b.npy", "--explain")
    assert status == 0 and "pipe:5  sub\n" in out


def test_only_the_fusion_is_required(fuser_run):
    assert fuser_run().err.endswith("the following arguments are required: file\n")
