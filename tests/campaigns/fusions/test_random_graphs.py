"""Random fusions give the reference evaluator's results. FUSER_TEST_GRAPHS says how many."""

import os

import pytest

from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.campaigns.fusions.campaign import check, device_for
from tests.campaigns.fusions.kinds import KINDS
from tests.campaigns.fusions.steps import random_graph

GRAPHS = int(os.environ.get("FUSER_TEST_GRAPHS", 300 if gpu_count() else 16))


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graph(seed):
    check(random_graph(seed), device_for(seed))


@pytest.mark.parametrize("seed", range(GRAPHS // 2))
@pytest.mark.parametrize("kind", ["rare", "edges", "windows"])
def test_random_graph_of_another_kind(kind, seed):
    check(random_graph(seed, kind=KINDS[kind]), device_for(seed), runs=2)
