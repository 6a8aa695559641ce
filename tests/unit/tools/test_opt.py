import itertools
import os
import re
from pathlib import Path

import pytest

from fuser_mlir.pipeline import PASSES, FuserPipeline, flatten
from tests.support.paths import ROOT

EXAMPLES = ROOT / "examples"
NEGATE = """\
func.func @f(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %y = fuser.neg %x : !fuser.tv<[N], f32>
  func.return %y : !fuser.tv<[N], f32>
}
"""
SUM = """\
func.func @f(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[red N], f32> {
  %y = fuser.reduce add %x : !fuser.tv<[red N], f32>
  func.return %y : !fuser.tv<[red N], f32>
}
"""
COMPILE = ("-p", "fuser-pipeline{sizes=N=1000}")


def scheduled(line):
    return NEGATE.replace("  func.return", f"  {line}\n  func.return")


def test_help_has_a_line_on_each_pass(fuser_opt):
    status, out, _ = fuser_opt("--help")
    assert status == 0
    assert [name for name in PASSES if not re.search(rf"^  {name} +[A-Z].*\.$", out, re.M)] == []


def test_reads_standard_input_by_default(fuser_opt):
    status, out, err = fuser_opt(stdin=NEGATE)
    assert (status, err) == (0, "")
    assert "%y = fuser.neg %x" in out


def test_passes_run_in_the_order_given(fuser_opt):
    passes = ("--pass", "configure{sizes=N=8}", "-p", "concretize,segment")
    _, out, err = fuser_opt(*passes, "--print-after-all", stdin=NEGATE)
    assert re.findall(r"// after (.*)", err) == ["configure", "concretize", "segment"]
    assert "host.call" in out


def test_prints_cuda(fuser_opt):
    assert 'extern "C" __global__' in fuser_opt(*COMPILE, "-t", "cuda", stdin=NEGATE).out


@pytest.mark.parametrize(("device", "target"), [("h100", "sm_90"), ("a100", "sm_80")])
def test_prints_ptx_for_the_device(fuser_opt, device, target):
    passes = f"fuser-pipeline{{sizes=N=1000 device={device}}}"
    out = fuser_opt("-p", passes, "-t", "ptx", stdin=NEGATE).out
    assert f".target {target}" in out and "neg.f32" in out


def test_sizes_may_have_spaces_after_their_commas(fuser_opt):
    assert "M = 3, N = 5" in fuser_opt(EXAMPLES / "softmax.mlir", "-pconfigure{sizes=M=3, N=5}").out


def test_the_pipeline_finishes_what_any_of_its_passes_left(fuser_opt):
    def compiled(text):
        return fuser_opt("-p", "fuser-pipeline", "-t", "cuda", stdin=text)

    text = (EXAMPLES / "scheduled_row_sum.mlir").read_text()
    expected = compiled(text)
    assert expected.status == 0
    for each in flatten([FuserPipeline()]):
        before, text = text, fuser_opt("-p", each.name, stdin=text).out
        assert text == before or compiled(text) == expected, each.name


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda text: text.replace("\n", "\r\n").encode(), id="crlf"),
        pytest.param(lambda text: text.replace("\n", "\r").encode(), id="cr"),
        pytest.param(lambda text: text.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(lambda text: text.rstrip().encode(), id="no final newline"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(fuser_opt, saved):
    Path("größe.mlir").write_bytes(saved(f"// Größe: −x\n{NEGATE}// -----\n{NEGATE}"))
    clean = fuser_opt(stdin=NEGATE).out
    assert fuser_opt("größe.mlir", "--split-input-file") == (0, f"{clean}// -----\n{clean}", "")


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 5)])
def test_another_encoding_is_named_as_the_cause(fuser_opt, encoding, line):
    Path("f.mlir").write_text(f"{NEGATE}// Größe\n", encoding)
    message = f"fuser-opt: error: f.mlir is not UTF-8 text (line {line}): save it as UTF-8\n"
    assert fuser_opt("f.mlir") == (1, "", message)


