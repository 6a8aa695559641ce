"""Divides the dynamic sizes of a product into classes, each of which shares one kernel."""

from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.products.frame import ProductFrame, product_frame

_LADDER = (16, 64, 512, 4096, 8192)
"""The best kernel changes at about these sizes. The last class has no end."""


def guard_size_class(candidate: Candidate) -> None:
    """Makes the estimates, which are for typical sizes, hold for the sizes at hand."""
    frame = candidate.analysis(product_frame)
    if isinstance(frame, ProductFrame):
        for name in ("batch", "rows", "columns", "terms"):
            candidate.sizes.round_up(frame.extent(name), _LADDER)
