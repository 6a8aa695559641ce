"""Keeping a value in registers saves the instructions that later passes would repeat."""

import numpy as np

from fuser_mlir import ops
from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.scheduling.common.heuristics import MAX_LANES
from fuser_mlir.scheduling.common.kept_values import kept_in
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.workload import repeated_instructions
from fuser_mlir.target.device import DEFAULT_DEVICE
from tests.support.products import defined


def test_the_math_on_a_scalar_is_saved_once_for_each_vector():
    def centred(x, scalar):
        y = x * ops.erfcinv(scalar)
        return y - ops.sum(y, [1], keepdim=True)

    fd = defined(centred, [x := np.ones((8, 64), "f4"), np.ones((1, 1), "f4")])
    candidate = Candidate(Subgraph.of(fd._recording.function), Sizes(), DEFAULT_DEVICE)
    (kept,) = kept_in(candidate)
    costly = max(map(instructions, kept.spared))
    assert repeated_instructions(kept.spared, candidate) == x.size * (1 + costly / MAX_LANES)
