"""Any legal schedule is right. FUSER_TEST_SCHEDULES says how many are tried."""

import os

import pytest

from fuser_mlir.runtime.driver import gpu_count
from tests.scheduling.random_schedules import Case, refusal

COUNT = int(os.environ.get("FUSER_TEST_SCHEDULES", 300 if gpu_count() else 125))
BATCH = 25


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_random_schedules(first):
    refused = {}
    for seed in range(first, first + BATCH):
        try:
            if reason := refusal(Case(seed)):
                refused[seed] = reason
        except Exception as error:
            error.add_note(f"python -m tests.scheduling.random_schedules {seed} 1")
            raise
    assert len(refused) < BATCH * 0.2, refused
