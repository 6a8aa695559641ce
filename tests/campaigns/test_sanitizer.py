"""compute-sanitizer finds nothing in the kernels of `tests/campaigns/sanitize.py`."""

import os
import shutil
import subprocess
import sys

import pytest

from fuser_mlir.scheduling.schedulers.registry import SCHEDULERS
from tests.campaigns.sanitize import CASES, launch

TOOLKIT = os.environ.get("CUDA_HOME", "/usr/local/cuda")
SANITIZER = shutil.which("compute-sanitizer") or shutil.which(f"{TOOLKIT}/bin/compute-sanitizer")


def test_the_cases_reach_every_scheduler_and_every_kind_of_launch():
    plans = [launch(case) for case in CASES.values()]
    generating = {scheduler.name for scheduler in SCHEDULERS} - {"communication", "library"}
    assert {kernel.scheduler for plan in plans for kernel in plan} == generating
    assert any(kernel.cluster > 1 for plan in plans for kernel in plan)
    assert any(len(plan) == 2 for plan in plans)
    assert any("e4m3*" in kernel.source for plan in plans for kernel in plan)


@pytest.mark.gpu
@pytest.mark.skipif(not SANITIZER, reason="needs compute-sanitizer")
@pytest.mark.parametrize(
    ("tool", "verdict"), [("memcheck", "ERROR SUMMARY: 0 errors"), ("racecheck", "0 hazards")]
)
def test_is_clean(tool, verdict, pytestconfig):
    # The bindings probe for driver functions, and each miss would count as an API error.
    sanitizer = [SANITIZER, f"--tool={tool}", "--report-api-errors=no"]
    done = subprocess.run(
        [*sanitizer, "--error-exitcode=1", sys.executable, "-m", "tests.campaigns.sanitize"],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f" {verdict}" in done.stdout
