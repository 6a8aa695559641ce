"""Readies a segment's products for a schedule."""

from fuser_mlir.analysis.subgraph import Subgraph, function_of
from fuser_mlir.dialects.fuser import LibraryProductOp
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.products.frame import ProductFrame, product_frame


def with_exposed_sums(candidate: Candidate) -> tuple[Candidate, ProductFrame]:
    """Turns each `matmul` and `linear` into a contraction, and analyses the fusion anew."""
    function = function_of(candidate.fusion.outputs[0])
    for op in candidate.fusion.ops:
        if isinstance(op, LibraryProductOp):
            schedule.cache_before(op.result)
    exposed = Candidate(Subgraph.of(function), candidate.sizes, candidate.device)
    frame = product_frame(exposed)
    assert isinstance(frame, ProductFrame), frame
    return exposed, frame
