"""The files here also run under lit, and a check that does not match fails."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def test_lit_runs_a_file(tmp_path):
    lit = [sys.executable, "-c", "from lit.main import main; main()", "--verbose", "--workers=1"]
    file = HERE / "rewrites" / "presegment" / "fold_cast_chains.mlir"
    done = subprocess.run(
        [*lit, f"--param=output={tmp_path}", file], capture_output=True, text=True
    )
    assert done.returncode == 0 and "PASS: " in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("run", "check", "failing"),
    [
        ("fuser-opt %s | filecheck %s", "fuser.mul", "filecheck"),
        ("fuser-opt %s -p nonsense | filecheck %s", "func.return", "fuser-opt"),
        ("not fuser-opt %s 2>&1 | filecheck %s", "func.return", "not fuser-opt"),
    ],
)
def test_a_wrong_file_fails(run, check, failing, request, tmp_path):
    file = tmp_path / "wrong.mlir"
    file.write_text(f"// RUN: {run}\n// CHECK: {check}\nfunc.func @f() {{\n  func.return\n}}\n")
    (collector,) = request.node.ihook.pytest_collect_file(file_path=file, parent=request.session)
    (item,) = collector.collect()
    with pytest.raises(pytest.fail.Exception, match=f"^{failing} "):
        item.runtest()
