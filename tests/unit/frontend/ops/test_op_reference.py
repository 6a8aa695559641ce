"""docs/ops.md is what its generator writes, and lists every op."""

import re
import runpy

from fuser_mlir import ops
from tests.support.paths import ROOT


def test_the_op_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_ops.py"))
    page = generator["PAGE"].read_text("utf-8")
    assert page == generator["render"](), "run python docs/generate_ops.py"
    listed = re.findall(r"^\| `(\w+)\(", page, re.MULTILINE)
    assert sorted(listed) == sorted(ops.__all__)
