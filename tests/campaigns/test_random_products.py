"""A few seeds of the campaign of random products."""

import pytest

from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.campaigns.random_products import check


@pytest.mark.parametrize("first", range(0, 200 if gpu_count() else 20, 10))
def test_random_products(first):
    reached = {scheduler for seed in range(first, first + 10) for scheduler in check(seed)}
    assert any(name.endswith("_product") for name in reached)
