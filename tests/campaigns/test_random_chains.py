"""A few seeds of the campaign of random attention."""

import pytest

from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.campaigns.random_chains import check


@pytest.mark.parametrize("first", range(0, 160 if gpu_count() else 10, 5))
def test_random_chains(first):
    reached = {scheduler for seed in range(first, first + 5) for scheduler in check(seed)}
    assert "chained_products" in reached
