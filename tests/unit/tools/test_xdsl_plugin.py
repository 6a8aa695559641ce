"""xDSL's own driver with our plug-in. `.ci/check_install.py` tries the entry point itself."""

import pytest
from xdsl.xdsl_opt_main import xDSLOptMain

from fuser_mlir import FuserError
from fuser_mlir.pipeline import PASSES
from tests.support.paths import ROOT

SOFTMAX = ROOT / "examples" / "softmax.mlir"


@pytest.mark.parametrize("example", ["softmax.mlir", "scheduled_row_sum.mlir"])
def test_it_prints_what_it_read(example, xdsl_opt, fuser_opt):
    file = ROOT / "examples" / example
    assert xdsl_opt(file).out.strip() == fuser_opt(file).out.strip()


def test_the_generic_form_reads_back(xdsl_opt, fuser_opt):
    file = ROOT / "examples" / "scheduled_row_sum.mlir"
    assert fuser_opt(stdin=xdsl_opt(file, "--print-op-generic").out).out == fuser_opt(file).out


def test_passes_take_their_options(xdsl_opt, fuser_opt):
    theirs = xdsl_opt(SOFTMAX, "-p", 'fuser-pipeline{sizes="M=8,N=77" approximate=false}').out
    ours = fuser_opt(SOFTMAX, "-p", "fuser-pipeline{sizes=M=8,N=77 approximate=false}").out
    assert theirs.strip() == ours.strip()


def test_every_pass_has_the_prefix(xdsl_opt, fuser_opt):
    assert {f"fuser-{name}" for name in PASSES if name != "fuser-pipeline"} <= set(
        xDSLOptMain(args=[]).available_passes
    )
    theirs = xdsl_opt(SOFTMAX, "-p", "fuser-concretize,fuser-pre-segment,dce").out
    assert theirs.strip() == fuser_opt(SOFTMAX, "-p", "concretize,pre-segment").out.strip()


def test_passes_refuse_what_fuser_opt_refuses(xdsl_opt, tmp_path):
    (file := tmp_path / "f.mlir").write_text(SOFTMAX.read_text().replace("M = 64", "m = 64"))
    with pytest.raises(FuserError, match="no run-time size m"):
        xdsl_opt(file, "-p", "fuser-concretize")