def test_parts_fail_alone_and_keep_their_line_numbers(fuser_opt):
    text = f"{NEGATE}// -----\n// ---------- a heading\n{NEGATE.replace('neg', 'nag')}"
    status, out, err = fuser_opt("--split-input-file", stdin=text)
    assert (status, out.count("func.func"), err.count(" error: ")) == (1, 1, 1)
    assert err.startswith("<stdin>:8:")


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", COMPILE, "f.mlir:1:1: error: there is no IR here"),
        ("// to do\n", (), "f.mlir:2:1: error: there is no IR here"),
        (NEGATE.replace("%x : !fuser.tv<[N], f32>", "%x"), (), ".*fuser.neg expects a type like"),
        (NEGATE.replace("%x : !fuser.tv<[N], f32>", "%x : f32"), (), "f.mlir:2:.*a type like"),
        (NEGATE.replace("func.return", "//"), (), "f.mlir:1:1: error: .*ends in func.return"),
        ("\0\1\2", (), r"f.mlir:1:1: error: "),
        (NEGATE[:-3], (), r"f.mlir:3:\d+: error: "),
        (NEGATE.replace("neg", "nag"), (), r"f.mlir:2:\d+: error: .*fuser.nag"),
        (NEGATE.replace("neg %x", "neg %z"), (), r"f.mlir:2:18: error: %z is not defined"),
        (NEGATE.replace("neg %x", "add %x"), (), r"f.mlir:2:3: error: fuser.add: takes 2 operands"),
        (scheduled("sched.split %y axis 3 by 4"), COMPILE, r"f.mlir:3:3: error: %y: .*axis 3"),
        (scheduled("sched.parallelize %y axis 0 on TIDw"), COMPILE, r"f.mlir:3:3: error: .*TIDw"),
        (
            scheduled("sched.parallelize %y axis 0 on TIDx"),
            ("-p", "fuser-pipeline{sizes=N=2000}"),
            r"f.mlir:2:3: error: %y: .*2000 threads",
        ),
        (NEGATE, ("-p", "segmnt"), "fuser-opt: error: unknown pass 'segmnt': did you mean segment"),
        (NEGATE, ("--pass-pipeline", "segment"), ".*expected builtin.module"),
        (NEGATE, ("--pass-pipeline=builtin.module()", "-p", "cse"), ".*cannot go with --pass"),
        (NEGATE, ("-p", "convert-to-gpu"), "f.mlir:2:3: .*run the build-loops pass first"),
        (scheduled("sched.split %y axis 0 by 4"), ("-p", "segment"), ".*the apply-schedule pass"),
        (NEGATE, ("-p", "segment{"), "fuser-opt: error: malformed pass list"),
        (NEGATE, ("-p", "segment{fast=true}"), ".*segment has no option 'fast'"),
        (NEGATE, ("-p", "pre-segment{approximate=no}"), ".*is true or false, not 'no'"),
        (NEGATE, ("-p", "configure{device=v100}"), ".*unknown device description 'v100'"),
        (NEGATE, ("-p", "configure{sizes=N=big}"), ".*malformed size 'N=big'"),
        (NEGATE, ("-p", "configure{sizes=N=-3}"), ".*N is the extent of an input"),
        (NEGATE, ("-p", "configure{sizes=K=3}"), ".*no run-time size K: its sizes are N"),
        (NEGATE, (*COMPILE, "-p", "configure{sizes=N=3}"), ".*N cannot change"),
        (SUM, ("-p", "fuser-pipeline"), ".*size N is needed.*sizes=N="),
        (NEGATE, ("-p", "lower"), ".*run the segment pass first"),
        (NEGATE, ("-t", "cuda"), ".*add --pass fuser-pipeline"),
    ],
    ids=itertools.count(),
)
def test_bad_input_gets_one_message_and_leaves_the_output_file(fuser_opt, text, arguments, message):
    Path("f.mlir").write_text(text)
    Path("out").write_text("earlier")
    status, out, err = fuser_opt("f.mlir", *arguments, "-o", "out")
    assert (status, out, err.count("\n")) == (1, "", 3 if err.startswith("f.mlir:") else 1)
    assert re.match(message, err), err
    assert (Path("out").read_text(), sorted(os.listdir())) == ("earlier", ["f.mlir", "out"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.mlir"], "absent.mlir: No such file or directory"),
        (["."], ".: Is a directory"),
        (["-o", "absent/out"], "cannot write absent/out: No such file or directory"),
        (["-o", "."], "cannot write .: Is a directory"),
        (["-o", "/dev/full"], "cannot write /dev/full: No space left on device"),
    ],
)
def test_unusable_paths(fuser_opt, arguments, message):
    assert fuser_opt(*arguments, stdin=NEGATE) == (1, "", f"fuser-opt: error: {message}\n")


def test_rewriting_a_file_in_place_keeps_its_mode_and_links(fuser_opt):
    file = Path("f.mlir")
    file.write_text(NEGATE)
    file.chmod(0o600)
    Path("link").symlink_to(file)
    assert fuser_opt("link", *COMPILE, "-o", "link") == (0, "", "")
    assert "host.launch" in file.read_text()
    assert file.stat().st_mode & 0o777 == 0o600


def test_an_error_in_one_part_of_a_split_file_has_a_place(fuser_opt):
    text = NEGATE + "// -----\n" + NEGATE.replace("[N]", "[4]")
    outcome = fuser_opt("--split-input-file", "-p", "configure{sizes=N=3}", stdin=text)
    assert outcome.status == 1 and outcome.err.startswith("<stdin>:6:1: error:")
