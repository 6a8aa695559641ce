"""A few seeds of the campaign of random programs with gradients."""

import pytest

from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.campaigns.random_gradients import check


@pytest.mark.parametrize("seed", range(12 if gpu_count() else 3))
def test_random_gradients(seed):
    check(seed)
