"""`fuser-opt` has the habits of `mlir-opt`, and that tool reads its generic form."""

import os
import re
import shutil
import subprocess

import pytest

import fuser_mlir
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.pipeline import FuserPipeline, flatten, run_passes
from tests.support.attention import attention, causal
from tests.support.chains import qkv
from tests.support.paths import ROOT
from tests.support.products import defined

MLIR_OPT = os.environ.get("MLIR_OPT") or shutil.which("mlir-opt")
WASTEFUL = """func.func @f(%x: !fuser.tv<[4], f32>) -> !fuser.tv<[4], f32> {
  %a = fuser.neg %x : !fuser.tv<[4], f32>
  %b = fuser.neg %x : !fuser.tv<[4], f32>
  %dead = fuser.exp %x : !fuser.tv<[4], f32>
  %y = fuser.add %a, %b : !fuser.tv<[4], f32>
  %write = fuser.update %y, %x : !fuser.tv<[4], f32>
  func.return %y : !fuser.tv<[4], f32>
}
"""
BROKEN = WASTEFUL.replace("%a, %b", "%a")


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("cse", "neg add update"),
        ("dce", "neg neg add update"),
        ("canonicalize", "neg neg add update"),
    ],
)
def test_the_usual_clean_ups_keep_a_write_to_an_input(fuser_opt, name, left):
    out = fuser_opt(f"--pass-pipeline=builtin.module({name})", stdin=WASTEFUL).out
    assert re.findall(r"= fuser\.(\w+)", out) == left.split()


def test_an_error_shows_its_line_with_a_caret(fuser_opt):
    _, line, caret = fuser_opt(stdin=BROKEN).err.splitlines()
    assert (line, caret) == (BROKEN.splitlines()[4], "  ^")


@pytest.mark.parametrize(
    ("text", "comment", "complaints"),
    [
        (BROKEN, "@+1 {{takes 2 operands}}", []),
        (BROKEN, "@below {{fuser.add}}", []),
        (BROKEN, "@above {{takes 2}}", ["expected error", "unexpected error"]),
        (BROKEN, "@+1 {{takes 3}}", ["expected error", "unexpected error"]),
        (WASTEFUL, "@+1 {{takes 2}}", ["expected error"]),
    ],
    ids=range(5),
)
def test_errors_are_compared_with_those_that_comments_expect(fuser_opt, text, comment, complaints):
    text = text.replace("  %y =", f"  // expected-error {comment}\n  %y =")
    flags = "--verify-diagnostics", "--split-input-file"
    status, _, err = fuser_opt(*flags, stdin=f"{WASTEFUL}// -----\n{text}")
    assert (status, re.findall(r"error: (\w+ error)", err)) == (bool(complaints), complaints)


def test_only_the_passes_that_change_the_ir_print_it_and_all_are_timed(fuser_opt):
    flags = "--mlir-print-ir-after-change", "--mlir-timing"
    err = fuser_opt("-p", "dce,remove-empty,cse", *flags, stdin=WASTEFUL).err
    assert re.findall(r"// after (.*)", err) == ["dce", "cse"]
    assert set(re.findall(r"%  (\S+)\n", err)) == {"dce", "remove-empty", "cse", "total"}


def test_locations_are_printed_and_read_back(fuser_opt):
    out = fuser_opt("--mlir-print-debuginfo", stdin=WASTEFUL).out
    assert 'loc("<stdin>":5:3)' in out
    assert fuser_opt("--mlir-print-debuginfo", stdin=out).out == out


def test_the_version(fuser_opt):
    assert fuser_opt("--version") == (0, f"fuser-opt {fuser_mlir.version()}\n", "")


@pytest.fixture(scope="module")
def stages():
    """Lists the custom and the generic form of some fusions, after each pass that changes them."""
    texts = [path.read_text() for path in sorted(ROOT.glob("examples/*.mlir"))]
    texts.append(defined(lambda *x: attention(*x, causal), qkv(40, 48, 16)).to_mlir())
    found = {}
    for module in map(parse_module, texts):
        for each in flatten([FuserPipeline()]):
            found[print_module(module, generic=True)] = None
            run_passes(module, [each])
        found[print_module(module, generic=True)] = print_module(module)
    return found


def test_the_generic_form_reads_back(stages):
    for generic, custom in stages.items():
        assert custom is None or print_module(parse_module(generic)) == custom


@pytest.mark.skipif(not MLIR_OPT, reason="needs mlir-opt")
def test_upstream_mlir_verifies_the_generic_form_of_every_stage(stages):
    command = [MLIR_OPT, "--allow-unregistered-dialect", "--split-input-file"]
    done = subprocess.run(command, input="// -----\n".join(stages), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
