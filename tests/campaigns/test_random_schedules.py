"""Any legal schedule is right. FUSER_TEST_SCHEDULES says how many are tried."""

import os

import pytest

from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.campaigns.random_schedules import Case, RecklessCase, refusal

COUNT = int(os.environ.get("FUSER_TEST_SCHEDULES", 300 if gpu_count() else 50))
BATCH = 25


def refusals(kind, first):
    """Runs a batch, which raises for a wrong result. Returns the refusals by seed."""
    refused = {}
    for seed in range(first, first + BATCH):
        try:
            if reason := refusal(kind(seed)):
                refused[seed] = reason
        except Exception as error:
            error.add_note(f"in {kind.__name__}({seed})")
            raise
    return refused


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_legal_schedules_are_right(first):
    refused = refusals(Case, first)
    assert len(refused) < BATCH * 0.2, refused


@pytest.mark.parametrize("first", range(0, COUNT // 5, BATCH))
def test_reckless_schedules_are_right_or_refused(first):
    assert len(refusals(RecklessCase, first)) < BATCH / 2
