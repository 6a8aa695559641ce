"""docs/ops.md is what its generator writes, and lists every op."""

import re
import runpy
from pathlib import Path

from fuser_mlir import ops


def test_the_op_reference_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[3] / "docs" / "generate_ops.py"))
    page = generator["PAGE"].read_text("utf-8")
    assert page == generator["render"](), "run python docs/generate_ops.py"
    _, unsupported = page.split("## Unsupported")
    listed = re.findall(r"^\| `(\w+)\(", page, re.MULTILINE) + re.findall(r"`(\w+)`", unsupported)
    assert sorted(listed) == sorted(ops.__all__)
